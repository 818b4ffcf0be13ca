"""What a device has found out about its own input, and the sentence that tells a user."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

MAX_NAMED_COLUMNS = 8


class Condition(IntEnum):
    SOUND = 0
    DEGRADED = 1
    """Some columns have failed, and the device decides without them."""
    UNSOUND = 2
    """Columns have failed that the device cannot do without."""
    UNFAMILIAR = 3
    """The readings look sound, and are far from every state of the model."""
    SILENT = 4
    """No readings arrive."""

    @cached_property
    def has_state(self) -> bool:
        return self <= Condition.DEGRADED


class Reason(IntEnum):
    MISSING = 0
    STUCK = 1
    OUT_OF_RANGE = 2
    INCONSISTENT = 3
    UNUSUAL = 4
    HIGH_TOO_LONG = 5
    LOW_TOO_LONG = 6


_PHRASES: dict[int, str] = {
    Reason.MISSING: "missing",
    Reason.STUCK: "stuck",
    Reason.OUT_OF_RANGE: "out of range",
    Reason.INCONSISTENT: "out of step with the other columns",
    Reason.UNUSUAL: "unusual",
    Reason.HIGH_TOO_LONG: "high for too long",
    Reason.LOW_TOO_LONG: "low for too long",
}
_OPENINGS = {
    Condition.DEGRADED: "deciding without some columns",
    Condition.UNSOUND: "the input is faulty",
    Condition.UNFAMILIAR: "the readings are unlike every known state",
}


class ColumnFault(NamedTuple):
    column: int
    """An index into the model's columns."""
    reason: int
    """A `Reason`. A later release may send one that this one does not know."""


class InputVerdict(NamedTuple):
    condition: Condition = Condition.SOUND
    faults: tuple[ColumnFault, ...] = ()
    """The column that matters most comes first."""
    unnamed: int = 0
    """Further faulty columns, which were left out to save bytes."""

    def shortened(self) -> "InputVerdict":
        if len(self.faults) <= MAX_NAMED_COLUMNS:
            return self
        named = self.faults[:MAX_NAMED_COLUMNS]
        return InputVerdict(self.condition, named, self.unnamed + len(self.faults) - len(named))

    def describe(self, columns: Sequence[str], details: Mapping[ColumnFault, str] = {}) -> str:
        """Empty if there is nothing to say beyond the device's status. `details` are whole
        clauses, for the faults of which more is known."""
        if self.condition not in _OPENINGS:
            return ""
        _, faults, unnamed = self.shortened()
        by_phrase: dict[str, list[str]] = {}
        for column, reason in (fault for fault in faults if fault not in details):
            name = columns[column] if column < len(columns) else f"column {column + 1}"
            by_phrase.setdefault(_PHRASES.get(reason, "faulty"), []).append(name)
        clauses = [details[fault] for fault in faults if fault in details] + [
            f"{', '.join(names)} {'is' if len(names) == 1 else 'are'} {phrase}"
            for phrase, names in by_phrase.items()
        ]
        if unnamed:
            clauses.append(f"and {unnamed} more")
        return ": ".join(filter(None, (_OPENINGS[self.condition], "; ".join(clauses))))


SOUND = InputVerdict()
SILENT = InputVerdict(Condition.SILENT)
