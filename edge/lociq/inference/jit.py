"""Numba's decorator with this project's settings, and with the function's signature kept."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile on first call, and cache on disk. Division by zero gives inf, as in NumPy."""
    return cast(_Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def loop(function: _Function) -> _Function:
    """For a hot loop that allocates nothing. Counting references to its arrays would cost as much
    as its work."""
    return cast(_Function, numba.njit(error_model="numpy", _nrt=False)(function))


def inline(function: _Function) -> _Function:
    """For a step inside a kernel's hot loop, where passing arrays would cost more than the work."""
    return cast(_Function, numba.njit(inline="always", error_model="numpy")(function))
