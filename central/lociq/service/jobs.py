"""Runs plug-ins' slow work, such as training, on a thread beside the loop that takes the frames."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

from lociq.fleet.events import Job


class JobWorker:
    """One job at a time, in order. A plug-in waits for its job's end, which bounds the queue."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._waiting: SimpleQueue[Job | None] = SimpleQueue()
        self._finished: SimpleQueue[Job] = SimpleQueue()
        # A daemon, unlike an executor's, so that a long job cannot keep us from exiting.
        self._thread = threading.Thread(target=self._work, name="jobs", daemon=True)

    def submit(self, job: Job) -> None:
        if self._thread.ident is None:
            self._thread.start()
        self._waiting.put(job)

    def collect(self) -> list[Job]:
        return [self._finished.get() for _ in range(self._finished.qsize())]

    def close(self) -> None:
        self._waiting.put(None)

    def _work(self) -> None:
        while job := self._waiting.get():
            job.run()
            self._finished.put(job)
            self._wake()
