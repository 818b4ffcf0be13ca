"""Waiting for a socket in a way that another thread can interrupt."""

import math
import select
import socket
from contextlib import suppress

_LONGEST_WAIT_S = 86400


class Waiter:
    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self.watched: list[int] = []
        """Further descriptors that end a wait when they can be read."""

    def wait(self, timeout_s: float, descriptor: int | None = None, writing: bool = False) -> bool:
        """Return whether `descriptor` can be read, or has failed."""
        poller = select.poll()
        for other in (self._reader.fileno(), *self.watched):
            poller.register(other, select.POLLIN)
        if descriptor is not None:
            poller.register(descriptor, select.POLLIN | select.POLLOUT * writing)
        ready = dict(poller.poll(math.ceil(1000 * min(max(timeout_s, 0), _LONGEST_WAIT_S))))
        if self._reader.fileno() in ready:
            self._reader.recv(4096)
        return descriptor is not None and bool(ready.get(descriptor, 0) & ~select.POLLOUT)

    def wake(self) -> None:
        """End a `wait` from another thread, or from a signal handler."""
        with suppress(OSError):
            self._writer.send(b".")

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
