"""Gathers what the central has done into batches for the store. It does no I/O."""

import math
import struct
from collections import defaultdict
from typing import NamedTuple

from lociq.budget.quota import QuotaRequest, ShardQuota
from lociq.fleet.catalog import RolloutPlan
from lociq.fleet.central import Central
from lociq.fleet.checkpoint import Checkpoint, DeviceRecord, memo_of, used_bytes
from lociq.fleet.events import Change, Features, Report, Samples

MAX_HISTORY_ROWS = 250_000
MAX_FEATURE_BYTES = 16 << 20
"""While the store is out of reach this much waits in memory, and what comes later is dropped."""
_ROW_BYTES = 200
PLUGIN_SAVE_S = 10.0


class Batch(NamedTuple):
    """All of it is saved, or none. Rows are in the order of their tables' columns."""

    number: int
    at: float
    changes: list[Change]
    statuses: list[tuple[str, float, str]]
    features: list[tuple[str, float, str, str, bool, bytes]]
    devices: list[DeviceRecord]
    groups: list[tuple[str, str, str]]
    spending: list[tuple[int, int, float, float]]
    plugins: dict[str, bytes]
    plan: RolloutPlan | None
    claim: QuotaRequest
    bucket_used_bytes: float
    urgent: bool
    """If not, it says only that the central is alive."""

    @property
    def rows(self) -> int:
        return len(self.changes) + len(self.statuses) + len(self.features)


class BatchBuilder:
    def __init__(self, central: Central, memory: Checkpoint) -> None:
        self.portion = ShardQuota(central, memory.portion)
        self.dropped_rows = 0
        self.saved_plan = central.catalog.plan.ids
        """Any other plan in the catalog is the central's own doing, and has to be saved."""
        self._central = central
        self._changes: list[Change] = []
        self._statuses: list[tuple[str, float, str]] = []
        self._features: list[tuple[str, float, str, str, bool, bytes]] = []
        self._feature_bytes = 0
        self._groups: set[str] = set()
        self._status_of = {memo.id: memo.status for memo in memory.devices}
        self._status_of |= {f"group/{name}": saved[0] for name, saved in memory.groups.items()}
        self._booked = {memo.id: (memo.data_bytes, memo.upkeep_bytes) for memo in memory.devices}
        self._number = 0
        self._plugins_due_at = -math.inf

    @property
    def waiting_rows(self) -> int:
        return len(self._changes) + len(self._statuses) + len(self._features)

    def note_change(self, change: Change) -> None:
        if self._has_room():
            self._changes.append(change)

    def note_report(self, report: Report) -> None:
        subject = report.subject
        if self._status_of.get(subject) != report.status and self._has_room():
            self._status_of[subject] = report.status
            self._statuses.append((subject, report.at, str(report.status)))
        if "/" in subject:
            self._groups.add(subject)

    def note_features(self, features: Features) -> None:
        values = features.values
        if isinstance(values, list):
            self._keep(
                features.device, features.at, False, struct.pack(f"<{len(values)}H", *values)
            )
        else:
            self._keep(features.device, features.at, True, values.astype("<f4").tobytes())

    def note_samples(self, samples: Samples) -> None:
        for at, row in zip(samples.times.tolist(), samples.values, strict=True):
            self.note_features(Features(samples.device, at, row))

    def batch(self, now: float, last: bool = False) -> Batch:
        """Call it between turns, when every event so far has been noted."""
        central = self._central
        memos = [memo_of(device) for device in central.touched.values()]
        central.touched.clear()
        plan = central.catalog.plan if central.catalog.plan.ids != self.saved_plan else None
        self.saved_plan = central.catalog.plan.ids
        plugins = self._plugins(now) if last or now >= self._plugins_due_at else {}
        allowance = central.controller.allowance
        has_news = memos or plan or plugins or self.waiting_rows
        self._number += 1
        batch = Batch(
            number=self._number,
            at=now,
            changes=self._changes,
            statuses=self._statuses,
            features=self._features,
            devices=memos,
            groups=[self._group(subject) for subject in self._groups],
            spending=self._spending(memos, now),
            plugins=plugins,
            plan=plan,
            claim=self.portion.claim(now),
            bucket_used_bytes=(
                used_bytes(allowance) if allowance and not allowance.budget.by_time else 0.0
            ),
            urgent=bool(has_news) or last or self._number == 1 or self.portion.is_shared,
        )
        self._changes, self._statuses, self._features = [], [], []
        self._groups, self._feature_bytes = set(), 0
        return batch

    def _has_room(self) -> bool:
        if len(self._changes) + len(self._statuses) < MAX_HISTORY_ROWS:
            return True
        self.dropped_rows += 1
        return False

    def _keep(self, device: str, at: float, raw: bool, vector: bytes) -> None:
        loaded_model = self._central.devices[device].loaded_model
        if loaded_model and self._feature_bytes < MAX_FEATURE_BYTES:
            self._feature_bytes += len(vector) + _ROW_BYTES
            self._features.append(
                (device, at, loaded_model.model.id, loaded_model.role.name, raw, vector)
            )
        else:
            self.dropped_rows += 1

    def _group(self, subject: str) -> tuple[str, str, str]:
        name = subject.removeprefix("group/")
        group = self._central.groups.get(name)
        return name, str(self._status_of.get(subject, "")), (group and group.recorded) or ""

    def _spending(
        self, memos: list[DeviceRecord], now: float
    ) -> list[tuple[int, int, float, float]]:
        data: defaultdict[int, float] = defaultdict(float)
        upkeep: defaultdict[int, float] = defaultdict(float)
        for memo in memos:
            data_before, upkeep_before = self._booked.get(memo.id, (0.0, 0.0))
            self._booked[memo.id] = memo.data_bytes, memo.upkeep_bytes
            data[memo.share] += memo.data_bytes - data_before
            upkeep[memo.share] += memo.upkeep_bytes - upkeep_before
        hour = int(now) // 3600 * 3600
        return [(hour, n, data[n], upkeep[n]) for n in sorted(data) if data[n] or upkeep[n]]

    def _plugins(self, now: float) -> dict[str, bytes]:
        self._plugins_due_at = now + PLUGIN_SAVE_S
        states = ((plugin.name, plugin.save()) for plugin in self._central.plugins if plugin.name)
        return {name: state for name, state in states if state is not None}
