"""Whether news may have to wait: that of the whole link, or that of one noisy device of a site.

A site's device is *noisy* once it is well ahead of an even part of the link's bytes. Only such a
device waits, and it leaves a reserve to the others. So it pays for its own noise.
"""

from collections.abc import Mapping

from lociq.agent.account import Priority
from lociq.agent.occasions import CHANGE_ROOM_BYTES, DeviceNews, Occasion
from lociq.agent.pacing import BURST_SHARE
from lociq.agent.state import AgentState

PRIOR_READINGS = 10
"""The model's period weighs as much as so many readings that were timed."""
FREE_PACKETS = 2
"""No device is noisy for so few."""


class Throttle:
    def __init__(
        self, state: AgentState, devices: Mapping[int, DeviceNews], is_site: bool, now: float
    ) -> None:
        self._state, self._account = state, state.account
        self._devices, self._is_site = devices, is_site
        self._started_at, self._earlier_readings = now, state.account.readings

    def reading_s(self, now: float) -> float:
        """The time from one reading to the next, over all the devices."""
        parts = self._state.models.parts
        usual_s = (parts[0].period_s if parts else 1.0) / max(len(self._devices), 1)
        readings = self._account.readings - self._earlier_readings + PRIOR_READINGS
        return min((now - self._started_at + PRIOR_READINGS * usual_s) / readings, usual_s)

    def shortfall_s(
        self, wire_bytes: float, data_bytes: float, priority: Priority, now: float
    ) -> float:
        return self._account.shortfall_s(wire_bytes, data_bytes, priority, self.reading_s(now), now)

    def wait(self, news: DeviceNews, now: float, packets: int = 0) -> tuple[float, float]:
        """The device's own readings for which a new state must last, and the seconds of each."""
        reading_s = self.reading_s(now) * len(self._devices)
        if self._is_site and not self.is_noisy(news, now):
            return 0.0, reading_s
        return self._account.wait_readings(
            packets, news.is_held, self.reading_s(now), now
        ), reading_s

    def holds_link(self, cost: int, packets: int, is_data: bool, now: float) -> bool:
        """After `cost`, and before so many more packets."""
        news = next(iter(self._devices.values()), None)
        if not (news and (self._is_site or news.tells_changes)):
            return False
        if self._state.terms.least_wait_readings:
            return True
        if not self._account.windows:
            return False
        if not self._is_site and self.wait(news, now, packets)[0] >= 1:
            return True
        return self._is_short(news, Priority.NEWS, cost, packets, is_data, now)

    def holds_device(self, news: DeviceNews, packets: int, now: float) -> bool:
        return self.is_noisy(news, now) and (
            self.wait(news, now, packets)[0] >= 1
            or self._is_short(news, Priority.BULK, 0, packets, False, now)
        )

    def is_noisy(self, news: DeviceNews, now: float) -> bool:
        if not (self._account.windows and len(self._devices) > 1 and news.paid_until > now):
            return False
        bytes_per_s, period_s = self._account.pace(self.reading_s(now))
        packet_s = self._account.upkeep.wake_bytes * len(self._devices) / bytes_per_s
        ahead_s = max(BURST_SHARE * period_s, FREE_PACKETS * packet_s)
        return news.paid_until > now + ahead_s

    def charge(self, news: DeviceNews, wire_bytes: int, now: float) -> None:
        """What it was ahead by a period ago no longer counts against it."""
        if wire_bytes and self._account.windows:
            bytes_per_s, period_s = self._account.pace(self.reading_s(now))
            lasts_s = wire_bytes * len(self._devices) / bytes_per_s
            most_s = max(period_s, 2 * FREE_PACKETS * lasts_s)
            news.paid_until = min(max(news.paid_until, now) + lasts_s, now + most_s)

    def ranked(self, news: DeviceNews, occasion: Occasion, now: float) -> Occasion:
        if news.is_held and occasion.priority == Priority.NEWS and self.is_noisy(news, now):
            return occasion._replace(priority=Priority.BULK)
        return occasion

    def _is_short(
        self,
        news: DeviceNews,
        priority: Priority,
        cost: int,
        packets: int,
        is_data: bool,
        now: float,
    ) -> bool:
        account, evidence_bytes = self._account, 0
        if pipeline := news.device.decider.pipeline:
            policy = pipeline.policy
            evidence_bytes = 0 if policy.reading is None else policy.reading.nbytes
            priority = Priority.BULK if policy.block_readings == 1 else priority
        more = packets * (account.upkeep.wake_bytes + evidence_bytes)
        data_bytes = packets * account.costs.up(CHANGE_ROOM_BYTES + evidence_bytes)
        data_bytes += cost if is_data else 0
        return self.shortfall_s(cost + more, data_bytes, priority, now) > 0
