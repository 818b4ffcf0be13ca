"""Agents and a central, face to face, with each message carried by hand."""

import numpy as np

from lociq.agent.machine import Agent
from lociq.agent.settings import AgentSettings
from lociq.fleet.central import Central
from lociq.fleet.events import Change, Job, Send
from lociq.fleet.settings import CentralSettings
from lociq.inference.backend import load_backend
from lociq.protocol import frames
from lociq.sim.pumps import TYPICAL
from tests.support.fleet import small_model


def new_agent(name="a", boot=1, **settings):
    return Agent(AgentSettings(name, **settings), load_backend(), boot)


class Desk:
    def __init__(self, *agents, plugins=(), **settings):
        self.now, self.history, self.downloads = 0.0, [], []
        self.jobs, self.runs_jobs = [], True
        self.central = Central(small_model(), CentralSettings(**settings), 0.0, plugins)
        self.agents = {}
        for agent in agents:
            self.connect(agent)

    def connect(self, agent):
        self.agents[agent.settings.id] = agent
        agent.connected(self.now)
        self.settle()

    def settle(self):
        while (
            (self.jobs and self.runs_jobs)
            or self.central.events
            or any(agent.has_frames for agent in self.agents.values())
        ):
            for name, agent in self.agents.items():
                for frame in agent.drain():
                    self.central.receive(name, frames.encode(frame), self.now)
            for event in self.central.drain():
                if isinstance(event, Change):
                    self.history.append(event)
                elif isinstance(event, Job):
                    self.jobs.append(event)
                elif isinstance(event, Send):
                    self.downloads += filter(None, [getattr(event.frame, "blob", None)])
                    self.agents[event.device].receive(event.payload, self.now)
            while self.jobs and self.runs_jobs:
                self.jobs[0].run()
                self.central.finish(self.jobs.pop(0), self.now)

    def sense(self, state, rows=10):
        """Every agent reads this. The frames wait in their outboxes."""
        for _ in range(rows):
            self.now += 1
            for agent in self.agents.values():
                agent.feed(np.array([self.now]), np.array([TYPICAL[state]], np.float32))

    def show(self, state):
        self.sense(state)
        self.settle()

    def wait(self, seconds):
        self.now += seconds
        for agent in self.agents.values():
            agent.tick(self.now)
        self.settle()
        self.central.tick(self.now)

    def shown(self, name="a"):
        report = self.central.devices[name].shown
        return report.status, report.state
