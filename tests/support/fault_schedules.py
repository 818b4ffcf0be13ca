"""Seeded schedules of everything that can go wrong, and what must hold once it has stopped."""

import random
from collections import Counter
from functools import cache

from lociq.agent.journal import Journal
from lociq.agent.machine import Agent
from lociq.agent.models import ModelCache
from lociq.agent.settings import AgentSettings
from lociq.budget.limit import Budget
from lociq.fleet.central import Central
from lociq.fleet.checkpoint import Checkpoint, memo_of, restore
from lociq.fleet.events import Change
from lociq.fleet.settings import CentralSettings
from lociq.inference.backend import load_backend
from lociq.protocol.frames import BOOT_IDS
from lociq.service.clock import SteadyClock
from lociq.sim.network import Faults, FaultyNetwork
from lociq.sim.replay import Replay, ReplayOptions
from tests.support.fleet import sensor_trace, small_model

HEARTBEAT_S = 120
FAULTS_END_S = 900
MAX_DELAY_S = 20
MENDED_S = FAULTS_END_S + MAX_DELAY_S + HEARTBEAT_S + 0.5
END_S = 1500


@cache
def _trace(variant):
    return sensor_trace(3, END_S + 10, seed=variant, dwell_rows=40)


class Schedule:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        faults = Faults(
            loss=rng.choice([0, 0.05, 0.3]),
            duplication=rng.choice([0, 0.2]),
            delay=rng.choice([0, 0.3]),
            max_delay_s=MAX_DELAY_S,
            until=FAULTS_END_S,
            seed=seed,
        )
        options = ReplayOptions(
            CentralSettings(budget=rng.choice([None, Budget.parse("2kB/reading")])),
            AgentSettings("d0", heartbeat_s=HEARTBEAT_S, sleeps=rng.random() < 0.2),
        )
        network = FaultyNetwork(faults)
        self.world = Replay(small_model(), _trace(seed % 8), options, network=network).world
        self.history = Counter()
        self.owed = []
        """The changes that a device had in its spool, or has in its journal."""
        self.world.listeners.append(self._record)
        self._clock, self._step_s = SteadyClock(), 0
        kinds = [self._partition, self._restart_agent, self._restart_central, self._roll_out]
        for _ in range(rng.randrange(1, 9)):
            self.world.at(rng.uniform(5, FAULTS_END_S - 300), rng.choice(kinds))
        self.stepped = rng.random() < 0.2
        if self.stepped:
            self.world.central_clock = lambda now: self._clock.read(now + self._step_s, now)
            self.world.at(rng.uniform(5, FAULTS_END_S - 300), self._step_clock)

    def check(self):
        """Return the number of changes that reached the history late."""
        world = self.world
        for moment in (MENDED_S, END_S):
            world.run(until=moment)
            for name, device in world.devices.items():
                # An agent reads ahead of the clock, so compare with what it had decided by then.
                decided = [e for e in device.agent.journal.entries if e.at <= moment]
                assert world.central.devices[name].shown.state == decided[-1].state
        for name, device in world.devices.items():
            mirror = world.central.devices[name]
            assert not mirror.missing
            if not device.agent.has_frames and mirror.position == device.agent.stamp:
                assert mirror.reference.values == device.agent._reference.values
        if not self.stepped:
            self._check_history()
        return sum(count for (*_, late), count in self.history.items() if late)

    def _check_history(self):
        """Each change is there once: on time, a little delayed, or late with its own time."""
        for name, device in self.world.devices.items():
            told = sorted(key[1:] for key in self.history.elements() if key[0] == name)
            journal = [e for e in device.agent.journal.entries if e.at <= END_S]
            made = sorted(
                {*journal, *(e for who, e in self.owed if who == name)}, key=lambda e: e.at
            )
            late = [(at, state) for at, state, is_late in told if is_late]
            for state in {entry.state for entry in made}:
                times = [entry.at for entry in made if entry.state == state]
                # Each late entry takes a change of its own, so none is doubled or invented.
                for at in (at for at, late_state in late if late_state == state):
                    matches = [t for t in times if -1 <= at - t <= MAX_DELAY_S + 1]
                    assert matches, f"{name} has {state} at {at} once too often"
                    times.remove(matches[0])
            for before, entry in zip([None, *journal], journal, strict=False):
                if before and before.stamp.epoch == entry.stamp.epoch:
                    assert any(
                        state == entry.state and -1 <= at - entry.at <= MAX_DELAY_S + 1
                        for at, state, _ in told
                    ), f"{name} lost {entry}"

    def _record(self, event):
        if isinstance(event, Change):
            self.history[event.subject, event.at, event.state, event.late] += 1

    def _any_device(self):
        return self.rng.choice(list(self.world.devices.values()))

    def _partition(self):
        device, world = self._any_device(), self.world
        device.drop_link(world.now)
        device.reachable = False
        world.reschedule(device)

        def heal():
            device.reachable = True
            world.reschedule(device)

        world.at(world.now + self.rng.uniform(1, 280), heal)

    def _restart_agent(self):
        device, world = self._any_device(), self.world
        device.drop_link(world.now)
        old, has_disk = device.agent, self.rng.random() < 0.7
        self.owed += [(device.track.id, entry) for entry in old.journal.entries]
        device.agent = Agent(
            old.settings,
            load_backend(),
            boot=self.rng.randrange(1, BOOT_IDS),
            epoch=old.stamp.epoch + 1 if has_disk else 1,
            shelf=ModelCache(old.shelf.frames if has_disk else ()),
            journal=Journal(old.journal.entries if has_disk else ()),
        )
        world.reschedule(device)

    def _restart_central(self):
        world = self.world
        if not world.central_up:
            return
        world.central_up = False

        def start():
            old, now = world.central, world.central_clock(world.now)
            world.central, world.central_up = Central(old.catalog.current, old.settings, now), True
            memos, plan = [memo_of(device) for device in old.devices.values()], old.catalog.plan
            restore(
                world.central, Checkpoint(now, memos, {}, plan, plan.models, 0, 0, 1.0, {}), now
            )
            world.central.roll_call(now)

        world.at(world.now + self.rng.uniform(0, 280), start)

    def _roll_out(self):
        if self.world.central_up:
            model = small_model(self.rng.randrange(2))
            self.world.central.deploy(model, self.world.central_clock(self.world.now))

    def _step_clock(self):
        self._step_s = self.rng.choice([-100, 3e7])
