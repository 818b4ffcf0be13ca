"""Raising every price while frames come faster than the central can take them.

The frames that wait do so in the broker, where the central cannot count them. So it sends itself
the time, which queues behind them. A higher price makes devices speak less often: the fleet loses
its shortest events, and not its present.
"""

import math
import struct

from lociq.fleet.central import Central
from lociq.fleet.events import Publish
from lociq.protocol.terms import DOUBLING_STEPS

ECHO_S = 0.5
PATIENCE_S = 2.0
RISE_STEPS = 2 * DOUBLING_STEPS
FALL_S, FALL_STEPS = 30.0, DOUBLING_STEPS
"""A price falls slowly, since each move costs every device a message."""
MAX_STEPS = 96

_ECHO = struct.Struct("<Bd")
_VERSION = 1


class Overload:
    def __init__(self, central: Central) -> None:
        self._central = central
        self.topic = central.settings.topics.side(f"echo/{central.settings.name}")
        self.behind_s = 0.0
        self._sent_at = self._moved_at = -math.inf
        self._frames_when_sent = self._news_when_heard = self._gaps_when_clear = 0
        self._keyframes_when_heard = 0
        self._behind_at_rise_s = 0.0

    def next_wake(self) -> float:
        """An idle central sends no echoes."""
        unsettled = self.behind_s > PATIENCE_S or self._central.controller.surcharge_steps
        busy = self._central.counts.total() != self._frames_when_sent
        return self._sent_at + ECHO_S if unsettled or busy else math.inf

    def tick(self, now: float) -> None:
        if now >= self.next_wake():
            self._sent_at, self._frames_when_sent = now, self._central.counts.total()
            self._central.events.append(Publish(self.topic, _ECHO.pack(_VERSION, now)))

    def hear(self, payload: bytes, now: float) -> None:
        if len(payload) != _ECHO.size or payload[0] != _VERSION:
            return
        sent_at: float = _ECHO.unpack(payload)[1]
        if not 0 <= sent_at <= self._sent_at:
            return
        was_behind, self.behind_s = self.behind_s > PATIENCE_S, now - sent_at
        central = self._central
        keyframes, news = central.keyframes, central.counts.total() - central.keyframes
        # No price shortens a queue of the keyframes that follow a roll call or an outage.
        mostly_news = news - self._news_when_heard > keyframes - self._keyframes_when_heard
        self._news_when_heard, self._keyframes_when_heard = news, keyframes
        if self.behind_s <= PATIENCE_S:
            self._relax(was_behind, now)
        # Frames that were sent before the last rise cannot show whether it was enough.
        elif mostly_news and sent_at > self._moved_at:
            self._rise(now)

    def _rise(self, now: float) -> None:
        if not self._central.controller.surcharge_steps:
            self._central.notify("overloaded; prices rise until the central catches up", now)
        if self.behind_s > self._behind_at_rise_s:
            self._move(RISE_STEPS, now)
        self._behind_at_rise_s, self._moved_at = self.behind_s, now

    def _relax(self, was_behind: bool, now: float) -> None:
        central = self._central
        # A broker drops what it cannot queue, and a device's last frame may be among it.
        if self._behind_at_rise_s and central.counts["ignored"] > self._gaps_when_clear:
            central.roll_call(now)
        self._behind_at_rise_s, self._gaps_when_clear = 0.0, central.counts["ignored"]
        if was_behind:
            self._moved_at = now
        elif central.controller.surcharge_steps and now >= self._moved_at + FALL_S:
            self._move(-FALL_STEPS, now)

    def _move(self, steps: int, now: float) -> None:
        controller = self._central.controller
        controller.surcharge_steps = min(max(controller.surcharge_steps + steps, 0), MAX_STEPS)
        self._moved_at = now
