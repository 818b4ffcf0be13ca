"""Learners compete with the frozen model on the labels, and the best is followed.

Labels come late and in runs of one state. A learner that is scored on each label just before it
learns it would be rewarded for repeating the last label, which in service it would not yet have.
So the learners are held back: they learn a label only when they are to be scored on a reading
that was taken after that label arrived.

They are ranked by the Brier score. During a long run of one state, hits alone would overrate a
learner that has forgotten the other states, and would say nothing until the first mistakes.
"""

from collections import deque
from collections.abc import Callable, Sequence
from copy import deepcopy

import numpy as np

from lociq.common.arrays import Floats, Readings
from lociq.learn.labelled import LabelledBatch
from lociq.learn.learner import Learner

FROZEN = "frozen"
HALF_LIFE_VOTES = 50.0
"""Half a point better than 100, where a model of gas_drift's first batch met its next two."""
LEAVE_FROZEN_SIGMAS, CHANGE_SIGMAS = 1.0, 0.5
FORGETFUL_SIGMAS = 1.0
"""The handicap of a learner that may have lost the states which recent labels lack."""
MAX_HELD_BACK = 512


class ModelSelector:
    def __init__(
        self,
        learners: Sequence[Learner],
        frozen: Callable[[Readings], Floats],
        prior: Floats,
        class_weight: Floats,
        period_s: float,
    ) -> None:
        self.learners = list(learners)
        self.names = [FROZEN, *(learner.name for learner in learners)]
        self.leader = 0
        """An index into `names`."""
        self.held_back: deque[LabelledBatch] = deque()
        self.votes = np.zeros(len(class_weight))
        """By the label's state."""
        self.right = np.zeros(len(self.names))
        self.skill = np.zeros(len(self.names))
        self.variance = np.zeros((len(self.names),) * 2)
        """Of the difference in `skill` between two that are equally good. All four fade."""
        self._frozen, self._class_weight, self._period_s = frozen, class_weight, period_s
        self._forgets = np.array([False, *(each.forgets for each in learners)])
        self._prior = prior
        self._teacher: Learner | None = None

    def take(self, batch: LabelledBatch) -> None:
        held = self.held_back
        while held and (held[0].arrived_at <= batch.times[0] or len(held) >= MAX_HELD_BACK):
            self._teach(self.learners, held.popleft())
        opinions = [self._frozen, *(each.predict for each in self.learners)]
        probabilities = np.array([opinion(batch.rows) for opinion in opinions])
        right = share_right(probabilities, batch, self._class_weight)
        skill = _skill(probabilities, batch)
        worth = self._class_weight[batch.state] / self._class_weight.mean()
        kept = 0.5 ** (batch.votes / HALF_LIFE_VOTES)
        self.votes *= kept
        self.votes[batch.state] += batch.votes * worth
        self.right[:] = kept * self.right + batch.votes * worth * right
        self.skill[:] = kept * self.skill + batch.votes * worth * skill
        apart = worth * (skill[:, None] - skill)
        self.variance[:] = kept**2 * self.variance + batch.votes * apart**2
        held.append(batch)
        if (leader := self._elect()) != self.leader:
            self.leader, self._teacher = leader, None
        elif self._teacher:
            self._teach([self._teacher], batch)

    def teacher(self) -> Learner | None:
        """The leader with every label so far, or None if the frozen model leads."""
        if self.leader and not self._teacher:
            self._teacher = deepcopy(self.learners[self.leader - 1])
            for batch in self.held_back:
                self._teach([self._teacher], batch)
        return self._teacher

    @property
    def lead(self) -> float:
        """How many more recent labels the leader got right than the frozen model."""
        return float(self.right[self.leader] - self.right[0])

    def accuracies(self) -> dict[str, float]:
        """On recent labels."""
        shares = self.right / self.votes.sum() if self.votes.any() else ()
        return dict(zip(self.names, map(float, shares), strict=False))

    def _elect(self) -> int:
        """The frozen model costs no download, so it wins a tie."""
        better = (self.skill > self.skill[0]) & (self.right > self.right[0])
        leader = self.leader if better[self.leader] else 0
        sigmas = (self.skill - self.skill[leader]) / np.sqrt(self.variance[leader] + 1)
        sigmas -= FORGETFUL_SIGMAS * (self._forgets - float(self._forgets[leader]))
        # Labels of a few states say little of how a learner would do on the others.
        covered = self._prior[self.votes > 0].sum()
        ahead = better & (
            sigmas > (CHANGE_SIGMAS if leader else LEAVE_FROZEN_SIGMAS / covered**0.5)
        )
        return int(np.where(ahead, sigmas, 0).argmax()) if ahead.any() else leader

    def _teach(self, learners: Sequence[Learner], batch: LabelledBatch) -> None:
        for learner in learners:
            learner.learn(batch.rows, batch.labels, batch.times / self._period_s)


def share_right(probabilities: Floats, batch: LabelledBatch, class_weight: Floats) -> Floats:
    """From (..., rows, classes): the share of the batch's rows that are decided rightly."""
    return np.asarray(((probabilities * class_weight).argmax(axis=-1) == batch.state).mean(axis=-1))


def _skill(probabilities: Floats, batch: LabelledBatch) -> Floats:
    """One less half the Brier score: 1 if right and sure, and 0 if wrong and sure."""
    errors = probabilities - (np.arange(probabilities.shape[-1]) == batch.state)
    return np.asarray(1 - (errors**2).sum(axis=-1).mean(axis=-1) / 2)
