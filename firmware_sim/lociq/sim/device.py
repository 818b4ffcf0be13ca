"""A simulated device: the real agent, a track to play, and a metered link."""

import math

from lociq.agent.driver import AgentDriver
from lociq.agent.machine import Agent
from lociq.sim.links.base import SimLink
from lociq.sim.meter import Meter
from lociq.sim.playlist import Track

BLOCK_ROWS = 4096


class SimDevice:
    """It is powered while its track has readings, and off at its stops.

    The agent reads ahead as far as nothing can reach it, and its packets wait for their time.
    """

    def __init__(self, track: Track, link: SimLink, driver: AgentDriver, period_s: float) -> None:
        self.track, self.link, self.driver = track, link, driver
        self.played = 0
        self.powered = False
        self._period_s = period_s
        self._stops = [len(track.times), *reversed(track.stops)]
        self._read_until = self._powered_at = self._ticked_at = 0.0
        self._off_at = math.inf
        self._owes_tick = False

    @property
    def agent(self) -> Agent:
        return self.driver.agent

    @property
    def meter(self) -> Meter:
        return self.link.meter

    def next_turn(self) -> float:
        if not self._stops:
            return math.inf
        if not self.powered:
            return self.track.times.item(self.played)
        if self._owes_tick or self.link.events:
            return self._read_until
        playing = self.played < self._stops[-1]
        row_at = self.track.times.item(self.played) if playing else self._off_at
        return max(min(row_at, self.driver.next_wake(), self.link.timer_at), self._read_until)

    def take_turn(self, now: float, horizon: float) -> None:
        """Do one thing. Nothing is sent to this device before `horizon` unless it speaks."""
        self._read_until, link = now, self.link
        if not self.powered:
            self.powered, self._powered_at, self.meter.joining_at = True, now, now
        elif self._may_play_early(now, horizon):
            self._play(min(horizon, self._next_timer()))
        elif self._owes_tick or self._ticked_at < self.driver.next_wake() <= now:
            pass  # what is due goes out before the agent reads ahead
        elif link.events:
            self.driver.handle(link.events.popleft(), now)
        elif now >= link.timer_at:
            link.on_timer()
        elif self.played < self._stops[-1] and self.track.times.item(self.played) <= now:
            self._play(min(horizon, self._next_timer()))
        elif now >= self._off_at:
            self._switch_off(now)
            return
        self._owes_tick = self._read_until > now
        if not self._owes_tick:
            self._ticked_at = now
            self.driver.tick(now)

    def _may_play_early(self, now: float, horizon: float) -> bool:
        """A row goes before a timer of its own moment. And held readings up to the next row need no
        turn of their own, if nothing else is due."""
        agent = self.agent
        if self._owes_tick or self.played >= self._stops[-1] or self.link.events:
            return False
        if (row_at := self.track.times.item(self.played)) == now == agent.sender.wake_at:
            return True
        is_held = now >= agent.site.next_wake()
        return is_held and row_at < min(horizon, self._next_timer(), agent.sender.wake_at)

    def _next_timer(self) -> float:
        """Those that the agent does not stop reading for by itself."""
        agent, link = self.agent, self.link
        return min(max(agent.dial_at(), link.dial_at), agent.connection.hang_up_at(), link.timer_at)

    def _play(self, horizon: float) -> None:
        times, start = self.track.times, self.played
        stop = min(self._stops[-1], start + BLOCK_ROWS)
        if times.item(stop - 1) >= horizon:
            stop = start + max(int(times[start:stop].searchsorted(horizon)), 1)
        device = self.agent.device
        if device.part is None:
            stop = start + 1  # its model is still on the way, and the reading is lost
        rows = self.agent.feed(times[start:stop], self.track.rows[start:stop], self.track.columns)
        self.played += rows
        self._read_until = max(
            self._read_until, device.read_until, times.item(start + rows - 1) if rows else 0
        )
        if self.played == self._stops[-1]:
            self._off_at = self._read_until + self._period_s

    def _switch_off(self, now: float) -> None:
        self.meter.joining_at = now
        self.driver.stop(now)
        self.meter.bill.powered_s += now - self._powered_at
        if self.agent.sleeps:  # its first packet would need a connection in any month
            self.meter.bill.recurring_bytes += self.link.costs.connection_bytes
        self.link.forget_session()
        self.powered, self._off_at = False, math.inf
        self._stops.pop()
