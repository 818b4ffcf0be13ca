"""Agents and a central, face to face, with each packet carried by hand."""

import numpy as np

from lociq.agent.machine import Agent
from lociq.agent.settings import AgentSettings
from lociq.fleet.central import Central
from lociq.fleet.events import Change, Send
from lociq.fleet.settings import CentralSettings
from lociq.inference.backend import load_backend
from lociq.protocol import frames, packets
from lociq.protocol.topics import Topics
from lociq.sim.pumps import FEATURES, TYPICAL
from lociq.transport.costs import mqtt_costs
from tests.support.fleet import small_model


def new_agent(name="a", boot=1, costs=None, state=None, now=0.0, **settings):
    settings = AgentSettings(name, **settings)
    costs = costs or mqtt_costs(Topics(), name, settings.group, keepalive_s=settings.keepalive_s)
    return Agent(settings, costs, load_backend(), boot, now, state)


class Desk:
    """`uplinks` and `downlinks` gather the packets that were carried, decoded."""

    def __init__(self, *agents, plugins=(), model=None, **settings):
        self.now, self.history, self.downloads = 0.0, [], []
        self.uplinks, self.downlinks, self.events = [], [], []
        self.central = Central(model or small_model(), CentralSettings(**settings), 0.0, plugins)
        self.agents = {}
        for agent in agents:
            self.connect(agent)

    def connect(self, agent):
        self.agents[agent.settings.id] = agent
        agent.disconnected(self.now, on_purpose=True)
        agent.connected(self.now)
        self.settle()

    def settle(self):
        while True:
            events = self.central.drain()
            for event in events:
                self._carry(event)
            sent = [(name, p) for name, agent in self.agents.items() for p in agent.drain()]
            for name, payload in sent:
                if payload[0] >> 4 == packets.VERSION:
                    self.uplinks.append(packets.decode_uplink(payload))
                self.central.receive(name, payload, self.now)
            if not (events or sent):
                return

    def sense(self, state, rows=10):
        """Every agent reads this state, or this row. The packets wait in their outboxes."""
        row = np.array([TYPICAL[state] if isinstance(state, str) else state], np.float32)
        for _ in range(rows):
            self.now += 1
            for agent in self.agents.values():
                agent.feed(np.array([self.now]), row, FEATURES)

    def show(self, state, rows=10):
        self.sense(state, rows)
        self.settle()

    def wait(self, seconds):
        self.now += seconds
        for agent in self.agents.values():
            agent.tick(self.now)
        self.settle()
        self.central.tick(self.now)
        self.settle()

    def shown(self, name="a"):
        report = self.central.devices[name].shown
        return report.status, report.state

    def _carry(self, event):
        self.events.append(event)
        if isinstance(event, Change):
            self.history.append(event)
        elif isinstance(event, Send) and (agent := self.agents.get(event.device)):
            packet = packets.decode_downlink(event.payload)
            self.downlinks.append(packet)
            pieces = (frame for frame in packet.frames if isinstance(frame, frames.Piece))
            self.downloads += [piece for piece in pieces if not piece.offset]
            if agent.online:
                agent.receive(event.payload, self.now)
