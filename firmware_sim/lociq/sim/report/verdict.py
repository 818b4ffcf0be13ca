"""Should one use lociq at all, and on which SIM plan? The answer, in plain sentences.

Every cost here is a whole month of one source, data and upkeep together.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from lociq.budget.limit import format_bytes
from lociq.sim.cautions import FEW_LABELS
from lociq.sim.outcome import Outcome
from lociq.sim.report.comparison import PUSH, Comparison, LinkComparison, Point
from lociq.sim.rivals.choice import broken_cap

SAME_ACCURACY = 0.005
SAME_COST = 1.25
"""Accuracies within the first of each other, and costs within the second factor, are level."""
LEAST_SKILL = 0.2
"""The share of guessing's mistakes that must be avoided. Below it, Cohen's κ is called slight."""
PLAN_MARGIN = 1.2
"""A plan leaves this much room for restarts, rollouts and busier months."""

Winner = Literal["lociq", "rival", "tie", "unknown"]


class ReportVerdict(NamedTuple):
    winner: Winner
    headline: str
    reasons: list[str]
    plans: dict[str, dict[str, float]]
    """By link: a device's `month_bytes`, and the `plan_bytes` a month that would hold them."""


def judge(comparison: Comparison, cautions: Sequence[str]) -> ReportVerdict:
    link, reasons = comparison.own, []
    if link.outcome.accuracy is None:
        winner, headline = _unknown("The trace has no labels, so only its bytes are known.")
    elif not link.outcome.bill.messages:
        winner, headline = _unknown("No device ever sent a state; check the trace's values.")
    elif not link.rivals:
        winner, headline = _unknown("This model holds no rival to compare it with.")
    else:
        limit = "within the budget" if link.capped else "for no more bytes"
        winner, headline, rival = contest(link.ours, link.rivals, limit)
        if doubt := _doubt(link, winner):
            winner, headline = _unknown(doubt)
        reasons = [*_standings(link, rival, limit), *_advice(link, comparison.model.fused)]
    if np.ptp(comparison.model.roles[0].part.codebook.class_weight):
        reasons.append(
            "This model weights its classes, and so gives up plain accuracy on purpose: "
            "go by the recall per class."
        )
    plans: dict[str, dict[str, float]] = {
        each.options.link: _plan(each.ours) for each in comparison.links
    }
    return ReportVerdict(winner, headline, [_which_plan(comparison), *reasons, *cautions], plans)


def contest(ours: Point, rivals: list[Point], limit: str) -> tuple[Winner, str, Point]:
    """The winner, a headline, and the rival that settles it. `limit` says what fitting means."""
    within, match = _best_fitting(rivals), cheapest_match(rivals, ours.accuracy)
    if within and within.accuracy > ours.accuracy + SAME_ACCURACY:
        return "rival", f"A rival wins: {within.title} is more accurate {limit}.", within
    if not match:
        top = max(rivals, key=lambda point: (point.accuracy, -point.month_bytes))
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


def plan_bytes(month_bytes: float) -> float:
    """The smallest round size, of 1, 2 or 5 times a power of ten, that leaves the margin."""
    needed = max(PLAN_MARGIN * month_bytes, 1)
    power = 10.0 ** math.floor(math.log10(needed))
    return next(size for size in (power, 2 * power, 5 * power, 10 * power) if size >= needed)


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


def _unknown(headline: str) -> tuple[Winner, str]:
    return "unknown", headline


def _doubt(link: LinkComparison, winner: Winner) -> str:
    """Why the contest cannot be taken at its word, if it cannot."""
    outcome = link.outcome
    if outcome.playlist.labelled_rows < FEW_LABELS:
        return f"Only {outcome.playlist.labelled_rows} rows have labels: too few to name a winner."
    if cap := broken_cap(outcome, link.options.central):
        return f"This pace would overspend {cap}."
    if winner != "rival" and _hardly_beats_guessing(outcome):
        return (
            f"Nothing here is of use: lociq gets {link.ours.accuracy:.0%} right, and guessing "
            f"the commonest state {outcome.guessing_accuracy:.0%}."
        )
    return ""


def _hardly_beats_guessing(outcome: Outcome) -> bool:
    """By balanced accuracy too, so that a model which finds a rare alarm is not dismissed."""
    pairs = [
        (outcome.accuracy or 0, outcome.guessing_accuracy),
        (outcome.balanced_accuracy or 0, 1 / len(outcome.recalls())),
    ]
    return all(score - guess < LEAST_SKILL * (1 - guess) for score, guess in pairs)


def _plan(point: Point) -> dict[str, float]:
    month_bytes = point.month_bytes / point.devices
    return {"month_bytes": month_bytes, "plan_bytes": plan_bytes(month_bytes)}


def _which_plan(comparison: Comparison) -> str:
    parts = [
        "{month_bytes} a month over {0}, which a plan of {plan_bytes} holds".format(
            link.options.link_title, **{k: format_bytes(v) for k, v in _plan(link.ours).items()}
        )
        for link in comparison.links
    ]
    return f"A device needs {'; or '.join(parts)}."


def _standings(link: LinkComparison, rival: Point, limit: str) -> Iterator[str]:
    ours, within = link.ours, _best_fitting(link.rivals)
    yield f"Over {link.options.link_title}, {ours.title} gets {_score(ours)}."
    if not ours.fits:
        yield "A cap allows a burst, and this trace ends before the cap holds the devices back."
        if held := _best_fitting(link.series[PUSH].points):
            yield f"At a pace within the budget, {_bought(held)}."
    if rival != within:
        matches = rival.accuracy >= ours.accuracy - SAME_ACCURACY
        lead = "The cheapest rival to match it" if matches else "The most accurate rival"
        yield f"{lead} is {_named(rival)}."
    yield f"The best rival {limit} is {_named(within)}." if within else f"No rival runs {limit}."


def _advice(link: LinkComparison, is_group: bool) -> Iterator[str]:
    ours, rivals, pushes = link.ours, link.rivals, link.series[PUSH].points
    if cheaper := cheaper_setting(ours, pushes):
        yield f"Fewer bytes would do: {_bought(cheaper)}."
    if dearer := dearer_setting(ours, pushes):
        yield f"More bytes buy more: {_bought(dearer)}."
    top = cheapest_match(rivals, max(point.accuracy for point in rivals))
    if top and top.accuracy > SAME_ACCURACY + max(point.accuracy for point in (ours, *pushes)):
        remedy = "" if is_group else " `lociq train --onnx` lets lociq run such a forest."
        yield f"No budget here buys the accuracy of {_named(top)}.{remedy}"


def _best_fitting(points: Iterable[Point]) -> Point | None:
    return max((point for point in points if point.fits), key=lambda p: p.merit, default=None)


def _score(point: Point) -> str:
    among = f", among {point.devices} devices" if point.devices > 1 else ""
    return f"{point.accuracy:.1%} right for {format_bytes(point.month_bytes)} a month{among}"


def _bought(push: Point) -> str:
    return f"push with {push.flags or 'no budget'} gets {_score(push)}"


def _named(point: Point) -> str:
    return f"{point.title}: {_score(point)}"
