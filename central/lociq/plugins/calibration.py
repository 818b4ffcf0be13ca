"""Calibrating one device from its labels: a few bytes for it, and no new model for the fleet.

A calibration is fitted to all the labelled readings that are held of the device, which are always
the raw ones. It belongs to one model, so it is fitted anew when the device gets another.
"""

import math
from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from lociq.common.bundle import Arrays, Format
from lociq.common.errors import LociqError
from lociq.fleet.events import Label, Report
from lociq.fleet.host import PluginHost
from lociq.fleet.shadow import DeviceShadow
from lociq.inference.calibration import Calibration
from lociq.learn.labelled import LabelledBatch
from lociq.model.model import Model
from lociq.plugins.jobs import JobSlot
from lociq.plugins.labels.plugin import Labels
from lociq.plugins.saved import Json, SavedPlugin

FORMAT = Format("list of calibrations", b"LQCL", version=1, max_bytes=4 << 20)
FEWEST_READINGS, AUTOMATIC_READINGS = 5, 20
"""Labelled ones: on request, and before a device is calibrated unasked."""
GROWTH, GROWTH_UNCALIBRATED = 1.5, 1.1
"""Each calibration costs a message, so the next waits for this many times the readings. A fit
that is refused costs only time."""


class Calibrator(SavedPlugin):
    name, format = "calibration", FORMAT

    def __init__(self, labels: Labels, automatic: bool) -> None:
        self._labels, self._automatic = labels, automatic
        self._fitted: dict[str, tuple[int, int]] = {}
        """By device: the id of its part of the model, and the readings, at the last fit."""
        self._held_off: set[str] = set()
        """The devices whose calibration the operator has withdrawn."""
        self._queue: dict[str, None] = {}
        self._fitting = ""
        self._due_at = math.inf
        labels.listeners.append(self._note_labelled)

    def start(self, host: PluginHost, now: float) -> None:
        super().start(host, now)
        self._jobs = JobSlot(host)

    def calibrate(self, device_id: str, now: float) -> None:
        device = self._checked(device_id)
        if (readings := self._readings(device)) < FEWEST_READINGS:
            raise LociqError(
                f"{device_id} has {readings} labelled readings, and needs {FEWEST_READINGS}; "
                f"label some, as in `lociq label {device_id} STATE --last 1min`"
            )
        self._held_off.discard(device_id)
        self._enqueue(device_id, now)

    def uncalibrate(self, device_id: str, now: float) -> None:
        """It then stays uncalibrated until `calibrate` is called."""
        device = self._checked(device_id)
        assert device.loaded_model
        self._held_off.add(device_id)
        self._queue.pop(device_id, None)
        self._fitted.pop(device_id, None)
        self.host.calibrate(device, device.loaded_model.part.id, b"", now)
        self.changed = True

    def status(self, device_id: str) -> str:
        device = self.host.devices.get(device_id)
        if device_id in self._queue or device_id == self._fitting:
            return "its calibration is being worked out"
        if not device or device_id not in self._fitted:
            return ""
        readings = f"{self._fitted[device_id][1]:,} labelled readings"
        if not device.calibration_wanted[1]:
            return f"not calibrated, as that would not improve its {readings}"
        if not device.calibrated:
            return f"a calibration from {readings} waits for the device or the budget"
        return f"calibrated from {readings}"

    def next_wake(self) -> float:
        return math.inf if self._jobs.busy else self._due_at

    def tick(self, now: float) -> None:
        while self._queue and not self._jobs.busy:
            del self._queue[name := next(iter(self._queue))]
            loaded = device.loaded_model if (device := self.host.devices.get(name)) else None
            if loaded and loaded.part.rules:
                self._fitted.pop(name, None)
            elif device and loaded:
                done = partial(self._send, device, loaded.part.id, self._readings(device))
                work, self._fitting = partial(_fit, loaded.model, self._labelled(device)), name
                self._jobs.submit(work, done, now, self._fail)
        self._due_at = now if self._queue else math.inf

    def on_label(self, label: Label, now: float) -> None:
        """A calibration must not rest on a label that was withdrawn or corrected."""
        if fitted := self._fitted.get(label.subject):
            readings = self._readings(self.host.devices[label.subject])
            if readings < fitted[1]:
                self._enqueue(label.subject, now)

    def on_report(self, report: Report, now: float) -> None:
        if fitted := self._fitted.get(report.subject):
            loaded = self.host.devices[report.subject].loaded_model
            if loaded and loaded.part.id != fitted[0] and report.subject != self._fitting:
                self._enqueue(report.subject, now)

    def on_retire(self, subject: str, now: float) -> None:
        self.changed |= self._fitted.pop(subject, None) is not None or subject in self._held_off
        self._held_off.discard(subject)

    def overview(self) -> dict[str, Any]:
        devices = (self.host.devices[name] for name in self._fitted)
        counts = Counter(device.calibrated for device in devices if device.calibration_wanted[1])
        if not counts:
            return {}
        waiting = f", {counts[False]:,} waiting" if counts[False] else ""
        headline = f"{counts[True]:,} calibrated{waiting}"
        return {"headline": headline, "calibrated": counts[True], "waiting": counts[False]}

    def snapshot(self) -> tuple[Json, Arrays]:
        """The calibrations themselves are saved with their devices."""
        queue = [*filter(None, [self._fitting]), *self._queue]
        return {"fitted": self._fitted, "held_off": sorted(self._held_off), "queue": queue}, {}

    def restore(self, meta: Json, arrays: Arrays, now: float) -> None:
        fitted = {name: (part, count) for name, (part, count) in meta["fitted"].items()}
        self._held_off, self._queue = set(meta["held_off"]), dict.fromkeys(meta["queue"])
        self._fitted = {name: own for name, own in fitted.items() if name in self.host.devices}
        self._due_at = now

    def _checked(self, device_id: str) -> DeviceShadow:
        if not (device := self.host.devices.get(device_id)):
            raise LociqError(f"there is no device {device_id!r}; `lociq status` lists them")
        if not device.loaded_model:
            raise LociqError(f"{device_id} has no model yet, so there is nothing to calibrate")
        if device.loaded_model.part.rules:
            raise LociqError(f"{device_id} runs rules; set its own with `lociq states threshold`")
        if device.group:
            raise LociqError(f"{device_id} is part of a group, whose labels cannot calibrate it")
        return device

    def _labelled(self, device: DeviceShadow) -> list[LabelledBatch]:
        """Those whose state its model has, with the states numbered as that model does."""
        if not device.loaded_model or device.kind is None or device.kind not in self.host.plans:
            return []
        held, classes = self._labels.readings(device.kind), device.loaded_model.model.classes
        return [
            batch._replace(state=classes.index(held.classes[batch.state]))
            for batch in held.batches
            if batch.subject == device.id and held.classes[batch.state] in classes
        ]

    def _readings(self, device: DeviceShadow) -> int:
        return sum(len(batch.rows) for batch in self._labelled(device))

    def _note_labelled(self, kind: str, batch: LabelledBatch, now: float) -> None:
        device = self.host.devices.get(batch.subject)
        if not (device and len(batch.rows)) or device.id in self._held_off:
            return
        growth = GROWTH if device.calibration_wanted[1] else GROWTH_UNCALIBRATED
        due = max(growth * self._fitted.get(device.id, (0, 0))[1], AUTOMATIC_READINGS)
        if (self._automatic and self._readings(device) >= due) or self._is_harmed(device):
            self._enqueue(device.id, now)

    def _is_harmed(self, device: DeviceShadow) -> bool:
        """Whether its latest label is decided worse with its calibration than without."""
        loaded, (part_id, blob) = device.loaded_model, device.calibration_wanted
        batches = self._labelled(device) if blob and device.id in self._fitted else ()
        if not (batches and loaded and loaded.part.id == part_id):
            return False
        latest, encoder = batches[-1], loaded.encoder
        plain, corrected = (
            np.sum(encoder.posteriors(encoder.fork().encode(rows)).argmax(axis=1) == latest.state)
            for rows in (latest.rows, Calibration.unpack(blob, device.features).apply(latest.rows))
        )
        return bool(corrected < plain)

    def _enqueue(self, device_id: str, now: float) -> None:
        self._queue[device_id], self._due_at, self.changed = None, now, True

    def _send(
        self, device: DeviceShadow, part_id: int, readings: int, blob: bytes, now: float
    ) -> None:
        self._fitting, self.changed = "", True
        if device.id in self.host.devices and device.id not in self._held_off:
            self._fitted[device.id] = part_id, readings
            self.host.calibrate(device, part_id, blob, now)

    def _fail(self, error: Exception, now: float) -> None:
        self.host.notify(f"{self._fitting}: it could not be calibrated: {error}", now)
        self._fitting = ""


def _fit(model: Model, batches: list[LabelledBatch]) -> bytes:
    from lociq.model.calibrate import calibrate  # SciPy is slow to import

    given_as = np.repeat(np.arange(len(batches)), [len(batch.rows) for batch in batches])
    if len(given_as) < FEWEST_READINGS:
        return b""
    labels = np.array([batch.state for batch in batches])[given_as]
    return calibrate(model, np.vstack([batch.rows for batch in batches]), labels, given_as) or b""
