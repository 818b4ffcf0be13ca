"""The plug-in that takes a fleet from no model to named states, and adds states later on.

A kind with no model is sampled (`sampler`). The operator has states found in the sample, edits
them, and rolls them out (`editor`). From then on, stretches that the model calls `unknown` are
gathered and offered as new states (`unknown`), and a label with a new name adds that state.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import count
from typing import Any

from lociq.common.arrays import Floats, Readings
from lociq.common.errors import LociqError, MalformedError
from lociq.fleet.events import Label, Report, Samples, Status
from lociq.fleet.plugin import Plugin
from lociq.fleet.shadow import DeviceShadow
from lociq.learn.labelled import LabelledBatch
from lociq.plugins.labels.plugin import Labels
from lociq.plugins.states import saving
from lociq.plugins.states.kind import DeviceKind
from lociq.plugins.states.runs import Run, listed
from lociq.plugins.states.sampler import Sampler
from lociq.plugins.states.unknown import UnknownStretches
from lociq.plugins.states.views import KindView, LatestReading

MAX_SAMPLED_KINDS = 32
SAME_KIND_SHARE = 0.75
"""Devices that name no kind are of one kind if they share so much of their columns."""
FEWEST_LABELLED = 16
"""Readings with a new name, before that state is added."""
RETRY_S = 5.0


class States(Plugin):
    name = "states"

    def __init__(self, labels: Labels) -> None:
        self._labels = labels
        self._kinds: dict[str, DeviceKind] = {}
        self._sampled: dict[str, DeviceKind] = {}
        """By device, for those that have no model."""
        self._latest: dict[str, LatestReading] = {}
        self._grow_at: dict[str, float] = {}
        """By kind: when to look for labels with new names."""
        self._changed = False
        labels.listeners.append(self._note_labelled)

    # What the operator sees and does. Each raises LociqError, and long work goes on as a job.

    def views(self, now: float) -> list[KindView]:
        devices = Counter(
            self._sampled[device.id].name if device.id in self._sampled else device.kind
            for device in self.host.devices.values()
        )
        names = sorted({*self.host.plans, *(n for n, kind in self._kinds.items() if kind.sampler)})
        return [self._kind(name).view(devices[name], now) for name in names]

    def latest_reading(self, device: str) -> LatestReading | None:
        """Of a device that has no model."""
        return self._latest.get(device) if device in self._sampled else None

    def alarm_states(self, kind: str) -> set[str]:
        return self._kind(kind).alarm_states() if kind in self.host.plans else set()

    def find(self, kind: str, count: int | None, now: float) -> None:
        found = self._known(kind)
        if not found.sampler:
            raise LociqError("this kind started with a trained model; split or merge its states")
        found.editor.find(found.sampler, list(self._labels.store), count, now)

    def rename(self, kind: str, state: str, name: str, now: float) -> None:
        self._known(kind).editor.merge([state], name, now)

    def merge(self, kind: str, states: Sequence[str], name: str, now: float) -> None:
        if len(set(states)) < 2:
            raise LociqError("name at least two states to merge")
        self._known(kind).editor.merge(list(dict.fromkeys(states)), name, now)

    def split(self, kind: str, state: str, now: float) -> None:
        self._known(kind).editor.split(state, now)

    def mark_alarm(self, kind: str, state: str, alarm: bool, now: float) -> None:
        self._known(kind).editor.mark_alarm(state, alarm)

    def roll_out(
        self, kind: str, now: float, percent: int = 100, first: Collection[str] = ()
    ) -> None:
        self._known(kind).editor.roll_out(now, percent, first)

    def accept_offer(self, kind: str, offer_id: str, name: str, now: float) -> None:
        """The name may be that of a state there is. The devices get it with the next rollout."""
        found = self._known(kind)
        runs = found.offered_runs(offer_id)
        found.editor.add(runs, name)
        assert found.unknown
        found.unknown.remove(runs, now, ask_anew=True)

    def dismiss_offer(self, kind: str, offer_id: str, now: float) -> None:
        found = self._known(kind)
        runs = found.offered_runs(offer_id)
        assert found.unknown
        found.unknown.remove(runs, now, ask_anew=False)
        self._changed = True

    # What the central calls.

    def next_wake(self) -> float:
        wakes = [math.inf, *self._grow_at.values()]
        for kind in self._kinds.values():
            if gatherer := kind.unknown if kind.editor.plan else kind.sampler:
                wakes.append(gatherer.wake_at)
        return min(wakes)

    def tick(self, now: float) -> None:
        for kind in list(self._kinds.values()):
            if (unknown := kind.unknown) and now >= unknown.wake_at:
                unknown.tick(self.host, now)
            elif kind.sampler and not kind.editor.plan and now >= kind.sampler.wake_at:
                devices = (self.host.devices[n] for n, own in self._sampled.items() if own is kind)
                kind.sampler.tick(self.host, [d for d in devices if d.connected], now)
            if now >= self._grow_at.get(kind.name, math.inf):
                self._grow(kind, now)

    def on_columns(self, device: DeviceShadow, now: float) -> None:
        self._follow(device, now)
        if device.id in self._sampled:
            self.host.fetch(device, [now], now, can_wait=True)

    def on_report(self, report: Report, now: float) -> None:
        if not (device := self.host.devices.get(report.subject)):
            return
        self._follow(device, now)
        if unknown := self._unknown_of(device):
            unknown.note(device.id, report.status is Status.UNKNOWN, now)

    def on_samples(self, samples: Samples, now: float) -> None:
        if samples.device in self._sampled and len(samples.times):
            self._note_latest(self.host.devices[samples.device], samples.times, samples.values)

    def on_run(
        self, device: DeviceShadow, times: Floats, rows: Readings, unusual: bool, now: float
    ) -> None:
        if (kind := self._sampled.get(device.id)) and kind.sampler:
            self._note_latest(device, times, rows)
            before = kind.sampler.readings
            kind.sampler.take(device, times, rows)
            self._changed |= kind.sampler.readings > before
        elif unknown := self._unknown_of(device):
            self._changed |= unknown.take(Run(device.id, times, rows))

    def on_label(self, label: Label, now: float) -> None:
        kind = self._sampled.get(label.subject)
        if kind and kind.sampler and label.state is not None:
            kind.sampler.ask_about(self.host, self.host.devices[label.subject], label, now)

    def on_retire(self, subject: str, now: float) -> None:
        self._sampled.pop(subject, None)
        self._latest.pop(subject, None)
        for kind in self._kinds.values():
            if kind.unknown:
                kind.unknown.forget(subject)

    def overview(self) -> dict[str, Any]:
        parts = []
        for kind in self._kinds.values():
            if kind.sampler and not kind.editor.plan:
                sampled = f"{kind.sampler.readings:,} of {kind.sampler.wanted:,} readings sampled"
                parts.append(f"{kind.name}: {sampled}")
            elif kind.unknown and (readings := sum(len(r.times) for r in kind.unknown.runs)):
                parts.append(f"{kind.name or 'the fleet'}: {readings:,} unknown readings gathered")
        return {"headline": "; ".join(parts)} if parts else {}

    def save(self) -> bytes | None:
        changed, self._changed = self._changed, False
        for kind in self._kinds.values():
            changed, kind.editor.changed = changed or kind.editor.changed, False
        return saving.pack(self._kinds.values()) if changed else None

    def load(self, saved: bytes, now: float) -> None:
        kinds, arrays = saving.FORMAT.unpack(saved)
        self._kinds, self._sampled = {}, {}
        try:
            for name, meta in kinds.items():
                saving.restore(self._kind(name), meta, arrays)
        except (KeyError, TypeError, ValueError) as error:
            raise MalformedError(f"a damaged {saving.FORMAT.name} ({error!r})") from error
        for device in self.host.devices.values():
            if device.shown:
                self.on_report(device.shown, now)
        for kind in self._kinds.values():
            for run in kind.sampler.runs if kind.sampler else ():
                assert kind.sampler
                values = listed(run.rows[-1])
                reading = LatestReading(float(run.times[-1]), list(kind.sampler.columns), values)
                self._latest[run.device] = reading
        self._grow_at = {self._kind(name).name: now for name in self.host.plans}

    def _kind(self, name: str) -> DeviceKind:
        if name not in self._kinds:
            self._kinds[name] = DeviceKind(self.host, name)
        return self._kinds[name]

    def _known(self, name: str) -> DeviceKind:
        if name in self.host.plans or (name in self._kinds and self._kinds[name].sampler):
            return self._kind(name)
        raise LociqError(f"there is no kind {name!r}; `lociq states` lists them")

    def _unknown_of(self, device: DeviceShadow) -> UnknownStretches | None:
        if device.loaded_model and device.kind is not None and device.kind in self.host.plans:
            return self._kind(device.kind).unknown
        return None

    def _follow(self, device: DeviceShadow, now: float) -> None:
        """Sample the device for as long as there is no model for it."""
        self._sampled.pop(device.id, None)
        has_model = device.loaded_model or device.kind in self.host.plans
        if has_model or device.group or not device.columns:
            return
        name = self._nearest_kind(device.columns) if device.kind is None else device.kind
        if name not in self._kinds or not self._kinds[name].sampler:
            if sum(bool(kind.sampler) for kind in self._kinds.values()) >= MAX_SAMPLED_KINDS:
                return
            self._kind(name).sampler, self._changed = Sampler(device.columns, now), True
        self._sampled[device.id] = kind = self._kinds[name]
        if kind.sampler and device.connected and kind.sampler.wake_at == math.inf:
            kind.sampler.wake_at = now

    def _nearest_kind(self, columns: Collection[str]) -> str:
        """Of those that are being sampled, or else a name for a new one."""
        shares: defaultdict[str, float] = defaultdict(float)
        for name, kind in self._kinds.items():
            if kind.sampler and not kind.editor.plan:
                own = set(kind.sampler.columns)
                shares[name] = len(own.intersection(columns)) / len(own.union(columns))
        if shares and max(shares.values()) >= SAME_KIND_SHARE:
            return max(shares, key=lambda name: shares[name])
        taken = self._kinds.keys() | self.host.plans.keys()
        return next(name for n in count(1) if (name := f"kind-{n}") not in taken)

    def _note_latest(self, device: DeviceShadow, times: Floats, rows: Readings) -> None:
        held, at = self._latest.get(device.id), float(times[-1])
        if not held or held.at <= at:
            columns = list(device.columns[: rows.shape[1]])
            self._latest[device.id] = LatestReading(at, columns, listed(rows[-1]))

    def _note_labelled(self, kind: str, batch: LabelledBatch, now: float) -> None:
        if batch.state >= len(self.host.plans[kind].current.classes):
            self._grow_at[self._kind(kind).name] = now

    def _grow(self, kind: DeviceKind, now: float) -> None:
        """Add the states that only labels have. Roll them out, unless the operator is editing."""
        del self._grow_at[kind.name]
        editor, labelled = kind.editor, self._labels.readings(kind.name)
        if editor.busy:
            self._grow_at[kind.name] = now + RETRY_S
            return
        runs: defaultdict[str, list[Run]] = defaultdict(list)
        for batch in labelled.batches:
            runs[labelled.classes[batch.state]].append(Run(batch.subject, batch.times, batch.rows))
        new = {
            name: own
            for name, own in runs.items()
            if editor.is_new(name) and sum(len(run.times) for run in own) >= FEWEST_LABELLED
        }
        if new and editor.draft:
            editor.grow(new, now)
