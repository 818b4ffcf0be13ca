"""The borrowing side of cooperative contextual bandits (the chapter's section 5.2.2)."""

import itertools
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lociq.bandits.messages import PeerAnswer, PeerQuery

log = logging.getLogger(__name__)

TIMEOUT_S = 2.0
MAX_WAITING = 1024
_HELLO_EVERY_S = (5.0, 600.0)
"""The wait between hellos doubles from the first to the second."""


@dataclass(frozen=True)
class _Waiting:
    deadline_s: float
    then: Callable[[PeerAnswer | None], None]


class Peer:
    """Another site. It gets readings only while it answers, so its silence costs one time-out.

    `send` returns False where the budget cannot pay for the message.
    """

    def __init__(self, name: str, problem: str, send: Callable[[bytes], bool]) -> None:
        self.name = name
        self.status = "not heard yet"
        self.ready = False
        self.readings_sent = 0
        self.timeouts = 0
        self._problem = problem
        self._send = send
        self._numbers = itertools.count()
        self._waiting: dict[int, _Waiting] = {}
        self._hello_at_s = 0.0
        self._hello_wait_s = _HELLO_EVERY_S[0]

    @property
    def wake_at_s(self) -> float:
        if self._waiting:
            return next(iter(self._waiting.values())).deadline_s
        return math.inf if self.ready else self._hello_at_s

    def query(self, now_s: float, then: Callable[[PeerAnswer | None], None], **fields: Any) -> bool:
        """If this returns True, `then` gets the answer later, or None for the lack of one."""
        sent = self.ready and self._post(now_s, then, **fields)
        self.readings_sent += sent and "values" in fields
        return sent

    def receive(self, answer: PeerAnswer) -> None:
        waiting = self._waiting.pop(answer.number, None)
        if waiting is None:
            return  # too late: a peer that is always slow must not count as back
        if answer.refusal:
            self._give_up(f"refuses: {answer.refusal}")
        waiting.then(None if answer.refusal else answer)

    def tick(self, now_s: float) -> None:
        if now_s < self.wake_at_s:
            return
        if self._waiting:
            self.timeouts += self.ready
            self._hello_at_s = max(self._hello_at_s, now_s + _HELLO_EVERY_S[0])
            self._give_up("silent")
        else:
            self._hello_at_s = now_s + self._hello_wait_s
            self._hello_wait_s = min(2 * self._hello_wait_s, _HELLO_EVERY_S[1])
            self._post(now_s, self._greeted)

    def _greeted(self, answer: PeerAnswer | None) -> None:
        if answer:
            self.ready, self.status = True, "answering"
            self._hello_wait_s = _HELLO_EVERY_S[0]

    def _post(self, now_s: float, then: Callable[[PeerAnswer | None], None], **fields: Any) -> bool:
        query = PeerQuery(next(self._numbers), self._problem, **fields)
        if len(self._waiting) >= MAX_WAITING:
            return False
        if not self._send(query.pack()):
            self.ready, self.status = False, "over the budget"
            self._hello_at_s = now_s + _HELLO_EVERY_S[1]
            return False
        self._waiting[query.number] = _Waiting(now_s + TIMEOUT_S, then)
        return True

    def _give_up(self, status: str) -> None:
        if status != self.status:
            log.warning("peer %s: %s; this site's own experts stand in", self.name, status)
        self.ready, self.status = False, status
        abandoned, self._waiting = self._waiting, {}
        for waiting in abandoned.values():
            waiting.then(None)
