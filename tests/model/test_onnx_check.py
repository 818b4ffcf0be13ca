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


def save_apart(path, location):
    """As PyTorch's exporter does by default."""
    model = onnx.ModelProto.FromString(BLOB)
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=0)


def test_weights_in_a_data_file_beside_the_model_are_taken_in(path):
    save_apart(path, "model.onnx.data")
    assert read_onnx(path) == BLOB
    data = path.with_name("model.onnx.data")
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(LociqError, match="cut short"):
        read_onnx(path)
    data.unlink()
    with pytest.raises(LociqError, match=r"model\.onnx\.data'; copy that beside it"):
        read_onnx(path)


@pytest.mark.parametrize("location", ["../other.data", "/other.data", "link.data", "password"])
def test_no_other_file_is_taken_in(path, location):
    path.with_name("password").write_bytes(bytes(99))
    path.with_name("link.data").symlink_to("password")
    model = onnx.ModelProto.FromString(BLOB)
    model.graph.initializer[0].external_data.add(key="location", value=location)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(LociqError, match=r"outside file.*external_data=False"):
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
