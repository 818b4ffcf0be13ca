"""What a rule watches for.

A condition gives True, False, or None where the truth is not known. A pump that goes offline
while it cavitates has not recovered, so only False ends an alert.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from lociq.fleet.events import Report, Status


def awaits_first_model(report: Report) -> bool:
    """Its status is then `stale`, though nothing is wrong with it."""
    return report.status is Status.STALE and not (report.model or report.problem)


@dataclass(slots=True)
class Observation:
    """What is known of one subject, or of the budget, at one time."""

    status: Status | None = None
    """None while the central has yet to hear from it after a restart."""
    state: str | None = None
    confidence: float = 0.0
    problem: str = ""
    values: Mapping[str, float] = field(default_factory=dict)
    kind: str = ""
    alarms: Collection[tuple[str, str]] = ()
    """Pairs of a kind and a state, since `off` may be an alarm in one kind and not in another."""
    verdict: str | None = None


class AlertCondition(Protocol):
    def holds(self, seen: Observation, is_raised: bool) -> bool | None: ...

    def evidence(self, seen: Observation) -> str:
        """Completes a sentence that starts with the subject's name."""


@dataclass(frozen=True)
class InState:
    states: tuple[str, ...] = ()
    """If there are none, every state that is marked as an alarm."""

    def __str__(self) -> str:
        return " or ".join(self.states) or "alarm"

    def holds(self, seen: Observation, is_raised: bool) -> bool | None:
        if seen.state is None:
            return None
        return seen.state in self.states if self.states else (seen.kind, seen.state) in seen.alarms

    def evidence(self, seen: Observation) -> str:
        return f"{seen.state} (confidence {seen.confidence:.0%})"


@dataclass(frozen=True)
class HasStatus:
    statuses: tuple[Status, ...]

    def __str__(self) -> str:
        return " or ".join(self.statuses)

    def holds(self, seen: Observation, is_raised: bool) -> bool | None:
        if seen.status in self.statuses:
            return True
        # A failed sensor is not mended by its device's going offline.
        return None if seen.status in (None, Status.OFFLINE) else False

    def evidence(self, seen: Observation) -> str:
        return f"{seen.status}: {seen.problem}" if seen.problem else str(seen.status)


@dataclass(frozen=True)
class HasProblem:
    def __str__(self) -> str:
        return "problem"

    def holds(self, seen: Observation, is_raised: bool) -> bool | None:
        if seen.problem:
            return True
        return None if seen.status in (None, Status.OFFLINE) else False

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
        if value is None or seen.status in (None, Status.OFFLINE):
            return None
        margin = self.hysteresis if is_raised else 0.0
        too_high = self.above is not None and value > self.above - margin
        return too_high or (self.below is not None and value < self.below + margin)

    def evidence(self, seen: Observation) -> str:
        return f"{self.column} is {seen.values[self.column]:.6g} (limit: {self._limits})"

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
