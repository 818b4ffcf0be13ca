"""Giving each role of a model its learned input checks."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from lociq.common.arrays import Floats, Readings
from lociq.common.durations import format_duration
from lociq.inference.check_tables import LASTING_FACTOR, lay_out_novelty
from lociq.inference.checks import longest_stretches_s
from lociq.inference.checks_numpy import levels_and_residuals, signals
from lociq.model.features import feature_mask
from lociq.model.folds import LabelledRows
from lociq.model.intake import TrainingStreams
from lociq.model.margins import is_logarithmic, ladder
from lociq.model.model import Model
from lociq.model.novelty import fit_novelty_limits
from lociq.model.sensors import fit_sensor_limits, for_health, idle_loads, measure_importance
from lociq.protocol.conditions import Reason
from lociq.protocol.limits import ANYWHERE, NoveltyLimits, SensorLimits
from lociq.protocol.part import DevicePart
from lociq.protocol.timing import Habit
from lociq.traces.trace import UNLABELLED

_PLUG_COLUMNS = 4
_UNFAMILIAR_LOADS, _FAILED_LOADS = 2.5, 15
"""Times the greatest in training. A fridge's defrost heater draws six times its compressor."""
_FAMILIAR_SHARE, _HEADROOM = 0.98, 0.5
"""Limits are widened for this share of the rows, and by this share of the rows' spread beyond."""


def with_input_checks(
    model: Model, streams: TrainingStreams, false_alarms: float | None, may_rest: Collection[str]
) -> Model:
    roles = []
    for role in model.roles:
        part = role.part
        mask = feature_mask(model.inputs, part.columns, streams.values.shape[1])
        rows, recorded = streams.labelled.only(mask), streams.values[:, mask]
        base = part.base_features
        importance = measure_importance(
            part.codebook, rows.values, rows.labels, len(part.columns), recorded.shape[1] // base
        )
        recorded = recorded[:, :base]  # without the memory
        rows = replace(rows, values=recorded[streams.has_label])  # with their missing values
        resting = np.isin(part.columns, list(may_rest)).repeat(part.features_per_column)
        habits = part.timing.habits if part.timing else [Habit.REGULAR] * len(part.columns)
        on_change = np.equal(habits, Habit.ON_CHANGE).repeat(part.features_per_column)
        labels = np.full(len(recorded), UNLABELLED)
        labels[streams.has_label] = rows.labels
        sensors = fit_sensor_limits(
            recorded, streams.stream, labels, rows.classes, importance, resting | on_change
        )
        if rows.classes == 1:
            is_level = np.arange(len(resting)) % part.features_per_column == 0
            sensors = for_health(sensors, rows.values, rows.stream, is_level & ~resting)
        novelty = fit_novelty_limits(rows, false_alarms)
        if rows.classes > 1 and false_alarms is None and base <= _PLUG_COLUMNS:
            sensors, novelty = _for_other_units(sensors, novelty, rows)
        part = replace(part, sensor_limits=sensors, novelty_limits=novelty)
        idles = idle_loads(rows.values, rows.labels, rows.classes)[rows.labels]
        if rows.classes > 1 and false_alarms is None and idles.any():  # it may be switched off
            part = widened(part, np.where(idles, 0, rows.values)[idles.any(axis=1)])
        roles.append(replace(role, part=part))
    return replace(model, roles=tuple(roles), notes=model.notes | {"false_alarms": false_alarms})


def _for_other_units(
    sensors: SensorLimits, novelty: NoveltyLimits, rows: LabelledRows
) -> tuple[SensorLimits, NoveltyLimits]:
    """The next unit of a machine draws another power, and may hold any draw on standby."""
    high, rests = sensors.high.copy(), sensors.rests.copy()
    weight, limit = novelty.weight.copy(), novelty.limit.copy()
    for own, column in enumerate(rows.values.T):
        labels, column = rows.labels[np.isfinite(column)], column[np.isfinite(column)]
        if len(column) and is_logarithmic(column, labels):
            top = column.max()
            high[own], weight[own] = max(high[own], _FAILED_LOADS * top), 0
            limit[own] = (_UNFAMILIAR_LOADS * top - novelty.center[own]) * novelty.gain[own]
            rests[ladder(column, labels)[0], own] = ANYWHERE
    return replace(sensors, high=high, rests=rests), replace(novelty, weight=weight, limit=limit)


def widened(part: DevicePart, rows: Readings) -> DevicePart:
    """With limits that take these readings as sound and familiar. They need not be consecutive."""
    values = np.where(np.isfinite(rows), rows, np.nan).astype(np.float64)[:, : part.base_features]
    sensors, novelty = part.sensor_limits, part.novelty_limits
    assert sensors
    low, high = -_raised(-sensors.low, -values), _raised(sensors.high, values)
    if novelty:
        tables, _ = lay_out_novelty(novelty)
        current = levels_and_residuals(values, tables)
        found = signals(current, np.full_like(current, np.nan), tables)
        novelty = replace(novelty, limit=_raised(novelty.limit, found))
    return replace(part, sensor_limits=replace(sensors, low=low, high=high), novelty_limits=novelty)


def _raised(limit: Readings, columns: Floats) -> Readings:
    raised = limit.copy()
    for j in np.flatnonzero((columns > limit).any(axis=0)):
        known = columns[~np.isnan(columns[:, j]), j]
        middle, top = np.quantile(known, [0.5, _FAMILIAR_SHARE], method="higher")
        raised[j] = max(limit[j], top + _HEADROOM * max(top - middle, top - limit[j]))
    return raised


def learned_durations(part: DevicePart) -> list[str]:
    """Lines for `lociq train` to print."""
    return [
        f"  {part.columns[column]} was {'low' if reason == Reason.LOW_TOO_LONG else 'high'} for "
        f"{format_duration(longest_s)} at most; {format_duration(LASTING_FACTOR * longest_s)} "
        "will be unknown"
        for (column, reason), longest_s in sorted(longest_stretches_s(part).items())
    ]
