"""Numba's kernels, built ahead of time into an extension module.

A process that imports Numba keeps some 100 MB for good, and one that loads this module next to
none. A child process builds it once, which takes a C compiler and Python's headers. It is built
for the oldest processor of its architecture, since a card may be moved to another board.
"""

import fcntl
import importlib.util
import logging
import os
import sys
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from lociq.common.errors import LociqError
from lociq.inference.backend import FEW_ROWS, NUMBA_NEEDS_BYTES, Backend, load_backend
from lociq.inference.child import run_python
from lociq.inference.kernel_calls import call_each_kernel

log = logging.getLogger(__name__)

MANY_VALUES = 20_000_000
"""Numba compiles for the very processor, which on so many values makes up for loading it."""
_MODULE = "lociq_kernels"
_KERNELS = [field.name for field in fields(Backend)[1:]]


def agent_backend(name: str) -> Backend:
    """`auto` is the compiled kernels. Until they are built it is NumPy, which gives the same bits,
    while a child builds them for the next start."""
    if name == "compiled":
        return load_compiled() or build_compiled()
    if name != "auto":
        return load_backend(name)
    if compiled := load_compiled():
        return compiled
    if can_build():
        threading.Thread(target=_build_for_next_start, daemon=True).start()
    return load_backend("numpy")


def replay_backend(rows: int, values: int) -> Backend | None:
    """The compiled kernels, if they are the quickest way through a trace. Loading Numba would take
    as long as most replays. The first long one builds them, and a failed build is not repeated."""
    if values >= MANY_VALUES or "numba" in sys.modules:
        return None
    failed = module_path().with_suffix(".failed")
    if (built := load_compiled()) or rows < FEW_ROWS or failed.exists() or not can_build():
        return built
    with suppress(LociqError):
        return build_compiled()
    with suppress(OSError):
        failed.touch()
    return None


def can_build() -> bool:
    has_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >= NUMBA_NEEDS_BYTES
    return has_memory and importlib.util.find_spec("numba") is not None


def load_compiled() -> Backend | None:
    if not (path := module_path()).exists():
        return None
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    assert spec
    try:
        module = importlib.util.module_from_spec(spec)
    except ImportError as error:
        log.warning("cannot load %s: %s", path, error)
        return None
    return Backend("compiled", *(_spread(getattr(module, kernel)) for kernel in _KERNELS))


def build_compiled() -> Backend:
    built = run_python("-m", __name__)
    if not (backend := load_compiled()):
        cause = (built.stderr.decode(errors="replace").strip().splitlines() or ["no output"])[-1]
        raise LociqError(
            f"the kernels could not be compiled ({cause}); install a C compiler and Python's "
            "headers, or pass --backend numba"
        )
    return backend


def _build_for_next_start() -> None:
    try:
        build_compiled()
        log.info("the kernels are compiled, and the next start will use them")
    except LociqError as error:
        log.info("%s", error)


def _spread(kernel: Callable[[tuple[object, ...]], Any]) -> Callable[..., Any]:
    """A built kernel takes its arguments as one tuple, so that one wrapper can export any."""
    return lambda *arguments: kernel(arguments)


def _gathered(kernel: Callable[..., Any]) -> Callable[[tuple[object, ...]], Any]:
    return lambda arguments: kernel(*arguments)


def module_path() -> Path:
    """Named for all that would outdate it."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()) / "lociq"
    return Path(os.environ.get("NUMBA_CACHE_DIR") or folder, f"kernels-{_source_key():08x}.so")


@cache
def _source_key() -> int:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    facts = f"{sys.version} {np.__version__} {os.uname().machine}".encode()
    return zlib.crc32(facts + b"".join(path.read_bytes() for path in sources))


def _build(path: Path) -> None:
    """Built kernels check no types. They get those that an agent's own calls have."""
    from tempfile import TemporaryDirectory

    import numba
    from numba.pycc import CC

    calls: dict[str, tuple[object, tuple[object, ...]]] = {}

    def record(name: str, *arguments: object) -> Any:
        result = getattr(load_backend("numpy"), name)(*arguments)
        calls[name] = result, arguments
        return result

    call_each_kernel(Backend("", *(partial(record, name) for name in _KERNELS)))
    with TemporaryDirectory(dir=path.parent) as folder:
        compiler = CC(_MODULE)
        compiler.output_dir, compiler.output_file = folder, path.name
        for name in _KERNELS:
            kernel = getattr(load_backend("numba"), name)
            jitted = kernel if hasattr(kernel, "py_func") else numba.njit(kernel)
            result, arguments = map(numba.typeof, calls[name])
            compiler.export(name, result(arguments))(_gathered(jitted))
        compiler.compile()
        Path(folder, path.name).replace(path)


def _main() -> None:
    os.nice(10)
    path = module_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name("kernels.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # several agents may start at once
        if not load_compiled():
            _build(path)


if __name__ == "__main__":
    _main()
