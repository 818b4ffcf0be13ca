"""A seeded fleet, and a seeded schedule of everything that can go wrong with it."""

import math
import random
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lociq.agent.settings import AgentSettings
from lociq.budget.limit import Budget
from lociq.fleet.plans import RolloutStage
from lociq.fleet.settings import CentralSettings
from lociq.plugins.loadstar.polling import Measure, Polling
from lociq.plugins.pull import Pull, Select
from lociq.protocol.terms import Policy
from lociq.sim.network import Faults, FaultyNetwork
from lociq.sim.options import ReplayOptions
from lociq.sim.playlist import Track
from tests.sim.faults import sensors
from tests.sim.faults.central import FailingWorld
from tests.sim.faults.devices import Device, LoneAgent, SiteAgent
from tests.sim.faults.sensors import COLUMNS, PERIOD_S, SENSOR_FAULTS

HEARTBEAT_S, KEEPALIVE_S = 900, 300
MAX_DELAY_S = 20
LONGEST_FAULT_S = 1200
FAULTS_END_S = 3000
CHANGES_END_S = 3300
END_S = 6 * 3600
"""By then every back-off has run out, and every limit has paid for what was held back."""
PLUGINS = {
    Policy.PULL: lambda: [Pull(32, 2, Select.Q, 0.0)],
    Policy.POLLED: lambda: [Polling(Measure.Q1, 1.0)],
}


@dataclass(frozen=True)
class Setup:
    link: str
    sleeps: bool
    policy: Policy
    grouped: bool
    site: bool
    limit: str
    dwell_rows: int
    network: Faults
    commit_s: int
    faults: int
    has_model: bool
    has_values: bool
    on_change: bool

    @classmethod
    def draw(cls, rng, seed):
        def chance(share):
            return rng.random() < share

        link, sleeps = rng.choice(
            [("mqtt", False), ("mqtt", False), ("mqtt", True), ("coap", False), ("coap", False)]
        )
        policies = Policy.PUSH, Policy.RAW, Policy.PULL, Policy.POLLED
        (policy,) = rng.choices(policies, (32, 1, 1, 1))
        is_calm, grouped = chance(0.1), chance(0.15)
        network = Faults(
            loss=rng.choice([0, 0, 0.05, 0.3]),
            duplication=rng.choice([0, 0.2]),
            delay=rng.choice([0, 0, 0.3]),
            max_delay_s=MAX_DELAY_S,
            until=FAULTS_END_S,
            seed=seed,
            round_trip_s=rng.choice([0, 0, 0, 3]),
        )
        return cls(
            link=link,
            sleeps=sleeps,
            policy=policy,
            grouped=grouped,
            site=not grouped and chance(0.25),
            limit=rng.choice(["none", "none", "device cap", "device cap", "budget", "per reading"]),
            dwell_rows=rng.choice([5, 15, 30, 30]),
            network=Faults() if is_calm else network,
            commit_s=rng.choice([1, 1, 1, 90]),
            faults=0 if is_calm else rng.randrange(1, 9),
            has_model=grouped or chance(0.95),
            has_values=chance(0.2),
            on_change=policy == Policy.PUSH and not grouped and chance(0.15),
        )


class Schedule:
    """One device, two where they share a group or a budget, or a site of three."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.setup = setup = Setup.draw(rng, seed)
        self.story = []
        """What was done and when, for whoever reads a failure."""
        self.outages = []
        """Stretches in which something between the devices and the central was broken."""
        self.rollouts = 0
        self.stops = []
        """When an agent's input ended. One that is asleep does not wake up to say so."""
        if setup.network.loss or setup.network.delay or setup.network.duplication:
            self.outages.append((0, FAULTS_END_S + MAX_DELAY_S))
        self.model = sensors.model(0, setup.grouped, setup.on_change)
        self.devices = self._devices(np.random.default_rng(seed))
        hosted = {"s": self.devices} if setup.site else {d.id: [d] for d in self.devices}
        self.settings = self._settings(len(hosted))
        plugins, network = PLUGINS.get(setup.policy, list), FaultyNetwork(setup.network)
        self.world = world = FailingWorld(
            self.model if setup.has_model else {}, self.settings, plugins, network, setup.commit_s
        )
        usual = AgentSettings("d0", heartbeat_s=HEARTBEAT_S, keepalive_s=KEEPALIVE_S)
        options = ReplayOptions(self.settings, usual, link=setup.link)
        for name, devices in hosted.items():
            group, role = devices[0].track.group, devices[0].track.role
            named = replace(usual, id=name, group=group, role=role, site=setup.site)
            link, kind = (
                world.new_link(name, group, options),
                SiteAgent if setup.site else LoneAgent,
            )
            world.add(kind(devices, link, replace(named, sleeps=setup.sleeps), rng, self.model))
        self.agents = list(world.devices.values())
        faults = [self._go_out_of_reach, self._cut, self._kill_agent, self._kill_agent]
        faults += [self._kill_central, self._restart_broker, self._roll_out, self._step_clock]
        for _ in range(setup.faults):
            world.at(rng.uniform(5, FAULTS_END_S - LONGEST_FAULT_S), rng.choice(faults))

    def run(self):
        """Play until all has settled, which most schedules do long before END_S."""
        for end_s in range(CHANGES_END_S + 300, END_S + 1, 600):
            self.end_s = end_s
            self.world.run(until=end_s)
            if not self.world.is_writing and all(map(self._has_settled, self.devices)):
                break
        return self

    def _has_settled(self, device):
        if not self.setup.has_model:
            return True
        state, shown = device.decisions[-1][1], self.world.shown[device.id]
        history, shadow = self.world.history[device.id], self.world.central.devices.get(device.id)
        is_shown = state and shown and shown[-1][1] == state and shadow
        is_taken = is_shown and shadow.history.taken >= device.local.journal.last
        return is_taken and history and history[-1].state == state

    def _devices(self, rng):
        devices, stops, rows, setup = [], self.stops, END_S // PERIOD_S + 2, self.setup
        calm_from = CHANGES_END_S // PERIOD_S
        for number in range(3 if setup.site else 1 + (setup.grouped or setup.limit == "budget")):
            if not (number and self.setup.grouped):
                labels, values = sensors.readings(rng, rows, self.setup.dwell_rows)
                typical = np.array(list(sensors.TYPICAL.values()), np.float32)
                values[calm_from:] += typical[labels[calm_from]] - typical[labels[calm_from:]]
                labels[calm_from:] = labels[calm_from]
            role = self.model.roles[number % len(self.model.roles)]
            own = values[:, [COLUMNS.index(name) for name in role.part.columns]].copy()
            times, name = np.arange(rows, dtype=float) * PERIOD_S, f"d{number}"
            broken, kept = [], np.ones(rows, bool)
            if setup.on_change:  # and then silent for hours, in a state that must stay on show
                kept = sensors.sent_on_change(rng, labels) & (times < CHANGES_END_S)
                kept[[calm_from, -1]] = True
            for _ in range(0 if setup.on_change else self.rng.choice([0, 0, 0, 1, 2])):
                start = self.rng.randrange(1, calm_from - 30)
                stretch = slice(start, start + self.rng.randrange(1, 30))
                if (fault := self.rng.choice([*SENSOR_FAULTS, "stopped"])) == "stopped":
                    kept[stretch] = False
                    stops.append(times[start])
                else:
                    own[stretch] = SENSOR_FAULTS[fault](own[stretch])
                    broken.append((fault, times[start], times[stretch.stop]))
                self.story.append(
                    (times[start], f"{name} reads {fault} until {times[stretch.stop]}")
                )
            group = "g" * self.setup.grouped
            gaps = np.flatnonzero(np.diff(times[kept]) > 10 * PERIOD_S) + 1
            gaps = () if setup.on_change else tuple(gaps.tolist())
            own = np.ascontiguousarray(own[kept])
            track = Track(name, group, role.name, times[kept], own, role.part.columns, gaps)
            boundaries = times[np.diff(labels, prepend=-1) != 0].tolist()
            names = (f"s.{name}", name) if setup.site else (name, "")
            devices.append(Device(*names, track, boundaries, broken))
        return devices

    def _settings(self, links):
        values = ((COLUMNS[0], 8.0),) * self.setup.has_values
        settings = CentralSettings(self.setup.policy, devices=links, has_store=True, values=values)
        rng = self.rng
        hour_bytes = rng.choice([6, 12, 30] if self.setup.link == "coap" else [12, 20, 50]) * 1000
        hour_bytes *= 2 if self.setup.site else 1
        if self.setup.limit == "device cap":
            return replace(settings, device_cap=Budget(hour_bytes, "hour"))
        if self.setup.limit == "budget":
            return replace(settings, budget=Budget(links * hour_bytes, "hour"))
        if self.setup.limit == "per reading":
            return replace(settings, budget=Budget(rng.choice([8, 16, 40]), "reading"))
        return settings

    def _for_a_while(self, what, ending):
        now = self.world.now
        until = now + self.rng.choice([2, 100, LONGEST_FAULT_S]) * self.rng.random()
        self.story.append((now, f"{what} until {until:.1f}"))
        self.outages.append((now, until))
        self.world.at(until, ending)

    def _go_out_of_reach(self):
        link = self.rng.choice(self.agents).link
        link.set_reachable(False)
        self._for_a_while(f"{link.device} is out of reach", partial(link.set_reachable, True))

    def _cut(self):
        """Once, or again and again."""
        link, silently = self.rng.choice(self.agents).link, self.rng.random() < 0.5
        times = self.world.now + 65 * np.arange(self.rng.choice([1, 1, 15]))
        for at in times.tolist():
            self.world.at(at, partial(link.cut, silently))
        self.story.append((times[0], f"{link.device} is cut {len(times)} times, {silently=}"))
        self.outages.append((times[0], times[-1]))

    def _kill_agent(self, device=None, more=None):
        """Once, or in a crash loop."""
        device, world, rng = device or self.rng.choice(self.agents), self.world, self.rng
        if not device.running:
            return
        power_cut = rng.random() < 0.5
        loses_disk = more is None and rng.random() < 0.1
        more = rng.choice([0, 0, 0, 8]) if more is None else more
        device.kill(world.now, power_cut, loses_disk)
        world.reschedule(device.link.device)

        def restart():
            device.restart(world.now)
            world.reschedule(device.link.device)
            if more and world.now < FAULTS_END_S - LONGEST_FAULT_S:
                world.at(
                    world.now + rng.uniform(1, 40), partial(self._kill_agent, device, more - 1)
                )

        self._for_a_while(f"{device.link.device} is killed, {power_cut=}, {loses_disk=},", restart)

    def _kill_central(self):
        self.world.kill_central()
        self._for_a_while("the central is dead", self.world.start_central)

    def _restart_broker(self):
        """The gateway too. Wills are lost, since the central is not there to hear them."""
        world = self.world
        if not world.central_up:
            return
        world.central_up = False
        for agent in self.agents:
            agent.link.cut(silently=False)

        def reconnect():
            world.central_up = True
            world.central.roll_call(world.central_now)

        world.at(world.now, reconnect)
        self.story.append((world.now, "the broker restarts"))
        self.outages.append((world.now, world.now))

    def _roll_out(self):
        world, subjects = self.world, [device.id for device in self.devices]
        if not self.setup.has_model:
            return
        if world.plan.previous and self.rng.random() < 0.5:
            plan, what = world.plan.rolled_back(), "a rollback"
        elif world.plan.current is self.model:
            stage = RolloutStage.of(50, subjects) if self.rng.random() < 0.3 else None
            plan, what = (
                world.plan.deployed(
                    sensors.model(1, self.setup.grouped, self.setup.on_change), stage
                ),
                "a rollout",
            )
        else:
            return
        self.story.append((world.now, what))
        self.rollouts += 1
        world.follow(plan)

    def _step_clock(self):
        world, ahead_s = self.world, self.rng.choice([-3 * 86400, -100, 7200, 3e7])
        world.step_wall_clock(ahead_s)
        undone_s = self.rng.choice([8, math.inf])
        if undone_s < math.inf:
            world.at(world.now + undone_s, partial(world.step_wall_clock, 0))
        self.story.append((world.now, f"the central's clock steps by {ahead_s} s for {undone_s} s"))
