"""Admitting a user's ONNX file. What passes here may be sent to every device and loaded there."""

from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message

from lociq.common.errors import LociqError

MAX_ONNX_BYTES = 256 << 20


def read_onnx(path: Path) -> bytes:
    """The file's bytes, if it is an ONNX model that holds all its own weights."""
    with path.open("rb") as file:
        blob = file.read(min(path.stat().st_size, MAX_ONNX_BYTES) + 1)
    if len(blob) > MAX_ONNX_BYTES:
        raise LociqError(
            f"{path} is over the limit of {MAX_ONNX_BYTES >> 20} MiB; export a smaller model"
        )
    check_onnx(blob, str(path))
    return blob


def check_onnx(blob: bytes, name: str) -> None:
    try:
        model = onnx.ModelProto.FromString(blob)
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.graph.output and model.opset_import):
        raise LociqError(
            f"{name} is not an ONNX model, or is cut short; "
            "export one with skl2onnx or torch.onnx, for example"
        )
    if (outside := _outside_file(model)) is not None:
        raise LociqError(
            f"{name} refers to an outside file ({outside!r}); "
            "export it as one file, without external data"
        )


def _outside_file(model: onnx.ModelProto) -> str | None:
    """Search every message, so that no place where ONNX allows a tensor can be overlooked."""
    pending: list[Any] = [model]
    while pending:
        message = pending.pop()
        if isinstance(message, onnx.TensorProto):
            if message.external_data or message.data_location == onnx.TensorProto.EXTERNAL:
                return next((e.value for e in message.external_data if e.key == "location"), "")
            continue
        if isinstance(message, onnx.NodeProto) and message.op_type == "EPContext":
            return "a compiled context"
        for field in message.DESCRIPTOR.fields:
            if field.message_type is None:
                continue
            value = getattr(message, field.name)
            if not isinstance(value, Message):
                pending.extend(value)
            elif message.HasField(field.name):
                pending.append(value)
    return None
