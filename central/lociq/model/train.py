"""From a labelled trace to a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from lociq.common.errors import LociqError
from lociq.inference.backend import expect_rows, has_few_rows
from lociq.model import intake
from lociq.model.classifiers import RoleSpec, fit_classifiers
from lociq.model.feature_search import choose_bands, promising_memory
from lociq.model.features import EvenTrace, evenly, memory_for, remembered, usual_period_s, windowed
from lociq.model.folds import LabelledRows
from lociq.model.forest import with_rival
from lociq.model.groups import matching_columns, split_columns
from lociq.model.input_checks import with_input_checks
from lociq.model.model import Model
from lociq.model.prices import PRICES, HeldOutDevice, without_waiting
from lociq.model.rule_search import with_rules_if_better
from lociq.model.threads import single_threaded
from lociq.protocol.codebook import MAX_FEATURES
from lociq.protocol.part import WINDOW_STATISTICS
from lociq.protocol.timing import Summary, Timing
from lociq.traces.trace import Trace


@dataclass(frozen=True)
class TrainOptions:
    window_s: float | None = None
    devices: tuple[tuple[str, str], ...] = ()
    """Each device's name, and a glob for its columns."""
    class_weights: dict[str, float] = field(default_factory=dict)
    onnx: Path | None = None
    onnx_at: Literal["device", "central"] = "device"
    alarms: tuple[str, ...] = ()
    """Classes that get `ALARM_WEIGHT`, unless `class_weights` names them."""
    false_alarms: float | None = None
    """The share of sound readings that may be called unfamiliar."""
    may_rest: tuple[str, ...] = ()
    """Globs for the columns that may hold one value for any length of time."""
    bands: int | None = None
    """Spectral bands per column and window. None leaves the choice to the trainer."""
    memory: tuple[Summary, ...] | None = None
    """Likewise."""


class _Fit(NamedTuple):
    recording: intake.TrainingStreams
    model: Model
    priced_rows: LabelledRows
    devices: list[HeldOutDevice]

    @property
    def accuracy(self) -> float:
        """On held-out rows, at the model's price."""
        curve = self.model.curve
        return float(np.interp(curve.best_price, curve.prices, curve.accuracy))


DEFAULTS = TrainOptions()
_MEMORY_GAIN, _LEAST_ROWS_FOR_MEMORY = 0.02, 500
"""Memory costs a device time and bytes, and a smaller gain on held-out rows may be luck."""
_DISCOVERY_BANDS, _ROWS_PER_BAND = 16, 32


@single_threaded()
def train(trace: Trace, options: TrainOptions = DEFAULTS) -> Model:
    """The same trace and options give the same model each time."""
    if options.onnx and options.devices:
        raise LociqError(
            "an ONNX model needs all the columns on one device; leave out --device or --onnx"
        )
    intake.check_labels(trace)
    class_weight = intake.class_weights(trace.classes, options.class_weights, options.alarms)
    may_rest = {
        column
        for glob in options.may_rest
        for column in matching_columns(trace.features, glob, f"--may-rest {glob}")
    }
    columns = split_columns(trace.features, options.devices) or {"": trace.features}
    trace = _narrowed(trace, {column for own in columns.values() for column in own})
    trace = evenly(trace)
    if has_few_rows():
        expect_rows(len(PRICES) * len(trace))
    period_s, window_rows = _window(trace, options)

    def streams(bands: int, summaries: Sequence[Summary] = ()) -> intake.TrainingStreams:
        readings = remembered(windowed(trace, window_rows, bands), summaries)
        return intake.training_streams(readings, period_s, class_weight)

    bands, is_free = options.bands or 0, not options.onnx and len(trace.classes) > 1
    if window_rows and options.bands is None and is_free:
        bands = choose_bands(lambda n: streams(n).labelled, window_rows, len(trace.features))
    recording = streams(bands)
    intake.warn_of_rare_classes(recording.labelled, trace.classes)
    onnx = None
    if options.onnx:
        from lociq.model.imported import Imported

        onnx = Imported.admit(options.onnx, recording.values.shape[1], trace.classes)

    def fit(summaries: Sequence[Summary]) -> _Fit:
        memory = memory_for(recording.values, summaries) if summaries else None
        specs = [
            RoleSpec(name, own, period_s, window_rows, bands, _timing_of(trace, own), memory)
            for name, own in columns.items()
        ]
        read = streams(bands, summaries) if summaries else recording
        return _Fit(read, *fit_classifiers(read.labelled, trace.classes, trace.features, specs))

    summaries = () if options.devices or options.onnx else options.memory
    best = fit(summaries or ())
    has_rows = len(recording.labelled.labels) >= _LEAST_ROWS_FOR_MEMORY
    if summaries is None and has_rows and best.accuracy < 1 - _MEMORY_GAIN:
        promising = promising_memory(lambda each: streams(bands, each).labelled, recording.labelled)
        if promising and (other := fit(promising)).accuracy > best.accuracy + _MEMORY_GAIN:
            best = other
    recording, model, priced_rows, devices = best
    model.notes["validation"]["held_out"] = recording.held_out
    is_held = trace.timing and not trace.timing.is_optional
    curve = without_waiting(model.curve) if is_held else model.curve
    model = replace(model, columns=trace.columns, curve=curve)
    model = with_input_checks(model, recording, options.false_alarms, may_rest)
    model = with_rival(model, recording.labelled)
    if onnx and options.onnx_at == "device":
        model = onnx.on_device(model, priced_rows)
    elif onnx:
        model = onnx.at_central(model, priced_rows, devices[0])
    elif is_free:
        model = with_rules_if_better(model, trace)
    return model


def with_discovered_states(trace: Trace, count: int | None, options: TrainOptions) -> Trace:
    """The trace, labelled by `discover` on the readings that these options would make of it."""
    from lociq.model.discovery import discover  # a second to import

    trace = evenly(trace)
    _, window_rows = _window(trace, options)
    bands = options.bands
    if bands is None:  # no labels can choose them yet
        room = MAX_FEATURES // len(trace.features) - len(WINDOW_STATISTICS)
        bands = max(min(window_rows // _ROWS_PER_BAND, _DISCOVERY_BANDS, room), 0)
    return discover(trace, count, window_rows, bands)


def _window(trace: Trace, options: TrainOptions) -> tuple[float, int]:
    """The time between two readings, and the rows in a window or 0."""
    period_s, rows = usual_period_s(trace), 0
    if options.window_s:
        rows = intake.rows_per_window(options.window_s, period_s, len(trace.features))
    if 2 * (options.bands or 0) > rows:
        raise LociqError(
            f"a window of {rows} rows has at most {rows // 2} bands; "
            "lower --bands, or lengthen --window"
        )
    return period_s * (rows or 1), rows


def _timing_of(trace: EvenTrace, columns: tuple[str, ...]) -> Timing | None:
    return trace.timing and trace.timing.only([trace.features.index(name) for name in columns])


def _narrowed(trace: Trace, wanted: set[str]) -> Trace:
    if len(wanted) == len(trace.features):
        return trace
    kept = np.isin(trace.features, list(wanted))
    features = tuple(name for name in trace.features if name in wanted)
    if isinstance(trace, EvenTrace):
        trace = replace(trace, timing=_timing_of(trace, features))
    return replace(trace, features=features, values=trace.values[:, kept])
