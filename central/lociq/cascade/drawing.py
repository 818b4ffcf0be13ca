"""A plan as one SVG picture: the chain from top to bottom, and each stage's ROC curve beside it."""

from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from lociq.cascade.layout import SOURCE
from lociq.cascade.planner import PlanResult
from lociq.cascade.roc import GRID
from lociq.drawing.plot import Axis, Plot
from lociq.drawing.svg import add, text

_INK, _FAINT, _CURVE, _POINT = "#222", "#bbb", "#1767b3", "#d1410c"
_TOP, _ROW, _PLOT_LEFT, _PLOT_WIDTH, _PLOT_HEIGHT = 70, 170, 420, 300, 110
_BOX_LEFT, _BOX_WIDTH, _BOX_HEIGHT = 60, 280, 76
_UP = Axis(0, 1, "{:.0%}".format)
_ACROSS = Axis(1e-4, 1, lambda rate: f"{100 * rate:g}%", logarithmic=True)
"""The false alarm axis is logarithmic, as good classifiers differ only near zero."""


def draw(result: PlanResult) -> bytes:
    problem, layout = result.problem, result.solution.layout
    height = _TOP + _ROW * len(layout) + 50
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 760 {height}")
    svg.attrib |= {"width": "760", "font-family": "sans-serif", "font-size": "13", "fill": _INK}
    add(svg, "rect", width=760, height=height, fill="white")
    text(svg, _BOX_LEFT, 30, "All readings", font_weight="bold")
    text(svg, _PLOT_LEFT, 30, "Detection against false alarms", font_weight="bold")
    text(svg, _PLOT_LEFT, 48, "grey: measured; blue: smoothed; dot: chosen")
    bottoms = {SOURCE: 38}
    for row, (step, parent, _) in enumerate(problem.costs.walk(layout)):
        stage, top = step.stage, _TOP + row * _ROW
        middle, reach = _BOX_LEFT + 30, result.measured.reach[stage]
        path = f"M{middle} {bottoms[parent]}"
        if step.forks:
            path += f"v8 H{_BOX_LEFT - 25} V{top - 12} H{middle}"
        add(svg, "path", d=f"{path} V{top}", fill="none", stroke=_CURVE, stroke_width=1 + 7 * reach)
        text(svg, middle + 12, top - 8, f"{reach:.1%} arrive")
        box = {"x": _BOX_LEFT, "y": top, "width": _BOX_WIDTH, "height": _BOX_HEIGHT, "rx": 6}
        add(svg, "rect", "", **box, fill="#f3f6fa", stroke=_INK)
        node = problem.query.nodes[step.node].name
        cost_ms = problem.costs.stage_ms[stage][step.node]
        text(svg, _BOX_LEFT + 12, top + 22, problem.query.names[stage][:32], font_weight="bold")
        text(svg, _BOX_LEFT + 12, top + 42, f"passes at {result.thresholds[stage]:.4g} or above")
        text(svg, _BOX_LEFT + 12, top + 62, f"{cost_ms:.3g} ms on {node[:20]}")
        bottoms[stage] = top + _BOX_HEIGHT
        _plot(SubElement(svg, "g", transform=f"translate({_PLOT_LEFT} {top})"), result, stage)
    ending = f"{result.measured.throughput:.1%} pass every stage"
    text(svg, _BOX_LEFT, height - 60, ending, font_weight="bold")
    predicted, held_out = result.predicted.cost, result.held_out.cost
    text(svg, _BOX_LEFT, height - 40, f"Cost: {predicted:.4g} predicted, {held_out:.4g} held-out")
    return bytes(tostring(svg, encoding="utf-8"))


def _plot(parent: Element, result: PlanResult, stage: int) -> None:
    sample, curve = result.problem.sample, result.problem.curves[stage]
    falling = np.argsort(-sample.scores[stage])
    by_class = np.c_[~sample.truth[stage], sample.truth[stage]] * sample.weights[:, None]
    raw = by_class[falling].cumsum(axis=0) / np.maximum(by_class.sum(axis=0), 1e-300)
    # Readings of one score pass together.
    raw = raw[np.diff(sample.scores[stage][falling], append=-1) < 0]

    plot, corner = Plot(parent, _PLOT_WIDTH, _PLOT_HEIGHT, _ACROSS, _UP), (_ACROSS.low, 0)
    plot.line(np.maximum(raw, corner).tolist(), _FAINT, 3)
    plot.line(np.maximum(curve.rates(GRID), corner).tolist(), _CURVE)
    false_alarms, detections = np.maximum(curve.rates(result.solution.points[stage]), corner)
    plot.dot(false_alarms, detections, _POINT, 4)
