"""Agents that can be killed and restarted from their disks, and what their devices decided."""

import math
from dataclasses import dataclass, field

from lociq.agent.driver import AgentDriver
from lociq.agent.machine import Agent
from lociq.agent.storage import AgentStorage
from lociq.inference.backend import load_backend
from lociq.protocol.frames import BOOT_IDS
from lociq.sim.device import SimDevice
from lociq.sim.playlist import Track
from lociq.sim.site import SimSite
from tests.sim.faults.sensors import PERIOD_S


class Disk(dict):
    read, write = dict.get, dict.__setitem__

    def append(self, name, content):
        self[name] += content
        return True


@dataclass
class Device:
    """Its own record of its decisions, which owes nothing to the agent's journal."""

    id: str
    source: str
    track: Track
    boundaries: list
    """When the simulated machine really changed its state."""
    broken: list
    """Stretches in which its readings were unsound."""
    host: object = None
    decisions: list = field(default_factory=lambda: [(-math.inf, None)])
    """From when the device held each state, or None."""
    dates: list = field(default_factory=lambda: [-math.inf])
    """To when it dated each of those."""

    @property
    def local(self):
        news = self.host.agent.site.sources.get(self.source)
        return news and news.device

    def note(self, now, is_running=True):
        decider = self.local and self.local.decider
        state = decider.decision.state if is_running and decider and decider.decision else None
        if state != self.decisions[-1][1]:
            self.decisions.append((now, state))
            self.dates.append(decider.since if is_running else now)


class Killable:
    """What a lone agent and a site share."""

    def prepare(self, devices, link, settings, rng):
        self.devices, self.settings, self.disk, self.running = devices, settings, Disk(), True
        self.excused = []
        """Stretches whose changes may be lost: the last minute before a kill, or a lost disk's."""
        self.downtimes = []
        """Each kill's time, whether it was a power cut, and when the agent started again."""
        self.reboots = []
        self.longest_heartbeat_s = settings.heartbeat_s
        self.has_slept = settings.sleeps
        self.limited_since = math.inf
        """When it first heard of its limits."""
        self._rng, self.link = rng, link
        link.meter.log = []
        for device in devices:
            device.host = self
        return self._start(0.0)

    def next_turn(self):
        return super().next_turn() if self.running else math.inf

    def take_turn(self, now, horizon):
        super().take_turn(now, horizon)
        upkeep = self.agent.state.account.upkeep
        self.longest_heartbeat_s = max(self.longest_heartbeat_s, upkeep.heartbeat_s)
        self.has_slept |= upkeep.sleeps
        if self.agent.state.terms.limits:
            self.limited_since = min(self.limited_since, self._read_until)
        for device in self.devices:
            device.note(self._read_until, self.powered)

    def kill(self, now, power_cut, loses_disk):
        self.running = False
        self.link.end_process(closes_sockets=not power_cut)
        for device in self.devices:
            device.note(now, is_running=False)
        self.excused.append((-math.inf if loses_disk else now - 60, now))
        self.downtimes.append([now, power_cut, math.inf])
        self.reboots += [now] * power_cut
        if loses_disk:
            self.disk.clear()
            self.limited_since = math.inf

    def restart(self, now):
        """The readings that came meanwhile are gone."""
        self.driver, self.running, self._read_until = self._start(now), True, now
        self.downtimes[-1][2], self.powered = now, True
        self._skip_to(now)

    def _start(self, now):
        storage = AgentStorage(self.disk, f"boot {len(self.reboots)}", now)
        boot = self._rng.randrange(1, BOOT_IDS)
        agent = Agent(self.settings, self.link.costs, load_backend(), boot, now, storage.state)
        agent.site.on_event = self._note_event
        return AgentDriver(agent, self.link, storage)

    def _note_event(self, local):
        (device,) = (device for device in self.devices if device.source == local.source)
        device.note(max(self._read_until, local.read_until))


class LoneAgent(Killable, SimDevice):
    def __init__(self, devices, link, settings, rng, model):
        driver = self.prepare(devices, link, settings, rng)
        super().__init__(devices[0].track, link, driver, PERIOD_S)

    def _skip_to(self, now):
        self.played = max(self.played, int(self.track.times.searchsorted(now)))
        while self._stops[-1] <= self.played:
            self._stops.pop()
        self._off_at, self._owes_tick = math.inf, False


class SiteAgent(Killable, SimSite):
    def __init__(self, devices, link, settings, rng, model):
        driver = self.prepare(devices, link, settings, rng)
        super().__init__([device.track for device in devices], link, driver, model, False)

    def _skip_to(self, now):
        for index, track in enumerate(self.tracks):
            self._rows[index] = max(self._rows[index], int(track.times.searchsorted(now)))
            self._ends[index] = [end for end in self._ends[index] if end > self._rows[index]]
        self._due = sorted((t.times[self._rows[n]].item(), n) for n, t in enumerate(self.tracks))
