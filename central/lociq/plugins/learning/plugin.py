"""The plug-in behind `--learn`: labelled readings in; warnings, decisions and rollouts out.

The *frozen* model is the last that an operator gave. The *running* model is the fleet's, which is
either the frozen one or was learned on top of it. Training, distilling and packing are jobs, so
they hold up no frame.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lociq.common.arrays import Floats, Readings
from lociq.common.bundle import Arrays
from lociq.fleet.events import Label
from lociq.fleet.host import PluginHost
from lociq.fleet.layout import Layout, alike
from lociq.fleet.shadow import DeviceShadow
from lociq.learn.labelled import LabelledBatch
from lociq.learn.selector import share_right
from lociq.model.model import Model
from lociq.plugins.jobs import JobSlot
from lociq.plugins.labels.plugin import Labels
from lociq.plugins.learning import saving
from lociq.plugins.learning.accuracy import AccuracyHistory
from lociq.plugins.learning.audits import Auditor
from lociq.plugins.learning.overview import overview
from lociq.plugins.learning.promotion import Promoter
from lociq.plugins.learning.state import LearningState, Ranking, Trainer
from lociq.plugins.predictor import Predictor
from lociq.plugins.saved import Json, SavedPlugin
from lociq.protocol.terms import Policy


class Learning(SavedPlugin):
    """For one kind of device. It stands after `labels` in the list of plug-ins."""

    format = saving.FORMAT

    def __init__(
        self, labels: Labels, learners: Sequence[str], kind: str = "", name: str = "learning"
    ) -> None:
        self.name = name
        self.is_expert = False
        """Whether another plug-in decides with `posteriors`."""
        self._labels, self._learners, self._kind = labels, learners, kind
        self._due_at = math.inf
        self._warned: set[tuple[str, str]] = set()
        self._packed: bytes | None = None
        labels.listeners.append(self._learn)

    def start(self, host: PluginHost, now: float) -> None:
        super().start(host, now)
        self._now = now
        self._jobs = JobSlot(host)
        self._auditor = Auditor(host, self._kind, self._labels.finder(self._kind), self._take_audit)
        self.promoter = Promoter(host, self._kind, self._jobs)
        self.accuracy = AccuracyHistory()
        self._state = self._state_for(host.plans[self._kind].current)
        self._running = self._state.frozen

    @property
    def state(self) -> LearningState:
        """An operator's rollout becomes the frozen model. The labels stay if they still fit."""
        current = self.host.plans[self._kind].current
        if current is not self._running.model and not self._is_paused:
            frozen_id = self._state.frozen.model.id
            if frozen_id not in (current.id, current.notes.get("learned", {}).get("from")):
                self._state = self._state_for(current)
                self.promoter.trial, self.promoter.tainted = None, False
                self._due_at, self.changed = self._now, True
            self._running = Predictor(current, self._state.at_central)
        return self._state

    @property
    def _is_paused(self) -> bool:
        """Labels of single readings can neither judge nor improve the delays of rules."""
        return self.host.plans[self._kind].current.roles[0].part.rules is not None

    def posteriors(self, rows: Readings) -> Floats:
        """By whichever leads, with every label so far."""
        teacher = self.state.ranking.teacher
        return teacher.predict(rows) if teacher else self.state.frozen(rows)

    def next_wake(self) -> float:
        return min(math.inf if self._jobs.busy else self._due_at, self._auditor.wake_at)

    def tick(self, now: float) -> None:
        self._now = now
        if self._is_paused:
            self._auditor.wake_at = math.inf
        if now >= self._auditor.wake_at:
            self._auditor.tick(self.state.drift.suspects, now)
        state = self.state
        if self._jobs.busy:
            return
        self._due_at = math.inf
        if batches := state.next_batches():
            work = partial(state.trainer.train, batches, state.at_central or self.is_expert)
            self._jobs.submit(work, partial(self._trained, state.trainer), now)
        else:
            self._promote(now)

    def judge(self, device: DeviceShadow, reading: Readings, now: float) -> Floats | None:
        assert device.loaded_model
        state = self.state
        decides = state.at_central and state.ranking.teacher and device.kind == self._kind
        if decides and not state.backlog and alike(device.loaded_model.model, state.frozen.model):
            return np.asarray(self.posteriors(reading[None])[0])
        return None

    def on_evidence(self, device: DeviceShadow, readings: int, now: float) -> None:
        if not self._is_paused:
            self._auditor.arm(now)

    def on_label(self, label: Label, now: float) -> None:
        self._unlearn_corrected(now)

    def on_retire(self, subject: str, now: float) -> None:
        self._state.drift.forget(subject)

    def overview(self) -> dict[str, Any]:
        paused = {"headline": "paused, as the devices run rules"} if self._is_paused else {}
        return overview(self.state, self.promoter, self.accuracy) | paused

    def save(self) -> bytes | None:
        """Packing is a job, so a live central saves its result at the next call."""
        state = self.state
        if self.changed and not self._jobs.busy:
            self.changed = False
            pack = saving.packer(state, self.promoter, self.accuracy)
            self._jobs.submit(pack, self._keep_packed, self._now)
        packed, self._packed = self._packed, None
        return packed

    def restore(self, meta: Json, arrays: Arrays, now: float) -> None:
        frozen = Model.unpack(arrays["frozen"].tobytes())
        if "lessons" in meta:
            meta |= {"batches": meta["lessons"], "corrections": 0, "classes": frozen.classes}
            self._labels.adopt(self._kind, meta | {"features": Layout(frozen).features}, arrays)
        if not alike(frozen, self.host.plans[self._kind].current):
            self._state.start_over()
        else:
            self._state = self._state_for(frozen)
            saving.restore(meta, arrays, self._state, self.promoter, self.accuracy)
        self._running, self._due_at = self._state.frozen, now
        self._warned = set(self._state.drift.warnings())

    def _state_for(self, frozen: Model) -> LearningState:
        at_central = self.host.settings.policy == Policy.RAW and not frozen.fused
        return LearningState(frozen, self._labels.readings(self._kind), self._learners, at_central)

    def _learn(self, kind: str, batch: LabelledBatch, now: float) -> None:
        if kind != self._kind or self._is_paused:
            return
        before, state = self._state.trainer, self.state
        self._unlearn_corrected(now)
        if not len(batch.rows) or batch.state >= len(state.frozen.model.classes):
            return
        if state.trainer is before:  # a new one has the batch in its backlog already
            state.add(batch)
        in_service = self.posteriors if state.at_central else self._running
        frozen_right, right = (
            float(share_right(predict(batch.rows), batch, state.frozen.class_weight))
            for predict in (state.frozen, in_service)
        )
        self.accuracy.add(right, frozen_right)
        state.drift.take_label(batch.subject, right)
        self.promoter.score_trial(batch, right)
        self._due_at, self.changed = now, True
        self._warn(now)

    def _unlearn_corrected(self, now: float) -> None:
        state = self.state
        if state.corrections != state.labelled.corrections:
            state.start_over()
            self.promoter.trial = None
            self.promoter.tainted = self._running.model.id != state.frozen.model.id
            self._due_at, self.changed = now, True

    def _trained(self, trainer: Trainer, ranking: Ranking, now: float) -> None:
        state, self.changed = self.state, True
        if trainer is state.trainer:
            state.ranking = ranking
        if state.backlog:
            self._due_at = now
        else:
            self._promote(now)

    def _promote(self, now: float) -> None:
        if not (self._state.at_central or self._is_paused):
            rollouts = self.promoter.rollouts
            self.promoter.advance(self._state, self._running, now)
            self.changed |= rollouts != self.promoter.rollouts

    def _keep_packed(self, packed: bytes, now: float) -> None:
        self._packed = packed

    def _take_audit(self, subject: str, rows: Readings, at_random: bool, now: float) -> None:
        if self._is_paused:
            return
        self.state.drift.take_audit(subject, rows, at_random)
        self.changed = True
        self._warn(now)

    def _warn(self, now: float) -> None:
        standing = self._state.drift.warnings()
        for cause in sorted(standing.keys() - self._warned):
            self.host.notify(standing[cause], now)
        self._warned = set(standing)
