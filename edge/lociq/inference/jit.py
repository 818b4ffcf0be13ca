"""Numba's decorator with this project's settings, and with the function's signature kept."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

from lociq.inference.backend import has_few_rows

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile on first call, and cache on disk."""
    return _jitted(function, cache=True, nogil=True)


def lazy_kernel(function: _Function) -> _Function:
    """For a kernel that no other calls. On few rows it runs as it is, and Numba is never loaded."""
    compiled = cache(lambda: kernel(function))
    return cast(_Function, lambda *given: (function if has_few_rows() else compiled())(*given))


def loop(function: _Function) -> _Function:
    """For a hot loop that allocates nothing. Counting references to its arrays would cost as much
    as its work."""
    return _jitted(function, _nrt=False)


def inline(function: _Function) -> _Function:
    """For a step inside a kernel's hot loop, where passing arrays would cost more than the work."""
    return _jitted(function, inline="always")


def _jitted(function: _Function, **options: Any) -> _Function:
    """Division by zero gives inf, as in NumPy."""
    import numba

    return cast(_Function, numba.njit(error_model="numpy", **options)(function))
