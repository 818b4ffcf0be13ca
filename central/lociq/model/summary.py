"""What `lociq train` prints: what it used, what it chose, and how well that validated."""

import numpy as np

from lociq.common.durations import format_duration
from lociq.inference.checks import column_importance
from lociq.inference.gaps import gap_s
from lociq.model.features import evenly
from lociq.model.hyperparameters import recipe_of
from lociq.model.input_checks import learned_durations
from lociq.model.model import Model
from lociq.model.novelty import ONE_STATE_FALSE_ALARMS
from lociq.model.rules import in_words
from lociq.protocol.limits import TOLERATED_IMPORTANCE
from lociq.protocol.timing import Habit, Timing
from lociq.traces.names import listed
from lociq.traces.trace import Trace

_MOST_CLASSES_SHOWN = 24


def summary(model: Model, trace: Trace) -> str:
    """`trace` is the one that `model` was trained on."""
    sections = [_used(model, trace), _chosen(model), _checks(model)]
    if len(model.classes) > 1 and not model.rules_text:
        sections += [_validated(model), _prices(model)]
    return "\n\n".join("\n".join(lines) for lines in sections)


def _used(model: Model, trace: Trace) -> list[str]:
    part = model.roles[0].part
    readings = f"windows of {part.window_rows} rows" if part.window_rows else "rows"
    if not part.window_rows and part.timing and not part.timing.is_optional:
        readings = "readings"
    if part.window_bands:
        width_hz = part.window_rows / part.period_s / 2 / part.window_bands
        readings += f" with {part.window_bands} spectral bands of {width_hz:.3g} Hz"
    lines = [
        f"Learned from {sum(model.notes['rows']):,} labelled {readings}, {model.period_s:g} s "
        f"apart, from {_count(len(trace.sources), 'source')}.",
        *(f"  {line}" for line in trace.describe()),
        f"  {_count(len(model.inputs), 'column')}: {listed(model.inputs)}",
    ]
    lines += _habits(model)
    reasons = trace.left_out | {n: "no device's" for n in trace.features if n not in model.inputs}
    for reason in dict.fromkeys(reasons.values()):
        names = [name for name, why in reasons.items() if why == reason]
        lines.append(f"  left out, as {reason}: {listed(names)}")
    if missing := int((~np.isfinite(evenly(trace).values)).sum()):
        lines.append(f"  {_count(missing, 'missing value')}")
    return lines


def _habits(model: Model) -> list[str]:
    by_habit: dict[str, list[str]] = {}
    for part in (role.part for role in model.roles):
        count = len(part.columns)
        timing = part.timing or Timing((Habit.REGULAR,) * count, (gap_s(part.period_s),) * count)
        for column, habit, hold_s in zip(part.columns, timing.habits, timing.hold_s, strict=True):
            words = f"sent regularly, and lost after {format_duration(hold_s)} of silence"
            words = "sent on change, and held in silence" if habit == Habit.ON_CHANGE else words
            by_habit.setdefault(words, []).append(column)
    lines = [f"  {words}: {listed(columns)}" for words, columns in by_habit.items()]
    if Habit.ON_CHANGE in timing.habits:
        lines.append(
            "    Such a sensor cannot be told from a dead one, unless its source says so or the "
            "agent has --stale-after."
        )
    if timing.burst_s:
        lines.append(f"  rows come in bursts: those within {timing.burst_s:g} s are one reading")
    return lines


def _chosen(model: Model) -> list[str]:
    if model.rules_text:
        return [
            f"A threshold with delays beat every learned model: {in_words(model)}.",
            "As a rules file:",
            *(f"  {line}" for line in model.rules_text.splitlines() if line),
        ]
    lines = []
    for role, alone in zip(model.roles, model.notes["validation"]["alone"], strict=True):
        title = f"Device {role.name}, weight {role.weight:.2f}, accuracy alone {alone:.3f}"
        recipe = recipe_of(model, role.name) if len(model.classes) > 1 else "the input checks alone"
        lines += [
            f"{title if role.name else 'Recipe'}: {recipe}",
            f"  a device downloads {len(role.part.blob) / 1000:,.1f} kB, once",
        ]
    if memory := model.roles[0].part.memory:
        lines.append(f"  remembers of each feature: {', '.join(map(str, memory.summaries))}")
    if onnx := model.notes.get("onnx"):
        lines.append(
            f"The ONNX model runs at the {onnx['at']}. It gets {onnx['accuracy']:.3f} of these "
            "rows right, which flatters it if it was trained on them."
        )
    return lines


def _checks(model: Model) -> list[str]:
    rate = model.notes.get("false_alarms")
    if len(model.classes) == 1:
        lines = [f"The only state is {model.classes[0]!r}. Readings unlike it are unknown."]
        rate = rate or ONE_STATE_FALSE_ALARMS
    elif model.rules_text:
        lines, rate = ["The input is checked for failed sensors."], None
    else:
        lines = ["Readings far from every state are unknown."]
    if rate:
        lines.append(f"  set for at most {100 * rate:g}% false alarms (--false-alarms)")
    parts = [role.part for role in model.roles]
    if essential := [
        column
        for part in parts
        for column, importance in zip(part.columns, column_importance(part), strict=True)
        if importance > TOLERATED_IMPORTANCE
    ]:
        lines.append(f"  a device has no state if one of these fails: {listed(essential)}")
    lines += [line for part in parts for line in learned_durations(part)]
    if intermittent := [
        part.columns[feature // part.features_per_column]
        for part in parts
        if part.sensor_limits
        for feature in np.flatnonzero(part.sensor_limits.intermittent)
    ]:
        lines.append(f"  these may come and go: {listed(list(dict.fromkeys(intermittent)))}")
    return lines


def _validated(model: Model) -> list[str]:
    validation, counts = model.notes["validation"], model.notes["rows"]
    guessing = max(counts) / sum(counts)
    lines = [
        f"Accuracy per reading on held-out {validation['held_out']}: "
        f"{validation['accuracy']:.3f} (always the commonest class: {guessing:.3f})",
        f"  {'class':<24}{'rows':>10}{'weight':>8}{'recall':>8}",
    ]
    weights = model.roles[0].part.codebook.class_weight
    table = list(zip(model.classes, counts, weights, validation["recall"], strict=True))
    if len(table) > _MOST_CLASSES_SHOWN:
        table = sorted(table, key=lambda row: row[-1] or 0)[:_MOST_CLASSES_SHOWN]
        lines[-1] += f"  (the {len(table)} worst)"
    for name, count, weight, recall in table:
        shown = "-" if recall is None else f"{recall:.3f}"
        lines.append(f"  {name!r:<24.24}{count:>10,}{weight:>8g}{shown:>8}")
    return lines


def _prices(model: Model) -> list[str]:
    curve = model.curve
    weighted = np.ptp(model.roles[0].part.codebook.class_weight) > 0
    lines = [
        "What a price buys under push (`lociq replay` counts the bytes):",
        f"  {'price':>8}{'frames per 1000 readings':>27}"
        f"{'weighted accuracy' if weighted else 'accuracy':>20}",
    ]
    for price in curve.best_price * 3.0 ** np.arange(5):
        frames, accuracy = (
            np.interp(np.log(price), np.log(curve.prices), measured)
            for measured in (curve.frames_per_reading, curve.accuracy)
        )
        if price <= curve.prices[-1]:
            lines.append(f"  {price:>8.3g}{1000 * frames:>27.1f}{accuracy:>20.3f}")
    lines[2] += "  with no budget"
    return lines


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
