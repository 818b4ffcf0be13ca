import numpy as np
import onnx
import pytest

from lociq.common.errors import LociqError
from lociq.model import onnx_check
from lociq.model.onnx_check import read_onnx
from tests.support.onnx_models import linear

BLOB = linear(np.eye(3))
PLACES = {
    "initializer": lambda m: m.graph.initializer[0],
    "sparse": lambda m: m.graph.sparse_initializer.add().indices,
    "attribute": lambda m: m.graph.node[0].attribute.add().t,
    "attribute list": lambda m: m.graph.node[0].attribute.add().sparse_tensors.add().values,
    "subgraph": lambda m: m.graph.node[0].attribute.add().g.initializer.add(),
    "function": lambda m: m.functions.add().node.add().attribute.add().t,
    "function default": lambda m: m.functions.add().attribute_proto.add().t,
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def test_a_whole_model_is_read_as_it_is(path):
    path.write_bytes(BLOB)
    assert read_onnx(path) == BLOB


@pytest.mark.parametrize("place", PLACES)
def test_outside_files_are_refused_wherever_they_are_named(place, path):
    model = onnx.ModelProto.FromString(BLOB)
    tensor = PLACES[place](model)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="weights.bin")
    path.write_bytes(model.SerializeToString())
    with pytest.raises(LociqError, match=r"outside file \('weights\.bin'\)"):
        read_onnx(path)


@pytest.mark.parametrize("content", [b"", b"time,label\n", BLOB[:-30], b"\x80\x04\x95 a pickle"])
def test_other_files_are_refused(content, path):
    path.write_bytes(content)
    with pytest.raises(LociqError, match="not an ONNX model"):
        read_onnx(path)


def test_size_is_limited(path, monkeypatch):
    monkeypatch.setattr(onnx_check, "MAX_ONNX_BYTES", len(BLOB) - 1)
    path.write_bytes(BLOB)
    with pytest.raises(LociqError, match="over the limit"):
        read_onnx(path)
