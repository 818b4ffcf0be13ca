"""The checks of `lociq doctor`. Each returns what it found, or raises LociqError with a remedy."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from lociq.agent.inputs.base import Input
from lociq.common.errors import LociqError
from lociq.common.extras import remedy_for
from lociq.inference.backend import Backend, load_backend
from lociq.inference.compiled import agent_backend, load_compiled
from lociq.inference.encoder import Encoder
from lociq.inference.gate import ATTACHMENT, Gate
from lociq.inference.onnx import OnnxClassifier, onnxruntime_fault
from lociq.parsing.selection import absent
from lociq.protocol.part import DevicePart

SITE_WAIT_S = 2.0
ColumnsBySource = dict[str, tuple[str, ...]]
"""The source is empty, unless the input is a site's."""


def state_folder(path: Path) -> str:
    """Nothing is created: a folder that root made here would shut the service out."""
    nearest = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    try:
        with TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(bytes(1 << 16))
    except OSError as error:
        raise LociqError(f"{path}: {error.strerror}; choose another --state-dir") from None
    return f"{path} can be written"


def input_columns(readings: Input, wanted: Sequence[str], wait_s: float) -> ColumnsBySource:
    """Read until there has been a value, and one for each of `wanted`, or the time is up. A site is
    heard for a moment longer, to name more of its machines."""
    found: ColumnsBySource = {}
    deadline = time.monotonic() + wait_s

    def close_in_time() -> None:
        while not readings.closed and time.monotonic() < deadline and (found or not readings.fault):
            time.sleep(0.05)
        readings.close()

    with closing(readings), quiet_log():
        threading.Thread(target=close_in_time, daemon=True).start()
        for block in filter(len, readings.blocks()):
            present = np.flatnonzero(np.isfinite(block.rows).any(axis=0))
            if names := (*found.get(block.source, ()), *(block.columns[at] for at in present)):
                found[block.source] = tuple(dict.fromkeys(names))
                if block.source:
                    deadline = min(deadline, time.monotonic() + SITE_WAIT_S)
                elif not absent(wanted, names):
                    break
    if found:
        return found
    if readings.fault:
        raise LociqError(f"{readings.name}: {readings.fault}")
    lines = f"{readings.unreadable} lines, but " if readings.unreadable else ""
    raise LociqError(
        f"{readings.name} gave {lines}no reading; it must give CSV or JSON. Check the sensor (for a"
        " port, ?baud=), or raise --wait"
    )


def describe_columns(found: ColumnsBySource) -> str:
    def listed(names: Sequence[str]) -> str:
        return ", ".join(names[:12]) + (" …" if len(names) > 12 else "")

    columns = listed(list(dict.fromkeys(name for names in found.values() for name in names)))
    return columns if "" in found else f"{columns}, from {listed(list(found))}"


def columns_are_present(part: DevicePart, names: Sequence[str]) -> str:
    if missing := absent(part.columns, names):
        raise LociqError(
            f"the model needs {', '.join(missing[:8])}, but the input has {', '.join(names[:8])};"
            " add --map, or train on a recording of this very input"
        )
    return f"the input has all {len(part.columns)} of the model's columns"


def backend_to_check(name: str) -> Backend:
    """The kernels that the agent will run. Under `auto`, none are built here."""
    return (load_compiled() or load_backend("numpy")) if name == "auto" else agent_backend(name)


def model_runs(part: DevicePart, backend: Backend) -> str:
    book = part.codebook
    noise = np.random.default_rng(0).normal(size=(64, book.features))
    rows = (book.center * (1 + noise)).astype(np.float32)
    ours, plain = (Encoder(book, b).encode(rows) for b in (backend, load_backend("numpy")))
    if not np.array_equal(ours, plain):
        raise LociqError(f"{backend.name} miscomputes on this processor; pass --backend numpy")
    has_stages = ATTACHMENT in part.attachments
    if (part.onnx_codebook or has_stages) and (fault := onnxruntime_fault()):
        raise LociqError(f"{fault}, so the model's ONNX classifier is unused; {remedy_for('onnx')}")
    if part.onnx_codebook:
        OnnxClassifier(part.attachments["onnx"], book.features, part.classes)
    if has_stages:
        Gate.from_part(part)
    return f"it runs, and knows {', '.join(part.classes[:8])}"


@contextmanager
def quiet_log() -> Iterator[None]:
    """A check reports a fault itself, and unlike the agent it will not keep trying."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
