"""What each frame from a device does to that device's shadow.

A malformed frame raises before it changes anything.
"""

import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from lociq.common.arrays import Readings
from lociq.common.errors import MalformedError
from lociq.fleet.catalog import Catalog
from lociq.fleet.events import Features, Measurement, Samples, ValuesRead
from lociq.fleet.history import ChangeIntake
from lociq.fleet.journal import HistoryPosition
from lociq.fleet.outbox import Outbox
from lociq.fleet.reporter import Reporter
from lociq.fleet.runner import PluginRunner
from lociq.fleet.settings import CentralSettings
from lociq.fleet.shadow import DeviceShadow, Shadow
from lociq.inference.calibration import Calibration
from lociq.inference.checks import describe
from lociq.protocol import frames
from lociq.protocol.codebook import MAX_FEATURES
from lociq.protocol.conditions import InputVerdict
from lociq.protocol.runs import unpack_run
from lociq.protocol.topics import is_name

ONNX_PROBLEM = "its ONNX model does not run, so it uses naive Bayes; see `lociq doctor`"
_BEHIND, _ONNX_FAILED = int(frames.Flags.BEHIND), int(frames.Flags.ONNX_FAILED)


class Intake:
    def __init__(
        self,
        settings: CentralSettings,
        catalog: Catalog,
        changes: ChangeIntake,
        reporter: Reporter,
        plugins: PluginRunner,
        outbox: Outbox,
    ) -> None:
        self._settings, self._catalog, self._reporter = settings, catalog, reporter
        self._plugins, self._outbox = plugins, outbox
        self.handlers: dict[type, Callable[[DeviceShadow, Any, float], None]] = {
            InputVerdict: self._verdict,
            frames.Vector: self._bins,
            frames.Delta: self._bins,
            frames.Reading: self._reading,
            frames.Dispute: self._dispute,
            frames.Changes: changes.take,
            frames.NextChange: changes.take_next,
            frames.Values: self._values,
            frames.Problem: self.problem,
            frames.WantPiece: lambda *_: None,
            frames.InputColumns: self._columns,
            frames.Fetched: self._fetched,
            frames.SampleRun: self._sample_run,
        }
        """By the type of each frame that concerns a device."""

    def introduce(
        self, device: DeviceShadow, number: int, frame: frames.Introduction, now: float
    ) -> None:
        if (frame.kind and not is_name(frame.kind)) or not frame.spelling.isprintable():
            frame = frame._replace(kind="", spelling="")
        model = self._catalog.loaded_model(frame.model)
        device.evidence.start_over(model, frame.flags)
        if not device.introduction and frame.last_change < device.history.taken:
            device.history = HistoryPosition()  # a new device has the id of one that was retired
        if device.running_model != frame.model:
            device.spare_model = device.running_model
        device.introduction, device.number, device.loaded_model = frame, number, model
        history = device.history
        history.announced, history.recall_at = frame.last_change, now
        history.has_more = bool(frame.flags & _BEHIND)
        for cause in ("input", "source", "onnx") if device.problems else ():
            device.problems.pop(cause, None)
        if frame.flags & _ONNX_FAILED:
            self._reporter.set_problem(device, "onnx", ONNX_PROBLEM, now)

    def problem(self, shadow: Shadow, frame: frames.Problem, now: float) -> None:
        text = "".join(letter if letter.isprintable() else " " for letter in frame.text)
        self._reporter.set_problem(shadow, "source", text, now)

    def _verdict(self, device: DeviceShadow, verdict: InputVerdict, now: float) -> None:
        part = device.loaded_model.part if device.loaded_model else None
        self._reporter.set_problem(device, "input", describe(verdict, part), now)
        device.evidence.take_condition(verdict.condition)

    def _bins(self, device: DeviceShadow, frame: frames.Vector | frames.Delta, now: float) -> None:
        if (evidence := device.evidence).classifier:
            evidence.take_bits(frame.bits, type(frame) is frames.Delta, now)
            self._outbox.events.append(Features(device.id, now, evidence.knowledge))

    def _reading(self, device: DeviceShadow, frame: frames.Reading, now: float) -> None:
        if not (model := device.loaded_model):
            return
        rows = _rows(device, frame.values, 1)
        self._outbox.events.append(Features(device.id, now, rows[0]))
        if device.calibration_wanted.blob:
            rows = _calibrated(device, rows)
        probabilities = self._plugins.judge(device, rows[0], now)
        if probabilities is None and model.opinion:
            try:
                probabilities = model.opinion.posteriors(rows)[0]
                if not np.isfinite(probabilities).all():
                    raise ValueError("its probabilities are not numbers")
            except Exception as error:
                device.evidence.withdraw(score_too=True)
                problem = f"the central's ONNX model fails on its reading: {error!s:.200}"
                self._reporter.set_problem(device, "opinion", problem, now)
                return
        device.problems.pop("opinion", None)
        device.evidence.take_reading(rows, probabilities, now)

    def _dispute(self, device: DeviceShadow, frame: frames.Dispute, now: float) -> None:
        device.evidence.dispute = frame.units

    def _values(self, device: DeviceShadow, frame: frames.Values, now: float) -> None:
        watched = self._settings.values
        if device.link.terms_serial < device.link.values_serial:
            return  # they are numbered by terms that watched other columns
        latest, moved = {**device.values}, False
        by_time: dict[float, dict[str, float]] = {}
        for index, age_s, number in frame.values:
            if index >= len(watched):
                raise MalformedError("the value of a column that is not watched")
            if math.isfinite(number):
                # A float32 holds seven digits, and as a double it would seem to hold seventeen.
                value, at = float(f"{number:.7g}"), now - age_s if age_s < now else 0.0
                name, step = watched[index]
                moved = moved or name not in latest or 0 < step <= abs(value - latest[name].value)
                latest[name] = Measurement(value, at)
                by_time.setdefault(at, {})[name] = value
        device.values = latest
        for at, numbers in by_time.items():
            self._outbox.events.append(ValuesRead(device.id, at, numbers, moved))

    def _columns(self, device: DeviceShadow, frame: frames.InputColumns, now: float) -> None:
        if len(frame.names) > MAX_FEATURES:
            raise MalformedError("more columns than a model can have")
        device.columns = frame.names

    def _fetched(self, device: DeviceShadow, frame: frames.Fetched, now: float) -> None:
        if device.features:
            times = np.maximum(now - np.array(frame.ages_ms, np.float64) / 1000, 0.0)
            samples = Samples(
                device.id, frame.request, times, _rows(device, frame.values, len(times))
            )
            self._outbox.events.append(samples)
            self._plugins.tell("on_samples", now, samples, about=device)

    def _sample_run(self, device: DeviceShadow, frame: frames.SampleRun, now: float) -> None:
        if device.features:
            rows, last_at = unpack_run(frame.packed, device.features), now - frame.age_ms / 1000
            times = np.linspace(last_at - frame.span_ms / 1000, last_at, len(rows)).clip(0.0)
            self._plugins.tell("on_run", now, device, times, rows, frame.unusual, about=device)


def _rows(device: DeviceShadow, values: bytes, count: int) -> Readings:
    features = device.features
    if len(values) != 4 * features * count:
        raise MalformedError("readings of the wrong length")
    # Through Python's floats, which turns a signalling NaN into one that NumPy does not warn of.
    numbers = struct.unpack(f"<{features * count}f", values)
    return np.array(numbers, np.float32).reshape(count, features)


def _calibrated(device: DeviceShadow, rows: Readings) -> Readings:
    """As the device itself judges them."""
    blob = device.calibration_wanted.blob
    is_in_use = device.calibrated and device.calibration_wanted.model == device.running_model
    if not is_in_use or (device.loaded_model and device.loaded_model.part.rules):
        return rows
    return Calibration.unpack(blob, device.features).apply(rows)
