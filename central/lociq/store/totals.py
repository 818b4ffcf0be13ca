"""Each subject's seconds and starts in each state, counted as its changes come. It does no I/O.

A subject's `Totals` are like the reading of an hour meter: what had been counted when its present
run began, and how time has passed since. That gives the totals at any moment until the next run.
A subject's changes come in order, so a late one only revises how the last run ended.

The store keeps the last `Totals` of each *slot*, which is the time from one zone's midnight to the
next zone's. So a day in any zone is the difference of two rows, however many changes it had and
after they have been deleted, and a subject that does not change adds no row.

The sum over all devices is kept by slot as well, so that reading it takes no longer for a large
fleet: how many devices entered or left each state, and the seconds that this made in the slot.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple

import msgspec

from lociq.fleet.events import Change, Status
from lociq.store.schema import DAY_S, RETIRED, UNWATCHED

GAP = "/"
"""Stands for a kind where there was no state. No kind can have this name."""
SILENT = "silent"
STATUSES_WITH_STATE = frozenset(str(status) for status in Status if status.has_state)
_UNCOUNTED_STATUSES = RETIRED, Status.WAITING
_ODD_OFFSETS_H = -9.5, -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 8.75, 9.5, 10.5, 12.75, 13.75
"""Every offset from UTC in the time zone database of today that is no whole hour."""
MIDNIGHTS_S = sorted(
    {DAY_S - round(3600 * hours) % DAY_S for hours in (*range(24), *_ODD_OFFSETS_H)}
)
"""Seconds into a UTC day. The last is its end."""
to_json, from_json = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode

Counts = dict[str, dict[str, list[Any]]]
"""By kind and class: its seconds, and its starts by the class before. Classes that are merged can
so be added up without the changes between them, and be parted again."""
Names = Mapping[str, Mapping[str, str]]
"""By kind and class: the name that is shown, where it is not the class's own."""
ByState = dict[str, dict[str, float]]
"""By shown name: `seconds` and `starts`."""


class Totals(NamedTuple):
    subject: str
    slot: int
    counts: str
    """`Counts` as JSON, at the start of the run."""
    kind: str
    state: str
    at: float
    ended_at: float = inf
    """From here on it has had no state, at first while no central was listening."""
    silent_at: float = inf
    retired_at: float = inf
    is_final: bool = False
    """If not, the run ended only as far as the central knows, and the device may yet extend it."""

    def stretches(self) -> Iterable[tuple[str, str, float, float]]:
        return (
            (self.kind, self.state, self.at, self.ended_at),
            (GAP, UNWATCHED, self.ended_at, self.silent_at),
            (GAP, SILENT, self.silent_at, self.retired_at),
        )

    def counts_at(self, at: float) -> Counts:
        counts: Counts = from_json(self.counts)
        if at <= self.ended_at:
            _add_seconds(counts, self.kind, self.state, at - self.at)
        else:
            for kind, state, start, end in self.stretches():
                _add_seconds(counts, kind, state, min(end, at) - start)
        return counts


def cell_of(counts: Counts, kind: str, state: str) -> list[Any]:
    try:
        return counts[kind][state]
    except KeyError:
        return counts.setdefault(kind, {}).setdefault(state, [0.0, {}])


def _add_seconds(counts: Counts, kind: str, state: str, seconds: float) -> None:
    if seconds > 0:
        cell = cell_of(counts, kind, state)
        cell[0] = round(1000 * (cell[0] + seconds)) / 1000


def add_named(total: ByState, counts: Counts, names: Names, sign: int = 1) -> ByState:
    """Add `counts` to `total` under the names that are shown, leaving out the gaps."""
    for kind, states in counts.items():
        if kind != GAP:
            renamed = names.get(kind)
            for state, (seconds, by_before) in states.items():
                name, starts = state, sum(by_before.values())
                if renamed:
                    name = renamed.get(state, state)
                    starts -= sum(n for c, n in by_before.items() if renamed.get(c, c) == name)
                if name in total:
                    total[name]["seconds"] = round(total[name]["seconds"] + sign * seconds, 3)
                    total[name]["starts"] += sign * starts
                else:
                    total[name] = {"seconds": sign * seconds, "starts": sign * starts}
    return total


def slot_of(at: float) -> int:
    """The first moment after `at` that is midnight somewhere."""
    return _slot_of_quarter(at // 900)


@lru_cache(256)
def _slot_of_quarter(quarter_hour: float) -> int:
    day, offset = divmod(900 * int(quarter_hour), DAY_S)
    return day * DAY_S + MIDNIGHTS_S[bisect_right(MIDNIGHTS_S, offset)]


class TotalsRows(NamedTuple):
    totals: list[Totals]
    subjects: list[tuple[str, float]]
    fleet: dict[tuple[int, str, str, str], list[float]]
    """What is to be added, by slot, kind, class and class before: devices, seconds and starts."""


class TotalsCounter:
    def __init__(self, latest: Iterable[Totals] = ()) -> None:
        self.latest = {row.subject: row for row in latest}
        """Other threads may look a subject up."""
        self.unsaved: dict[tuple[str, int], Totals] = {}
        self._rows = TotalsRows([], [], defaultdict(lambda: [0, 0.0, 0]))

    def take(self) -> TotalsRows:
        """What has to be saved."""
        rows, self._rows = self._rows, TotalsRows([], [], defaultdict(lambda: [0, 0.0, 0]))
        rows.totals.extend(self.unsaved.values())
        self.unsaved.clear()
        return rows

    def note_change(self, change: Change) -> None:
        subject, at, state = change.subject, change.at, change.state
        row = self.latest.get(subject)
        if row and at < row.at:
            return  # it is being told again, as the store could not take it the first time
        if row and change.lost:
            self._spread_lost(row, change)
            row = None
        if state:
            before = row.state if row else ""
            is_start = before != state and subject in self.latest
            self.begin_run(subject, at, change.kind, state, int(is_start), before)
        elif (row := self.latest.get(subject)) and not row.is_final:
            silent_at = max(at, row.silent_at) if row.silent_at > row.ended_at else at
            self._revise(row, at, silent_at, inf, is_final=True)

    def note_status(self, subject: str, at: float, status: str) -> None:
        if not (row := self.latest.get(subject)):
            return
        if status in STATUSES_WITH_STATE:
            if not row.is_final:
                self._revise(row, inf, inf, inf, is_final=False)
            return
        ended_at = min(row.ended_at, max(at, row.at))
        silent_at = row.silent_at if status == UNWATCHED else min(row.silent_at, max(at, ended_at))
        retired_at = max(at, silent_at) if status in _UNCOUNTED_STATUSES else inf
        is_final = row.is_final or status == RETIRED
        self._revise(row, ended_at, silent_at, min(retired_at, row.retired_at), is_final)

    def begin_run(
        self, subject: str, at: float, kind: str, state: str, starts: int = 0, before: str = ""
    ) -> None:
        """`starts` are added to the state's, as coming from the class `before`."""
        if not (last := self.latest.get(subject)):
            self._rows.subjects.append((subject, at))
            counts: Counts = {}
        elif last.ended_at == inf:
            self._move(subject, last.kind, last.state, at, -1)
            counts = from_json(last.counts)
            _add_seconds(counts, last.kind, last.state, at - last.at)
        else:
            at = max(at, last.ended_at) if last.is_final else at
            counts = self._close(last, at)
        counted, slot = cell_of(counts, kind, state)[1], slot_of(at)
        if starts:
            counted[before] = counted.get(before, 0) + starts
        if starts and "/" not in subject:  # a group is not counted among the devices
            self._rows.fleet[slot, kind, state, before][2] += starts
        row = Totals(subject, slot, to_json(counts).decode(), kind, state, at)
        self.latest[subject] = self.unsaved[subject, slot] = row
        self._move(subject, kind, state, at, 1)
        if last and not last.is_final and at < last.ended_at < inf:  # it is still out of reach
            self._revise(row, last.ended_at, last.silent_at, last.retired_at, is_final=False)

    def _close(self, row: Totals, at: float) -> Counts:
        """The run seemed to have ended, and the next begins `at`. Unless the device has said
        otherwise, it lasted."""
        ends = row.ended_at, row.silent_at, row.retired_at
        ended_at, silent_at, retired_at = (t if row.is_final and t <= at else inf for t in ends)
        row = self._revise(row, ended_at, silent_at, retired_at, row.is_final)
        for kind, state, _, end in row.stretches():
            if end == inf:
                self._move(row.subject, kind, state, at, -1)
                break
        return row.counts_at(at)

    def _spread_lost(self, row: Totals, change: Change) -> None:
        """Only the totals of the stretch before `change` are known. Each slot gets its share."""
        start = at = min(row.ended_at if row.is_final else row.at, change.at)
        length_s = max(change.at - start, sum(seconds for seconds, _ in change.lost.values()), 1e-3)
        starts = {state: count for state, (_, count) in change.lost.items()}
        while at < change.at or starts:
            end = min(slot_of(at), change.at)
            share = (end - at) / length_s
            for state, (seconds, _) in change.lost.items():
                self.begin_run(row.subject, at, change.kind, state, starts.pop(state, 0))
                at = min(at + share * seconds, end)
            self._revise(self.latest[row.subject], at, at, inf, is_final=True)
            at = end

    def _revise(
        self, row: Totals, ended_at: float, silent_at: float, retired_at: float, is_final: bool
    ) -> Totals:
        revised = Totals._make((*row[:6], ended_at, silent_at, retired_at, is_final))
        if revised == row:
            return row
        subject = row.subject
        self.latest[subject] = self.unsaved[subject, row.slot] = revised
        for old, new, left, entered in (
            (row.ended_at, ended_at, (row.kind, row.state), (GAP, UNWATCHED)),
            (row.silent_at, silent_at, (GAP, UNWATCHED), (GAP, SILENT)),
            (row.retired_at, retired_at, (GAP, SILENT), None),
        ):
            for time, devices in ((old, -1), (new, 1)) if old != new else ():
                if time < inf:
                    self._move(subject, *left, time, -devices)
                    if entered:
                        self._move(subject, *entered, time, devices)
        return revised

    def _move(self, subject: str, kind: str, state: str, at: float, devices: int) -> None:
        """So many more of the fleet's devices are in the state from `at` on."""
        if "/" not in subject:
            slot = slot_of(at)
            cell = self._rows.fleet[slot, kind, state, ""]
            cell[0] += devices
            cell[1] += devices * (slot - at)
