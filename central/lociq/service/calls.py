"""How another thread gets at the central, which only its own thread may touch."""

from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from queue import Full, Queue
from typing import Any, TypeVar

from lociq.common.errors import LociqError

MAX_WAITING = 64

_Result = TypeVar("_Result")


class BusyError(LociqError):
    """The central did not get to a call in time."""


class CallQueue:
    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._waiting: Queue[tuple[Callable[[], Any], Future[Any]]] = Queue(MAX_WAITING)
        self._closed = False

    def call(self, function: Callable[[], _Result], timeout_s: float) -> _Result:
        """A call that has not begun when its time is up never runs."""
        result: Future[_Result] = Future()
        try:
            self._waiting.put_nowait((function, result))
        except Full:
            raise BusyError("the central has too many requests waiting; try again") from None
        self._wake()
        if self._closed or not wait([result], timeout_s).done:
            result.cancel()
        try:
            return result.result()
        except CancelledError:
            state = "has stopped" if self._closed else "is too busy to answer"
            raise BusyError(f"the central {state}; try again") from None

    def serve(self) -> None:
        """Only those that wait already, so that callers cannot keep the frames waiting."""
        for _ in range(self._waiting.qsize()):
            function, result = self._waiting.get_nowait()
            if self._closed:
                result.cancel()
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(function())
                except Exception as error:
                    result.set_exception(error)

    def close(self) -> None:
        self._closed = True
        self.serve()
