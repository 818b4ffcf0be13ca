"""A recent copy of something that is costly to make, shared by all the threads that ask for it."""

import math
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from lociq.service.calls import BusyError

LEAST_AGE_S, MOST_AGE_S = 0.5, 5.0
DUTY = 0.05
"""The share of the time that remaking a copy may take, however many pages are open."""

_Value = TypeVar("_Value")


class TimedCache(Generic[_Value]):
    """Calls `make` for the first that asks, and gives the outcome to all who ask soon after."""

    def __init__(self, make: Callable[[], _Value]) -> None:
        self._make = make
        self._lock = threading.Lock()
        self._good_until = -math.inf
        self._is_expired = False
        self._refusal = ""

    def get(self) -> _Value:
        with self._lock:
            if (start := time.monotonic()) >= self._good_until or self._is_expired:
                self._is_expired = False
                try:
                    self._value, self._refusal = self._make(), ""
                except BusyError as error:  # or each request in turn would wait out a stall
                    self._refusal = str(error)
                now = time.monotonic()
                self._good_until = now + min(max((now - start) / DUTY, LEAST_AGE_S), MOST_AGE_S)
            if self._refusal:
                raise BusyError(self._refusal)
            return self._value

    def expire(self) -> None:
        self._is_expired = True
