"""All that has been learned on top of one frozen model."""

from collections import deque
from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lociq.common.arrays import Ints, Readings
from lociq.common.errors import LociqError
from lociq.fleet.layout import Layout
from lociq.learn.drift import OutlierTest
from lociq.learn.labelled import LabelledBatch, LabelledReadings, rows_of
from lociq.learn.learner import Learner
from lociq.learn.learners import LEARNERS
from lociq.learn.selector import FROZEN, ModelSelector
from lociq.learn.space import FeatureSpace
from lociq.model.model import Model
from lociq.model.threads import single_threaded
from lociq.plugins.learning.drift import DriftMonitor
from lociq.plugins.predictor import Predictor

BATCHES_PER_JOB = 25
"""Learning anew takes many jobs, so that those of other plug-ins get a turn."""


class Ranking(NamedTuple):
    """What the central knows of the learners between two jobs."""

    leader: str
    lead: float
    accuracies: dict[str, float]
    teacher: Learner | None
    """A copy of the leader with every label so far, where the central decides with it."""


_UNRANKED = Ranking(FROZEN, 0.0, {}, None)


class Trainer:
    """The learners. Only jobs touch them, and one at a time."""

    def __init__(self, frozen: Predictor, space: FeatureSpace, names: Sequence[str]) -> None:
        self.names = list(names)
        self._frozen, self._space = frozen, space

    @cached_property
    def selector(self) -> ModelSelector:
        model = self._frozen.model
        learners = [LEARNERS[name](self._space) for name in self.names]
        for learner in learners:
            learner.prime(*_sample_of(model))
        prior = np.exp(model.arrays["fusion.log_prior"])
        return ModelSelector(
            learners, self._frozen, prior, self._frozen.class_weight, model.period_s
        )

    @single_threaded()
    def train(self, batches: Sequence[LabelledBatch], with_teacher: bool) -> Ranking:
        selector = self.selector
        for batch in batches:
            selector.take(batch)
        teacher = deepcopy(selector.teacher()) if with_teacher else None
        leader = selector.names[selector.leader]
        return Ranking(leader, selector.lead, selector.accuracies(), teacher)


class LearningState:
    def __init__(
        self, frozen: Model, labelled: LabelledReadings, names: Sequence[str], at_central: bool
    ) -> None:
        """With `at_central`, the central decides from raw readings, and nothing is rolled out."""
        if "sample.values" not in frozen.arrays:
            raise LociqError("the model holds no sample of its training rows; train it again")
        self.frozen, self.at_central = Predictor(frozen, at_central), at_central
        self.labelled, self.layout = labelled, Layout(frozen)
        self._names = names
        roots = np.zeros(len(self.layout.features), np.uint8)
        for role in frozen.roles:
            roots[self.layout.columns[role.name]] = role.part.codebook.roots
        sample = _sample_of(frozen)
        self._space = FeatureSpace.of(sample[0], len(frozen.classes), roots)
        promised = frozen.notes["validation"]["accuracy"]
        self.drift = DriftMonitor(OutlierTest(self._space, *sample), self.layout.features, promised)
        self.start_over()

    def start_over(self) -> None:
        """No learner can unlearn a label, so new ones learn all the labelled readings."""
        self.trainer = Trainer(self.frozen, self._space, self._names)
        self.ranking = _UNRANKED
        self.backlog = deque(self.latest(len(self.labelled.batches)))
        """The batches that the learners have yet to take."""
        self.corrections = self.labelled.corrections

    def add(self, batch: LabelledBatch) -> None:
        self.backlog.append(batch)
        if len(self.backlog) > len(self.labelled.batches):
            self.backlog.popleft()

    def next_batches(self) -> list[LabelledBatch]:
        return [self.backlog.popleft() for _ in range(min(len(self.backlog), BATCHES_PER_JOB))]

    def latest(self, count: int) -> list[LabelledBatch]:
        return self.labelled.latest(count, len(self.frozen.model.classes))

    def recent_rows(self, batches: int) -> tuple[Readings, Readings]:
        """The labelled ones, and the audited ones."""
        features = self._space.features
        audited = np.array(self.drift.audits, np.float32).reshape(-1, features)
        return rows_of(self.latest(batches), features), audited


def _sample_of(model: Model) -> tuple[Readings, Ints]:
    return model.arrays["sample.values"], model.arrays["sample.label"]
