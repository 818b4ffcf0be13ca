"""The states of one kind: what the operator does to them, and how each edit is undone.

The operator names a state as it is shown. A class that some model of the kind has keeps its own
name for good, and is only shown under another: so renaming and merging download nothing, and leave
the history as it is. Any other class exists only in the draft, and is simply renamed there.
"""

from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple, TypeVar

from lociq.common.errors import LociqError
from lociq.fleet.events import Label
from lociq.fleet.host import PluginHost
from lociq.fleet.layout import Layout
from lociq.fleet.plans import RolloutPlan, checked_state_name
from lociq.model.model import Model
from lociq.plugins.jobs import JobSlot
from lociq.plugins.states import work
from lociq.plugins.states.draft import StatesDraft, origin_id, renamed, running_ids
from lociq.plugins.states.rollout import Members, Rollout
from lociq.plugins.states.runs import Run
from lociq.plugins.states.sampler import Sampler
from lociq.traces.names import class_key
from lociq.traces.trace import Trace

FEWEST_READINGS = 256
"""In a sample, to find states in it."""
MAX_STATES, MAX_UNDOS = 64, 20

_Result = TypeVar("_Result")


class Edit(NamedTuple):
    """What one edit replaced. Its undo restores only that, and so spares other centrals' edits."""

    text: str
    draft: StatesDraft | None
    names: Mapping[str, str] = {}
    marks: Mapping[str, bool | None] = {}
    runs: Sequence[Run] = ()
    """The unknown readings that it took off offer."""
    model_id: str = ""
    """The model that it rolled out."""


class StateEditor:
    def __init__(self, host: PluginHost, kind: str, on_change: Callable[[], None]) -> None:
        self.busy = self.problem = ""
        self.marks: dict[str, bool] = {}
        """The alarm marks, until the kind has a plan to hold them."""
        self.own_draft: StatesDraft | None = None
        """None while the states are simply those of a model's file."""
        self.grown: list[str] = []
        """The classes that labels have added. An undo or a rollback does not bring them back."""
        self.edits: deque[Edit] = deque(maxlen=MAX_UNDOS)
        self._host, self._kind, self._jobs = host, kind, JobSlot(host)
        self._on_change = on_change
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
        classes = draft.trace.classes if draft else plan.classes if plan else ()
        return {each: plan.name_of(each) if plan else each for each in classes}

    @property
    def alarm_states(self) -> set[str]:
        marked = self._marked_classes
        return {name for each, name in self.names.items() if each in marked}

    @property
    def last_edit(self) -> Edit | None:
        """A rollout can be undone only while its model is staged, or has one before it."""
        edit, plan = self.edits[-1] if self.edits else None, self.plan
        if edit and edit.model_id:
            latest = plan and (plan.candidate or (plan.previous and plan.current))
            return edit if latest and latest.id == edit.model_id else None
        return edit

    def is_made_of(self, model: Model | None) -> bool:
        """Whether the model has these states and alarms, so that there is nothing to train."""
        if not (model and (draft := self.draft)):
            return model is not None and not self.draft
        return draft.model_id == origin_id(model) and set(model.alarms) == self._alarm_classes

    def find(self, sampler: Sampler, labels: list[Label], count: int | None, now: float) -> None:
        if sampler.readings < FEWEST_READINGS:
            raise LociqError(
                f"the sample has {sampler.readings} readings so far; wait for {FEWEST_READINGS}"
            )
        if count is not None and not 1 <= count <= MAX_STATES:
            raise LociqError(f"{count} states cannot be found; ask for 1 to {MAX_STATES}")
        runs, taken = list(sampler.runs), self._taken_names()

        def job() -> Trace:
            return work.find_states(sampler.columns, runs, labels, count, taken)

        def done(trace: Trace, now: float) -> None:
            dropped = dict.fromkeys(self.names.keys() - self._fixed_classes())
            draft = StatesDraft(trace, running_ids(self.plan))
            self._apply(Edit("finding the states", draft, marks=dropped), now)

        self._start("finding states", job, done, now)

    def merge(self, states: Sequence[str], name: str, now: float) -> None:
        """Show these states under one name. With one state, that renames it."""
        self._check_idle()
        name, draft = checked_state_name(name), self.draft
        classes = [each for state in states for each in self._classes_of(state)]
        if (other := self._shown_like(name)) and other not in states:
            raise LociqError(
                f"there is a state {other!r} already; merge the two, or choose another"
            )
        drafted = set(classes) - self._fixed_classes()
        kept = [each for each in classes if each not in drafted] or [self._new_class(name, drafted)]
        marks: dict[str, bool | None] = dict.fromkeys(drafted)
        if draft and drafted:
            draft = draft.edited(renamed(draft.trace, dict.fromkeys(drafted, kept[0])), self.plan)
            marks |= {} if drafted.isdisjoint(self._marked_classes) else {kept[0]: True}
        verb = "merging" if len(states) > 1 else "renaming"
        text = f"{verb} {' and '.join(states)} to {name}"
        self._apply(Edit(text, draft, dict.fromkeys(kept, name), marks), now)

    def split(self, state: str, now: float) -> None:
        """A merged state falls into its parts again. Any other is divided by its readings."""
        self._check_idle()
        text, (state_class, *others) = f"splitting {state}", self._classes_of(state)
        if others and (plan := self.plan):
            names, taken = {}, {*self.names.values()} - {state}
            for each in (state_class, *others):
                names[each] = _free(plan.naming.parts.get(each, each), taken)
                taken.add(names[each])
            self._apply(Edit(text, self.draft, names), now)
            return
        draft, taken = self._editable_draft(), self._taken_names()
        if len(draft.trace.classes) >= MAX_STATES:
            raise LociqError(f"there are {MAX_STATES} states already; merge some first")

        def done(trace: Trace, now: float) -> None:
            parts = set(trace.classes) - set(draft.trace.classes)
            marks = dict.fromkeys(parts, state in self.alarm_states or None)
            self._apply(Edit(text, draft.edited(trace, self.plan), marks=marks), now)

        self._start(text, lambda: work.split(draft.trace, state_class, state, taken), done, now)

    def mark_alarm(self, state: str, alarm: bool, now: float) -> None:
        text = f"marking {state} as {'an' if alarm else 'no'} alarm"
        marks = dict.fromkeys(self._classes_of(state), alarm)
        self._apply(Edit(text, self.draft, marks=marks), now)

    def add(self, runs: Sequence[Run], name: str, now: float) -> None:
        """Add readings to the state of that name, which may be a new one."""
        draft, name = self._editable_draft(), checked_state_name(name)
        if (plan := self.plan) and Layout(plan.current).features != draft.trace.features:
            # Devices send the model's features, and the model's own sample has those too.
            if draft.model_id != origin_id(plan.current):
                raise LociqError("roll out or undo your other edits first")
            draft = StatesDraft.of(plan.current)
        known = self._shown_like(name)
        state_class = self._classes_of(known)[0] if known else self._new_class(name)
        draft = draft.with_runs(runs, state_class, self.plan)
        self._apply(Edit(f"adding {name}", draft, {state_class: known or name}), now)

    def is_new(self, state_class: str) -> bool:
        """Whether labels with this name would add a state. One that was added once is not new."""
        return not (state_class in self.names or state_class in self._taken_names())

    def note(self, text: str) -> None:
        """An edit that leaves the states as they are."""
        self.edits.append(Edit(text, self.own_draft))
        self._on_change()

    def keep_for_undo(self, runs: Sequence[Run]) -> None:
        """The unknown readings that the last edit has taken off offer."""
        self.edits[-1] = self.edits[-1]._replace(runs=runs)

    def undo(self, now: float) -> Edit:
        self._check_idle()
        if not (edit := self.last_edit):
            raise LociqError("there is no edit to undo")
        if edit.model_id and self.plan:
            self._host.follow(self.plan.rolled_back(), now, self._kind)
        self._put(self.edits.pop(), now)
        return edit

    def withdraw(self, now: float) -> None:
        plan, staged = self._stage()
        self._host.follow(plan.rolled_back(), now, self._kind)
        self.edits = deque((edit for edit in self.edits if edit.model_id != staged.id), MAX_UNDOS)
        self._on_change()

    def widen(self, now: float) -> None:
        plan, staged = self._stage()
        self._host.follow(plan.deployed(staged), now, self._kind)

    def roll_out(self, request: Rollout, now: float) -> None:
        """Train a model of the states as they stand, unless there is one."""
        draft, plan = self._editable_draft(), self.plan
        if plan and self.is_made_of(plan.current):
            raise LociqError("the devices run these states already")
        if made := next(filter(self.is_made_of, plan.models if plan else ()), None):
            self.deploy(made, request, now, draft)
            return
        request.stage(plan, "", self._members())  # refuse before the training, and not after it
        running, alarms = plan.current if plan else None, self._alarm_classes
        before = running_ids(plan)

        def done(model: Model, now: float) -> None:
            if running_ids(self.plan)[:1] != before[:1]:
                raise LociqError("another model was rolled out meanwhile; look again, and roll out")
            made = replace(draft, parent_ids=before[:1], model_id=model.id)
            self.deploy(model, replace(request, force=True), now, made)

        self._start("training", lambda: work.fit(draft, running, alarms), done, now)

    def deploy(
        self, model: Model, request: Rollout, now: float, draft: StatesDraft | None = None
    ) -> None:
        self._check_idle()
        before, draft = self.plan, draft or self.own_draft
        # The model takes all the parts of a merged alarm for alarms. A later split must not.
        plain = dict.fromkeys(self._alarm_classes - self._marked_classes, False)
        plan = request.plan(before, model, self._members())
        if before and plan.key == before.key:
            raise LociqError("the devices run this model already")
        self._host.follow(plan, now, self._kind)
        edit = Edit(f"rolling out model {model.id}", draft, marks=plain, model_id=model.id)
        self._apply(edit, now)
        if not before:
            # Devices cannot unload a model. So this stays, and the edits before it can be undone.
            self.edits.pop()
            earlier = [
                each._replace(draft=replace(each.draft, parent_ids=(model.id,)))
                for each in self.edits
                if each.draft and draft and draft.model_id == model.id
            ]
            self.edits = deque(earlier, MAX_UNDOS)
        elif before.candidate and before.candidate.id == model.id:
            self.edits.pop()  # a wider stage is the same rollout
        states = ", ".join(dict.fromkeys(map(plan.name_of, model.classes)))
        self._host.notify(f"{edit.text}, with the states {states}", now)

    def move_marks(self, now: float) -> None:
        """Into the plan, once there is one."""
        if self.plan and self.marks:
            self._put(Edit("", self.own_draft), now)

    def _apply(self, edit: Edit, now: float) -> None:
        """Make an edit, given as what it sets, and keep what that replaces."""
        plan = self.plan
        names = {each: plan.name_of(each) for each in edit.names} if plan else {}
        marks = {each: self._marks.get(each) for each in edit.marks}
        self.edits.append(edit._replace(draft=self.own_draft, names=names, marks=marks))
        self._put(edit, now)

    def _put(self, edit: Edit, now: float) -> None:
        marks = {c: on for c, on in {**self._marks, **edit.marks}.items() if on is not None}
        self.own_draft = None if edit.draft is self._model_draft else edit.draft
        self.marks = {} if (plan := self.plan) else marks
        if plan:
            edited = plan._replace(naming=plan.naming._replace(marks=marks)).named(edit.names)
            if edited.key != plan.key:
                self._host.follow(edited, now, self._kind)
        self._on_change()

    def _start(
        self,
        busy: str,
        job: Callable[[], _Result],
        done: Callable[[_Result, float], None],
        now: float,
    ) -> None:
        self._check_idle()
        self.busy, self.problem = busy, ""

        def fail(error: Exception, now: float) -> None:
            self.busy, self.problem = "", f"{busy} failed: {error}"
            self._host.notify(self.problem, now)

        def finish(result: _Result, now: float) -> None:
            self.busy = ""
            try:
                done(result, now)
            except LociqError as error:
                fail(error, now)

        self._jobs.submit(job, finish, now, fail)

    @property
    def _marks(self) -> dict[str, bool]:
        return {**self.marks, **self.plan.naming.marks} if self.plan else self.marks

    @property
    def _marked_classes(self) -> set[str]:
        trained = self.plan.alarm_classes if self.plan else ()
        marks = self._marks
        return {each for each in (*trained, *marks) if marks.get(each, True)}

    @property
    def _alarm_classes(self) -> set[str]:
        """Those of every state that is an alarm."""
        alarms = self.alarm_states
        return {each for each, name in self.names.items() if name in alarms}

    def _stage(self) -> tuple[RolloutPlan, Model]:
        if (plan := self.plan) and plan.candidate:
            return plan, plan.candidate
        raise LociqError("no model is staged")

    def _members(self) -> Members:
        own = (device for device in self._host.devices.values() if device.kind == self._kind)
        return {device.subject: () if device.group else device.columns for device in own}

    def _check_idle(self) -> None:
        if self.busy:
            raise LociqError(f"the central is still {self.busy}; try again when it is done")

    def _editable_draft(self) -> StatesDraft:
        self._check_idle()
        if draft := self.draft:
            return draft
        if self.plan:
            raise LociqError("the model holds no sample of readings; roll out a new one instead")
        raise LociqError("no states have been found yet; find them first")

    def _classes_of(self, state: str) -> list[str]:
        if classes := [each for each, name in self.names.items() if name == state]:
            return classes
        known = ", ".join(dict.fromkeys(self.names.values())) or "none yet"
        raise LociqError(f"there is no state {state!r}; there are: {known}")

    def _shown_like(self, name: str) -> str | None:
        """Names that differ only in case are one name."""
        shown = self.names.values()
        return next((each for each in shown if class_key(each) == class_key(name)), None)

    def _fixed_classes(self) -> set[str]:
        """Those that devices, the history or labels know."""
        return {
            *self.grown,
            *(c for m in (self.plan.models if self.plan else ()) for c in m.classes),
        }

    def _taken_names(self) -> set[str]:
        names = self.plan.names if self.plan else {}
        return {*self._fixed_classes(), *names, *names.values()}

    def _new_class(self, name: str, replaced: Collection[str] = ()) -> str:
        """A name is free once its state is renamed, but the class of that name is not."""
        held = {*self._fixed_classes(), *self.names} - set(replaced)
        return _free(name, held)


def _free(name: str, taken: Collection[str]) -> str:
    numbered = (f"{name} {n}" for n in count(2))
    return next(each for each in numbered if each not in taken) if name in taken else name
