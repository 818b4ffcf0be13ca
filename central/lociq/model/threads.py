"""Fitting on one thread.

BLAS splits a sum among its threads, so their number changes the last digits, and a search over
recipes can turn those into another model. The matrices are too small to gain much from threads.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import scipy.linalg  # noqa: F401  # SciPy has a BLAS of its own, which is limited only if loaded
from threadpoolctl import threadpool_limits


@contextmanager
def single_threaded() -> Iterator[None]:
    """Also a decorator. The limit holds for the whole process while it lasts."""
    with threadpool_limits(1):
        yield
