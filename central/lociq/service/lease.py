"""Whether a central that cannot reach PostgreSQL may go on, though a standby may have its locks.

It cannot tell a database that is down from one that only it has lost. The broker settles that: a
standby connects under the same client id, which ends the first central's connection. So a central
goes on publishing for as long as its connection lasts, and connects only while it holds its locks.
"""

import math

from lociq.store.locks import SILENCE_S

FRESH_S = 5.0
"""The database confirms the locks every second."""
TAKEOVER_S = SILENCE_S + 15.0
"""By then a standby that can reach the database has the locks, and has connected to the broker."""


class Lease:
    def __init__(self, can_be_lost: bool) -> None:
        """The lock of an SQLite file cannot be."""
        self._can_be_lost, self._has_standby = can_be_lost, False
        self._confirmed_at = self._disconnected_at = -math.inf

    def renew(self, at: float, has_standby: bool) -> None:
        """The locks were still held at some time after `at`."""
        self._confirmed_at, self._has_standby = at, has_standby

    def disconnected(self, now: float) -> None:
        self._disconnected_at = now

    def may_connect(self, now: float) -> bool:
        fresh_after = max(self._disconnected_at, now - FRESH_S)
        return not self._can_be_lost or self._confirmed_at >= fresh_after

    def may_send_unsaved(self, now: float, is_connected: bool) -> bool:
        """Of an alert's message, which a standby would know nothing of, and send again."""
        is_settled = not self._has_standby or now > self._confirmed_at + TAKEOVER_S
        return not self._can_be_lost or (is_connected and is_settled)
