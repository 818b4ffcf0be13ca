"""From the league's leader to the devices: refit, try in the shadow, and roll out."""

from collections import deque
from typing import TYPE_CHECKING, NamedTuple

from lociq.budget.limit import format_bytes
from lociq.learn.distil import RECENT_ROWS, distil
from lociq.learn.labelled import LabelledBatch
from lociq.learn.selector import FROZEN, share_right
from lociq.model.model import Model
from lociq.plugins.learning.limiter import RolloutLimiter
from lociq.plugins.learning.opinion import Opinion
from lociq.plugins.learning.state import LearningState
from lociq.plugins.learning.trial import ShadowTrial

if TYPE_CHECKING:
    from lociq.fleet.central import Central

PAUSE_READINGS, LEAST_PAUSE_S = 10, 2.0
"""Between two looks at the fleet's purse, and so between two refits, however fast labels come."""
REVIEWED_BATCHES = 100


class LearnedRollout(NamedTuple):
    labels: int
    model: str
    learner: str
    reason: str
    wire_bytes: int


class Promotion:
    def __init__(self, central: "Central") -> None:
        self.limiter = RolloutLimiter(central)
        self.trial: ShadowTrial | None = None
        self.history: deque[LearnedRollout] = deque(maxlen=20)
        self.refits = self.rollouts = 0
        self.tainted = False
        """Whether the running model has learned from a label that was since withdrawn."""
        self.short_of_bytes = False
        self._central = central
        self._next_at = 0.0

    def witness(self, school: LearningState, batch: LabelledBatch, running_right: float) -> None:
        if trial := self.trial:
            right = share_right(trial.candidate(batch.rows), batch, school.class_weight)
            trial.votes += batch.votes
            trial.lead += batch.votes * (float(right) - running_right)

    def advance(self, school: LearningState, running: Opinion, now: float) -> None:
        """While an operator's model is on a part of the fleet, the fleet is left to them."""
        frozen = school.frozen.model
        if school.backlog or self._central.catalog.candidate:
            return
        if not school.selector.leader:
            self.trial, self.short_of_bytes = None, False
            if running.model.id != frozen.id:
                self._roll_out(school, frozen, "no learner beats it any more", now)
        elif self.tainted:
            self._replace_tainted(school, running, now)
        else:
            self._try(school, running, now)

    def _try(self, school: LearningState, running: Opinion, now: float) -> None:
        trial = self.trial
        if trial and trial.won:
            reason = f"ahead by {trial.lead + trial.credit:.3g} labels in the shadow"
            if self._roll_out(school, trial.candidate.model, reason, now):
                self.trial = self._refit(school)
                return
        if not trial or (trial.over and now >= self._next_at):
            self._next_at = now + max(PAUSE_READINGS * running.model.period_s, LEAST_PAUSE_S)
            self.trial = self._refit(school)
            if trial:
                self.trial.credit = max(trial.credit + trial.lead, 0.0)
            elif running.model.id == school.frozen.model.id:
                self.trial.credit = school.selector.lead

    def _replace_tainted(self, school: LearningState, running: Opinion, now: float) -> None:
        """New labels may be long in coming, so the two are compared on those that remain."""
        trial = self.trial = self.trial or self._refit(school)
        if not trial.votes:
            for batch in school.ledger.latest(REVIEWED_BATCHES):
                right = share_right(running(batch.rows), batch, school.class_weight)
                self.witness(school, batch, float(right))
        reason = "a label was withdrawn"
        if trial.lead <= 0 or self._roll_out(school, trial.candidate.model, reason, now):
            self.tainted, self.trial = False, None

    def _refit(self, school: LearningState) -> ShadowTrial:
        teacher, recent = school.selector.teacher(), school.recent_rows(RECENT_ROWS)
        assert teacher
        self.refits += 1
        return ShadowTrial(
            Opinion(distil(teacher, school.frozen.model, recent, school.layout.columns))
        )

    def _roll_out(self, school: LearningState, model: Model, reason: str, now: float) -> bool:
        self.short_of_bytes = not self.limiter.affords(model, school.frozen.model, now)
        if self.short_of_bytes:
            return False
        learner = FROZEN if model is school.frozen.model else model.notes["learned"]["by"]
        cost = self.limiter.pay(model)
        self.history.append(LearnedRollout(school.ledger.total, model.id, learner, reason, cost))
        self.rollouts, self.tainted = self.rollouts + 1, False
        self._central.deploy(model, now)
        self._central.notify(
            f"rolling out model {model.id} ({learner}) for {format_bytes(cost)}: {reason}", now
        )
        return True
