"""Slow work on a thread beside the loop that takes the frames."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

_Result = TypeVar("_Result")


class Worker:
    """One task at a time, in order. Its callers wait for their tasks, which bounds the queue."""

    def __init__(self, name: str, wake: Callable[[], None]) -> None:
        """`wake` is called when a task has ended."""
        self._wake = wake
        self._tasks: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        # A daemon, unlike an executor's, so that a task that hangs cannot keep us from exiting.
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def submit(self, task: Callable[[], _Result]) -> Future[_Result]:
        outcome: Future[_Result] = Future()
        self._tasks.put((task, outcome))
        return outcome

    def close(self, timeout_s: float = 0.0) -> None:
        """The tasks that wait get so long to end."""
        self._tasks.put(None)
        self._thread.join(max(timeout_s, 0))

    def _work(self) -> None:
        while waiting := self._tasks.get():
            try:
                waiting[1].set_result(waiting[0]())
            except Exception as error:
                waiting[1].set_exception(error)
            del waiting
            self._wake()
