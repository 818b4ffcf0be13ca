"""Numba's kernels, built ahead of time into an extension module.

A process that imports Numba keeps some 100 MB for good, and one that loads this module next to
none. A child process builds it once, which takes a C compiler and Python's headers. Every back end
gives the same bits, so an agent starts on NumPy and changes over when the build is done.
"""

import fcntl
import importlib.util
import logging
import os
import sys
import threading
import zlib
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lociq.common.errors import LociqError
from lociq.inference.backend import NUMBA_NEEDS_BYTES, Backend, load_backend
from lociq.inference.child import run_python
from lociq.inference.precompile import call_each_kernel, precompile

log = logging.getLogger(__name__)

_MODULE = "lociq_kernels"
_KERNELS = [field.name for field in fields(Backend)[1:]]
_SOURCES = ("kernels_numba.py", "tables.py", "check_tables.py", "compiled.py")


def agent_backend(name: str) -> Backend:
    """`auto` is the best that there is at once, and later the best that can be made."""
    if name == "compiled":
        return load_compiled() or build_compiled()
    if name != "auto":
        precompile(backend := load_backend(name))
        return backend
    if compiled := load_compiled():
        return compiled
    has_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >= NUMBA_NEEDS_BYTES
    if not (has_memory and importlib.util.find_spec("numba")):
        return load_backend("numpy")
    in_use = [load_backend("numpy")]
    threading.Thread(target=_change_over, args=(in_use,), daemon=True).start()
    kernels = (partial(_call, in_use, kernel) for kernel in _KERNELS)
    return Backend("numpy, until its kernels are compiled", *kernels)


def load_compiled() -> Backend | None:
    if not (path := _module_path()).exists():
        return None
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    assert spec
    try:
        module = importlib.util.module_from_spec(spec)
    except ImportError as error:
        log.warning("cannot load %s: %s", path, error)
        return None
    return Backend("compiled", *(getattr(module, kernel) for kernel in _KERNELS))


def build_compiled() -> Backend:
    built = run_python("-m", __name__)
    if not (backend := load_compiled()):
        cause = (built.stderr.decode(errors="replace").strip().splitlines() or ["no output"])[-1]
        raise LociqError(
            f"the kernels could not be compiled ({cause}); install a C compiler and Python's "
            "headers, or pass --backend numba"
        )
    return backend


def _call(in_use: list[Backend], kernel: str, *arguments: object) -> Any:
    return getattr(in_use[0], kernel)(*arguments)


def _change_over(in_use: list[Backend]) -> None:
    try:
        in_use[0] = build_compiled()
    except LociqError as error:
        log.info("%s", error)
        precompile(backend := load_backend())
        in_use[0] = backend
    log.info("now on the %s back end", in_use[0].name)


def _module_path() -> Path:
    """Named for all that would outdate it. A card may move to a board with another processor."""
    here, processor = Path(__file__).parent, Path("/proc/cpuinfo")
    lines = processor.read_text().splitlines() if os.access(processor, os.R_OK) else []
    features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    facts = f"{sys.version} {np.__version__} {os.uname().machine} {features}".encode()
    key = zlib.crc32(facts + b"".join((here / name).read_bytes() for name in _SOURCES))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()) / "lociq"
    return Path(os.environ.get("NUMBA_CACHE_DIR") or cache, f"kernels-{key:08x}.so")


def _build(path: Path) -> None:
    """Built kernels check no types. They get those that an agent's own calls have."""
    from tempfile import TemporaryDirectory

    import numba
    from numba.pycc import CC

    from lociq.inference import kernels_numba as jitted

    calls: dict[str, tuple[Any, ...]] = {}

    def record(name: str, *arguments: object) -> Any:
        result = getattr(load_backend("numpy"), name)(*arguments)
        calls[name] = result, *arguments
        return result

    call_each_kernel(Backend("", *(partial(record, name) for name in _KERNELS)))
    exports: dict[str, Callable[..., Any]] = {
        "rotate": lambda rows, carried, transform: jitted.rotate(rows, carried, transform),
        "cut": lambda rotated, cuts: jitted.cut(rotated, cuts),
        "posteriors": lambda bins, scores: jitted.posteriors(bins, scores),
        "pack_changes": lambda bins, reference: jitted.pack_changes(bins, reference),
        "scan": lambda rows, carried, transform, cuts, scores, totals, held, limits: jitted._scan(
            rows, carried, (transform, cuts, scores, totals), held, limits
        ),
        "check": lambda rows, sensors, novelty, thresholds, state: jitted._check(
            rows, (sensors, novelty, thresholds), state
        ),
        "decimals": lambda chars, separator, mark, wanted: jitted.decimals(
            chars, separator, mark, wanted
        ),
    }
    with TemporaryDirectory(dir=path.parent) as folder:
        compiler = CC(_MODULE)
        compiler.target_cpu, compiler.output_dir, compiler.output_file = "host", folder, path.name
        for name in _KERNELS:
            result, *arguments = map(numba.typeof, calls[name])
            compiler.export(name, result(*arguments))(exports[name])
        compiler.compile()
        Path(folder, path.name).replace(path)


def _main() -> None:
    os.nice(10)
    path = _module_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name("kernels.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # several agents may start at once
        if not load_compiled():
            _build(path)


if __name__ == "__main__":
    _main()
