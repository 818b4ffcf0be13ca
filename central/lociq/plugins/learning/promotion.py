"""From the leading learner to the devices: distil it, try it in the shadow, and roll it out."""

from collections import deque
from typing import NamedTuple

from lociq.budget.limit import format_bytes
from lociq.fleet.host import PluginHost
from lociq.learn.distil import RECENT_ROWS, distil
from lociq.learn.labelled import LabelledBatch
from lociq.learn.selector import FROZEN, share_right
from lociq.model.model import Model
from lociq.plugins.jobs import JobSlot
from lociq.plugins.learning.limiter import RolloutLimiter
from lociq.plugins.learning.state import LearningState
from lociq.plugins.learning.trial import ShadowTrial
from lociq.plugins.predictor import Predictor

PAUSE_READINGS, LEAST_PAUSE_S = 10, 2.0
"""Between two refits, however fast labels come."""
REVIEWED_BATCHES = 100


class LearnedRollout(NamedTuple):
    labels: int
    model: str
    learner: str
    reason: str
    wire_bytes: int


class Promoter:
    def __init__(self, host: PluginHost, kind: str, jobs: JobSlot) -> None:
        self.limiter = RolloutLimiter(host, kind)
        self.trial: ShadowTrial | None = None
        self.history: deque[LearnedRollout] = deque(maxlen=20)
        self.refits = self.rollouts = 0
        self.tainted = False
        """Whether the running model has learned from a label that was since withdrawn."""
        self.short_of_bytes = False
        self._host, self._kind, self._jobs = host, kind, jobs
        self._next_at = 0.0

    def score_trial(self, batch: LabelledBatch, running_right: float) -> None:
        if trial := self.trial:
            right = share_right(trial.candidate(batch.rows), batch, trial.candidate.class_weight)
            trial.votes += batch.votes
            trial.lead += batch.votes * (float(right) - running_right)

    def advance(self, state: LearningState, running: Predictor, now: float) -> None:
        """Nothing is rolled out while an operator's model is staged on a part of the fleet."""
        frozen = state.frozen.model
        if self._host.plans[self._kind].candidate:
            return
        if state.ranking.leader == FROZEN:
            self.trial, self.short_of_bytes = None, False
            if running.model.id != frozen.id:
                self._roll_out(state, frozen, "no learner beats it any more", now)
        elif self.tainted and self.trial:
            self._replace_tainted(self.trial, state, running, now)
        elif self.tainted:
            self._refit(state, running, 0.0, now)
        else:
            self._try(state, running, now)

    def _try(self, state: LearningState, running: Predictor, now: float) -> None:
        trial = self.trial
        if trial and trial.won:
            reason = f"ahead by {trial.lead + trial.credit:.3g} labels in the shadow"
            if self._roll_out(state, trial.candidate.model, reason, now):
                self._refit(state, trial.candidate, 0.0, now)
                return
        if not trial or (trial.over and now >= self._next_at):
            self._next_at = now + max(PAUSE_READINGS * running.model.period_s, LEAST_PAUSE_S)
            credit = state.ranking.lead if running.model.id == state.frozen.model.id else 0.0
            self._refit(state, running, max(trial.credit + trial.lead, 0) if trial else credit, now)

    def _replace_tainted(
        self, trial: ShadowTrial, state: LearningState, running: Predictor, now: float
    ) -> None:
        """New labels may be long in coming, so the two are compared on those that remain."""
        for batch in () if trial.votes else state.latest(REVIEWED_BATCHES):
            right = share_right(running(batch.rows), batch, running.class_weight)
            self.score_trial(batch, float(right))
        reason = "a label was withdrawn"
        if trial.lead <= 0 or self._roll_out(state, trial.candidate.model, reason, now):
            self.tainted, self.trial = False, None

    def _refit(self, state: LearningState, running: Predictor, credit: float, now: float) -> None:
        """Start the next trial, once a job has distilled its candidate."""
        trainer, recent = state.trainer, state.recent_rows(RECENT_ROWS)
        self.trial, self.refits = None, self.refits + 1

        def work() -> Predictor:
            teacher = trainer.selector.teacher()
            assert teacher
            return Predictor(distil(teacher, state.frozen.model, *recent, state.layout.columns))

        def done(candidate: Predictor, now: float) -> None:
            plan = self._host.plans[self._kind]
            if state.trainer is trainer and plan.current.id == running.model.id:
                self.trial = ShadowTrial(candidate, credit=credit)
                if self.tainted:
                    self.advance(state, running, now)

        self._jobs.submit(work, done, now)

    def _roll_out(self, state: LearningState, model: Model, reason: str, now: float) -> bool:
        cost = self.limiter.pay(model, state.frozen.model, now)
        self.short_of_bytes = cost is None
        if cost is None:
            return False
        learner = FROZEN if model is state.frozen.model else model.notes["learned"]["by"]
        self.history.append(LearnedRollout(state.labelled.total, model.id, learner, reason, cost))
        self.rollouts, self.tainted = self.rollouts + 1, False
        self._host.deploy(self._kind, model, now)
        self._host.notify(
            f"rolling out model {model.id} ({learner}) for {format_bytes(cost)}: {reason}", now
        )
        return True
