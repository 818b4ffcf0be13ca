"""Gathers what a central has done into batches for the store. It does no I/O."""

import struct
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import msgspec

from lociq.budget.quota import QuotaRequest
from lociq.fleet.events import Change, Features, Report, ValuesRead
from lociq.fleet.loaded import LoadedModel
from lociq.fleet.plans import RolloutPlan
from lociq.fleet.records import SavedDevice
from lociq.store.schema import RETIRED
from lociq.store.statuses import StatusLog, StatusRow
from lociq.store.totals import Totals, TotalsCounter, TotalsRows

MAX_HISTORY_ROWS = 250_000
MAX_READING_BYTES = 64 << 20
"""While the store is out of reach this much waits in memory, and what comes later is dropped."""
_BYTES_PER_ROW = 200
_encode = msgspec.json.Encoder().encode

ChangeRow = tuple[str, float, str, float, bool, str, str, bool]


class CentralState(NamedTuple):
    """What a central saves besides its history: its budget, and what has changed of the rest."""

    budget: str
    other_bytes: float
    """Spent since the start for no device, such as on peers."""
    quota: QuotaRequest
    devices: list[SavedDevice]
    plans: dict[str, RolloutPlan]
    plugins: dict[str, bytes]
    alerts: dict[str, str | None]
    """By key. None deletes."""


@dataclass
class PendingRows:
    """Tuples are in the order of their tables' columns."""

    changes: list[ChangeRow] = field(default_factory=list)
    statuses: list[StatusRow] = field(default_factory=list)
    features: list[tuple[str, float, str, str, bool, bytes]] = field(default_factory=list)
    measurements: list[tuple[str, float, str]] = field(default_factory=list)
    groups: dict[str, tuple[str, str, str]] = field(default_factory=dict)
    outages: list[tuple[float, float]] = field(default_factory=list)
    spending: list[tuple[int, int, float, float]] = field(default_factory=list)
    lost_changes: list[tuple[str, float, str, str, float, float, int]] = field(default_factory=list)
    figure_columns: set[str] = field(default_factory=set)
    retired: set[str] = field(default_factory=set)
    """This applies to what is stored already, so it is written first."""

    @property
    def history_rows(self) -> int:
        return len(self.changes) + len(self.statuses) + len(self.features) + len(self.measurements)


class Batch(NamedTuple):
    """It is saved in one transaction."""

    number: int
    at: float
    rows: PendingRows
    totals: TotalsRows
    state: CentralState


class Poll(NamedTuple):
    """In place of a batch: it keeps the locks and fetches others' edits, and writes nothing."""

    at: float
    quota: QuotaRequest


def change_row(change: Change, inferred: bool = False) -> ChangeRow:
    figures = _encode({**change.figures}).decode() if change.figures else ""
    subject, state, kind = change.subject, change.state, change.kind
    return subject, change.at, state, change.confidence, change.late, kind, figures, inferred


@cache
def _packer(components: int) -> Callable[..., bytes]:
    return struct.Struct(f"<{components}H").pack


class BatchBuilder:
    def __init__(
        self,
        first_share: int,
        devices: Iterable[SavedDevice],
        last_statuses: Mapping[str, tuple[float, str]],
        totals: Iterable[Totals] = (),
    ) -> None:
        self.rows = PendingRows()
        self.totals = TotalsCounter(totals)
        self.has_news = True
        """Whether anything that waits is worth a write of its own."""
        self.dropped_rows = 0
        self.incomplete: set[str] = set()
        """The subjects that have had changes dropped since the last batch, and not recalled."""
        self._statuses = StatusLog(last_statuses)
        self.watch_again = self._statuses.watch_again
        self._dropped_statuses: dict[str, StatusRow] = {}
        """The last of each subject is saved after all, or a wrong one would stay in force."""
        self._retired_at = {s: at for s, (at, status) in last_statuses.items() if status == RETIRED}
        self._booked = {device.id: (device.data_bytes, device.upkeep_bytes) for device in devices}
        self._first_share, self._booked_other_bytes = first_share, 0.0
        self._reading_bytes = self._number = 0

    @property
    def fullness(self) -> float:
        """The share of its room that is taken."""
        history_rows = len(self.rows.changes) + len(self.rows.statuses)
        return max(history_rows / MAX_HISTORY_ROWS, self._reading_bytes / MAX_READING_BYTES)

    def note_change(self, change: Change) -> None:
        if change.subject in self._retired_at and change.at < self._retired_at[change.subject]:
            return  # it has joined anew, and is telling again what its journal still holds
        if change.lost and (last := self.totals.latest.get(change.subject)):
            stretch = change.subject, min(last.ended_at, change.at), change.kind
            self.rows.lost_changes += [(*stretch, s, change.at, *n) for s, n in change.lost.items()]
        self.totals.note_change(change)
        self.has_news = True
        if self._has_room():
            self.rows.changes.append(change_row(change))
            if change.figures:
                self.rows.figure_columns.update(change.figures)
        else:
            self.incomplete.add(change.subject)

    def drop_changes(self, subjects: Collection[str]) -> None:
        """Take back those that wait, since their devices will send them all again."""
        self.rows.changes = [row for row in self.rows.changes if row[0] not in subjects]
        self.incomplete.difference_update(subjects)

    def note_report(self, report: Report) -> None:
        if row := self._statuses.note(report.subject, report.status, report.at):
            self._add_status(row, report.since)
        if report.subject.startswith("group/"):
            name = report.subject.removeprefix("group/")
            self.rows.groups[name] = name, report.status.value, report.last_state or ""

    def note_features(self, features: Features, model: LoadedModel) -> None:
        device, at, values = features.device, features.at, features.values
        if isinstance(values, list):
            raw, vector = False, _packer(len(values))(*values)
        else:
            raw, vector, self.has_news = True, values.astype("<f4").tobytes(), True
        if self._has_room_for_reading(len(vector)):
            self.rows.features.append((device, at, model.model.id, model.role.name, raw, vector))

    def note_values(self, values: ValuesRead) -> None:
        self.has_news |= values.moved
        numbers = _encode(values.values).decode()
        if self._has_room_for_reading(len(numbers)):
            self.rows.measurements.append((values.device, values.at, numbers))

    def note_retired(self, subject: str, now: float) -> None:
        if row := self._statuses.note(subject, RETIRED, now):
            self._add_status(row)
        if last := self.totals.latest.get(subject):
            end = Change(subject, last.ended_at, "", 0.0, False)
            self.rows.changes.append(change_row(end, inferred=True))
        self.rows.retired.add(subject)
        self.has_news = True
        self._retired_at[subject] = now
        self._booked.pop(subject, None)
        if subject.startswith("group/"):
            self.rows.groups.pop(subject.removeprefix("group/"), None)

    def note_outage(self, began_at: float, ended_at: float) -> None:
        """The central's clock did not run through this time."""
        self.rows.outages.append((began_at, ended_at))
        self.has_news = True

    def stop_watching(self, at: float) -> None:
        for row in self._statuses.stop_watching(at):
            self._add_status(row)

    def settle(self, now: float) -> None:
        for row in self._statuses.settle(now):
            self._add_status(row)

    def batch(self, state: CentralState, now: float) -> Batch:
        """Call it between turns, when every event so far has been noted."""
        rows, self.rows, self._reading_bytes, self.has_news = self.rows, PendingRows(), 0, False
        self.incomplete.clear()
        rows.statuses += self._dropped_statuses.values()
        self._dropped_statuses.clear()
        rows.spending = self._spending(state, now)
        self._number += 1
        return Batch(self._number, now, rows, self.totals.take(), state)

    def _add_status(self, row: StatusRow, since: float | None = None) -> None:
        """A state may have been lacking `since` before the central found out."""
        subject, at, status = row
        self.has_news = True
        last = self.totals.latest.get(subject)
        self.totals.note_status(
            subject, since if last and since and since > last.at else at, status
        )
        if self._has_room():
            self.rows.statuses.append((subject, at, str(status)))
        else:
            self._dropped_statuses[subject] = subject, at, str(status)

    def _has_room(self) -> bool:
        if len(self.rows.changes) + len(self.rows.statuses) < MAX_HISTORY_ROWS:
            return True
        self.dropped_rows += 1
        return False

    def _has_room_for_reading(self, size: int) -> bool:
        if self._reading_bytes < MAX_READING_BYTES:
            self._reading_bytes += size + _BYTES_PER_ROW
            return True
        self.dropped_rows += 1
        return False

    def _spending(self, state: CentralState, now: float) -> list[tuple[int, int, float, float]]:
        """What the totals have gained since the last batch, by share."""
        data = defaultdict(float, {self._first_share: state.other_bytes - self._booked_other_bytes})
        upkeep: defaultdict[int, float] = defaultdict(float)
        self._booked_other_bytes = state.other_bytes
        for device in state.devices:
            data_before, upkeep_before = self._booked.get(device.id, (0.0, 0.0))
            self._booked[device.id] = device.data_bytes, device.upkeep_bytes
            data[device.share] += device.data_bytes - data_before
            upkeep[device.share] += device.upkeep_bytes - upkeep_before
        hour = int(now) // 3600 * 3600
        return [(hour, n, data[n], upkeep[n]) for n in sorted(data) if data[n] or upkeep[n]]
