"""A simulated site: one real agent and one metered link, with a track for each of its devices."""

import heapq
import math
from collections.abc import Sequence

from lociq.agent.driver import AgentDriver
from lociq.model.model import Model
from lociq.sim.device import BLOCK_ROWS, SimDevice
from lociq.sim.links.base import SimLink
from lociq.sim.playlist import Track

SITE_ID = "s"


class SimSite(SimDevice):
    """It is powered until its last track ends. At a track's stop, that source is unavailable.

    A device with nothing to tell may read ahead to its next event, which the agent keeps until its
    time. That is exact as long as no packet is lost, and no limit counts readings.
    """

    def __init__(
        self,
        tracks: Sequence[Track],
        link: SimLink,
        driver: AgentDriver,
        model: Model,
        reads_ahead: bool,
    ) -> None:
        super().__init__(max(tracks, key=lambda t: t.times[-1]), link, driver, model.period_s)
        self.tracks, self._inputs, self._reads_ahead = tracks, model.inputs, reads_ahead
        self._rows = [0] * len(tracks)
        self._ends = [[len(track.times), *reversed(track.stops)] for track in tracks]
        self._due = sorted((track.times.item(0), index) for index, track in enumerate(tracks))

    def next_turn(self) -> float:
        if not self._due:
            return math.inf
        if self.powered and self.link.events:
            return self._read_until
        timers = (self.driver.next_wake(), self.link.timer_at) if self.powered else ()
        return min(self._due[0][0], *timers, math.inf)

    def take_turn(self, now: float, horizon: float) -> None:
        self._read_until, link = now, self.link
        if not self.powered:
            self.powered, self._powered_at, self.meter.joining_at = True, now, now
        elif link.events:
            self.driver.handle(link.events.popleft(), now)
        elif now >= link.timer_at:
            link.on_timer()
        else:
            while self._due and self._due[0][0] <= now:
                self._play_track(heapq.heappop(self._due)[1], now)
        if self._due:
            self.driver.tick(now)
        else:
            self._switch_off(now)

    def _play_track(self, index: int, now: float) -> None:
        agent, track, start, ends = (
            self.agent,
            self.tracks[index],
            self._rows[index],
            self._ends[index],
        )
        if start == ends[-1]:
            ends.pop()
            if self._due or ends:
                agent.site.set_available(track.id, False, "", now)
            if ends:
                heapq.heappush(self._due, (track.times.item(start), index))
            return
        if start in track.stops:
            agent.site.set_available(track.id, True, "", now)
        news, stop = agent.site.sources.get(track.id), start + 1
        is_exact = self._reads_ahead and not agent.state.account.has_limit_per_reading
        if is_exact and news and news.device.part and news not in agent.packer.pending:
            stop = min(start + BLOCK_ROWS, ends[-1])
        columns = track.columns or self._inputs
        rows = agent.feed(track.times[start:stop], track.rows[start:stop], columns, track.id)
        self._rows[index], self.played = start + rows, self.played + rows
        is_over = start + rows == ends[-1]
        due_at = track.times.item(start + rows - is_over) + is_over * self._period_s
        heapq.heappush(self._due, (due_at, index))
