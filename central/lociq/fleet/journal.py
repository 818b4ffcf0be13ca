"""How far a subject's history has got: its latest run, and the changes taken from its journal."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from lociq.protocol.frames import NEVER, Stamp


@dataclass(slots=True)
class LatestRun:
    state: str | None = None
    """The class of the last change, or "" if that ended all states."""
    changed_at: float = 0.0
    """The time of the last change. None is dated before it."""
    class_since: float | None = None
    first_state: str = ""
    first_since: float | None = None
    """With which class the run began, and when. Classes that share a name make one run."""
    lost_at: float | None = None
    """Since when no state has been on show, while the history has yet to say."""

    def note(self, state: str, at: float, name_of: Callable[[str], str]) -> float:
        """Return the time that the change gets. Delays on the way differ, and must not put it
        before the one that it followed."""
        self.changed_at = at = at if at > self.changed_at else self.changed_at
        if state != self.state:
            if self.state is None or name_of(state) != name_of(self.state):
                self.first_state, self.first_since = state, at
            self.state, self.class_since = state, at
        return at

    def since(self, name_of: Callable[[str], str]) -> float | None:
        """A merge that is undone parts the run again."""
        first, last = self.first_state, self.state or ""
        is_one_run = first == last or name_of(first) == name_of(last)
        return self.first_since if is_one_run else self.class_since


@dataclass(slots=True)
class HistoryPosition:
    """Each of the four stamps is at or behind the one before it."""

    announced: Stamp = NEVER
    """The last change that the device says it has sent."""
    taken: Stamp = NEVER
    stored: Stamp = NEVER
    acknowledged: Stamp = NEVER
    unacknowledged: int = 0
    has_more: bool = False
    """The device has changes that it has yet to send."""
    recall_at: float = -math.inf
    """The earliest time to ask for missed ones again."""
    ended_at: float | None = None
    ended_epoch: int = 0
    """When an earlier start of the agent was last seen, and which, until its last run is ended."""
    lost: Mapping[str, tuple[float, int]] | None = None
    """Totals that go with the next change."""
    judged_at: float = -math.inf
    began_at: float | None = None
    """Where the history is the central's own verdicts: when it made the last, and when the device
    says that the one which is due began."""
    judged_throttled: bool = True
    """At that verdict the device was short of bytes, so it may have held earlier changes back."""

    @property
    def is_behind(self) -> bool:
        return self.has_more or self.announced > self.taken
