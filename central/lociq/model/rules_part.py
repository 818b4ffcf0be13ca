"""A rules file's states, compiled into what a device downloads."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lociq.model.rules_file import StateEntry
from lociq.protocol.codebook import ALARM_WEIGHT, IMPOSSIBLE, Codebook
from lociq.protocol.limits import SensorLimits
from lociq.protocol.part import LEARNED, DevicePart
from lociq.protocol.rules import Comparison, Rule, Rules
from lociq.protocol.timing import Habit, Timing

_PERIOD_S = 10.0
"""Of ticks. Rules run on the rows' own times, so this paces only the input checks."""
_BURST_S = 0.05
"""Columns that come in separate messages are compared together."""


def untrained_part(states: list[StateEntry]) -> DevicePart:
    columns = tuple(dict.fromkeys(test.column for state in states for test in state.when))
    count = len(columns)
    timing = Timing((Habit.UNKNOWN,) * count, (60.0,) * count, _BURST_S if count > 1 else 0.0)
    return replace(with_states(states, bare_part(columns, _PERIOD_S)), timing=timing)


def bare_part(columns: tuple[str, ...], period_s: float) -> DevicePart:
    return DevicePart(columns, ("",), carrier(len(columns), [1]), period_s)


def with_states(
    states: list[StateEntry],
    base: DevicePart,
    learned_price: float = 0.0,
    classes: tuple[str, ...] = (),
) -> DevicePart:
    """Rules on the features of `base`. With a price, they add to its states."""
    weights = dict.fromkeys(classes, 1.0)
    if learned_price:
        weights = dict(zip(base.classes, base.codebook.class_weight.tolist(), strict=True))
        followed = {state.after for state in states}
        # A state that follows another yields to that one, and to alarms.
        urgent = [StateEntry(n) for n, weight in weights.items() if n in followed or weight > 1]
        first = next((at for at, state in enumerate(states) if state.after), len(states))
        states = [*states[:first], *urgent, *states[first:], *map(StateEntry, base.classes)]
    for state in states:
        weights[state.name] = max(weights.get(state.name, 1.0), ALARM_WEIGHT * state.is_alarm)
    classes, rules = tuple(weights), []
    comparisons: list[Comparison] = []
    for state in states:
        start = len(comparisons)
        for column, side, value, hysteresis in state.when:
            feature = base.features.index(column)
            comparisons.append(Comparison(feature, side == "above", value, hysteresis))
        when, after = tuple(range(start, len(comparisons))), state.after
        delays_s = state.delay_on_s, state.delay_off_s
        follows = (classes.index(after) if after else None), state.lasts_s
        rules.append(Rule(classes.index(state.name), when, *delays_s, *follows))
    return replace(
        base,
        classes=classes,
        codebook=carrier(base.codebook.features, list(weights.values())),
        attachments={LEARNED: base.blob} if learned_price else {},
        patience=None,
        sensor_limits=SensorLimits.missing_only(base.base_features),
        novelty_limits=None,
        rules=Rules(tuple(rules), tuple(comparisons), learned_price),
    )


def carrier(features: int, class_weight: Sequence[float]) -> Codebook:
    """A codebook of one component, whose bin is the first feature and stands for that class."""
    classes = len(class_weight)
    cuts = max(classes - 1, 1)
    is_own = np.eye(1 << cuts.bit_length(), classes, dtype=bool)
    return Codebook(
        roots=np.zeros(features, np.uint8),
        center=np.zeros(features, np.float32),
        gain=np.ones(features, np.float32),
        projection=np.eye(features, 1, dtype=np.int16),
        cut_count=np.array([cuts], np.uint8),
        cut_axis=np.zeros(cuts, np.uint16),
        cut_at=np.arange(cuts, dtype=np.float32) + 0.5,
        cut_step=np.ones(cuts, np.uint8),
        log_likelihood=np.where(is_own, 0, IMPOSSIBLE).astype(np.int16)[None],
        log_prior=np.zeros(classes, np.int16),
        class_weight=np.array(class_weight, np.float32),
    )
