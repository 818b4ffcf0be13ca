"""Choosing between the Numba and the NumPy kernels."""

import logging
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache
from importlib import import_module

from lociq.common.arrays import Bins, Floats, Ints, Mask, Readings
from lociq.common.errors import LociqError
from lociq.inference.check_tables import CheckState, NoveltyTables, SensorTables
from lociq.inference.tables import Cuts, RegretTotals, Scores, Transform

log = logging.getLogger(__name__)

NAMES = ("auto", "numba", "numpy")
NUMBA_NEEDS_BYTES = 700 << 20
"""Numba takes some 100 MB more than NumPy, which a 512 MB board cannot spare."""
FEW_ROWS = 4000
"""NumPy gets through so many before Numba has loaded."""

_expected_rows = FEW_ROWS
_preferred: "Backend | None" = None


@dataclass(frozen=True)
class Backend:
    name: str
    rotate: Callable[[Readings, Floats, Transform], Floats]
    cut: Callable[[Floats, Cuts], Bins]
    posteriors: Callable[[Bins, Scores], Floats]
    pack_changes: Callable[[Bins, Bins], Bins]
    scan: Callable[
        [Readings, Floats, Transform, Cuts, Scores, RegretTotals, int, Floats], tuple[int, int]
    ]
    check: Callable[[Readings, SensorTables, NoveltyTables, Floats, CheckState], int]
    hold: Callable[[Floats, Readings, float, int, Floats], tuple[Readings, Floats, int]]
    remember: Callable[[Readings, Floats, Ints, Floats], Readings]
    decimals: Callable[[Bins, int, int, Mask], Floats]


def expect_rows(count: int, preferred: Backend | None = None) -> None:
    """Tell `auto` how much work this process has, and any kernels that it is to take."""
    global _expected_rows, _preferred
    _expected_rows, _preferred = count, preferred


def has_few_rows() -> bool:
    return _expected_rows < FEW_ROWS and "numba" not in sys.modules


def load_backend(name: str = "auto") -> Backend:
    """`auto` is Numba where it loads, there is memory for it and it pays; else NumPy."""
    if name == "auto":
        return _preferred or (_load("numpy") if has_few_rows() else _best_backend())
    return _load(name)


@cache
def _load(name: str) -> Backend:
    try:
        module = import_module(f"lociq.inference.kernels_{name}")
    except (ImportError, OSError, RuntimeError) as error:  # the last: no writable cache folder
        raise LociqError(
            f"the {name} back end does not load ({error}); install {name} and set NUMBA_CACHE_DIR "
            "to a writable folder, or pass --backend numpy"
        ) from error
    return Backend(name, *(getattr(module, kernel.name) for kernel in fields(Backend)[1:]))


@cache
def _best_backend() -> Backend:
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >= NUMBA_NEEDS_BYTES:
        try:
            return load_backend("numba")
        except LociqError as error:
            log.info("using NumPy, as Numba does not load: %s", error.__cause__)
    return load_backend("numpy")
