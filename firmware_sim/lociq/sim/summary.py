"""A replay's outcome as text."""

from collections.abc import Iterator
from typing import Any

from lociq.budget.limit import format_bytes
from lociq.common.durations import format_duration
from lociq.sim.outcome import Outcome
from lociq.sim.scores import Detection, FaultDetection

MOST_STATES = 6
"""Past this, their hours are left to `--json` and the report."""


def describe(outcome: Outcome) -> str:
    lines = [line for line in _lines(outcome) if line[1]]
    width = max(len(name) for name, _ in lines)
    return "\n".join(f"{name:<{width}}  {text}" for name, text in lines)


def format_hours(hours: float) -> str:
    return f"{hours:,.1f} h" if hours >= 2 else format_duration(3600 * hours)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _lines(outcome: Outcome) -> Iterator[tuple[str, str]]:
    bill, month, readings = outcome.bill, outcome.month, outcome.readings
    yield "readings", f"{readings:,} from {counted(outcome.devices, 'device')}"
    if outcome.accuracy is None:
        yield "accuracy", "unknown: the trace has no labels"
    else:
        yield "accuracy", f"{outcome.accuracy:.3f} (balanced {outcome.balanced_accuracy:.3f})"
    if faults := outcome.fault_detection():
        yield "faults", describe_faults(faults)
    else:
        yield "changes", _changes(outcome.detection())
        if len(outcome.classes) <= MOST_STATES:
            for number, (state, totals) in enumerate(outcome.totals().items()):
                yield "" if number else "states", f"{state}: {_totals(totals)}"
    data = f"{format_bytes(bill.data_bytes)} in {counted(bill.messages, 'message')}"
    yield "data", f"{bill.data_bytes / readings:.2f} B/reading ({data})"
    upkeep = (
        f"{format_bytes(bill.upkeep_bytes)}, of which models {format_bytes(bill.download_bytes)}"
    )
    yield "upkeep", f"{bill.upkeep_bytes / readings:.2f} B/reading ({upkeep})"
    whose = "for the site's link" if len(outcome.bills) < outcome.devices else "per device"
    pace = f"{whose} at this pace (of which upkeep {format_bytes(month.upkeep_bytes)})"
    yield "a month", f"{format_bytes(sum(month))} {pace}, once it has joined"
    if len(outcome.bills) > 1:
        yield "", f"{format_bytes(sum(outcome.busiest_month))} for the busiest"
    for name, extra in outcome.extras.items():
        if isinstance(extra, dict) and "headline" in extra:
            yield name, extra["headline"]


def _totals(totals: dict[str, Any]) -> str:
    told = f"{format_hours(totals['hours'])} in {counted(totals['starts'], 'start')}"
    if totals["true_hours"] is None:
        return told
    return f"{told}; truly {format_hours(totals['true_hours'])} in {totals['true_starts']:,}"


def _changes(found: Detection) -> str:
    if not found.changes:
        return ""
    seen = f"{found.changes - found.missed:,} of {found.changes:,} seen{_delay(found)}"
    return f"{seen}; {found.false_changes:,} false ({found.false_changes_per_day:,.2f} a day)"


def describe_faults(found: FaultDetection) -> str:
    parts = [f"{found.found:,} of {found.faults:,} found{_delay(found)}"] * bool(found.faults)
    if found.false_alarms_per_day is not None:
        parts.append(
            f"{counted(found.false_alarms, 'false alarm')} ({found.false_alarms_per_day:,.2f} "
            f"a day, for {found.false_alarm_share:.1%} of the healthy time)"
        )
    return "; ".join(parts)


def _delay(found: Detection | FaultDetection) -> str:
    delay_s = found.median_delay_s
    return "" if delay_s is None else f", with a median delay of {format_duration(delay_s)}"
