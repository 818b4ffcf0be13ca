"""Should one use lociq at all? The answer, in plain sentences."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from lociq.budget.limit import format_bytes
from lociq.sim.outcome import NO_STATE
from lociq.sim.report.survey import Point, Survey

SAME_ACCURACY = 0.005
SAME_COST = 1.25
"""Accuracies within the first of each other, and costs within the second factor, are level."""
FEW_CHANGES = 20

Winner = Literal["lociq", "rival", "tie", "unknown"]


class Verdict(NamedTuple):
    winner: Winner
    headline: str
    reasons: list[str]


def judge(survey: Survey) -> Verdict:
    ours = survey.ours
    if survey.outcome.accuracy is None:
        return Verdict("unknown", "The trace has no labels, so only its bytes are known.", [])
    if not survey.outcome.bill.messages:
        return Verdict("unknown", "No device ever sent a state; check the trace's values.", [])
    rivals = [point for series in survey.series if series.is_rival for point in series.points]
    if not rivals:
        return Verdict("unknown", "This model holds no rival to compare it with.", [])
    limit = "within the budget" if survey.options.central.budget else "for no more bytes"
    winner, headline, rival = contest(ours, rivals, survey.allowance.bytes, limit)
    within = _most_accurate(rivals, survey.allowance.bytes)
    reasons = [f"{ours.title} gets {_score(ours, survey)}."]
    if winner != "lociq":
        reasons.append(f"That rival gets {_score(rival, survey)}.")
    elif rival != within:
        matches = rival.accuracy >= ours.accuracy - SAME_ACCURACY
        lead = "The cheapest to match it" if matches else "The most accurate rival"
        reasons.append(f"{lead} is {_named(rival, survey)}.")
    if winner == "lociq" and within:
        rival = within
        reasons.append(f"The best rival {limit} is {_named(within, survey)}.")
    reasons.append(
        f"With upkeep, a device spends {format_bytes(ours.month_bytes)} a month, against "
        f"{format_bytes(rival.month_bytes)} under that rival, which sends no heartbeat."
    )
    return Verdict(winner, headline, [*reasons, *_advice(survey, rivals), *_cautions(survey)])


def contest(
    ours: Point, rivals: list[Point], allowance: float, limit: str
) -> tuple[Winner, str, Point]:
    """The winner, a headline, and the rival that settles it. `limit` names the allowance."""
    within, match = _most_accurate(rivals, allowance), cheapest_match(rivals, ours.accuracy)
    if within and within.accuracy > ours.accuracy + SAME_ACCURACY:
        return "rival", f"A rival wins: {within.title} is more accurate {limit}.", within
    if not match:
        top = max(rivals, key=_merit)
        return "lociq", "lociq wins: no rival is as accurate at any cost.", top
    factor = match.cost / ours.cost
    if factor < 1 / SAME_COST:
        return "rival", f"A rival wins: {match.title} is as accurate for fewer bytes.", match
    if factor <= SAME_COST:
        return "tie", f"It is a tie: {match.title} does as well.", match
    if match.month_bytes <= ours.month_bytes:
        return "tie", f"It is a tie: once upkeep is counted, {match.title} does as well.", match
    return "lociq", f"lociq wins: a rival needs {factor:,.1f} times the bytes to match it.", match


def cheapest_match(points: Iterable[Point], accuracy: float) -> Point | None:
    level = (point for point in points if point.accuracy >= accuracy - SAME_ACCURACY)
    return min(level, key=lambda point: (point.cost, -point.accuracy), default=None)


def format_cost(cost: float, per: str) -> str:
    if per == "reading":
        return f"{cost:,.{0 if cost >= 100 else 2 if cost >= 0.1 else 3}f} B/reading"
    return f"{format_bytes(cost)}/{per}"


def _most_accurate(points: Iterable[Point], allowance: float) -> Point | None:
    return max((point for point in points if point.cost <= allowance), key=_merit, default=None)


def _merit(point: Point) -> tuple[float, float]:
    return point.accuracy, -point.cost


def _advice(survey: Survey, rivals: list[Point]) -> Iterator[str]:
    ours, pushes = survey.ours, survey.series[0].points
    thrifty = cheapest_match(pushes, ours.accuracy)
    if thrifty and thrifty.cost * SAME_COST < ours.cost:
        yield f"Fewer bytes would do: {_bought(thrifty, survey)}."
    richer = cheapest_match(pushes, max(point.accuracy for point in pushes))
    if richer and richer.accuracy > ours.accuracy + SAME_ACCURACY and richer.cost > ours.cost:
        yield f"More bytes buy more: {_bought(richer, survey)}."
    top = cheapest_match(rivals, max(point.accuracy for point in rivals))
    if top and top.accuracy > SAME_ACCURACY + max(point.accuracy for point in (ours, *pushes)):
        remedy = "" if survey.model.fused else " `lociq train --onnx` lets lociq run such a forest."
        yield f"No budget here buys the accuracy of {_named(top, survey)}.{remedy}"


def _cautions(survey: Survey) -> Iterator[str]:
    outcome = survey.outcome
    labels = outcome.trace.label[outcome.trace.label >= 0]
    if (guessing := np.bincount(labels).max() / len(labels)) >= survey.ours.accuracy:
        yield f"Always naming this trace's commonest state gets {guessing:.1%}, for no bytes."
    if (changes := outcome.detection().changes) < FEW_CHANGES:
        yield (
            f"The true state changes only {changes} time{'s' * (changes != 1)} within a source, "
            "so these figures rest on few events."
        )
    if (blank := np.mean(outcome.states == NO_STATE)) > SAME_ACCURACY:
        yield (
            f"lociq shows no state at {blank:.1%} of the readings, which count as wrong. It does "
            "so when a sensor is silent or a frame is lost, where the rivals show an old state."
        )
    if np.ptp(survey.model.roles[0].part.codebook.class_weight):
        yield (
            "This model weights its classes, and so gives up plain accuracy on purpose: "
            "go by the recall per class."
        )


def _score(point: Point, survey: Survey) -> str:
    return f"{point.accuracy:.1%} right for {format_cost(point.cost, survey.per)}"


def _bought(push: Point, survey: Survey) -> str:
    return f"push with {push.flags or 'no budget'} gets {_score(push, survey)}"


def _named(point: Point, survey: Survey) -> str:
    return f"{point.title}: {_score(point, survey)}"
