"""Fitting on one thread.

BLAS splits a sum among its threads, so their number changes the last digits, and a search over
recipes can turn those into another model. The matrices are too small to gain much from threads.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  # SciPy has a BLAS of its own, which is limited only if loaded
from threadpoolctl import ThreadpoolController

_thread_pools = cache(ThreadpoolController)  # finding the libraries takes milliseconds


@contextmanager
def single_threaded() -> Iterator[None]:
    """Also a decorator. The limit holds for the whole process while it lasts."""
    with _thread_pools().limit(limits=1):
        yield
