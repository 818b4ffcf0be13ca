"""Agents and a central with no link between them: the test decides when packets travel."""

import numpy as np

from lociq.agent.machine import Agent
from lociq.agent.settings import AgentSettings
from lociq.budget.saving import save_budget
from lociq.fleet.central import Central
from lociq.fleet.events import Change, Job, Publish, Send
from lociq.fleet.records import SavedFleet, save_device
from lociq.fleet.settings import CentralSettings
from lociq.inference.backend import load_backend
from lociq.protocol import frames
from lociq.protocol.packets import ROLL_CALL, decode_uplink
from lociq.protocol.topics import Topics
from lociq.sim.pumps import FEATURES, TYPICAL
from lociq.transport.costs import coap_costs, mqtt_costs
from tests.support.fleet import small_model


def new_agent(name="a", boot=1, *, datagram=False, now=0.0, state=None, **settings):
    settings = AgentSettings(name, **settings)
    costs = mqtt_costs(Topics(), name, settings.group, keepalive_s=settings.keepalive_s)
    return Agent(settings, coap_costs() if datagram else costs, load_backend(), boot, now, state)


class DirectFleet:
    def __init__(self, *agents, models=None, plugins=(), **settings):
        self.now, self.agents = 0.0, {}
        self.events = []
        """All that the central has put out."""
        self.uplinks = []
        """The packets that have reached it, decoded."""
        self.jobs, self.runs_jobs = [], True
        self.columns = {}
        """By device, the names of its input's columns, if they are not the pumps'."""
        models = small_model() if models is None else models
        self.central = Central(models, CentralSettings(**settings), 0.0, plugins)
        self._noise = np.random.default_rng(0)
        for agent in agents:
            self.connect(agent)

    @property
    def history(self):
        return self.all_of(Change)

    @property
    def downloads(self):
        return [piece.content for piece in self.sent(frames.Piece)]

    @property
    def downlinks(self):
        return [send.message for send in self.all_of(Send)]

    def all_of(self, event_type):
        return [event for event in self.events if isinstance(event, event_type)]

    def sent(self, frame_type):
        packets = (message.frames for message in self.downlinks)
        return [frame for packet in packets for frame in packet if isinstance(frame, frame_type)]

    def connect(self, agent):
        self.agents[agent.settings.id] = agent
        agent.connected(self.now)
        self.settle()

    def settle(self):
        """Carry packets, and run jobs, until none is left."""
        central = self.central
        while (
            (self.jobs and self.runs_jobs)
            or central.events
            or any(agent.sender.has_packets for agent in self.agents.values())
        ):
            for name, agent in self.agents.items():
                for payload in agent.drain():
                    self.uplinks.append(decode_uplink(payload))
                    central.receive(name, payload, self.now)
            for event in central.drain():
                self._carry(event)
            while self.jobs and self.runs_jobs:
                self.jobs[0].run()
                central.finish(self.jobs.pop(0), self.now)

    def sense(self, state, rows=10):
        """Every agent reads a state, or a row of values. The packets wait in their outboxes."""
        for _ in range(rows):
            self.now += 1
            values = np.array([TYPICAL[state] if isinstance(state, str) else state], np.float32)
            values *= 1 + self._noise.normal(0, 1e-3, values.shape)  # or they would seem stuck
            for name, agent in self.agents.items():
                columns = self.columns.get(name, FEATURES)
                if agent.takes_readings:
                    while not agent.feed(np.array([self.now]), values, columns):
                        pass
                else:
                    agent.see_columns(columns, self.now)

    def show(self, state, rows=10):
        self.sense(state, rows)
        self.settle()

    def wait(self, seconds):
        self.now += seconds
        for agent in self.agents.values():
            agent.tick(self.now)
        self.settle()
        self.central.tick(self.now)

    def report(self, name="a"):
        return self.central.devices[name].shown

    def shown(self, name="a"):
        return self.report(name).status, self.report(name).state

    def save(self):
        """What a store would hold, had it committed everything by now."""
        central, catalog = self.central, self.central.catalog
        shadows = [*central.devices.values(), *(k for k in central.links.values() if k.is_site)]
        devices = [save_device(shadow, central.controller) for shadow in shadows]
        groups = {n: (g.shown.status, g.shown.last_state or "") for n, g in central.groups.items()}
        budget = [save_budget(central.controller, self.now)] * len(central.settings.shares)
        return SavedFleet(self.now, devices, groups, dict(catalog.plans), [], budget, 0, 1, {})

    def restart(self, saved, settings=None):
        """The new central has yet to call the roll."""
        models = {kind: plan.current for kind, plan in saved.plans.items()}
        self.central = Central(models, settings or self.central.settings, self.now)
        self.central.restore(saved, self.now)

    def _carry(self, event):
        self.events.append(event)
        if isinstance(event, Job):
            self.jobs.append(event)
        elif isinstance(event, Send) and event.device in self.agents:
            self.agents[event.device].receive(event.payload, self.now)
        elif isinstance(event, Publish) and event.payload == ROLL_CALL:
            for name, agent in self.agents.items():
                link = self.central.links.get(name)
                share = link.share if link else 0
                hears = not (agent.sleeps or agent.state.account.costs.datagram)
                if hears and event.topic == self.central.settings.topics.roll_call(share):
                    agent.receive(event.payload, self.now)
