"""Raising a surcharge while packets come faster than the central can take them.

The central cannot count the packets that wait in the broker. So it sends itself the time, which
queues behind them. Under a surcharge devices wait before they tell of a change, so the fleet's
shortest events arrive late, and its present stays current.
"""

import math
import struct
from collections import Counter
from enum import Enum, auto

from lociq.budget.controller import BudgetController
from lociq.protocol.terms import DOUBLING_STEPS

ECHO_S = 0.5
MAX_BEHIND_S = 2.0
STEEP = 1.5
LONG_QUEUE_PACKETS = 100
"""From one echo to the next. With fewer, a late echo may only show that the machine has paused."""
RISE_STEPS = 2 * DOUBLING_STEPS
FALL_S, FALL_STEPS = 30.0, DOUBLING_STEPS
"""A price falls slowly, since each move costs every device a message."""
MAX_STEPS = 96

_ECHO = struct.Struct("<Bd")
_VERSION = 1


class OverloadEvent(Enum):
    BEGAN = auto()
    FRAMES_LOST = auto()
    """A broker drops what it cannot queue, and a device's last frame may be among it."""


class OverloadControl:
    def __init__(self, controller: BudgetController, counts: Counter[str]) -> None:
        """`counts` is the central's running count of frames."""
        self._controller, self._counts = controller, counts
        self.behind_s = 0.0
        self._sent_at = self._moved_at = -math.inf
        self._frames_when_sent = self._news_when_heard = self._gaps_when_clear = 0
        self._keyframes_when_heard = 0
        self._behind_at_rise_s, self._behind_since = 0.0, math.inf

    def next_wake(self) -> float:
        """An idle central sends no echoes."""
        unsettled = self.behind_s > MAX_BEHIND_S or self._controller.surcharge_steps
        busy = self._counts.total() != self._frames_when_sent
        return self._sent_at + ECHO_S if unsettled or busy else math.inf

    def echo(self, now: float) -> bytes:
        """The message to send when `next_wake` is due. Give it to `hear` when it comes back."""
        self._sent_at, self._frames_when_sent = now, self._counts.total()
        return _ECHO.pack(_VERSION, now)

    def hear(self, payload: bytes, keyframes: int, now: float) -> OverloadEvent | None:
        if len(payload) != _ECHO.size or payload[0] != _VERSION:
            return None
        sent_at: float = _ECHO.unpack(payload)[1]
        if not 0 <= sent_at <= self._sent_at:
            return None
        was_behind, self.behind_s = self.behind_s > MAX_BEHIND_S, now - sent_at
        news = self._counts.total() - keyframes
        # No price shortens a queue of the keyframes that follow a roll call or an outage.
        queued = news - self._news_when_heard
        mostly_news = queued > keyframes - self._keyframes_when_heard
        self._news_when_heard, self._keyframes_when_heard = news, keyframes
        if self.behind_s <= MAX_BEHIND_S:
            self._behind_since = math.inf
            return self._relax(was_behind, now)
        self._behind_since = min(self._behind_since, now)
        if queued < LONG_QUEUE_PACKETS and sent_at < self._behind_since:
            return None  # an echo that is sent from now on will tell
        # Frames that were sent before the last rise cannot show whether it was enough. But by the
        # time that later ones can, a steep overload has built a long queue.
        is_telling = sent_at > self._moved_at or self.behind_s > STEEP * self._behind_at_rise_s
        return self._rise(now) if mostly_news and is_telling else None

    def _rise(self, now: float) -> OverloadEvent | None:
        began = not self._controller.surcharge_steps
        if self.behind_s > self._behind_at_rise_s:
            self._move(RISE_STEPS, now)
        self._behind_at_rise_s, self._moved_at = self.behind_s, now
        return OverloadEvent.BEGAN if began else None

    def _relax(self, was_behind: bool, now: float) -> OverloadEvent | None:
        gaps = self._counts["ignored"]
        lost_frames = self._behind_at_rise_s and gaps > self._gaps_when_clear
        self._behind_at_rise_s, self._gaps_when_clear = 0.0, gaps
        if was_behind:
            self._moved_at = now
        elif self._controller.surcharge_steps and now >= self._moved_at + FALL_S:
            self._move(-FALL_STEPS, now)
        return OverloadEvent.FRAMES_LOST if lost_frames else None

    def _move(self, steps: int, now: float) -> None:
        controller = self._controller
        controller.surcharge_steps = min(max(controller.surcharge_steps + steps, 0), MAX_STEPS)
        self._moved_at = now
