"""Working with a model of rules: making one, changing its thresholds, and saying what it does."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lociq.common.durations import format_duration
from lociq.common.errors import LociqError
from lociq.model.model import RULES_CURVE, Model, Role
from lociq.model.model import parse_rules as parse_rules
from lociq.model.rules_file import (
    ColumnTest,
    RulesFile,
    StateEntry,
    nearest,
    number,
    plain,
    write_rules,
)
from lociq.model.rules_part import bare_part, with_states
from lociq.parsing.selection import absent
from lociq.protocol.rules import pack_thresholds


class Threshold(NamedTuple):
    state: str
    column: str
    side: str
    """`above` or `below`."""
    value: float


def with_rules(model: Model, states: list[StateEntry]) -> Model:
    """These rules in place of a trained model's classifier, with its timing and sensor checks."""
    old = model.roles[0].part
    states = [state._replace(is_alarm=state.name in model.alarms) for state in states]
    part = with_states(states, bare_part(old.columns, old.period_s), classes=old.classes)
    assert old.sensor_limits
    assert part.sensor_limits
    is_read = np.isin(old.columns, [test.column for state in states for test in state.when])
    limits = replace(old.sensor_limits, importance=part.sensor_limits.importance * is_read)
    part = replace(part, timing=old.timing, sensor_limits=limits)
    notes = model.notes | {"rules": write_rules(states)}
    arrays = model.arrays | {"sample.values": model.arrays["sample.values"][:, : len(old.columns)]}
    return replace(model, roles=(Role("", part),), curve=RULES_CURVE, notes=notes, arrays=arrays)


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
    text = plain(text)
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
