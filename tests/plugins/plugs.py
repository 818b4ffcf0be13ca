"""Plays a trace to real agents that have no model, until their central has trained one."""

import numpy as np

from lociq.plugins.labels.plugin import Labels
from lociq.plugins.states.plugin import States
from tests.support.direct import DirectFleet, new_agent

KIND = "kind-1"


class SampledFleet(DirectFleet):
    """Each source of the trace is a device. The central joins after `past_s` of it."""

    def __init__(self, trace, past_s=0.0, step_s=60.0):
        labels = Labels()
        self.states = States(labels)
        super().__init__(models={}, plugins=[labels, self.states])
        agents = [new_agent(f"d{n}") for n in range(len(trace.sources))]
        times = [trace.times_s[rows] - trace.times_s[rows[0]] for rows in trace.rows_by_source()]
        values = [trace.values[rows] for rows in trace.rows_by_source()]
        for start in np.arange(0, max(own[-1] for own in times), step_s):
            self.now = start + step_s
            for agent, at, rows in zip(agents, times, values, strict=True):
                due = slice(*np.searchsorted(at, [start, self.now]))
                agent.see_columns(trace.features, start)
                if due.start < due.stop:
                    agent.feed(at[due], rows[due], trace.features)
                if start >= past_s and agent.settings.id not in self.agents:
                    self.connect(agent)
            self.wait(0)
            self.settle()

    def find(self):
        self.states.find(KIND, None, self.now)
        self.settle()
        self.states.views(self.now)
        self.settle()
        return self.states.views(self.now)[0]

    def model(self):
        self.states.roll_out(KIND, self.now)
        self.settle()
        return self.central.catalog.plans[KIND].current
