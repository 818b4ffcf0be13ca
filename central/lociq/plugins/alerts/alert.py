"""One alert, from its condition's first holding until its end has been announced."""

from typing import NamedTuple

from msgspec import Struct

BUDGET_SUBJECT = "the budget"
"""No device can have this id."""


class Alert(Struct, eq=False, gc=False):
    rule: str
    subject: str
    since: float
    """When the condition began to hold."""
    evidence: str
    late: bool = False
    """The central heard of it only afterwards, from the device's spool."""
    raised_at: float | None = None
    """None until the condition has held for the rule's time."""
    ended_at: float | None = None
    episodes: int = 1
    """More than one, if the condition came back before its end was announced."""
    announced: bool = False
    acknowledged_at: float | None = None
    interrupted_at: float | None = None
    """Since then the device itself has had no state, so the time does not count as held."""
    state: str = ""
    """Under a rule of several states: the one that it is about."""

    @property
    def is_open(self) -> bool:
        return self.raised_at is not None and self.ended_at is None


class Mute(NamedTuple):
    start: float
    end: float
    reason: str
