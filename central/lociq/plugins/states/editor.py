"""The states of one kind: what the operator does to them, and the jobs that this starts.

The operator names a state as it is shown. A class that some model of the kind has keeps its own
name for good, and is only shown under another: so renaming and merging download nothing. Any other
class exists only in the draft, and is simply renamed there.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

from lociq.common.errors import LociqError
from lociq.fleet.events import Label
from lociq.fleet.host import PluginHost
from lociq.fleet.layout import Layout
from lociq.fleet.plans import RolloutPlan
from lociq.model.model import Model
from lociq.plugins.jobs import JobSlot
from lociq.plugins.labels.names import checked_state_name, class_for
from lociq.plugins.states import work
from lociq.plugins.states.draft import StatesDraft, origin_id, renamed, with_runs
from lociq.plugins.states.runs import Run
from lociq.plugins.states.sampler import Sampler
from lociq.traces.names import class_key
from lociq.traces.trace import Trace

FEWEST_READINGS = 256
"""In a sample, to find states in it."""
MAX_STATES = 64

_Result = TypeVar("_Result")


class StateEditor:
    def __init__(self, host: PluginHost, kind: str) -> None:
        self.busy = self.problem = ""
        self.alarms: dict[str, bool] = {}
        """By class, where the operator has said so. Otherwise the model says."""
        self.own_draft: StatesDraft | None = None
        """None while the states are simply those of a model's file."""
        self.grown: list[str] = []
        """The classes that labels have added. A rollback does not bring them back."""
        self.changed = False
        self._host, self._kind, self._jobs = host, kind, JobSlot(host)
        self._model_draft: StatesDraft | None = None

    @property
    def plan(self) -> RolloutPlan | None:
        return self._host.plans.get(self._kind)

    @property
    def draft(self) -> StatesDraft | None:
        """None before states were found, and for a model that holds no sample of its rows."""
        plan = self.plan
        if self.own_draft and self.own_draft.fits(plan):
            return self.own_draft
        if not (plan and "sample.values" in plan.current.arrays):
            return None
        if not (self._model_draft and self._model_draft.model_id == origin_id(plan.current)):
            self._model_draft = StatesDraft.of(plan.current)
        return self._model_draft

    @property
    def names(self) -> dict[str, str]:
        """What is shown for each class."""
        plan, draft = self.plan, self.draft
        classes = draft.trace.classes if draft else plan.current.classes if plan else ()
        return {each: plan.name_of(each) if plan else each for each in classes}

    @property
    def alarm_classes(self) -> set[str]:
        trained = self.plan.current.alarms if self.plan else ()
        return {each for each in (*trained, *self.alarms) if self.alarms.get(each, True)}

    @property
    def is_edited(self) -> bool:
        """Whether the draft has other states than the kind's model."""
        plan, draft = self.plan, self.draft
        return bool(draft and not (plan and draft.model_id == origin_id(plan.current)))

    @property
    def is_rolled_out(self) -> bool:
        plan = self.plan
        return bool(plan and not self.is_edited and self._has_the_alarms(plan.current))

    def find(self, sampler: Sampler, labels: list[Label], count: int | None, now: float) -> None:
        if sampler.readings < FEWEST_READINGS:
            raise LociqError(
                f"the sample has {sampler.readings} readings so far; wait for {FEWEST_READINGS}"
            )
        if count is not None and not 1 <= count <= MAX_STATES:
            raise LociqError(f"{count} states cannot be found; ask for 1 to {MAX_STATES}")
        runs, taken = list(sampler.runs), self._taken_names()
        parent_id = origin_id(self.plan.current) if self.plan else ""

        def done(trace: Trace, now: float) -> None:
            self.alarms = {each: on for each, on in self.alarms.items() if self._is_deployed(each)}
            self._keep(StatesDraft(trace, parent_id))

        self._start(
            "finding states",
            lambda: work.find_states(sampler.columns, runs, labels, count, taken),
            done,
            now,
        )

    def merge(self, states: Sequence[str], name: str, now: float) -> None:
        """Show these states under one name. With one state, that renames it."""
        self._check_idle()
        name = checked_state_name(name)
        classes = [each for state in states for each in self._classes_of(state)]
        if (other := self._shown_like(name)) and other not in states:
            raise LociqError(
                f"there is a state {other!r} already; merge the two, or choose another"
            )
        deployed = [each for each in classes if self._is_deployed(each)]
        if deployed:
            self._host.rename_states(self._kind, {self.names[c]: name for c in deployed}, now)
        target = deployed[0] if deployed else class_for(name, self.plan)
        is_alarm = not self.alarm_classes.isdisjoint(classes)
        if (draft := self.draft) and (drafted := set(classes) - set(deployed)):
            self._keep(draft.edited(renamed(draft.trace, dict.fromkeys(drafted, target))))
            self.alarms = {each: on for each, on in self.alarms.items() if each not in drafted}
        if is_alarm:
            self.alarms |= dict.fromkeys([target, *deployed], True)
            self.changed = True

    def split(self, state: str, now: float) -> None:
        draft, (first, *others) = self._editable_draft(), self._classes_of(state)
        if len(draft.trace.classes) >= MAX_STATES:
            raise LociqError(f"there are {MAX_STATES} states already; merge some first")
        trace, taken = renamed(draft.trace, dict.fromkeys(others, first)), self._taken_names()
        is_alarm = first in self.alarm_classes

        def done(result: Trace, now: float) -> None:
            self.alarms |= dict.fromkeys(set(result.classes) - set(trace.classes), is_alarm)
            self._keep(draft.edited(result))

        self._start(f"splitting {state}", lambda: work.split(trace, first, state, taken), done, now)

    def mark_alarm(self, state: str, alarm: bool) -> None:
        self.alarms |= dict.fromkeys(self._classes_of(state), alarm)
        self.changed = True

    def add(self, runs: Sequence[Run], name: str) -> None:
        """Add readings to the state of that name, which may be a new one."""
        draft, name = self._editable_draft(), checked_state_name(name)
        known = self._shown_like(name)
        state_class = self._classes_of(known)[0] if known else class_for(name, self.plan)
        self._keep(draft.edited(with_runs(draft.trace, runs, state_class)))

    def is_new(self, state_class: str) -> bool:
        """Whether labels with this name would add a state. One that was added once is not new."""
        return not (state_class in (*self.grown, *self.names) or state_class in self._taken_names())

    def grow(self, runs: Mapping[str, Sequence[Run]], now: float) -> None:
        """Add these classes. They are rolled out at once, unless other edits are waiting."""
        waits = self.is_edited or bool(self.plan and self.plan.candidate)
        for state_class, own in runs.items():
            self.add(own, state_class)
        self.grown += runs
        if waits:
            self._host.notify(f"the new state {', '.join(runs)} waits for your rollout", now)
        else:
            self.roll_out(now)

    def roll_out(self, now: float, percent: int = 100, first: Collection[str] = ()) -> None:
        draft, plan = self._editable_draft(), self.plan
        for model in plan.models if plan else ():
            if model.id == draft.model_id and self._has_the_alarms(model):
                if plan and model is plan.current:
                    raise LociqError("the devices run these states already")
                self._host.deploy(self._kind, model, now, percent, first)
                return
        running, alarms = plan.current if plan else None, self.alarm_classes
        parent_id = origin_id(running) if running else ""

        def done(model: Model, now: float) -> None:
            if (origin_id(self.plan.current) if self.plan else "") != parent_id:
                self.problem = "another model was rolled out meanwhile; look again, and roll out"
                return
            self._host.deploy(self._kind, model, now, percent, first)
            # The readings that devices send from now on have to fit the draft.
            fits = Layout(model).features == draft.trace.features
            self._keep(StatesDraft(draft.trace, parent_id, model.id) if fits else None)
            states = ", ".join(dict.fromkeys(self.names.values()))
            self._host.notify(f"rolling out model {model.id}, with the states {states}", now)

        self._start("training", lambda: work.fit(draft, running, alarms), done, now)

    def _start(
        self,
        busy: str,
        job: Callable[[], _Result],
        done: Callable[[_Result, float], None],
        now: float,
    ) -> None:
        self._check_idle()
        self.busy, self.problem = busy, ""

        def finish(result: _Result, now: float) -> None:
            self.busy = ""
            done(result, now)

        def fail(error: Exception, now: float) -> None:
            self.busy, self.problem = "", f"{busy} failed: {error}"
            self._host.notify(self.problem, now)

        self._jobs.submit(job, finish, now, fail)

    def _keep(self, draft: StatesDraft | None) -> None:
        self.own_draft, self.changed = draft, True

    def _check_idle(self) -> None:
        if self.busy:
            raise LociqError(f"the central is still {self.busy}; try again when it is done")

    def _editable_draft(self) -> StatesDraft:
        self._check_idle()
        if draft := self.draft:
            return draft
        if self.plan:
            raise LociqError("the model holds no sample of its training rows; train it again")
        raise LociqError("no states have been found yet; find them first")

    def _classes_of(self, state: str) -> list[str]:
        if classes := [each for each, name in self.names.items() if name == state]:
            return classes
        known = ", ".join(dict.fromkeys(self.names.values())) or "none yet"
        raise LociqError(f"there is no state {state!r}; there are: {known}")

    def _is_deployed(self, state_class: str) -> bool:
        return bool(self.plan and any(state_class in model.classes for model in self.plan.models))

    def _shown_like(self, name: str) -> str | None:
        """Names that differ only in case are one name."""
        shown = self.names.values()
        return next((each for each in shown if class_key(each) == class_key(name)), None)

    def _taken_names(self) -> set[str]:
        if not (plan := self.plan):
            return set()
        classes = (each for model in plan.models for each in model.classes)
        return {*classes, *plan.names, *plan.names.values()}

    def _has_the_alarms(self, model: Model) -> bool:
        return set(model.alarms) == self.alarm_classes.intersection(model.classes)
