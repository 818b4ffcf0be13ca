"""Admitting a user's ONNX file. What passes here may be sent to every device and loaded there."""

import re
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message

from lociq.common.errors import LociqError

MAX_ONNX_BYTES = 256 << 20
_DATA_FILE = re.compile(r"[^/\\\0]+[._]data")
"""As PyTorch names it. A model may name no other file, as its contents would go to every device."""
_GIVE_ONLY_FLOATS = ("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier")
"""These take float64, and give their scores as float32."""


def read_onnx(path: Path) -> bytes:
    """The model as one file that holds all its own weights, and that onnxruntime can load."""
    with path.open("rb") as file:
        blob = file.read(min(path.stat().st_size, MAX_ONNX_BYTES) + 1)
    _check_size(path, len(blob))
    try:
        model = onnx.ModelProto.FromString(blob)
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.graph.output and model.opset_import):
        raise LociqError(
            f"{path} is not an ONNX model, or is cut short; "
            "export one with skl2onnx or torch.onnx, for example"
        )
    embedded, mended = _embed_weights(model, path, len(blob)), _mend_float64(model.graph)
    return bytes(model.SerializeToString()) if embedded or mended else blob


def _check_size(path: Path, size_bytes: int) -> None:
    if size_bytes > MAX_ONNX_BYTES:
        raise LociqError(
            f"{path} is over the limit of {MAX_ONNX_BYTES >> 20} MiB; export a smaller model"
        )


def _embed_weights(model: onnx.ModelProto, path: Path, size_bytes: int) -> bool:
    """Copy in the weights from a data file beside the model. Return whether there were any."""
    remedy = "export it as one file, as torch.onnx.export(..., external_data=False) does"
    embedded = False
    for message in _messages(model):
        if isinstance(message, onnx.NodeProto) and message.op_type == "EPContext":
            raise LociqError(f"{path} refers to a compiled context outside it; {remedy}")
        if not isinstance(message, onnx.TensorProto) or not (
            message.external_data or message.data_location == onnx.TensorProto.EXTERNAL
        ):
            continue
        place = {entry.key: entry.value for entry in message.external_data}
        name = place.get("location", "")
        if not _DATA_FILE.fullmatch(name) or (path.parent / name).is_symlink():
            raise LociqError(f"{path} refers to an outside file ({name!r}); {remedy}")
        data = path.parent / name
        if not data.is_file():
            raise LociqError(
                f"{path} keeps its weights in {name!r}; copy that beside it, or {remedy}"
            )
        start, length = _stretch(data, place)
        _check_size(path, size_bytes := size_bytes + length)
        with data.open("rb") as file:
            file.seek(start)
            message.raw_data = file.read(length)
        message.ClearField("external_data")
        message.ClearField("data_location")
        embedded = True
    return embedded


def _stretch(data: Path, place: dict[str, str]) -> tuple[int, int]:
    """Where in the data file a tensor starts, and how many bytes it has."""
    size = data.stat().st_size
    try:
        start = int(place.get("offset", 0))
        length = int(place.get("length", size - start))
    except ValueError:
        start = length = -1
    if min(start, length) < 0 or start + length > size:
        raise LociqError(f"{data} is cut short, or belongs to another model; copy both again")
    return start, length


def _messages(model: onnx.ModelProto) -> Iterator[Any]:
    """Every message, so that no place where ONNX allows a tensor can be overlooked."""
    pending: list[Any] = [model]
    while pending:
        yield (message := pending.pop())
        for field in message.DESCRIPTOR.fields:
            if field.message_type is None:
                continue
            value = getattr(message, field.name)
            if not isinstance(value, Message):
                pending.extend(value)
            elif message.HasField(field.name):
                pending.append(value)


def _mend_float64(graph: onnx.GraphProto) -> bool:
    """From float64 rows, skl2onnx writes a graph in which every number is a float64, though some
    operators take or give only float32. Put casts around those. Return whether there were any."""
    doubles, floats = onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT
    if all(given.type.tensor_type.elem_type != doubles for given in graph.input):
        return False
    nodes = []
    for node in map(deepcopy, graph.node):
        nodes.append(node)
        if node.op_type == "ZipMap" and node.input:
            wide, narrow = node.input[0], f"{node.input[0]}.for_zipmap"
            node.input[0] = narrow
            nodes.insert(-1, onnx.helper.make_node("Cast", [wide], [narrow], to=floats))
        elif node.op_type in _GIVE_ONLY_FLOATS and len(node.output) == 2:
            wide, narrow = node.output[1], f"{node.output[1]}.float32"
            node.output[1] = narrow
            nodes.append(onnx.helper.make_node("Cast", [narrow], [wide], to=doubles))
    if len(nodes) == len(graph.node):
        return False
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)
    for output in graph.output:
        output.ClearField("type")  # onnxruntime works it out
    return True
