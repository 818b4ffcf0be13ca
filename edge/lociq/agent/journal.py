"""A device's changes of state, kept until the central says that it has stored them.

A change that was sent is kept too: a packet that went into a dead link, or to a central that was
down, looks no different from one that arrived.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from lociq.protocol.frames import (
    FIRST_CLASS,
    NEVER,
    NO_INPUT,
    TICKS_PER_S,
    Changes,
    Figures,
    Past,
    Stamp,
    Total,
)

MAX_CHANGES, MAX_CHANGES_PER_DEVICE = 4096, 32
"""An agent's journals hold the first together, and a site's the second more for each device."""
CHANGE_BYTES, FIGURES_BYTES = 6, 14
"""A change takes three bytes or more, and the first of these if it lasted for days."""

ColumnFigures = tuple[str, float, float, float]
"""A watched column's name, and its mean, peak and integral over a run."""


class JournalEntry(NamedTuple):
    stamp: Stamp
    at: float
    state: str | int
    """A class, or else NO_INPUT or UNFAMILIAR."""
    percent: int
    figures: Sequence[ColumnFigures] = ()
    """Of the run that this change ends."""
    summed_from: Stamp = NEVER
    """If set, the entry stands for all the changes from this one on, and has only their totals."""
    totals: Sequence[tuple[str, float, int]] = ()
    """Each class with its seconds and starts."""


class Journal:
    def __init__(
        self, entries: Iterable[JournalEntry] = (), last: Stamp = NEVER, sent: Stamp = NEVER
    ) -> None:
        self.entries = list(entries)
        self.last = last
        """The newest change ever made, even if it has been forgotten."""
        self.sent, self.unsent = NEVER, 0
        """The last change that was sent, and the number of entries after it."""
        self.rewind(sent)

    @property
    def behind(self) -> bool:
        return self.sent < self.last

    def add(
        self,
        epoch: int,
        at: float,
        state: str | int,
        percent: int = 0,
        figures: Sequence[ColumnFigures] = (),
    ) -> None:
        self.last = self.last.advanced() if self.last.epoch == epoch else Stamp(epoch, 1)
        self.entries.append(JournalEntry(self.last, at, state, percent, figures))
        self.unsent += 1

    def rewind(self, after: Stamp) -> None:
        self.sent = min(after, self.last)
        self.unsent = sum(entry.stamp > after for entry in self.entries)

    def forget(self, through: Stamp) -> None:
        through = min(through, self.sent)
        self.entries = [entry for entry in self.entries if entry.stamp > through]

    def sum_up(self) -> None:
        """Make room: replace the third quarter of the entries by their totals.

        The oldest half stays, since the central may have some of it without having said so. Totals
        that took those in would count them twice.
        """
        start, stop = len(self.entries) // 2, 3 * len(self.entries) // 4
        first, last, following = (self.entries[n] for n in (start, stop - 1, stop))
        seconds, starts = Counter[str](), Counter[str]()
        for entry, later in pairwise(self.entries[start : stop + 1]):
            own = [(entry.state, later.at - entry.at, 1)] if isinstance(entry.state, str) else []
            for state, lasted_s, count in [*own, *entry.totals]:
                seconds.update({state: lasted_s})
                starts[state] += count
        totals = [(state, seconds[state], starts[state]) for state in starts]
        summed_from = first.stamp if first.summed_from == NEVER else first.summed_from
        summed = JournalEntry(last.stamp, first.at, NO_INPUT, 0, first.figures, summed_from, totals)
        self.entries[start : stop + 1] = summed, following._replace(figures=())
        self.rewind(self.sent)

    def frame(
        self, room_bytes: float, classes: Sequence[str], watched: Sequence[str], now: float
    ) -> Changes:
        """The oldest unsent changes: one, and as many consecutive ones as fit."""
        if not self.unsent:  # the central may be waiting for changes that are long forgotten
            return Changes(self.sent, (), self.last.advanced())
        run: list[JournalEntry] = []
        for entry in self.entries[-self.unsent :]:
            room_bytes -= CHANGE_BYTES + FIGURES_BYTES * len(entry.figures)
            # Totals hold for the time up to the next change, so that goes with them.
            is_full = room_bytes < 0 and run and run[-1].summed_from == NEVER
            if run and (is_full or entry.stamp != run[-1].stamp.advanced()):
                break
            run.append(entry)
        more = run[-1].stamp < self.last
        return _frame(self.sent, run, classes, watched, now)._replace(more=more)

    def mark_sent(self, frame: Changes) -> None:
        self.sent = frame.through
        self.unsent -= len(frame.changes)

    def move(self, old_epoch: int, new_epoch: int) -> None:
        """Renumber this start's changes, which the central has not taken under their old epoch."""

        def moved(stamp: Stamp) -> Stamp:
            return Stamp(new_epoch, stamp.seq) if stamp.epoch == old_epoch else stamp

        earlier = [entry.stamp for entry in self.entries if entry.stamp.epoch < old_epoch]
        self.entries = [
            entry._replace(stamp=moved(entry.stamp), summed_from=moved(entry.summed_from))
            for entry in self.entries
        ]
        self.last = moved(self.last)
        self.rewind(min(self.sent, earlier[-1] if earlier else NEVER))

    def backdate(self, epoch: int, seconds: float) -> None:
        """What happened before the start `epoch` is so much older than it was taken to be.

        That includes the end of the start before, which is the first entry of this one.
        """
        for index, entry in enumerate(self.entries):
            if entry.stamp.epoch < epoch or (entry.stamp, entry.state) == ((epoch, 1), NO_INPUT):
                self.entries[index] = entry._replace(at=entry.at - seconds)


def _frame(
    after: Stamp,
    run: Sequence[JournalEntry],
    classes: Sequence[str],
    watched: Sequence[str],
    now: float,
) -> Changes:
    names = list(classes)

    def number(state: str | int) -> int:
        if isinstance(state, int):
            return state
        if state not in names:
            names.append(state)
        return FIRST_CLASS + names.index(state)

    ages = [max(round(TICKS_PER_S * (now - entry.at)), 0) for entry in run]
    changes = tuple(
        Past(number(entry.state), entry.percent, max(age - next_age, 0))
        for entry, (age, next_age) in zip(run, pairwise([*ages, 0]), strict=True)
    )
    figures = tuple(
        Figures(index, watched.index(column), *numbers)
        for index, entry in enumerate(run)
        for column, *numbers in entry.figures
        if column in watched
    )
    head = run[0]
    totals = tuple(Total(number(state), round(s), starts) for state, s, starts in head.totals)
    first = NEVER if head.stamp == after.advanced() else head.stamp
    other_classes = tuple(names[len(classes) :])
    return Changes(after, changes, first, other_classes, False, figures, head.summed_from, totals)
