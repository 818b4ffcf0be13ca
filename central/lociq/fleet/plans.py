"""Which models each kind of device should run, and what their states are called.

Plans are plain values, so the central, the store and `lociq rollout` all change them alike.
"""

import json
import math
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from lociq.common.errors import LociqError
from lociq.model.model import Model

MAX_STATE_NAME = 64
_EMPTY: Mapping[str, Any] = MappingProxyType({})


class Registration(NamedTuple):
    """What an operator has said about a device or a group."""

    name: str = ""
    tags: frozenset[str] = frozenset()
    note: str = ""
    kind: str = ""


class RolloutStage(NamedTuple):
    """The part of a kind that gets a new model first."""

    percent: int = 0
    cutoff: float = 0.0
    """Subjects that rank below this are in. So are about `percent` of those that join later."""
    first: frozenset[str] = frozenset()
    tags: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls,
        percent: int,
        subjects: Iterable[str],
        first: Iterable[str] = (),
        tags: Iterable[str] = (),
    ) -> Self:
        """`percent` of `subjects`, rounded up, and those that are named or tagged."""
        ranks = sorted(map(_rank, set(subjects)))
        cutoff = float(percent)
        if count := math.ceil(len(ranks) * percent / 100):
            last_in, first_out = [*ranks, 100.0][count - 1 : count + 1]
            cutoff = min(max(cutoff, math.nextafter(last_in, 100)), first_out)
        return cls(percent, cutoff, frozenset(first), frozenset(tags))

    def holds(self, subject: str, tags: Collection[str] = ()) -> bool:
        return (
            subject in self.first or _rank(subject) < self.cutoff or not self.tags.isdisjoint(tags)
        )

    def __str__(self) -> str:
        parts = [f"{self.percent}% of the fleet"] if self.percent else []
        parts += sorted(self.first) + [f"those tagged {tag}" for tag in sorted(self.tags)]
        return ", ".join(parts) or "no device"


class Naming(NamedTuple):
    """How a kind's classes are shown. Devices and the history know only the classes."""

    names: Mapping[str, str] = _EMPTY
    """By class, where that is not its own name. Classes of one name are a merged state."""
    former: Mapping[str, str] = _EMPTY
    """A class for each name that has been given up, so that labels and alerts can still use it."""
    parts: Mapping[str, str] = _EMPTY
    """By class of a merged state: its name before the merge."""
    marks: Mapping[str, bool] = _EMPTY
    """By class: whether it is an alarm, where the operator has said so."""


class RolloutPlan(NamedTuple):
    """`current` is the kind's model. A `candidate` goes to those in the `stage`."""

    current: Model
    previous: Model | None = None
    candidate: Model | None = None
    stage: RolloutStage = RolloutStage()
    naming: Naming = Naming()
    columns: tuple[str, ...] = ()
    """Those of its devices, if they were a kind before it had a model."""

    @classmethod
    def load(
        cls,
        current: Model,
        previous: Model | None,
        candidate: Model | None,
        percent: int,
        details: str = "",
    ) -> Self:
        saved = json.loads(details or "{}")
        first, tags = (frozenset(saved.get(key, ())) for key in ("first", "tags"))
        stage = RolloutStage(percent, saved.get("cutoff", float(percent)), first, tags)
        naming = Naming(*(saved.get(key, {}) for key in Naming._fields))
        return cls(current, previous, candidate, stage, naming, tuple(saved.get("columns", ())))

    def __str__(self) -> str:
        if not self.candidate:
            return f"model {self.current.id} on the whole fleet"
        return f"model {self.candidate.id} on {self.stage}, and {self.current.id} on the rest"

    @property
    def percent(self) -> int:
        return self.stage.percent

    @property
    def details(self) -> str:
        """All that has to be saved besides the models and `percent`."""
        _, cutoff, first, tags = self.stage
        saved = {"version": 1, "cutoff": cutoff, "first": sorted(first), "tags": sorted(tags)}
        saved |= {"columns": self.columns, **self.naming._asdict()}
        return json.dumps(saved, sort_keys=True, default=dict)

    @property
    def models(self) -> list[Model]:
        """Where two have a part in common, the later one here is credited with it."""
        return list(filter(None, (self.previous, self.candidate, self.current)))

    @property
    def ids(self) -> tuple[str, str, str, int]:
        previous, candidate = (m.id if m else "" for m in (self.previous, self.candidate))
        return self.current.id, previous, candidate, self.percent

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for plans that say the same, wherever their models were loaded."""
        return *self.ids, self.details

    @property
    def names(self) -> Mapping[str, str]:
        return self.naming.names

    @property
    def classes(self) -> tuple[str, ...]:
        """Those of the current model, and then any that the candidate adds."""
        staged = self.candidate.classes if self.candidate else ()
        return tuple(dict.fromkeys((*self.current.classes, *staged)))

    @property
    def states(self) -> tuple[str, ...]:
        """As they are shown."""
        return tuple(dict.fromkeys(map(self.name_of, self.classes)))

    @property
    def alarm_classes(self) -> set[str]:
        """The operator's marks override what the models were trained with."""
        staged, marks = self.candidate.alarms if self.candidate else (), self.naming.marks
        return {c for c in (*self.current.alarms, *staged, *marks) if marks.get(c, True)}

    @property
    def alarm_states(self) -> set[str]:
        """A merged state is an alarm if any of its classes is."""
        return set(map(self.name_of, self.alarm_classes.intersection(self.classes)))

    def name_of(self, state_class: str) -> str:
        return self.names.get(state_class, state_class)

    def class_of(self, name: str) -> str | None:
        """The first class that is shown under this name."""
        return next((c for c in self.classes if self.name_of(c) == name), None)

    def present_name(self, name: str) -> str:
        """Of the state that has this name or, failing that, once had it."""
        if not self.names and not self.naming.former:
            return name
        return name if self.class_of(name) else self.name_of(self.naming.former.get(name, name))

    def renames(self, before: "RolloutPlan") -> dict[str, str]:
        """From the names that `before` showed to those shown now, where they differ."""
        pairs = ((before.name_of(c), self.name_of(c)) for c in sorted({*before.names, *self.names}))
        return {old: new for old, new in pairs if old != new}

    def deployed(self, model: Model, stage: RolloutStage | None = None) -> Self:
        """Without a stage, or at 100%, the model goes to all."""
        if not same_roles(model, self.current):
            raise LociqError(
                "the new model's roles differ from the fleet's; train it with the same --device"
            )
        if stage and stage.percent < 100:
            return self._replace(candidate=model, stage=stage)
        plan = self._replace(candidate=None, stage=RolloutStage())
        if model.id == self.current.id:
            return plan
        return plan._replace(current=model, previous=self.current)

    def rolled_back(self) -> Self:
        """Withdraw the candidate or, without one, return to the model before."""
        if self.candidate:
            return self._replace(candidate=None, stage=RolloutStage())
        if not self.previous:
            raise LociqError("there is no earlier model to return to; roll out the one you want")
        return self._replace(current=self.previous, previous=None)

    def named(self, names: Mapping[str, str]) -> Self:
        """Show these classes under these names. Classes that get the same name are merged."""
        naming, new = self.naming, {**self.names, **names}
        sizes = Counter(new.get(c, c) for c in self.classes)
        merged = (c for c in self.classes if sizes[new.get(c, c)] > 1)
        given_up = {self.name_of(c): c for c, name in names.items() if name != self.name_of(c)}
        naming = naming._replace(
            names={c: name for c, name in new.items() if name != c},
            former={**naming.former, **given_up},
            parts={c: naming.parts.get(c, self.name_of(c)) for c in merged},
        )
        return self._replace(naming=naming)


def checked_state_name(name: str) -> str:
    name = name.strip()
    if not (0 < len(name) <= MAX_STATE_NAME and name.isprintable()):
        raise LociqError(
            f"{name!r:.80} cannot name a state; use 1 to {MAX_STATE_NAME} printable characters"
        )
    return name


def same_roles(first: Model, second: Model) -> bool:
    return {role.name for role in first.roles} == {role.name for role in second.roles}


def kind_for(plans: Mapping[str, RolloutPlan], model: Model) -> str:
    """The kind that a new model is meant for, if its columns settle that."""
    if len(fitting := _same_columns(plans, model) or list(plans)) != 1:
        kinds = ", ".join(map(repr, plans))
        raise LociqError(
            f"the model's columns do not settle its kind; name one of {kinds} with --kind"
        )
    return fitting[0]


def launch(
    stored: Mapping[str, RolloutPlan], last_launched: Mapping[str, str], given: Mapping[str, Model]
) -> dict[str, RolloutPlan]:
    """The plans of the kinds for which a start names another model than the last start did.

    The same model changes nothing, or a restart would undo every rollout since. A model belongs
    to the kind of its name. Failing that, it replaces one that this start no longer names: the one
    with its columns, or the only one that there was.
    """
    plans = {}
    unnamed = {kind: plan for kind, plan in stored.items() if kind not in given}
    for kind, model in given.items():
        if kind not in stored:
            replaced = [k for k in unnamed if last_launched.get(k) == model.id]
            replaced = replaced or _same_columns(unnamed, model)
            if not replaced and len(given) == 1:
                replaced = [k for k in unnamed if last_launched.get(k)]
            if len(replaced) == 1:
                del unnamed[kind := replaced[0]]
        if last_launched.get(kind) == model.id:
            continue
        plan = stored.get(kind)
        if plan and model.id in (plan.current.id, plan.candidate and plan.candidate.id):
            plans[kind] = plan
        elif plan and same_roles(plan.current, model):
            plans[kind] = plan.deployed(model)
        else:
            plans[kind] = RolloutPlan(model)
    return plans


def _same_columns(plans: Mapping[str, RolloutPlan], model: Model) -> list[str]:
    return [kind for kind, plan in plans.items() if set(plan.current.inputs) == set(model.inputs)]


def _rank(subject: str) -> float:
    """Evenly spread from 0 to 100. A group's members rank as their group does."""
    # Salted, or a stage would be the same devices as one central's share.
    rest, whole = divmod(zlib.crc32(f"stage {subject.removeprefix('group/')}".encode()), 100)
    return whole + rest / (2**32 // 100 + 1)
