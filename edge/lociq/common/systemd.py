"""Telling systemd that a service has started and has not hung. Outside systemd, a no-op."""

import math
import os
import socket
import time
from contextlib import suppress


class Watchdog:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        limit_us = os.environ.get("WATCHDOG_USEC", "")
        self.interval_s = int(limit_us) / 3e6 if address and limit_us.isdecimal() else math.inf
        """The longest that the main loop may block between two calls of `feed`."""
        self._fed_s = time.monotonic()

    def ready(self) -> None:
        self._send(b"READY=1")

    def feed(self) -> None:
        """Cheap enough to call on every turn of the main loop."""
        if time.monotonic() - self._fed_s >= self.interval_s / 2:
            self._fed_s = time.monotonic()
            self._send(b"WATCHDOG=1")

    def _send(self, message: bytes) -> None:
        if self._address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link, suppress(OSError):
                link.sendto(message, socket.MSG_DONTWAIT, self._address)
