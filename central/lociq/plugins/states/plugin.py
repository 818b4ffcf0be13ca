"""The plug-in that takes a fleet from no model to named states, and adds states later on.

A kind with no model is sampled (`sampler`). The operator has states found in the sample, edits
them, and rolls them out (`editor`). From then on, stretches that the model calls `unknown` are
gathered and offered as new states (`unknown`), and labels can add a state too. Nothing is
rolled out unasked.
"""

import math
from collections import defaultdict
from collections.abc import Collection
from itertools import count
from typing import Any

from lociq.common.arrays import Floats, Readings
from lociq.common.bundle import Arrays, prefixed, under
from lociq.common.errors import LociqError
from lociq.fleet.catalog import SAME_KIND_SHARE, likeness
from lociq.fleet.events import Label, Report, Samples, Status
from lociq.fleet.shadow import DeviceShadow
from lociq.learn.labelled import LabelledBatch
from lociq.plugins.labels.plugin import Labels
from lociq.plugins.saved import Json, SavedPlugin
from lociq.plugins.states import saving
from lociq.plugins.states.kind import DeviceKind
from lociq.plugins.states.rollout import Rollout
from lociq.plugins.states.runs import Run, listed
from lociq.plugins.states.sampler import Sampler
from lociq.plugins.states.unknown import UnknownStretches
from lociq.plugins.states.views import KindView, LatestReading
from lociq.protocol.topics import SHARES

MAX_SAMPLED_KINDS = 32
FEWEST_LABELLED = 16
"""Readings with a new name, before that state is added."""
RETRY_S = 5.0
FULL_PROBLEM = f"it is not sampled, as {MAX_SAMPLED_KINDS} other kinds wait for their first models"


class States(SavedPlugin):
    name, format = "states", saving.FORMAT

    def __init__(self, labels: Labels) -> None:
        self.edits = 0
        """Counts them, so that whoever shows their results can tell when to have them saved."""
        self._labels = labels
        self._kinds: dict[str, DeviceKind] = {}
        self._sampled: dict[str, DeviceKind] = {}
        """By device, for those that have no model."""
        self._latest: dict[str, LatestReading] = {}
        self._unknown_now: set[str] = set()
        """The devices whose last report was `unknown`."""
        self._review_at = math.inf
        self._due_for_review: set[str] = set()
        """Kinds that may have labels with new names, or marks that belong in their plans."""
        self._left_out: set[str] = set()
        """Devices that found MAX_SAMPLED_KINDS in use."""
        labels.listeners.append(self._note_labelled)
        labels.drafted = lambda kind: self._kinds[kind].editor.names if kind in self._kinds else ()

    # What the operator sees and does. Each raises LociqError, and long work goes on as a job.

    def views(self, now: float) -> list[KindView]:
        """Of the kinds that have a model or devices."""
        devices: dict[str | None, list[DeviceShadow]] = defaultdict(list)
        for device in self.host.devices.values():
            devices[device.kind].append(device)
        names = sorted({*self.host.plans, *(kind.name for kind in self._sampled.values())})
        return [self._kind(name).view(devices[name], now) for name in names]

    def kind(self, name: str) -> DeviceKind:
        if name in self.host.plans or (name in self._kinds and self._kinds[name].sampler):
            return self._kind(name)
        raise LociqError(f"there is no kind {name!r}; `lociq states list` shows them")

    def latest_reading(self, device: str) -> LatestReading | None:
        """Of a device that has no model."""
        return self._latest.get(device) if device in self._sampled else None

    def find(self, kind: str, count: int | None, now: float) -> None:
        found = self.kind(kind)
        if not found.sampler:
            raise LociqError("this kind started with a trained model; split or merge its states")
        found.editor.find(found.sampler, list(self._labels.store), count, now)

    def rename(self, kind: str, state: str, name: str, now: float) -> None:
        self.kind(kind).editor.merge([state], name, now)

    def mark_alarm(self, kind: str, state: str, alarm: bool, now: float) -> None:
        self.kind(kind).editor.mark_alarm(state, alarm, now)

    def roll_out(self, kind: str, now: float) -> None:
        self.kind(kind).editor.roll_out(Rollout(), now)

    # What the central calls.

    def next_wake(self) -> float:
        gatherers = (k.unknown if k.editor.plan else k.sampler for k in self._kinds.values())
        return min([self._review_at, *(each.wake_at for each in gatherers if each)])

    def tick(self, now: float) -> None:
        for kind in list(self._kinds.values()):
            if (unknown := kind.unknown) and now >= unknown.wake_at:
                unknown.tick(self.host, now)
            elif kind.sampler and not kind.editor.plan and now >= kind.sampler.wake_at:
                devices = (self.host.devices[n] for n, own in self._sampled.items() if own is kind)
                kind.sampler.tick(self.host, [d for d in devices if d.connected], now)
        if now >= self._review_at:
            self._review(now)

    def on_columns(self, device: DeviceShadow, now: float) -> None:
        self._follow(device, now)
        if device.id in self._sampled:
            self.host.fetch(device, [now], now, can_wait=True)

    def on_report(self, report: Report, now: float) -> None:
        if not (device := self.host.devices.get(report.subject)):
            return
        if not device.loaded_model or device.id in self._sampled:
            self._follow(device, now)
        is_unknown = report.status is Status.UNKNOWN
        if is_unknown or device.id in self._unknown_now:
            (self._unknown_now.add if is_unknown else self._unknown_now.remove)(device.id)
            if unknown := self._unknown_of(device):
                unknown.note(device.id, is_unknown, now)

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
            self.changed |= kind.sampler.readings > before
        elif self._unknown_of(device) and device.loaded_model is device.wanted:
            run = Run(device.id, times, rows)
            self.changed |= self._kind(device.kind or "").take_unknown(run)

    def on_label(self, label: Label, now: float) -> None:
        kind = self._sampled.get(label.subject)
        if kind and kind.sampler and label.state is not None:
            kind.sampler.ask_about(self.host, self.host.devices[label.subject], label, now)

    def on_retire(self, subject: str, now: float) -> None:
        self._sampled.pop(subject, None)
        self._latest.pop(subject, None)
        self._left_out.discard(subject)
        self._unknown_now.discard(subject)
        self._review_at = now if self._left_out else self._review_at
        for kind in self._kinds.values():
            if kind.unknown:
                kind.unknown.forget(subject)

    def overview(self) -> dict[str, Any]:
        parts = []
        waiting = set(self._sampled.values())
        for kind in self._kinds.values():
            if kind.sampler and kind in waiting:
                sampled = f"{kind.sampler.readings:,} of {kind.sampler.wanted:,} readings sampled"
                parts.append(f"{kind.name}: {sampled}")
            elif kind.unknown and (readings := sum(len(r.times) for r in kind.unknown.runs)):
                parts.append(f"{kind.name or 'the fleet'}: {readings:,} unknown readings gathered")
        return {"headline": "; ".join(parts)} if parts else {}

    def snapshot(self) -> tuple[Json, Arrays]:
        meta: Json = {}
        arrays: Arrays = {}
        for name, kind in self._kinds.items():
            meta[name], own = saving.pack(kind)
            arrays |= prefixed(name, own)
        return meta, arrays

    def restore(self, meta: Json, arrays: Arrays, now: float) -> None:
        self._kinds, self._sampled = {}, {}
        for name, own in meta.items():
            saving.restore(self._kind(name), own, under(name, arrays))
        for device in self.host.devices.values():
            if device.shown:
                self.on_report(device.shown, now)
        for kind in self._kinds.values():
            for run in kind.sampler.runs if kind.sampler else ():
                assert kind.sampler
                values = listed(run.rows[-1])
                reading = LatestReading(float(run.times[-1]), list(kind.sampler.columns), values)
                self._latest[run.device] = reading
        self._due_for_review, self._review_at = set(self.host.plans), now

    def _kind(self, name: str) -> DeviceKind:
        if name not in self._kinds:
            self._kinds[name] = DeviceKind(self.host, name, self._note_edit)
        return self._kinds[name]

    def _note_edit(self) -> None:
        self.edits, self.changed = self.edits + 1, True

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
        name = device.kind or self._nearest_kind(device.columns)
        if name not in self._kinds or not self._kinds[name].sampler:
            if not self._make_room():
                self._left_out.add(device.id)
                self.host.set_problem(device, "sample", FULL_PROBLEM, now)
                return
            self._kind(name).sampler, self.changed = Sampler(device.columns, now), True
        self._left_out.discard(device.id)
        self.host.set_problem(device, "sample", "", now)
        self._sampled[device.id] = kind = self._kinds[name]
        if device.kind != name:
            device.kind = name
            self.host.report(device, now)
        if kind.sampler and device.connected and kind.sampler.wake_at == math.inf:
            kind.sampler.wake_at = now

    def _waiting_kinds(self) -> dict[str, Sampler]:
        return {n: k.sampler for n, k in self._kinds.items() if k.sampler and not k.editor.plan}

    def _make_room(self) -> bool:
        """For one more sample. That of a kind with no devices is kept until its place is needed."""
        if len(waiting := self._waiting_kinds()) < MAX_SAMPLED_KINDS:
            return True
        in_use = {kind.name for kind in self._sampled.values()}
        unused = next((name for name in waiting if name not in in_use), None)
        return bool(unused and self._kinds.pop(unused))

    def _nearest_kind(self, columns: Collection[str]) -> str:
        """Of those that nobody has named, or else a name for a new one."""
        unnamed = {n: own for n, own in self._waiting_kinds().items() if n.startswith("kind-")}
        shares = {name: likeness(own.columns, columns) for name, own in unnamed.items()}
        if shares and max(shares.values()) >= SAME_KIND_SHARE:
            return max(shares, key=lambda name: shares[name])
        # Centrals that divide a fleet each have numbers of their own.
        own, taken = self.host.settings.shares, self._kinds.keys() | self.host.plans.keys()
        numbers = (n for n in count(1) if (n - 1) % SHARES in own)
        return next(name for n in numbers if (name := f"kind-{n}") not in taken)

    def _note_latest(self, device: DeviceShadow, times: Floats, rows: Readings) -> None:
        held, at = self._latest.get(device.id), float(times[-1])
        if not held or held.at <= at:
            columns = list(device.columns[: rows.shape[1]])
            self._latest[device.id] = LatestReading(at, columns, listed(rows[-1]))

    def _note_labelled(self, kind: str, batch: LabelledBatch, now: float) -> None:
        if batch.state >= len(self.host.plans[kind].current.classes):
            self._due_for_review.add(kind)
            self._review_at = now

    def _review(self, now: float) -> None:
        for device in [self.host.devices[name] for name in self._left_out]:
            self._follow(device, now)
            self.host.report(device, now)
        for kind in map(self._kind, list(self._due_for_review)):
            if not kind.editor.busy:
                self._due_for_review.remove(kind.name)
                kind.editor.move_marks(now)
                self._grow(kind, now)
        self._review_at = now + RETRY_S if self._due_for_review else math.inf

    def _grow(self, kind: DeviceKind, now: float) -> None:
        """Add the states that only labels have to the draft."""
        editor, labelled = kind.editor, self._labels.readings(kind.name)
        runs: defaultdict[str, list[Run]] = defaultdict(list)
        for batch in labelled.batches:
            runs[labelled.classes[batch.state]].append(Run(batch.subject, batch.times, batch.rows))
        for name, own in runs.items():
            if editor.is_new(name) and sum(len(run.times) for run in own) >= FEWEST_LABELLED:
                try:
                    kind.add(own, name, now)
                    editor.grown.append(name)
                    self.host.notify(f"the new state {name} waits for your rollout", now)
                except LociqError as error:
                    editor.problem = f"the labelled state {name} cannot be added: {error}"
