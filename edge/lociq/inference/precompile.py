"""Filling Numba's cache from a process of its own.

The compiler leaves 35 MB behind, and an agent's first run may last for months.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from lociq.inference.backend import Backend, load_backend
from lociq.inference.checks import InputMonitor
from lociq.inference.child import run_python
from lociq.inference.encoder import Encoder
from lociq.inference.regret import Regret
from lociq.protocol.codebook import Codebook
from lociq.protocol.part import DevicePart


def precompile(backend: Backend) -> None:
    """If the child fails, the kernels are compiled here at their first call."""
    compiles = hasattr(backend.rotate, "py_func")  # not NumPy, nor under NUMBA_DISABLE_JIT
    if compiles and not _stamp(backend).exists():
        run_python("-m", __name__)


def _stamp(backend: Backend) -> Path:
    """A file in the cache, named for what would outdate it."""
    kernel: Any = backend.rotate
    written_ns = Path(kernel.py_func.__code__.co_filename).stat().st_mtime_ns
    versions = sys.implementation.cache_tag, sys.modules["numba"].__version__, written_ns
    return Path(kernel.stats.cache_path, "compiled-{}-{}-{}".format(*versions))


def call_each_kernel(backend: Backend) -> None:
    """Call each kernel as an agent does. Only the types matter."""
    codebook = Codebook(
        roots=np.zeros(1, np.uint8),
        center=np.zeros(1, np.float32),
        gain=np.ones(1, np.float32),
        projection=np.ones((1, 1), np.int16),
        cut_count=np.ones(1, np.uint8),
        cut_axis=np.zeros(1, np.uint16),
        cut_at=np.zeros(1, np.float32),
        cut_step=np.ones(1, np.uint8),
        log_likelihood=np.zeros((1, 2, 2), np.int16),
        log_prior=np.zeros(2, np.int16),
        class_weight=np.ones(2, np.float32),
    )
    regret, row = Regret(Encoder(codebook, backend), 1.0), np.zeros((1, 1), np.float32)
    regret.scan(row)  # the first reading takes another path than those after it
    regret.scan(row)
    backend.pack_changes(np.zeros(1, np.uint8), np.zeros(1, np.uint8))
    InputMonitor(DevicePart(("x",), ("a", "b"), codebook, 1.0), backend).advance(row)
    backend.decimals(np.frombuffer(b"1\n", np.uint8), ord(","), ord("."), np.ones(1, bool))


if __name__ == "__main__":
    call_each_kernel(load_backend("numba"))
    _stamp(load_backend("numba")).touch()
