"""Gathers what a central has done into batches for the store. It does no I/O."""

import struct
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic_core import to_json

from lociq.budget.quota import QuotaRequest
from lociq.fleet.events import Change, Features, Renamed, Report, ValuesRead
from lociq.fleet.loaded import LoadedModel
from lociq.fleet.plans import RolloutPlan
from lociq.fleet.records import SavedDevice
from lociq.store.schema import RETIRED
from lociq.store.statuses import StatusLog, StatusRow

MAX_HISTORY_ROWS = 250_000
MAX_READING_BYTES = 16 << 20
"""While the store is out of reach this much waits in memory, and what comes later is dropped."""
_BYTES_PER_ROW = 200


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

    changes: list[Change] = field(default_factory=list)
    statuses: list[StatusRow] = field(default_factory=list)
    features: list[tuple[str, float, str, str, bool, bytes]] = field(default_factory=list)
    measurements: list[tuple[str, float, str]] = field(default_factory=list)
    groups: dict[str, tuple[str, str, str]] = field(default_factory=dict)
    outages: list[tuple[float, float]] = field(default_factory=list)
    spending: list[tuple[int, int, float, float]] = field(default_factory=list)
    renamed: list[Renamed] = field(default_factory=list)
    retired: set[str] = field(default_factory=set)
    """These two apply to what is stored already, so they are written first."""

    @property
    def history_rows(self) -> int:
        return len(self.changes) + len(self.statuses) + len(self.features) + len(self.measurements)


class Batch(NamedTuple):
    """It is saved in one transaction."""

    number: int
    at: float
    rows: PendingRows
    state: CentralState
    urgent: bool
    """If not, it says only that the central is alive."""


class BatchBuilder:
    def __init__(
        self,
        first_share: int,
        devices: Iterable[SavedDevice],
        last_statuses: Mapping[str, tuple[float, str]],
    ) -> None:
        self.rows = PendingRows()
        self.dropped_rows = 0
        self.incomplete: set[str] = set()
        """The subjects that have had changes dropped since the last batch, and not recalled."""
        self._statuses = StatusLog(last_statuses)
        self._dropped_statuses: dict[str, StatusRow] = {}
        """The last of each subject is saved after all, or a wrong one would stay in force."""
        self._retired_at = {s: at for s, (at, status) in last_statuses.items() if status == RETIRED}
        self._booked = {device.id: (device.data_bytes, device.upkeep_bytes) for device in devices}
        self._first_share, self._booked_other_bytes = first_share, 0.0
        self._reading_bytes = self._number = 0

    def note_change(self, change: Change) -> None:
        if change.at < self._retired_at.get(change.subject, 0.0):
            return  # it has joined anew, and is telling again what its journal still holds
        if self._has_room():
            self.rows.changes.append(change)
        else:
            self.incomplete.add(change.subject)

    def drop_changes(self, subjects: Collection[str]) -> None:
        """Take back those that wait, since their devices will send them all again."""
        self.rows.changes = [
            change for change in self.rows.changes if change.subject not in subjects
        ]
        self.incomplete.difference_update(subjects)

    def note_report(self, report: Report) -> None:
        self._note_status(report.subject, str(report.status), report.at)
        if report.subject.startswith("group/"):
            name = report.subject.removeprefix("group/")
            self.rows.groups[name] = name, report.status.value, report.last_state or ""

    def note_features(self, features: Features, model: LoadedModel) -> None:
        device, at, values = features
        if isinstance(values, list):
            raw, vector = False, struct.pack(f"<{len(values)}H", *values)
        else:
            raw, vector = True, values.astype("<f4").tobytes()
        if self._has_room_for_reading(len(vector)):
            self.rows.features.append((device, at, model.model.id, model.role.name, raw, vector))

    def note_values(self, values: ValuesRead) -> None:
        device, at, by_column = values[:3]
        numbers = to_json(by_column).decode()
        if self._has_room_for_reading(len(numbers)):
            self.rows.measurements.append((device, at, numbers))

    def note_renamed(self, renamed: Renamed) -> None:
        subjects, names = set(renamed.subjects), renamed.names
        self.rows.renamed.append(renamed)
        self.rows.changes = [
            c._replace(state=names[c.state]) if c.subject in subjects and c.state in names else c
            for c in self.rows.changes
        ]

    def note_retired(self, subject: str, now: float) -> None:
        self._note_status(subject, RETIRED, now)
        self.rows.retired.add(subject)
        self._retired_at[subject] = now
        self._booked.pop(subject, None)
        if subject.startswith("group/"):
            self.rows.groups.pop(subject.removeprefix("group/"), None)

    def note_outage(self, began_at: float, ended_at: float) -> None:
        """The central's clock did not run through this time."""
        self.rows.outages.append((began_at, ended_at))

    def stop_watching(self, at: float) -> None:
        self.rows.statuses += self._statuses.stop_watching(at)

    def watch_again(self, now: float, answers_due_at: float) -> None:
        self._statuses.watch_again(now, answers_due_at)

    def batch(self, state: CentralState, now: float, urgent: bool = False) -> Batch:
        """Call it between turns, when every event so far has been noted."""
        rows, self.rows, self._reading_bytes = self.rows, PendingRows(), 0
        self.incomplete.clear()
        rows.statuses += [*self._dropped_statuses.values(), *self._statuses.settle(now)]
        self._dropped_statuses.clear()
        rows.spending = self._spending(state, now)
        self._number += 1
        changed = *vars(rows).values(), state.devices, state.plans, state.plugins, state.alerts
        return Batch(self._number, now, rows, state, urgent or self._number == 1 or any(changed))

    def _note_status(self, subject: str, status: str, at: float) -> None:
        if row := self._statuses.note(subject, status, at):
            if self._has_room():
                self.rows.statuses.append(row)
            else:
                self._dropped_statuses[subject] = row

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
