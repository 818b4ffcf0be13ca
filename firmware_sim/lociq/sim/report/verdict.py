"""Should one use lociq at all, and on which SIM plan? The answer, in plain sentences.

Every cost here is a whole month of one source, or of a site, data and upkeep together.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from lociq.budget.limit import format_bytes
from lociq.common.durations import format_duration
from lociq.sim.cautions import FEW_LABELS
from lociq.sim.outcome import Outcome
from lociq.sim.points import Point
from lociq.sim.report.comparison import Comparison, LinkComparison
from lociq.sim.report.player import PUSH, SAME_ACCURACY
from lociq.sim.summary import describe_faults

SAME_COST = 1.25
"""Costs within this factor of each other are level."""

Winner = Literal["lociq", "rival", "tie", "unknown"]


class ReportVerdict(NamedTuple):
    winner: Winner
    headline: str
    reasons: list[str]
    plans: dict[str, dict[str, float]]
    """A `SimPlan` by link."""


def judge(comparison: Comparison, played: Outcome) -> ReportVerdict:
    link, reasons = comparison.own, [*_plans(comparison), *filter(None, [comparison.refusal])]
    limit = "within the budget" if link.capped else "for no more bytes"
    winner: Winner = "unknown"
    if faults := played.fault_detection():
        headline = f"As a model of health: {describe_faults(faults)}."
    elif played.accuracy is None:
        headline = "The trace has no labels, so only its bytes and hours are known."
    elif not link.outcome.bill.messages:
        headline = "No device ever sent a state; check the trace's values."
    elif (labelled_rows := played.playlist.labelled_rows) < FEW_LABELS:
        headline = f"Only {labelled_rows} rows have labels: too few to name a winner."
    elif not link.rivals:
        headline = "This model holds no rival to compare it with."
    else:
        winner, headline, rival = contest(link.ours, link.rivals, limit)
        reasons += [*_standings(link, rival, limit), *_advice(link, comparison.model.fused)]
        for other in comparison.links[1:]:
            if other.ours.fits and other.ours.accuracy > link.ours.accuracy + SAME_ACCURACY:
                name = other.options.link_title
                reasons.append(f"{name} does better: there lociq gets {_score(other.ours)}.")
    if np.ptp(comparison.model.roles[0].part.codebook.class_weight):
        reasons.append(
            "This model weights its classes, and so gives up plain accuracy on purpose: "
            "go by the recall per class."
        )
    plans: dict[str, dict[str, float]] = {
        each.options.link: each.plan._asdict() for each in comparison.links
    }
    return ReportVerdict(winner, headline, [*reasons, *played.extras["cautions"]], plans)


def contest(ours: Point, rivals: list[Point], limit: str) -> tuple[Winner, str, Point]:
    """The winner, a headline, and the rival that settles it. `limit` says what fitting means."""
    useful = [point for point in rivals if point.serves]
    within, match = _best_fitting(useful), cheapest_match(useful, ours.accuracy)
    top = max(rivals, key=lambda point: (point.accuracy, -point.month_bytes))
    if within and within.accuracy > ours.accuracy + SAME_ACCURACY:
        return "rival", f"A rival wins: {within.title} is more accurate {limit}.", within
    if not (ours.serves and ours.fits):
        if within:
            return "rival", f"A rival wins: {within.title} is of use {limit}.", within
        why = f"gets {_quality(ours)}" if ours.fits else "cannot tell its states at that pace"
        where = "at any cost" if not useful else limit.replace("no more", "so few")
        return "unknown", f"Nothing serves: lociq {why}, and no rival is of use {where}.", top
    if not match:
        return "lociq", "lociq wins: no rival is as accurate at any cost.", top
    factor = match.month_bytes / ours.month_bytes
    if factor < 1 / SAME_COST:
        return "rival", f"A rival wins: {match.title} is as accurate for fewer bytes.", match
    if factor <= SAME_COST:
        return "tie", f"It is a tie: {match.title} does as well for about the same bill.", match
    return "lociq", f"lociq wins: a rival needs {factor:,.1f} times the bytes to match it.", match


def cheapest_match(points: Iterable[Point], accuracy: float) -> Point | None:
    level = (point for point in points if point.accuracy >= accuracy - SAME_ACCURACY)
    return min(level, key=lambda point: (point.month_bytes, -point.accuracy), default=None)


def cheaper_setting(ours: Point, pushes: list[Point]) -> Point | None:
    """A setting that is as accurate for clearly less. One alone may be luck, so every dearer
    setting up to ours must be as accurate too, and so must the next cheaper one."""
    level = []
    for point in sorted(pushes, key=lambda point: -point.month_bytes):
        if point.month_bytes < ours.month_bytes:
            if point.accuracy < ours.accuracy - SAME_ACCURACY:
                break
            level.append(point)
    found = level[-2] if len(level) > 1 else None
    return found if found and found.month_bytes * SAME_COST < ours.month_bytes else None


def dearer_setting(ours: Point, pushes: list[Point]) -> Point | None:
    """A setting that is more accurate, as far as its neighbour in cost bears that out."""
    dearer = [point for point in pushes if point.month_bytes > ours.month_bytes]
    dearer.sort(key=lambda point: point.month_bytes)
    borne_out = [min(pair, key=lambda p: p.accuracy) for pair in pairwise(dearer)]
    found = cheapest_match(borne_out, max((point.accuracy for point in borne_out), default=1))
    return found if found and found.accuracy > ours.accuracy + SAME_ACCURACY else None


def _plans(comparison: Comparison) -> Iterator[str]:
    own = comparison.own
    is_site, is_fleet = own.options.site, len(own.outcome.bills) > 1
    parts = [
        f"{format_bytes(link.plan.busiest_month_bytes)} a month over {link.options.link_title}, "
        f"which a plan of {format_bytes(link.plan.plan_bytes)} holds"
        for link in comparison.links
        if link.ours.fits
    ]
    if parts:
        who = "The site" if is_site else "The busiest device" if is_fleet else "A device"
        yield f"{who} needs {'; or '.join(parts)}."
    for link in comparison.links:
        if smaller := link.smaller_plan:
            yield (
                f"A smaller plan is as accurate over {link.options.link_title}: {smaller.flags} "
                f"gets {smaller.accuracy:.1%} right{_rarer_heartbeat(link, smaller)}."
            )
    if other := own.other_links:
        ours = own.plan.month_bytes * len(own.outcome.bills)
        site, apart = (ours, other.month_bytes) if is_site else (other.month_bytes, ours)
        yield (
            f"Behind one link (--site), these {other.devices:,} devices need {format_bytes(site)} "
            f"a month, and on a link each {format_bytes(apart)}: a site "
            + (f"saves {1 - site / apart:.0%}." if site < apart else "saves nothing.")
        )


def _rarer_heartbeat(link: LinkComparison, smaller: Point) -> str:
    if smaller.heartbeat_s <= link.ours.heartbeat_s:
        return ""
    return f", but a device that dies is missed for up to {format_duration(smaller.heartbeat_s)}"


def _standings(link: LinkComparison, rival: Point, limit: str) -> Iterator[str]:
    ours, within = link.ours, _best_fitting(link.rivals)
    yield f"Over {link.options.link_title}, {ours.title} gets {_score(ours)}."
    if link.is_paced:
        yield (
            "This trace ends before the cap would hold the devices back. So lociq is judged on "
            "the trace repeated, at the pace that the cap can keep up."
        )
    if rival != within:
        matches = ours.serves and rival.accuracy >= ours.accuracy - SAME_ACCURACY
        lead = "The cheapest rival to match it" if matches else "The most accurate rival"
        yield f"{lead} is {_named(rival)}."
    yield f"The best rival {limit} is {_named(within)}." if within else f"No rival runs {limit}."


def _advice(link: LinkComparison, is_group: bool) -> Iterator[str]:
    ours, rivals, pushes = link.ours, link.rivals, link.series[PUSH]
    if ours.serves and (cheaper := cheaper_setting(ours, pushes)):
        yield f"Fewer bytes would do: {_bought(cheaper)}."
    if (dearer := dearer_setting(ours, pushes)) and dearer.serves:
        yield f"More bytes buy more: {_bought(dearer)}."
    top = cheapest_match(rivals, max(point.accuracy for point in rivals))
    if (
        top
        and top.serves
        and top.accuracy > SAME_ACCURACY + max(point.accuracy for point in (ours, *pushes))
    ):
        remedy = "" if is_group else " `lociq train --onnx` lets lociq run such a forest."
        yield f"No budget here buys the accuracy of {_named(top)}.{remedy}"


def _best_fitting(points: Iterable[Point]) -> Point | None:
    return max((point for point in points if point.fits), key=lambda p: p.merit, default=None)


def _quality(point: Point) -> str:
    found, right = point.detection, f"{point.accuracy:.0%} right"
    if not (found and found.changes):
        return right
    return f"{right} and sees {found.changes - found.missed:,} of {found.changes:,} changes"


def _score(point: Point) -> str:
    among = f", among {point.devices} devices" if point.devices > 1 else ""
    return f"{point.accuracy:.1%} right for {format_bytes(point.month_bytes)} a month{among}"


def _bought(push: Point) -> str:
    """Other prices are played without caps, under which they might change nothing."""
    flags = push.flags if "--budget" in push.flags else f"{push.flags} and no budget"
    return f"push with {flags.removeprefix(' and ')} gets {_score(push)}"


def _named(point: Point) -> str:
    return f"{point.title}: {_score(point)}"
