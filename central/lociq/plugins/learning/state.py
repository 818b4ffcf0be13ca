"""All that has been learned on top of one frozen model."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from lociq.common.arrays import Readings
from lociq.common.bundle import Arrays
from lociq.common.errors import LociqError
from lociq.fleet.layout import Layout
from lociq.learn.drift import CovariateDriftDetector, ErrorRateDriftDetector
from lociq.learn.labelled import LabelledBatch, Ledger, rows_of
from lociq.learn.learners import LEARNERS, unpack
from lociq.learn.selector import ModelSelector
from lociq.learn.space import FeatureSpace
from lociq.model.model import Model
from lociq.plugins.learning.opinion import Opinion

BATCHES_PER_STEP = 25
"""Learning anew goes in steps, so that the fleet is served meanwhile."""
_TALLIES = ("votes", "right", "merit", "variance")
"""As they are saved. `merit` is the selector's `skill`."""


class LearningState:
    def __init__(self, frozen: Model, names: Sequence[str], at_central: bool) -> None:
        if "sample.values" not in frozen.arrays:
            raise LociqError("the model holds no sample of its training rows; train it again")
        self.frozen = Opinion(frozen, at_central)
        self.layout = Layout(frozen)
        self.class_weight = frozen.roles[0].part.codebook.class_weight.astype(np.float64)
        self._names = list(names)
        self._sample = frozen.arrays["sample.values"], frozen.arrays["sample.label"]
        roots = np.zeros(len(self.layout.features), np.uint8)
        for role in frozen.roles:
            roots[self.layout.columns[role.name]] = role.part.codebook.roots
        self._space = FeatureSpace.of(self._sample[0], len(frozen.classes), roots)
        self.covariate_drift = CovariateDriftDetector(self._space, *self._sample)
        self.errors = ErrorRateDriftDetector(frozen.notes["validation"]["accuracy"])
        self.ledger = Ledger(self._space.features, frozen.period_s)
        self.backlog: deque[LabelledBatch] = deque()
        """What the league has yet to take."""
        self._selector: ModelSelector | None = None

    @property
    def selector(self) -> ModelSelector:
        if self._selector is None:
            learners = [LEARNERS[name](self._space) for name in self._names]
            for learner in learners:
                learner.prime(*self._sample)
            model = self.frozen.model
            prior = np.exp(model.arrays["fusion.log_prior"])
            self._selector = ModelSelector(
                learners, self.frozen, prior, self.class_weight, model.period_s
            )
        return self._selector

    def add(self, batch: LabelledBatch) -> None:
        self.ledger.add(batch)
        self.backlog.append(batch)
        if len(self.backlog) > len(self.ledger.batches):
            self.backlog.popleft()

    def start_over(self) -> None:
        """No learner can unlearn a label, so they all learn the ledger anew."""
        self._selector, self.backlog = None, deque(self.ledger.batches)

    def step(self) -> None:
        for _ in range(min(len(self.backlog), BATCHES_PER_STEP)):
            self.selector.take(self.backlog.popleft())

    def recent_rows(self, batches: int) -> Readings:
        labelled = rows_of(self.ledger.latest(batches), self._space.features)
        return np.vstack([labelled, *self.covariate_drift.audits])

    def pack(self) -> tuple[dict[str, Any], Arrays]:
        selector, (meta, arrays) = self.selector, self.ledger.pack()
        meta |= {
            "learners": self._names,
            "leader": selector.leader,
            "backlog": len(self.backlog),
            "held_back": len(selector.held_back),
            "right": list(self.errors.right),
            "alarms": [self.errors.alarmed, self.covariate_drift.alarmed],
        }
        arrays["audits"] = np.array(self.covariate_drift.audits, np.float32)
        arrays |= {
            f"league.{name}": getattr(selector, name.replace("merit", "skill")) for name in _TALLIES
        }
        for learner in selector.learners:
            arrays[f"learner.{learner.name}"] = np.frombuffer(learner.pack(), np.uint8)
        return meta, arrays

    def restore(self, meta: dict[str, Any], arrays: Arrays) -> None:
        self.ledger.restore(meta, arrays)
        self.errors.right.extend(meta["right"])
        self.covariate_drift.audits.extend(arrays["audits"])
        self.errors.alarmed, self.covariate_drift.alarmed = meta["alarms"]
        if meta["learners"] != self._names:
            self.start_over()
            return
        selector = self.selector
        selector.learners = [unpack(arrays[f"learner.{name}"].tobytes()) for name in self._names]
        selector.leader = meta["leader"]
        for name in _TALLIES:
            getattr(selector, name.replace("merit", "skill"))[...] = arrays[f"league.{name}"]
        unlearned = self.ledger.latest(meta["held_back"] + meta["backlog"])
        scored = len(unlearned) - meta["backlog"]
        selector.held_back.extend(unlearned[:scored])
        self.backlog.extend(unlearned[scored:])
