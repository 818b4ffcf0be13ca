"""Which columns of numbers measure something. That shows only in all the files together."""

from collections.abc import Iterator, Sequence

import numpy as np

from lociq.common.arrays import Floats, Ints, Readings
from lociq.parsing.counters import CounterRate, is_counter, rate_column
from lociq.parsing.names import UNITS_S, position
from lociq.parsing.times import epoch_unit_s
from lociq.traces.trace import Trace

FEWEST_ROWS = 10
"""Fewer rows than this show nothing about their column."""
_MOST_JUDGED = 100_000
"""So many rows show whether a column follows the clock."""
_SPELLS = 0.4
"""Noise seldom correlates so well with its own past, even in 20 rows."""
_SAME_STORY = 0.9
"""A rate that correlates so well with a feature, as an energy's does with the power, adds noise."""


def why_no_feature(values: Floats, trace: Trace) -> str | None:
    """Row numbers and clocks tell the order of a recording, and a model would learn just that."""
    known = np.isfinite(values)
    if np.count_nonzero(known) < FEWEST_ROWS:
        return None if known.any() else "empty"
    rows = np.flatnonzero(known)[:_MOST_JUDGED]
    values, steps = values[rows], np.diff(values[rows])
    # A count may start again with each recording, and skip rows that were lost or filtered out.
    if (steps == 1).mean() > 0.6 and np.isin(steps, (1, 2, 3)).mean() > 0.9 and steps.all():
        return "a row number"
    unit_s, times_s = epoch_unit_s(values.min()), trace.times_s[rows]
    if unit_s and np.median(np.abs(values * unit_s - times_s)) < 7 * UNITS_S["d"]:
        return "a time"
    return "a time" if not trace.pace_is_guessed and _keeps_time(steps, np.diff(times_s)) else None


def _keeps_time(steps: Floats, elapsed_s: Floats) -> bool:
    """Whether a column gains what the clock gains, to within one of its own ticks."""
    counted = (elapsed_s > 0) & (steps >= 0)
    ticks = steps[counted & (steps > 0)]
    if len(ticks) < max(3, FEWEST_ROWS * int(np.sum((elapsed_s > 0) & (steps < 0)))):
        return False
    gained, passed_s, tick = steps[counted].cumsum(), elapsed_s[counted].cumsum(), np.median(ticks)
    return any(
        np.abs(gained * unit_s - passed_s).max() <= max(tick * unit_s, passed_s[-1] / 200)
        for unit_s in UNITS_S.values()
    )


def with_measurements_only(trace: Trace) -> Trace:
    columns = dict(zip(trace.features, trace.values.T, strict=True))
    return trace.with_features(*measurements_among(columns, trace))


def measurements_among(
    columns: dict[str, Floats], trace: Trace, asked: Sequence[str] = ()
) -> tuple[dict[str, Floats], dict[str, str]]:
    """Leave out constants and counters, with the reason, unless `asked` for. A counter's rate takes
    its place if it tells something that no other column does."""
    groups = trace.rows_by_source()
    kept, rates, left_out = {}, {}, {}
    for name, values in columns.items():
        runs = [own[np.isfinite(own)] for own in (values[rows] for rows in groups)]
        if position(name, asked) is not None or sum(map(len, runs)) < FEWEST_ROWS:
            kept[name] = values
        elif np.ptp(np.concatenate(runs)) == 0:
            left_out[name] = "constant"
        elif not is_counter(runs):
            kept[name] = values
        elif _varies(rate := rate_of(values, trace.times_s, groups)):
            left_out[name], rates[rate_column(name)] = "a counter", rate
        elif sum(np.sum(np.diff(run) < 0) for run in runs) >= FEWEST_ROWS:
            kept[name] = values  # a phase, such as the time of day, which does not date a row
        else:
            left_out[name] = "a counter"
    order = np.concatenate(groups)
    for name, rate in rates.items():
        if name not in kept and _adds_news(rate[order], [v[order] for v in kept.values()]):
            kept[name] = rate
    if not kept:  # a machine that was off throughout still has its power
        kept = {name: values for name, values in columns.items() if left_out[name] == "constant"}
    return kept, {name: why for name, why in left_out.items() if name not in kept}


def rate_of(counter: Floats | Readings, times_s: Floats, groups: list[Ints]) -> Floats:
    """`groups` are each source's rows, in time order."""
    rates = np.empty(len(counter))
    for rows in groups:
        rates[rows] = list(map(CounterRate().after, counter[rows].tolist(), times_s[rows].tolist()))
    return rates


def _varies(rate: Floats) -> bool:
    known = rate[np.isfinite(rate)]
    return bool(len(known) and known.std() > 0.01 * known.mean())


def _adds_news(rate: Floats, others: list[Floats]) -> bool:
    """Whether a rate has spells of high and low, unlike noise, that no other column shows."""
    has_spells = any(_correlation(one[1:], one[:-1]) > _SPELLS for (one,) in _smoothed(rate))
    pairs = (pair for other in others for pair in _smoothed(rate, other))
    return not others or (has_spells and all(_correlation(*pair) < _SAME_STORY for pair in pairs))


def _smoothed(*columns: Floats) -> Iterator[Floats]:
    """As they are, and then over ever longer stretches: a coarse counter gains in few rows."""
    rows = np.stack(columns)
    rows = rows[:, np.isfinite(rows).all(axis=0)]
    while rows.shape[1] >= 2 * FEWEST_ROWS:
        yield rows
        rows = rows[:, : rows.shape[1] // 4 * 4].reshape(len(rows), -1, 4) @ np.ones(4)


def _correlation(one: Floats, other: Floats) -> float:
    return float(np.corrcoef(one, other)[0, 1]) if np.ptp(one) and np.ptp(other) else 0.0
