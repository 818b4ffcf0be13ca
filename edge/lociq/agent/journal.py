"""A device's changes of state, kept until the central says that it has stored them.

A change that was sent is kept too: a packet that went into a dead link, or to a central that was
down, looks no different from one that arrived.
"""

from collections import deque
from collections.abc import Iterable
from itertools import islice, pairwise
from typing import NamedTuple

from lociq.protocol.frames import FIRST_CLASS, NEVER, TICKS_PER_S, Changes, Past, Stamp

MAX_CHANGES = 4096
CHANGE_BYTES = 6
"""A change takes three bytes or more, and this many if it lasted for days."""


class JournalEntry(NamedTuple):
    stamp: Stamp
    at: float
    state: str | int
    """A class, or else NO_INPUT or UNFAMILIAR."""
    percent: int


class Journal:
    def __init__(
        self, entries: Iterable[JournalEntry] = (), last: Stamp = NEVER, sent: Stamp = NEVER
    ) -> None:
        self.entries = deque(entries, MAX_CHANGES)
        self.last = last
        """The newest change ever made, even if it has been forgotten."""
        self.sent, self.unsent = NEVER, 0
        """The last change that was sent, and the number of entries after it."""
        self.rewind(sent)

    @property
    def behind(self) -> bool:
        return self.sent < self.last

    def add(self, epoch: int, at: float, state: str | int, percent: int = 0) -> None:
        self.last = self.last.advanced() if self.last.epoch == epoch else Stamp(epoch, 1)
        self.entries.append(JournalEntry(self.last, at, state, percent))
        self.unsent = min(self.unsent + 1, len(self.entries))

    def rewind(self, after: Stamp) -> None:
        self.sent = min(after, self.last)
        self.unsent = sum(entry.stamp > after for entry in self.entries)

    def forget(self, through: Stamp) -> None:
        while len(self.entries) > self.unsent and self.entries[0].stamp <= through:
            self.entries.popleft()

    def frames(
        self, most: int, classes: tuple[str, ...], now: float, has_evidence: bool
    ) -> list[Changes]:
        """The oldest unsent changes, for a packet that may hold evidence of the last."""
        if not self.unsent:  # the central may be waiting for changes that are long forgotten
            return [Changes(self.sent, (), self.last.advanced())] if self.behind else []
        newest_first = list(islice(reversed(self.entries), self.unsent))
        runs: list[list[JournalEntry]] = []
        for entry in newest_first[: -most - 1 : -1] if most > 0 else ():
            if not runs or entry.stamp != runs[-1][-1].stamp.advanced():
                runs.append([])
            runs[-1].append(entry)
        # Any packet tells that there is no state.
        announced = has_evidence or not isinstance(self.entries[-1].state, str)
        afters = [self.sent, *(run[-1].stamp for run in runs)]
        return [
            _frame(after, run, classes, now, announced and run[-1].stamp == self.last)
            for after, run in zip(afters, runs, strict=False)
        ]

    def mark_sent(self, frame: Changes) -> None:
        self.sent = frame.through
        self.unsent -= len(frame.changes)

    def move(self, old_epoch: int, new_epoch: int) -> None:
        """Renumber this start's changes, which the central has not taken under their old epoch."""

        def moved(stamp: Stamp) -> Stamp:
            return Stamp(new_epoch, stamp.seq) if stamp.epoch == old_epoch else stamp

        earlier = [entry.stamp for entry in self.entries if entry.stamp.epoch < old_epoch]
        self.entries = deque((e._replace(stamp=moved(e.stamp)) for e in self.entries), MAX_CHANGES)
        self.last = moved(self.last)
        self.rewind(min(self.sent, earlier[-1] if earlier else NEVER))

    def backdate(self, epoch: int, seconds: float) -> None:
        """The changes of the starts before `epoch` are so much older than they were taken to be."""
        entries = (
            entry._replace(at=entry.at - seconds) if entry.stamp.epoch < epoch else entry
            for entry in self.entries
        )
        self.entries = deque(entries, MAX_CHANGES)


def _frame(
    after: Stamp, run: list[JournalEntry], classes: tuple[str, ...], now: float, announced: bool
) -> Changes:
    names = list(classes)
    ages = [max(round(TICKS_PER_S * (now - entry.at)), 0) for entry in run]
    ages[-1] = max(ages[-1], int(not announced))
    changes = []
    for entry, (age, next_age) in zip(run, pairwise([*ages, 0]), strict=True):
        state = entry.state
        if isinstance(state, str):
            if state not in names:
                names.append(state)
            state = FIRST_CLASS + names.index(state)
        changes.append(Past(state, entry.percent, max(age - next_age, 0)))
    first = NEVER if run[0].stamp == after.advanced() else run[0].stamp
    return Changes(after, tuple(changes), first, tuple(names[len(classes) :]))
