"""Devices that can be killed and restarted from their disks, and that note what they decided."""

import math

from lociq.agent.driver import AgentDriver
from lociq.agent.machine import Agent
from lociq.agent.storage import AgentStorage
from lociq.inference.backend import load_backend
from lociq.protocol.frames import BOOT_IDS
from lociq.sim.device import SimDevice
from lociq.transport.link import Signal
from tests.protocol.plain.v1_agent import PlainV1Agent
from tests.sim.faults.sensors import PERIOD_S


class Disk(dict):
    read, write = dict.get, dict.__setitem__


class Device(SimDevice):
    """It keeps its own record of its decisions, which owes nothing to the agent's journal."""

    version = 2

    def __init__(self, track, link, settings, rng):
        self.settings, self.disk, self.running = settings, Disk(), True
        self.decisions = [(-math.inf, None)]
        """From when the device held each state, or None."""
        self.excused = []
        """Stretches whose changes may be lost: the last minute before a kill, or a lost disk's."""
        self.reboots = []
        self.longest_heartbeat_s = settings.heartbeat_s
        self.has_slept = settings.sleeps
        self.limited_since = math.inf
        """When it first heard of its limits."""
        self.broken = []
        """Stretches in which its readings were unsound."""
        self._rng, self.link = rng, link
        link.meter.log = []
        super().__init__(track, link, self._start(0.0), PERIOD_S)

    def is_all_taken(self, shadow):
        return shadow.history.taken >= self.agent.state.journal.last

    def next_turn(self):
        return super().next_turn() if self.running else math.inf

    def take_turn(self, now, horizon):
        super().take_turn(now, horizon)
        self._note(self._held_state() if self.powered else None, self._read_until)

    def kill(self, now, power_cut, loses_disk):
        self.running = False
        self.link.end_process(closes_sockets=not power_cut)
        self._note(None, now)
        self.excused.append((-math.inf if loses_disk else now - 60, now))
        self.reboots += [now] * power_cut
        if loses_disk:
            self.disk.clear()
            self.limited_since = math.inf

    def restart(self, now):
        """The readings that came meanwhile are gone."""
        self.driver, self.running, self._read_until = self._start(now), True, now
        self.played = max(self.played, int(self.track.times.searchsorted(now)))
        while self._stops[-1] <= self.played:
            self._stops.pop()
        self._off_at, self._owes_tick, self.powered = math.inf, False, True

    def _start(self, now):
        storage = AgentStorage(self.disk, f"boot {len(self.reboots)}", now)
        boot = self._rng.randrange(1, BOOT_IDS)
        agent = Agent(self.settings, self.link.costs, load_backend(), boot, now, storage.state)
        return AgentDriver(agent, self.link, storage)

    def _held_state(self):
        agent = self.agent
        self.longest_heartbeat_s = max(self.longest_heartbeat_s, agent.sender.heartbeat_s)
        self.has_slept |= agent.sleeps
        if agent.state.terms.limits:
            self.limited_since = min(self.limited_since, self._read_until)
        return agent.decision and agent.decision.state

    def _note(self, state, now):
        if state != self.decisions[-1][1]:
            self.decisions.append((now, state))


class FirstVersionDevice(Device):
    """The independent agent of version 1. It has no disk, and never sleeps."""

    version = 1

    def is_all_taken(self, shadow):
        agent = self.driver.plain
        return shadow.position == (agent.epoch, agent.seq) and not shadow.v1.missing

    def kill(self, now, power_cut, loses_disk):
        super().kill(now, power_cut, loses_disk=True)

    def _start(self, now):
        agent = PlainV1Agent(self._rng.randrange(1, BOOT_IDS), self.settings.heartbeat_s)
        return _FirstVersionDriver(agent, self.link)

    def _held_state(self):
        agent = self.driver.plain
        return None if agent.state is None else agent.model["classes"][agent.state]

    def _play(self, horizon):
        start = self.played
        self.driver.feed(self.track.times.item(start), self.track.rows[start].tolist())
        self.played += 1
        if self.played == self._stops[-1]:
            self._off_at = self._read_until + PERIOD_S

    def _next_timer(self):
        return math.inf

    def _switch_off(self, now):
        self.link.end_process(closes_sockets=True)
        self.driver.plain.broken()
        self.powered, self._off_at = False, math.inf
        self._stops.pop()


class _FirstVersionDriver:
    def __init__(self, plain, link):
        self.plain, self._link = plain, link

    def handle(self, event, now):
        self.plain.now = now
        if event is Signal.CONNECTED:
            self.plain.connected()
        elif event is Signal.DISCONNECTED:
            self.plain.broken()
        else:
            self.plain.receive(event)

    def feed(self, now, row):
        self.tick(now)
        self.plain.read(row)

    def next_wake(self):
        plain = self.plain
        return min(plain.stale_at, plain.heartbeat_at if plain.online else self._link.dial_at)

    def tick(self, now):
        plain = self.plain
        plain.now = now
        plain.tick()
        while plain.sent:
            self._link.send(plain.sent.pop(0))
        if now >= self._link.dial_at:
            plain.connection += 1
            will = plain.broken()
            plain.connection -= 1
            self._link.dial(will)
