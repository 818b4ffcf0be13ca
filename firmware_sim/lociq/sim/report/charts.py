"""The report's charts, as inline SVG."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, tostring

from markupsafe import Markup

from lociq.budget.limit import format_bytes
from lociq.drawing.plot import Axis, Plot
from lociq.drawing.svg import add, text
from lociq.sim.outcome import MONTH_S
from lociq.sim.report.comparison import PUSH, LinkComparison, Point
from lociq.sim.rivals.catalogue import RIVALS

OURS = "#2563eb"
_COLOURS = (
    *(OURS, "#f59e0b", "#16a34a", "#db2777", "#06b6d4", "#92400e"),
    *("#9333ea", "#64748b", "#dc2626", "#65a30d", "#0f766e"),
)
_POLICIES = (PUSH, "lociq pull", "lociq raw", *(rival.title for rival in RIVALS.values()))
"""A policy's colour goes by its place here, so it is the same in every report."""
_WIDTH = 340
"""Narrow enough that the labels can still be read on a phone."""
_LEFT, _RIGHT, _TOP, _BOTTOM = 54, 20, 12, 42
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


def accuracy_against_month(links: Sequence[LinkComparison]) -> list[Chart]:
    """One for each link, all on the same axes."""
    fronts = [frontier(series.points) for link in links for series in link.series.values()]
    ours = [link.ours for link in links]
    points = [*ours, *(point for front in fronts for point in front)]
    lowest = min(point.accuracy for point in (*ours, *(front[-1] for front in fronts)))
    lowest = min(lowest, max(point.accuracy for point in points) - _ACCURACY_SHOWN)
    lowest = min(lowest, links[0].series[PUSH].best.accuracy)
    up = Axis(max(math.floor(10 * lowest) / 10, 0), 1, "{:.0%}".format)
    costs = [cost for link in links for cost in _marks(link).values()]
    costs += [point.month_bytes for point in points if point.accuracy >= up.low]
    across = Axis(min(costs) / 1.4, max(costs) * 1.4, format_bytes, logarithmic=True)
    return [_link_chart(link, across, up) for link in links]


def _link_chart(link: LinkComparison, across: Axis, up: Axis) -> Chart:
    ours, title = link.ours, f"Over {link.options.link_title}"
    unit = f"a {'group' if ours.devices > 1 else 'device'}'s whole month"
    svg, plot = _frame(f"Accuracy against bytes: {title}", 260, across, up, unit, "accuracy")
    for row, (name, month_bytes) in enumerate(_marks(link).items()):
        plot.mark(month_bytes, name, row)
    legend = {name: colour(_POLICIES.index(name)) for name in link.series}
    for name, series in reversed(link.series.items()):
        front = frontier(series.points)
        width = 2.2 if name == PUSH else 1.2
        plot.line([(p.month_bytes, p.accuracy) for p in front], legend[name], width)
        for point in front:
            plot.dot(point.month_bytes, point.accuracy, legend[name], 2.5, _tip(point))
    plot.dot(ours.month_bytes, ours.accuracy, "currentColor", 6.5, _tip(ours))
    plot.dot(ours.month_bytes, ours.accuracy, OURS, 3.5, _tip(ours))
    return Chart(title, inline(svg), {f"{ours.title}, as asked": "currentColor"} | legend)


def _marks(link: LinkComparison) -> dict[str, float]:
    """The floor, and each cap per time as one source's share of a month."""
    assert link.floor
    marks = {"floor": link.floor.month_bytes}
    central, devices = link.options.central, link.ours.devices
    for name, cap, share in (
        ("budget", central.budget, devices / link.outcome.devices),
        ("device cap", central.device_cap, devices),
    ):
        if cap and cap.by_time:
            marks[name] = cap.bytes * share * MONTH_S / cap.period_s
    return marks


def frontier(points: Iterable[Point]) -> list[Point]:
    """Those that nothing as cheap beats, cheapest first."""
    front: list[Point] = []
    for point in sorted(points, key=lambda point: (point.month_bytes, -point.accuracy)):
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
    svg, plot = _frame(chart["title"], 180, _spanning(xs), _spanning((0, *ys)), *labels)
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
    title: str, height: int, across: Axis, up: Axis, x_label: str, y_label: str
) -> tuple[Element, Plot]:
    box = f"{-_LEFT} {-_TOP} {_WIDTH + _LEFT + _RIGHT} {height + _TOP + _BOTTOM}"
    svg = Element("svg", {"class": "chart", "viewBox": box, "role": "img", "aria-label": title})
    text(svg, _WIDTH / 2, height + 36, x_label, text_anchor="middle", font_size=12)
    turned = add(svg, "g", transform=f"translate({12 - _LEFT} {height / 2}) rotate(-90)")
    text(turned, 0, 0, y_label, text_anchor="middle", font_size=12)
    return svg, Plot(svg, _WIDTH, height, across, up)


def _tip(point: Point) -> str:
    cost = format_bytes(point.month_bytes)
    return f"{point.title}: {point.accuracy:.1%} for {cost} a month\n{point.flags}"
