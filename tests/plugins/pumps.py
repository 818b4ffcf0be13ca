"""A fleet of noisy pumps whose central has every plug-in that a live one has by default."""

import numpy as np

from lociq.fleet.central import Central
from lociq.fleet.events import Label, Notice
from lociq.plugins.calibration import Calibrator
from lociq.plugins.labels.plugin import Labels
from lociq.plugins.states.plugin import States
from lociq.plugins.thresholds import OwnThresholds
from lociq.sim.pumps import FEATURES, TYPICAL
from tests.support.direct import DirectFleet, new_agent

LOOKS = TYPICAL | {"dry run": (5.0, 3.0, 6.5, 11.0, 55.0, 85.0)}
NOISE = np.array([0.2, 3.0, 0.1, 0.2, 1.0, 1.0])


class Pumps(DirectFleet):
    def __init__(self, count, models=None, agent=None, **settings):
        self.gain = {}
        self._saved, self._rng = {}, np.random.default_rng(1)
        agents = (new_agent(f"p{n}", **agent or {}) for n in range(count))
        super().__init__(*agents, models=models, plugins=self._new_plugins(), **settings)

    @property
    def notices(self):
        return [notice.text for notice in self.all_of(Notice)]

    def run(self, seconds, state, noise=NOISE, **others):
        """Each second every pump reads `state`, or the one that is given under its name."""
        for _ in range(seconds):
            self.now += 1
            for name, agent in self.agents.items():
                columns = self.columns.get(name, FEATURES)
                row = self._rng.normal(LOOKS[others.get(name, state)], noise)
                row = np.append(row * self.gain.get(name, 1), self.now)[: len(columns)]
                if not agent.takes_readings:
                    agent.see_columns(columns, self.now)
                    self.settle()
                agent.feed(np.array([self.now]), row[None].astype(np.float32), columns)
            self.wait(0)
            self.settle()

    def label(self, name, state, seconds, new=False):
        answer = self.labels.take(Label(name, self.now - seconds, self.now, state), self.now, new)
        for _ in range(2):
            self.settle()
            self.wait(0)
        return answer

    def editor(self, kind=""):
        return self.states.kind(kind).editor

    def undo(self, kind=""):
        self.states.kind(kind).undo(self.now)
        self.settle()

    def view(self):
        self.states.views(self.now)
        self.settle()
        (view,) = self.states.views(self.now)
        return view

    def restart_with_plugins(self):
        self._saved |= self.central.save_plugins(self.now)
        saved = self.save()._replace(plugins=self._saved)
        models = {kind: plan.current for kind, plan in saved.plans.items()}
        self.central = Central(models, self.central.settings, self.now, self._new_plugins())
        self.central.restore(saved, self.now)
        self.jobs.clear()
        self.central.roll_call(self.now)
        self.settle()
        return saved

    def start_on_a_new_database(self):
        self.central = Central({}, self.central.settings, self.now, self._new_plugins())
        self.central.roll_call(self.now)
        self.settle()

    def _new_plugins(self):
        self.labels = Labels()
        self.calibrator, self.states = Calibrator(self.labels, automatic=True), States(self.labels)
        self.thresholds = OwnThresholds()
        return [self.labels, self.calibrator, self.states, self.thresholds]
