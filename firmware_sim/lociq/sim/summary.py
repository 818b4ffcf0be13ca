"""A replay's outcome as text and as a table of decisions."""

import csv
from pathlib import Path

from lociq.budget.limit import format_bytes
from lociq.common.spreadsheet import inert
from lociq.sim.detection import Detection
from lociq.sim.outcome import NO_STATE, Outcome


def describe(outcome: Outcome) -> str:
    facts, bill = outcome.summary(), outcome.bill
    accuracy = "unknown: the trace has no labels"
    if facts["accuracy"] is not None:
        accuracy = f"{facts['accuracy']:.3f} (balanced {facts['balanced_accuracy']:.3f})"
    plural = "s" * (outcome.devices > 1)
    lines = {
        "readings": f"{outcome.readings:,} from {outcome.devices:,} device{plural}",
        "accuracy": accuracy,
        "changes": _changes(Detection(**facts["detection"])),
        "data": f"{facts['data_bytes_per_reading']:.2f} B/reading "
        f"({format_bytes(bill.data_bytes)} in {bill.messages:,} messages)",
        "upkeep": f"{facts['upkeep_bytes_per_reading']:.2f} B/reading "
        f"({format_bytes(bill.upkeep_bytes)}, of which models {format_bytes(bill.download_bytes)})",
    }
    if month := outcome.month:
        lines["a month"] = (
            f"{format_bytes(sum(month))} per device at this pace "
            f"(of which upkeep {format_bytes(month.upkeep_bytes)}), once it has joined"
        )
    for name, extra in outcome.extras.items():
        if isinstance(extra, dict) and "headline" in extra:
            lines[name] = extra["headline"]
    width = max(map(len, lines))
    return "\n".join(f"{name:<{width}}  {text}" for name, text in lines.items() if text)


def format_duration(seconds: float) -> str:
    for unit, length_s in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length_s:
            return f"{round(seconds / length_s, 1):g}{unit}"
    return f"{seconds:.3g}s"


def _changes(found: Detection) -> str:
    if not found.changes:
        return ""
    seen = f"{found.changes - found.missed:,} of {found.changes:,} seen"
    if found.median_delay_s is not None:
        seen += f", with a median delay of {format_duration(found.median_delay_s)}"
    return f"{seen}; {found.false_changes:,} false"


def write_decisions(outcome: Outcome, path: Path) -> None:
    """State and confidence are empty where the central showed none."""
    trace = outcome.trace
    sources = [inert(name) for name in trace.sources]
    states = [inert(name) for name in outcome.classes]
    times = trace.times_s if trace.time_texts is None else trace.time_texts
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["time", "source", "state", "confidence"])
        for time, source, state, confidence in zip(
            times, trace.source, outcome.states, outcome.confidences, strict=True
        ):
            belief = ("", "") if state == NO_STATE else (states[state], f"{confidence:.3f}")
            table.writerow([inert(str(time)), sources[source], *belief])
