"""The report's charts, as inline SVG."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, tostring

from markupsafe import Markup

from lociq.budget.limit import format_bytes
from lociq.drawing.plot import Axis, Plot
from lociq.drawing.svg import add, text
from lociq.sim.report.survey import Point, Survey
from lociq.sim.report.verdict import format_cost

OURS = "#2563eb"
_COLOURS = (
    *(OURS, "#f59e0b", "#16a34a", "#db2777", "#06b6d4"),
    *("#92400e", "#9333ea", "#64748b", "#dc2626"),
)
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 24, 12, 42
_ACCURACY_SHOWN = 0.3
"""How far the axis reaches below the best. Nobody would choose what lies lower."""


class Chart(NamedTuple):
    title: str
    svg: Markup
    legend: dict[str, str]
    """Names and colours."""


def colour(index: int) -> str:
    if index < len(_COLOURS):
        return _COLOURS[index]
    return f"hsl({index * 137.5 % 360:.0f} 55% {42 + index % 3 * 14}%)"


def inline(svg: Element) -> Markup:
    return Markup(tostring(svg, encoding="unicode"))


def accuracy_against_bytes(survey: Survey) -> Chart:
    assert survey.floor
    ours, budget, per = survey.ours, survey.options.central.budget, survey.per
    fronts = [frontier(series.points) for series in survey.series]
    points = [ours, *(point for front in fronts for point in front)]
    best = max(point.accuracy for point in points)
    lowest = min(min(front[-1].accuracy for front in fronts), ours.accuracy, best - _ACCURACY_SHOWN)
    up = Axis(max(math.floor(10 * lowest) / 10, 0), 1, "{:.0%}".format)
    costs = [survey.floor.cost, survey.allowance.bytes]
    costs += [point.cost for point in points if point.cost and point.accuracy >= up.low]
    across = Axis(min(costs) / 1.4, max(costs) * 1.4, format_bytes, logarithmic=True)
    title = "Accuracy against bytes on the wire"
    unit = "data per reading" if per == "reading" else f"the fleet's data and upkeep per {per}"
    svg, plot = _frame(title, 900, 400, across, up, unit, "accuracy")
    plot.mark(survey.floor.cost, "floor")
    if budget:
        plot.mark(budget.bytes, "budget", row=1)
    for index, front in reversed([*enumerate(fronts)]):
        plot.line([(p.cost, p.accuracy) for p in front], colour(index), 1.4 if index else 3)
        for point in front:
            plot.dot(point.cost, point.accuracy, colour(index), 3.5, _tip(point, per))
    plot.dot(ours.cost, ours.accuracy, "currentColor", 8, _tip(ours, per))
    plot.dot(ours.cost, ours.accuracy, OURS, 4.5, _tip(ours, per))
    legend = {series.title: colour(index) for index, series in enumerate(survey.series)}
    return Chart(title, inline(svg), {"this replay": "currentColor"} | legend)


def frontier(points: Iterable[Point]) -> list[Point]:
    """Those that nothing as cheap beats, cheapest first."""
    front: list[Point] = []
    for point in sorted(points, key=lambda point: (point.cost, -point.accuracy)):
        if not front or point.accuracy > front[-1].accuracy:
            front.append(point)
    return front


def overview_chart(chart: dict[str, Any]) -> Chart | None:
    """One of the charts in a plug-in's overview, unless it has no point yet."""
    lines = {
        name: [p for p in points if all(v is not None and math.isfinite(v) for v in p)]
        for name, points in chart["series"].items()
    }
    if not any(lines.values()):
        return None
    xs, ys = zip(*(point for points in lines.values() for point in points), strict=True)
    labels = chart["x_label"], chart["y_label"]
    svg, plot = _frame(chart["title"], 900, 240, _spanning(xs), _spanning((0, *ys)), *labels)
    legend = {name: colour(index) for index, name in enumerate(lines)}
    for index, (name, points) in enumerate(lines.items()):
        plot.line(points, legend[name], 1.5 if index else 4)  # so that it shows under another
        if points:
            plot.dot(points[-1][0], points[-1][1], legend[name], tip=f"{name}: {points[-1][1]:g}")
    return Chart(chart["title"], inline(svg), legend)


def _spanning(values: tuple[float, ...]) -> Axis:
    low, high = min(values), max(values)
    return Axis(low, high if high > low else low + 1)


def _frame(
    title: str, width: int, height: int, across: Axis, up: Axis, x_label: str, y_label: str
) -> tuple[Element, Plot]:
    box = f"{-_LEFT} {-_TOP} {width + _LEFT + _RIGHT} {height + _TOP + _BOTTOM}"
    svg = Element("svg", {"class": "chart", "viewBox": box, "role": "img", "aria-label": title})
    text(svg, width / 2, height + 36, x_label, text_anchor="middle", font_size=12)
    turned = add(svg, "g", transform=f"translate({12 - _LEFT} {height / 2}) rotate(-90)")
    text(turned, 0, 0, y_label, text_anchor="middle", font_size=12)
    return svg, Plot(svg, width, height, across, up)


def _tip(point: Point, per: str) -> str:
    return f"{point.title}: {point.accuracy:.1%} for {format_cost(point.cost, per)}\n{point.flags}"
