"""What each frame from a device does to that device's shadow.

A malformed frame raises before it changes anything.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lociq.common.arrays import Floats, Readings
from lociq.common.errors import MalformedError
from lociq.fleet.catalog import Catalog
from lociq.fleet.events import Features, Measurement, Samples, ValuesRead
from lociq.fleet.history import ChangeIntake
from lociq.fleet.outbox import Outbox
from lociq.fleet.reporter import Reporter
from lociq.fleet.runner import PluginRunner
from lociq.fleet.settings import CentralSettings
from lociq.fleet.shadow import DeviceShadow
from lociq.inference.calibration import Calibration
from lociq.protocol import frames
from lociq.protocol.codebook import MAX_FEATURES
from lociq.protocol.conditions import Condition, InputVerdict
from lociq.protocol.reference import Reference
from lociq.protocol.runs import unpack_run
from lociq.protocol.topics import is_name

ONNX_PROBLEM = "its ONNX model does not run, so it uses naive Bayes; see `lociq doctor`"
MAX_COST_BYTES = 200_000
"""A connection at the highest `--overhead` costs less. The budget books what a keyframe claims."""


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
            frames.Vector: self._vector,
            frames.Delta: self._delta,
            frames.Reading: self._reading,
            frames.Dispute: self._dispute,
            frames.Changes: changes.take,
            frames.Values: self._values,
            frames.TermsTaken: self._terms_taken,
            frames.InputColumns: self._columns,
            frames.Fetched: self._fetched,
            frames.SampleRun: self._sample_run,
        }
        """By the frame's type. A keyframe is the first of its packet, and is not among them."""

    def keyframe(self, device: DeviceShadow, frame: frames.Keyframe, now: float) -> None:
        names = filter(None, (frame.group, frame.role, frame.kind))
        costs = frame.uplink_bytes, frame.downlink_bytes, frame.connection_bytes
        if not (frame.heartbeat_s and all(map(is_name, names)) and max(costs) <= MAX_COST_BYTES):
            raise MalformedError("a keyframe with settings that no agent has")
        device.describe(frame, self._catalog.loaded_model(frame.model))
        device.reference, device.current, device.evidence_at = None, False, -math.inf
        device.history.announced, device.history.recall_at = frame.last_change, now
        device.condition = Condition.SOUND
        device.awaits_welcome = bool(frame.flags & frames.Flags.UNANSWERED)
        for cause in ("input", "revoked"):
            device.problems.pop(cause, None)
        self._reporter.set_problem(device, "onnx", ONNX_PROBLEM if device.onnx_failed else "", now)

    def _verdict(self, device: DeviceShadow, verdict: InputVerdict, now: float) -> None:
        columns = device.loaded_model.part.columns if device.loaded_model else ()
        device.condition = verdict.condition
        self._reporter.set_problem(device, "input", verdict.describe(columns), now)
        if not verdict.condition.has_state:
            device.reference = device.score = None
            device.current, device.evidence_at = False, -math.inf

    def _vector(self, device: DeviceShadow, frame: frames.Vector, now: float) -> None:
        if device.classifier:
            device.reference = Reference.unpack(frame.bits, device.classifier.codebook)
            self._believe(device, list(device.reference.values), now)

    def _delta(self, device: DeviceShadow, frame: frames.Delta, now: float) -> None:
        if device.reference:
            decode = device.reference.decode_v1 if device.v1 else device.reference.decode
            self._believe(device, decode(frame.bits), now)
        elif device.classifier:
            raise MalformedError("a delta without a reference")

    def _believe(self, device: DeviceShadow, knowledge: list[int], now: float) -> None:
        device.believe(knowledge)
        device.evidence_at, device.dispute = now, None if device.v1 else 0
        self._outbox.events.append(Features(device.id, now, knowledge))

    def _reading(self, device: DeviceShadow, frame: frames.Reading, now: float) -> None:
        if not (model := device.loaded_model):
            return
        rows = _rows(device, frame.values, 1)
        self._outbox.events.append(Features(device.id, now, rows[0]))
        device.evidence_at, device.dispute = now, None if device.v1 else 0
        rows = _calibrated(device, rows)
        probabilities = self._plugins.judge(device, rows[0], now)
        if probabilities is None and model.opinion:
            try:
                probabilities = _finite(model.opinion.posteriors(rows)[0])
            except Exception as error:
                device.current, device.score = False, None
                problem = f"the central's ONNX model fails on its reading: {error!s:.200}"
                self._reporter.set_problem(device, "opinion", problem, now)
                return
        device.problems.pop("opinion", None)
        if probabilities is None:
            device.encoder = device.encoder or model.encoder.fork()
            device.believe(device.encoder.encode(rows)[0].tolist())
        else:
            device.weigh(probabilities)

    def _dispute(self, device: DeviceShadow, frame: frames.Dispute, now: float) -> None:
        device.dispute = frame.units

    def _values(self, device: DeviceShadow, frame: frames.Values, now: float) -> None:
        watched = self._settings.values
        if device.terms_serial < device.values_serial:
            return  # they are numbered by terms that watched other columns
        latest = dict(device.values)
        by_time: dict[float, dict[str, float]] = {}
        for index, age_s, number in frame.values:
            if index >= len(watched):
                raise MalformedError("the value of a column that is not watched")
            if math.isfinite(number):
                # A float32 holds seven digits, and as a double it would seem to hold seventeen.
                name, value, at = watched[index][0], float(f"{number:.7g}"), max(now - age_s, 0.0)
                latest[name] = Measurement(value, at)
                by_time.setdefault(at, {})[name] = value
        device.values = latest
        for at, numbers in by_time.items():
            self._outbox.events.append(ValuesRead(device.id, at, numbers))

    def _terms_taken(self, device: DeviceShadow, frame: frames.TermsTaken, now: float) -> None:
        device.terms_serial = frame.serial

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
            self._plugins.on_samples(device, samples, now)

    def _sample_run(self, device: DeviceShadow, frame: frames.SampleRun, now: float) -> None:
        if device.features:
            rows, last_at = unpack_run(frame.packed, device.features), now - frame.age_ms / 1000
            times = np.linspace(last_at - frame.span_ms / 1000, last_at, len(rows)).clip(0.0)
            self._plugins.on_run(device, times, rows, frame.unusual, now)


def _rows(device: DeviceShadow, values: bytes, count: int) -> Readings:
    if len(values) != 4 * device.features * count:
        raise MalformedError("readings of the wrong length")
    rows = np.frombuffer(values, "<f4").reshape(count, device.features)
    return np.where(np.isnan(rows), np.float32("nan"), rows)  # NumPy warns of signalling NaNs


def _calibrated(device: DeviceShadow, rows: Readings) -> Readings:
    """As the device itself judges them."""
    blob = device.calibration_wanted.blob
    if not (blob and device.calibrated and device.keyframe and device.keyframe.calibration):
        return rows
    return Calibration.unpack(blob, device.features).apply(rows)


def _finite(probabilities: Floats) -> Floats:
    if not np.isfinite(probabilities).all():
        raise ValueError("its probabilities are not numbers")
    return probabilities
