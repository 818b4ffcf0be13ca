"""RePro (Yang, Wu and Zhu, 2005): remember each concept, and which one tends to follow which.

A run of errors is the trigger. The next model is then the usual successor if that fits the rows
since the trigger (proactive), else the best that is remembered, else a draft grown from those rows
(reactive). Once the rows are enough, their tree is filed as a known concept or as a new one.
"""

import numpy as np

from lociq.common.arrays import Floats, Ints, Mask, Readings
from lociq.learn.learner import Learner
from lociq.learn.space import FeatureSpace
from lociq.learn.tree_array import Scaled, TreeArray

CONCEPTS = 16
TRIGGER_LABELS, TRIGGER_SIGMAS = 20, 3.5
STABLE_LABELS = 300
SAME_CONCEPT = 0.8
"""The share of rows on which two models have to agree."""
_DRAFT = CONCEPTS
_REDRAFT_EVERY = 20


class RePro(Learner):
    name = "repro"

    def __init__(self, space: FeatureSpace) -> None:
        super().__init__(space)
        self._trees = TreeArray.of(CONCEPTS + 1, space.classes)
        self.transitions = np.zeros((CONCEPTS, CONCEPTS))
        self.last_used = np.full(CONCEPTS, -np.inf)
        self._rows = np.zeros((STABLE_LABELS, space.features), np.float32)
        self._labels = np.zeros(STABLE_LABELS, np.int64)
        self._wrong = np.zeros((STABLE_LABELS, CONCEPTS + 1), np.bool_)
        self._seen = np.zeros((), np.int64)
        self._trigger = np.zeros((), np.int64)  # the row at which the search began; −1 when stable
        self._concept = np.full((), -1)  # the last stable one
        self._in_use = np.full((), _DRAFT)
        self._usual_error = np.zeros(())

    def _predict(self, rows: Readings) -> Floats:
        return self._trees.predict(self.space.scaled(rows).astype(np.float32))[:, self._in_use]

    def _prime(self, rows: Readings, labels: Ints) -> None:
        self._file(self.space.scaled(rows).astype(np.float32), labels)

    def _learn(self, rows: Readings, labels: Ints, ticks: Floats) -> None:
        for row, label in zip(self.space.scaled(rows).astype(np.float32), labels, strict=True):
            place = self._seen % STABLE_LABELS
            self._rows[place], self._labels[place] = row, label
            self._wrong[place] = self._trees.predict(row[None])[0].argmax(axis=1) != label
            self._seen += 1
            if self._trigger < 0:
                self._watch()
            if self._trigger >= 0:
                self._search(self._places(int(self._seen - self._trigger)))

    def _places(self, count: int) -> Ints:
        seen = int(self._seen)
        return np.arange(max(seen - count, 0), seen) % STABLE_LABELS

    def _watch(self) -> None:
        wrong = self._wrong[self._places(TRIGGER_LABELS), self._in_use]
        if wrong.sum() > self._errors_allowed(TRIGGER_LABELS):
            self._trigger[...] = self._seen - len(wrong) + wrong.argmax()
        self._usual_error += (wrong[-1] - self._usual_error) / STABLE_LABELS

    def _errors_allowed(self, count: int) -> float:
        rate = max(float(self._usual_error), 0.05)
        return float(count * rate + TRIGGER_SIGMAS * np.sqrt(count * rate * (1 - rate)))

    def _search(self, places: Ints) -> None:
        if len(places) == STABLE_LABELS:
            self._file(self._rows[places], self._labels[places])
            return
        if len(places) % _REDRAFT_EVERY == 0:
            self._trees.grow(_DRAFT, self._rows[places], self._labels[places])
        self._in_use[...] = self._choose(self._wrong[places])

    def _choose(self, wrong: Mask) -> int:
        errors = np.where(np.isfinite(self.last_used), wrong[:, :_DRAFT].sum(axis=0), np.inf)
        if errors.min() > self._errors_allowed(len(wrong)):
            return _DRAFT
        followers = self.transitions[self._concept]
        # The usual successor is believed until another has made two errors fewer.
        return int((errors - 2 * followers / (followers.sum() + 0.1)).argmin())

    def _file(self, rows: Scaled, labels: Ints) -> None:
        self._trees.grow(_DRAFT, rows, labels)
        said = self._trees.predict(rows).argmax(axis=2)
        agreement = (said[:, :_DRAFT] == said[:, _DRAFT:]).mean(axis=0)
        agreement[np.isinf(self.last_used)] = 0.0
        concept = int(agreement.argmax())
        if agreement[concept] < SAME_CONCEPT:
            concept = int(self.last_used.argmin())
            self._trees.copy_tree(_DRAFT, concept)
            self.transitions[concept] = self.transitions[:, concept] = 0.0
        if self._concept not in (-1, concept):
            self.transitions[self._concept, concept] += 1
        self._usual_error[...] = np.mean(said[:, _DRAFT] != labels) + 0.05  # as it has seen them
        self._concept[...] = self._in_use[...] = concept
        self.last_used[concept], self._trigger[...] = self._seen, -1
        self._wrong[:] = False
