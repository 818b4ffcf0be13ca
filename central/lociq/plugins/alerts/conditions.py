"""What a rule watches for.

A condition gives True, False, or None where the truth is not known. A pump that goes offline
while it cavitates has not recovered, so only False ends an alert.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from lociq.fleet.events import Status
from lociq.fleet.plans import RolloutPlan
from lociq.plugins.alerts.messages import in_two_units

LONGEST_RECOUNT_S = 600.0
"""Hours can also grow by a leap, when a device tells of a stretch afterwards."""
_UNHEARD = None, Status.OFFLINE


class StateNames:
    """What the states in a rule mean in each kind. A rule follows a state that is renamed."""

    def __init__(self) -> None:
        self._plans: dict[str, RolloutPlan] = {}
        self._meant: dict[tuple[str, tuple[str, ...]], set[str]] = {}

    def follow(self, plans: Mapping[str, RolloutPlan]) -> bool:
        """Return whether they are new."""
        if is_new := list(map(id, plans.values())) != list(map(id, self._plans.values())):
            self._plans, self._meant = dict(plans), {}
        return is_new

    def name_of(self, kind: str, state_class: str) -> str:
        plan = self._plans.get(kind)
        return plan.name_of(state_class) if plan else state_class

    def meant(self, kind: str, states: tuple[str, ...]) -> set[str]:
        """Those of the kind's states that are meant. No `states` stand for its alarms."""
        if (found := self._meant.get((kind, states))) is None:
            found = set(states)
            if plan := self._plans.get(kind):
                named = {plan.present_name(state) for state in states} & {*plan.states}
                found = named if states else plan.alarm_states
            self._meant[kind, states] = found
        return found


@dataclass(slots=True)
class Observation:
    """What is known of one subject, or of the budget."""

    subject: str
    names: StateNames
    status: Status | None = None
    """None while the central has yet to hear from it after a restart."""
    state: str | None = None
    since: float = 0.0
    confidence: float = 0.0
    problem: str = ""
    values: dict[str, float] = field(default_factory=dict)
    kind: str = ""
    site: str = ""
    verdict: str | None = None
    now: float = 0.0
    """The time of the next two, which only the rules that count need."""
    starts: Sequence[tuple[float, str]] = ()
    since_service: Mapping[str, Mapping[str, float]] | None = None


class AlertCondition(Protocol):
    def holds(self, seen: Observation, is_raised: bool) -> bool | None: ...

    def evidence(self, seen: Observation) -> str:
        """Completes a sentence that starts with the subject's name."""


@dataclass(frozen=True)
class OfStates:
    states: tuple[str, ...]
    """If there are none, every state that is marked as an alarm."""

    def __str__(self) -> str:
        return " or ".join(self.states) or "alarm"

    def means(self, seen: Observation, state: str) -> bool:
        """`state` may be a name that has since been given up."""
        meant = seen.names.meant(seen.kind, self.states)
        return not meant.isdisjoint(seen.names.meant(seen.kind, (state,)))


class InState(OfStates):
    def holds(self, seen: Observation, is_raised: bool) -> bool | None:
        return seen.state in seen.names.meant(seen.kind, self.states) if seen.state else None

    def evidence(self, seen: Observation) -> str:
        return f"{seen.state} (confidence {seen.confidence:.0%})"


class NoRun(OfStates):
    def __str__(self) -> str:
        return f"not {super().__str__()}"

    def holds(self, seen: Observation, is_raised: bool) -> bool | None:
        meant = seen.names.meant(seen.kind, self.states)
        return bool(meant) and seen.state not in meant if seen.state else None

    def evidence(self, seen: Observation) -> str:
        return str(self)


@dataclass(frozen=True)
class TooManyStarts(OfStates):
    above: int
    within_s: float

    def __str__(self) -> str:
        return (
            f"more than {self.above} starts of {super().__str__()} in {in_two_units(self.within_s)}"
        )

    def holds(self, seen: Observation, is_raised: bool) -> bool | None:
        return len(self._times(seen)) > self.above

    def evidence(self, seen: Observation) -> str:
        return f"{len(self._times(seen))} starts in {in_two_units(self.within_s)}"

    def next_look(self, seen: Observation) -> float:
        times = self._times(seen)
        return times[-self.above - 1] + self.within_s if len(times) > self.above else math.inf

    def _times(self, seen: Observation) -> list[float]:
        return [
            at for at, s in seen.starts if at + self.within_s > seen.now and self.means(seen, s)
        ]


@dataclass(frozen=True)
class ServiceDue(OfStates):
    hours: float

    def __str__(self) -> str:
        return f"{self.hours:g} hours of {super().__str__()} since the last service"

    def holds(self, seen: Observation, is_raised: bool) -> bool | None:
        return self._seconds(seen) >= 3600 * self.hours

    def evidence(self, seen: Observation) -> str:
        return f"{self._seconds(seen) / 3600:.6g} hours since the last service"

    def next_look(self, seen: Observation) -> float:
        left_s = 3600 * self.hours - self._seconds(seen)
        return seen.now + min(max(left_s, 1.0), LONGEST_RECOUNT_S) if left_s > 0 else math.inf

    def _seconds(self, seen: Observation) -> float:
        meant, totals = seen.names.meant(seen.kind, self.states), seen.since_service or {}
        return sum(totals[state]["seconds"] for state in meant & totals.keys())


@dataclass(frozen=True)
class HasStatus:
    statuses: tuple[Status, ...]

    def __str__(self) -> str:
        return " or ".join(self.statuses)

    def holds(self, seen: Observation, is_raised: bool) -> bool | None:
        # A site that is offline has one alert of its own, for all its devices.
        if seen.status in self.statuses and not (seen.site and seen.status is Status.OFFLINE):
            return True
        # A failed sensor is not mended by its device's going offline.
        return None if seen.status in _UNHEARD else False

    def evidence(self, seen: Observation) -> str:
        return f"{seen.status}: {seen.problem}" if seen.problem else str(seen.status)


@dataclass(frozen=True)
class HasProblem:
    def __str__(self) -> str:
        return "problem"

    def holds(self, seen: Observation, is_raised: bool) -> bool | None:
        if seen.problem:
            return True
        return None if seen.status in _UNHEARD else False

    def evidence(self, seen: Observation) -> str:
        return seen.problem


@dataclass(frozen=True)
class PastLimit:
    column: str
    above: float | None
    below: float | None
    hysteresis: float
    """How far back within its limit the value must come for the alert to end."""

    def __str__(self) -> str:
        return f"{self.column} {self._limits}"

    def holds(self, seen: Observation, is_raised: bool) -> bool | None:
        value = seen.values.get(self.column)
        if value is None or seen.status in _UNHEARD:
            return None
        margin = self.hysteresis if is_raised else 0.0
        too_high = self.above is not None and value > self.above - margin
        return too_high or (self.below is not None and value < self.below + margin)

    def evidence(self, seen: Observation) -> str:
        return f"{self.column} is {seen.values[self.column]:.6g} (limit: {self._limits})"

    def bands(self) -> list[tuple[str, float, float]]:
        """The column, and the low and high ends of each band whose crossing a device must tell."""
        bands = [] if self.above is None else [(self.above - self.hysteresis, self.above)]
        bands += [] if self.below is None else [(self.below, self.below + self.hysteresis)]
        return [(self.column, low, high) for low, high in bands]

    @property
    def _limits(self) -> str:
        limits = ("below", self.below), ("above", self.above)
        return " or ".join(f"{side} {limit:g}" for side, limit in limits if limit is not None)


@dataclass(frozen=True)
class BudgetIs:
    verdict: str
    """`over`, or `tight`, which takes in `over`."""

    def __str__(self) -> str:
        return f"budget {self.verdict}"

    def holds(self, seen: Observation, is_raised: bool) -> bool | None:
        return None if seen.verdict is None else seen.verdict in (self.verdict, "over")

    def evidence(self, seen: Observation) -> str:
        return f"{seen.verdict}. {seen.problem}"
