"""The report's charts, as inline SVG."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, tostring

from markupsafe import Markup

from lociq.budget.limit import format_bytes
from lociq.drawing.plot import Axis, chart
from lociq.drawing.svg import colour
from lociq.sim.plans import per_month
from lociq.sim.points import Point
from lociq.sim.report.comparison import LinkComparison
from lociq.sim.report.player import PUSH
from lociq.sim.rivals.catalogue import RIVALS

_POLICIES = (PUSH, "lociq pull", "lociq raw", *(rival.title for rival in RIVALS.values()))
"""A policy's colour goes by its place here, so it is the same in every report."""
_ACCURACY_SHOWN = 0.3
"""How far the axis reaches below the best. Nobody would choose what lies lower."""


class Chart(NamedTuple):
    title: str
    svg: Markup
    legend: dict[str, str]
    """Names and colours."""


def inline(svg: Element) -> Markup:
    return Markup(tostring(svg, encoding="unicode"))


def accuracy_against_month(links: Sequence[LinkComparison], unit: str) -> list[Chart]:
    """One for each link, all on the same axes."""
    fronts = [frontier(points) for link in links for points in link.series.values()]
    ours = [link.ours for link in links]
    points = [*ours, *(point for front in fronts for point in front)]
    lowest = min(point.accuracy for point in (*ours, *(front[-1] for front in fronts)))
    lowest = min(lowest, max(point.accuracy for point in points) - _ACCURACY_SHOWN)
    up = Axis(max(math.floor(10 * lowest) / 10, 0), 1, "{:.0%}".format, name="accuracy")
    costs = [cost for link in links for cost in _marks(link).values()]
    costs += [point.month_bytes for point in points if point.accuracy >= up.low]
    across = Axis(min(costs) / 1.4, max(costs) * 1.4, format_bytes, True, unit)
    return [_link_chart(link, across, up) for link in links]


def _link_chart(link: LinkComparison, across: Axis, up: Axis) -> Chart:
    ours, title = link.ours, f"Over {link.options.link_title}"
    marks = _marks(link)
    svg, plot = chart(f"Accuracy against bytes: {title}", 260, across, up, len(marks))
    for row, (name, month_bytes) in enumerate(marks.items()):
        plot.mark(month_bytes, name, row)
    legend = {name: colour(_POLICIES.index(name)) for name in link.series}
    for name, points in reversed(link.series.items()):
        front = frontier(points)
        width = 2.2 if name == PUSH else 1.2
        plot.line([(p.month_bytes, p.accuracy) for p in front], legend[name], width)
        for point in front:
            plot.dot(point.month_bytes, point.accuracy, legend[name], 2.5, _tip(point))
    plot.dot(ours.month_bytes, ours.accuracy, "currentColor", 6.5, _tip(ours))
    plot.dot(ours.month_bytes, ours.accuracy, legend[PUSH], 3.5, _tip(ours))
    return Chart(title, inline(svg), {"the one that is judged": "currentColor"} | legend)


def _marks(link: LinkComparison) -> dict[str, float]:
    """The floor, and each cap per time as one source's share of a month."""
    assert link.floor
    central, devices = link.options.central, link.ours.devices
    marks = {
        "floor": link.floor.month_bytes,
        "budget": per_month(central.budget) * devices / link.outcome.devices,
        "device cap": per_month(central.device_cap) * (1 if link.options.site else devices),
    }
    return {name: month_bytes for name, month_bytes in marks.items() if month_bytes < math.inf}


def frontier(points: Iterable[Point]) -> list[Point]:
    """Those that nothing as cheap beats, cheapest first."""
    front: list[Point] = []
    for point in sorted(points, key=lambda point: (point.month_bytes, -point.accuracy)):
        if not front or point.accuracy > front[-1].accuracy:
            front.append(point)
    return front


def overview_chart(facts: dict[str, Any]) -> Chart | None:
    """One of the charts in a plug-in's overview, unless it has no point yet."""
    lines = {
        name: [p for p in points if all(v is not None and math.isfinite(v) for v in p)]
        for name, points in facts["series"].items()
    }
    if not any(lines.values()):
        return None
    xs, ys = zip(*(point for points in lines.values() for point in points), strict=True)
    across, up = Axis.spanning(xs, facts["x_label"]), Axis.spanning((0, *ys), facts["y_label"])
    svg, plot = chart(facts["title"], 180, across, up)
    legend = {name: colour(index) for index, name in enumerate(lines)}
    for index, (name, points) in enumerate(lines.items()):
        plot.line(points, legend[name], 1.5 if index else 4)  # so that it shows under another
        if points:
            plot.dot(points[-1][0], points[-1][1], legend[name], tip=f"{name}: {points[-1][1]:g}")
    return Chart(facts["title"], inline(svg), legend)


def _tip(point: Point) -> str:
    cost = format_bytes(point.month_bytes)
    return f"{point.title}: {point.accuracy:.1%} for {cost} a month\n{point.flags}"
