"""Rules as a model: one that needs no training, or that adds states to a learned one's."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from charset_normalizer import from_bytes

from lociq.common.durations import format_duration
from lociq.common.errors import LociqError
from lociq.model.intake import ALARM_WEIGHT
from lociq.model.model import Model, PriceCurve, Role
from lociq.model.rules_file import (
    MAX_BYTES,
    ColumnTest,
    RulesFile,
    StateEntry,
    nearest,
    number,
    write_rules,
)
from lociq.parsing.selection import absent
from lociq.protocol.codebook import IMPOSSIBLE, Codebook
from lociq.protocol.limits import SensorLimits
from lociq.protocol.part import LEARNED, DevicePart
from lociq.protocol.rules import Comparison, Rule, Rules, pack_thresholds
from lociq.protocol.timing import Habit, Timing

PERIOD_S = 10.0
"""Of ticks. Rules run on the rows' own times, so this paces only the input checks."""
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_BURST_S = 0.05
"""Columns that come in separate messages are compared together."""
_CURVE = PriceCurve(np.array([0.01]), np.array([0.01]), np.ones(1), 0.01)
"""Rules have no price: their delays do its work."""


class Threshold(NamedTuple):
    state: str
    column: str
    side: str
    """`above` or `below`."""
    value: float


def read_rules(content: bytes, folder: Path) -> Model:
    text = from_bytes(content[: MAX_BYTES * 4], cp_isolation=_ENCODINGS, threshold=1.0).best()
    return parse_rules(str(text or ""), folder)


def parse_rules(text: str, base: Path | Model | None = None) -> Model:
    """`base` is the folder of the file, for its key `model`, or a model of the same file."""
    file = RulesFile(text)
    if file.model_path is None:
        states = file.states()
        columns = tuple(dict.fromkeys(each.column for state in states for each in state.when))
        habits, burst_s = (Habit.UNKNOWN,) * len(columns), _BURST_S * (len(columns) > 1)
        timing = Timing(habits, (60.0,) * len(columns), burst_s)
        part = _part(states, DevicePart(columns, ("",), _carrier(len(columns), [1]), PERIOD_S))
        return Model(
            (Role("", replace(part, timing=timing)),), _CURVE, columns, notes={"rules": text}
        )
    if isinstance(base, Path):
        base = _learned_model(file, base / file.model_path)
    elif base is None:
        raise file.error(("model",), "rules with a `model` must be opened as a file, beside it")
    own = base.roles[0].part
    learned, price = own.learned or own, own.rules.learned_price if own.rules else None
    part = _part(file.states(learned), learned, price or base.curve.best_price)
    return Model((Role("", part),), _CURVE, base.inputs, base.columns, {"rules": text})


def with_rules(model: Model, states: list[StateEntry]) -> Model:
    """These rules in place of a trained model's classifier, with its timing and sensor checks."""
    old = model.roles[0].part
    states = [state._replace(is_alarm=state.name in model.alarms) for state in states]
    plain = DevicePart(old.columns, ("",), _carrier(len(old.columns), [1]), old.period_s)
    part = _part(states, plain, classes=old.classes)
    assert old.sensor_limits
    assert part.sensor_limits
    is_read = np.isin(old.columns, [test.column for state in states for test in state.when])
    limits = replace(old.sensor_limits, importance=part.sensor_limits.importance * is_read)
    part = replace(part, timing=old.timing, sensor_limits=limits)
    notes = model.notes | {"rules": write_rules(states)}
    arrays = model.arrays | {"sample.values": model.arrays["sample.values"][:, : len(old.columns)]}
    return replace(model, roles=(Role("", part),), curve=_CURVE, notes=notes, arrays=arrays)


def _learned_model(file: RulesFile, path: Path) -> Model:
    try:
        model = Model.load(path, may_be_rules=False)
    except (LociqError, OSError) as error:
        raise file.error(("model",), f"the model does not open ({error})") from error
    part = model.roles[0].part
    if model.fused or "onnx" in model.notes or part.attachments:
        raise file.error(("model",), "rules cannot add to a group's, a cascade's or an ONNX model")
    if part.rules:
        raise file.error(
            ("model",),
            f"{path.name} is rules itself; add your states to these:\n{model.rules_text}",
        )
    return model


def _part(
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
        codebook=_carrier(base.codebook.features, list(weights.values())),
        attachments={LEARNED: base.blob} if learned_price else {},
        patience=None,
        sensor_limits=SensorLimits.missing_only(base.base_features),
        novelty_limits=None,
        rules=Rules(tuple(rules), tuple(comparisons), learned_price),
    )


def _carrier(features: int, class_weight: Sequence[float]) -> Codebook:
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


def thresholds(model: Model) -> list[Threshold]:
    """In the order of the file. A learned model has none."""
    part = model.roles[0].part
    return [
        Threshold(
            part.classes[rule.state], part.features[feature], ("below", "above")[above], value
        )
        for rules in filter(None, [part.rules])
        for rule in rules.rules
        for feature, above, value, _ in (rules.comparisons[index] for index in rule.when)
    ]


def own_thresholds(model: Model, values: Mapping[tuple[str, str, str], float]) -> bytes:
    """The `Calibrate` blob that gives one device these, by state, column and side."""
    text, known = model.rules_text, [each[:3] for each in thresholds(model)]
    for key, value in values.items():
        text = with_threshold(text, *key, value)
    parse_rules(text, model)  # no state may become impossible
    return pack_thresholds({known.index(key): value for key, value in values.items()})


def with_threshold(text: str, state: str, column: str, side: str, value: float) -> str:
    """The same file, comments and all, with one number changed."""
    file, lines = RulesFile(text), text.split("\n")
    if path := file.path_of(state, column, side):
        at, wanted = file.line_of(path) - 1, float(f"{number(value):.7g}")
        expected = tomllib.loads(text)
        file.table_at(expected, path[:-1])[side] = wanted
        for found in re.finditer(r"(?<==)\s*[-+.\w]+", line := lines[at]):
            lines[at] = f"{line[: found.start()]} {wanted:.7g}{line[found.end() :]}"
            if tomllib.loads("\n".join(lines)) == expected:
                return "\n".join(lines)
    raise LociqError(f"the rules have no threshold `{side}` on {column!r} for the state {state!r}")


def simple_rules(
    column: str, threshold: float, delay_on_s: float = 0, delay_off_s: float = 0
) -> str:
    when = (ColumnTest(column, "above", threshold),)
    return write_rules([StateEntry("running", when, delay_on_s, delay_off_s), StateEntry("off")])


def missing_columns(model: Model, columns: Sequence[str]) -> str:
    """Why the rules cannot run on an input with these columns. Empty if they can."""
    if not (model.rules_text and (lacking := absent(model.inputs, columns))):
        return ""
    file, cause = RulesFile(model.rules_text), f"there is no column {lacking[0]!r}"
    path = file.path_of(None, lacking[0], None) or ("model",)
    return str(file.error(path, f"{cause}; {nearest(lacking[0], columns, 'the input has')}"))


def in_words(model: Model) -> str:
    """Such as: running while power is above 10, through breaks of under 10 min; otherwise off."""
    clauses, part = [], model.roles[0].part
    for state in RulesFile(model.rules_text).states(part.learned):
        limits = " and ".join(f"{e.column} is {e.side} {e.value:g}" for e in state.when)
        details = {
            f" after {state.after}": state.after,
            f" for {format_duration(state.lasts_s or 0)}": state.lasts_s,
            f" while {limits}": limits,
            f", once that has held for {format_duration(state.delay_on_s)}": state.delay_on_s,
            f", through breaks of under {format_duration(state.delay_off_s)}": state.delay_off_s,
        }
        said = "".join(words for words, applies in details.items() if applies)
        clauses.append(state.name + said if said or part.learned else f"otherwise {state.name}")
    return "; ".join(clauses)
