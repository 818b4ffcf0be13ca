"""The plug-in behind `--learn`: labelled readings in; warnings, verdicts and rollouts out.

The *frozen* model is the last that an operator gave. The *running* model is the fleet's, which is
either the frozen one or was learned on top of it.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lociq.common.arrays import Floats, Readings
from lociq.fleet.events import Label
from lociq.fleet.layout import alike
from lociq.fleet.plugin import Plugin
from lociq.fleet.shadow import DeviceShadow
from lociq.learn.labelled import LabelledBatch
from lociq.learn.selector import share_right
from lociq.model.model import Model
from lociq.plugins.labels.plugin import Labels
from lociq.plugins.learning import saving
from lociq.plugins.learning.accuracy import AccuracyHistory
from lociq.plugins.learning.audits import Auditor
from lociq.plugins.learning.opinion import Opinion
from lociq.plugins.learning.overview import overview, warnings
from lociq.plugins.learning.promotion import Promotion
from lociq.plugins.learning.state import LearningState
from lociq.protocol.terms import Policy

if TYPE_CHECKING:
    from lociq.fleet.central import Central


class Learning(Plugin):
    name = "learning"

    def __init__(self, learners: Sequence[str]) -> None:
        self._learners = learners
        self._due_at = math.inf
        self._warned: set[str] = set()
        self._changed = False

    def start(self, central: "Central", now: float) -> None:
        super().start(central, now)
        desk = next(plugin for plugin in central.plugins if isinstance(plugin, Labels))
        desk.on_audit = self._take_audit
        self._auditor = Auditor(central, desk.finder)
        self.promotion, self.record = Promotion(central), AccuracyHistory()
        self._school = self._school_for(central.catalog.current)
        self._running = self._school.frozen
        self._school.selector  # noqa: B018 (compiling its kernels later would stall the fleet)

    @property
    def school(self) -> LearningState:
        """An operator's rollout becomes the frozen model. The labels stay if they still fit."""
        current, school = self.central.catalog.current, self._school
        if current is not self._running.model:
            frozen = school.frozen.model
            if frozen.id not in (current.id, current.notes.get("learned", {}).get("from")):
                self._school = self._school_for(current)
                for batch in school.ledger.batches if alike(current, frozen) else ():
                    self._school.add(batch)
                self.promotion.trial, self.promotion.tainted = None, False
                self._changed = True
            self._running = Opinion(current, self._is_central(current))
        return self._school

    def posteriors(self, rows: Readings) -> Floats:
        """By whichever leads, with every label so far."""
        teacher = self.school.selector.teacher()
        return teacher.predict(rows) if teacher else self.school.frozen(rows)

    def next_wake(self) -> float:
        return min(self._due_at, self._auditor.wake_at)

    def tick(self, now: float) -> None:
        if now >= self._auditor.wake_at:
            self._auditor.tick(now)
        school = self.school
        self._changed |= bool(school.backlog)
        school.step()
        if not self._is_central(school.frozen.model):
            rollouts = self.promotion.rollouts
            self.promotion.advance(school, self._running, now)
            self._changed |= rollouts != self.promotion.rollouts
        self._due_at = now if school.backlog else math.inf

    def judge(self, device: DeviceShadow, reading: Readings, now: float) -> Floats | None:
        assert device.loaded_model
        school, model = self.school, device.loaded_model.model
        if not (school.selector.leader and self._is_central(model)) or school.backlog:
            return None
        return self.posteriors(reading[None])[0] if alike(model, school.frozen.model) else None

    def on_evidence(self, device: DeviceShadow, readings: int, now: float) -> None:
        self._auditor.arm(now)

    def on_label(self, label: Label, now: float) -> None:
        ledger, classes = self.school.ledger, self.school.frozen.model.classes
        if label.state is None:
            self._unlearn_if(ledger.withdraw(*label[:3]), now)
        elif label.state in classes:
            self._unlearn_if(ledger.overrule(*label[:3], classes.index(label.state)), now)

    def on_labelled(self, label: Label, times: Floats, values: Readings, now: float) -> None:
        school = self.school
        if label.state not in (classes := school.frozen.model.classes):
            return
        batch = LabelledBatch(*label[:3], classes.index(label.state), now, times, values)
        batch, corrects = school.ledger.reconcile(batch)
        self._unlearn_if(corrects, now)
        if not len(batch.rows):
            return
        school.add(batch)
        frozen_right, right = (
            float(share_right(opinion(batch.rows), batch, school.class_weight))
            for opinion in (school.frozen, self._in_service(school))
        )
        self.record.add(right, frozen_right)
        school.errors.take(right)
        self.promotion.witness(school, batch, right)
        self._due_at, self._changed = now, True
        self._warn(now)

    def overview(self) -> dict[str, Any]:
        return overview(self.school, self.promotion, self.record)

    def save(self) -> bytes | None:
        school, changed, self._changed = self.school, self._changed, False
        return saving.pack(school, self.promotion, self.record) if changed else None

    def load(self, saved: bytes, now: float) -> None:
        self._school = saving.restore(saved, self._school_for, self.promotion, self.record)
        self._running, self._due_at = self._school.frozen, now
        self._warned = set(warnings(self._school))

    def _school_for(self, frozen: Model) -> LearningState:
        return LearningState(frozen, self._learners, self._is_central(frozen))

    def _is_central(self, model: Model) -> bool:
        """Whether the central decides from raw readings, so that devices need no new tables."""
        return self.central.settings.policy == Policy.RAW and not model.fused

    def _in_service(self, school: LearningState) -> Any:
        return self.posteriors if self._is_central(school.frozen.model) else self._running

    def _unlearn_if(self, dropped: bool, now: float) -> None:
        if dropped:
            self._school.start_over()
            self.promotion.trial = None
            self.promotion.tainted = self._running.model.id != self._school.frozen.model.id
            self._due_at, self._changed = now, True

    def _take_audit(self, rows: Readings, now: float) -> None:
        self.school.covariate_drift.take(rows)
        self._changed = True
        self._warn(now)

    def _warn(self, now: float) -> None:
        standing = warnings(self._school)
        for kind in sorted(standing.keys() - self._warned):
            self.central.notify(standing[kind], now)
        self._warned = set(standing)
