"""Lines and dots on two axes."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple, Self
from xml.etree.ElementTree import Element

from lociq.drawing.svg import add, text

CHART_WIDTH = 340
"""Narrow enough that the labels can still be read on a phone."""
_LETTER_WIDTH, _LINE_HEIGHT = 7, 14
"""Of a label, at most."""


class Axis(NamedTuple):
    low: float
    high: float
    label: Callable[[float], str] = "{:,.10g}".format
    logarithmic: bool = False
    name: str = ""

    @classmethod
    def spanning(cls, values: Sequence[float], name: str = "") -> Self:
        low, high = min(values), max(values)
        return cls(low, high if high > low else low + 1, name=name)

    def share(self, value: float) -> float:
        """From 0 at `low` to 1 at `high`."""
        if self.logarithmic:
            return math.log(max(value / self.low, 1e-9)) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    @property
    def label_width(self) -> int:
        return _LETTER_WIDTH * max((len(self.label(tick)) for tick in self.ticks()), default=0)

    def ticks(self) -> list[float]:
        if self.logarithmic:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            factors = (1,) if self.high > 50 * self.low else (1, 2, 5)
            ticks = [factor * 10.0**power for power in powers for factor in factors]
        else:
            least = (self.high - self.low) / 6
            steps = (factor * 10.0 ** math.floor(math.log10(least)) for factor in (1, 2, 5, 10))
            step = next(step for step in steps if step >= least)
            ticks = [(math.floor(self.low / step) + n) * step for n in range(8)]
        return [tick for tick in ticks if -1e-9 <= self.share(tick) <= 1 + 1e-9]


class Plot:
    """Its top left corner is `parent`'s origin. The ticks' labels lie outside it."""

    def __init__(self, parent: Element, width: int, height: int, across: Axis, up: Axis) -> None:
        self._parent, self._width, self._height = parent, width, height
        self._across, self._up = across, up
        faint = {"stroke": "currentColor", "stroke_opacity": 0.13}
        ticks = across.ticks()
        step = min((self._x(b) - self._x(a) for a, b in pairwise(ticks)), default=width)
        for tick in ticks[:: math.ceil((across.label_width + _LETTER_WIDTH) / step)]:
            x = self._x(tick)
            add(parent, "path", "", d=f"M{x} 0V{height}", **faint)
            text(parent, x, height + 16, across.label(tick), text_anchor="middle", font_size=11)
        for tick in up.ticks():
            y = self._y(tick)
            add(parent, "path", "", d=f"M0 {y}H{width}", **faint)
            text(parent, -6, y + 4, up.label(tick), text_anchor="end", font_size=11)
        # An inner picture clips what leaves it.
        box = f"-1 -2 {width + 2} {height + 3}"
        self._lines = add(
            parent, "svg", x=-1, y=-2, width=width + 2, height=height + 3, viewBox=box
        )

    def line(self, points: Iterable[Sequence[float]], colour: str, width: float = 1.5) -> None:
        placed = " ".join(dict.fromkeys(f"{self._x(x)},{self._y(y)}" for x, y in points))
        add(self._lines, "polyline", points=placed, fill="none", stroke=colour, stroke_width=width)

    def dot(self, x: float, y: float, colour: str, radius: float = 3, tip: str = "") -> None:
        if 0 <= self._x(x) <= self._width and 0 <= self._y(y) <= self._height:
            add(self._parent, "circle", tip, cx=self._x(x), cy=self._y(y), r=radius, fill=colour)

    def mark(self, x: float, words: str, row: int) -> None:
        """An upright dashed line. Its name stands above the plot, in a row of its own."""
        at, dashed = self._x(x), {"stroke": "currentColor", "stroke_dasharray": "3 4"}
        add(self._parent, "path", "", d=f"M{at} 0V{self._height}", **dashed)
        half = _LETTER_WIDTH * len(words) / 2
        middle, up = min(max(at, half), self._width - half), -11 - _LINE_HEIGHT * row
        text(self._parent, middle, up, words, text_anchor="middle", font_size=11)

    def _x(self, value: float) -> float:
        return round(self._across.share(value) * self._width, 1)

    def _y(self, value: float) -> float:
        return round((1 - self._up.share(value)) * self._height, 1)


def chart(title: str, height: int, across: Axis, up: Axis, marks: int = 0) -> tuple[Element, Plot]:
    """A picture of one plot, with room for its axes' names and for so many marks."""
    left, top, right = up.label_width + 28, 12 + _LINE_HEIGHT * marks, across.label_width / 2
    box = f"{-left} {-top} {CHART_WIDTH + left + right} {height + top + 42}"
    svg = Element("svg", {"class": "chart", "viewBox": box, "role": "img", "aria-label": title})
    text(svg, CHART_WIDTH / 2, height + 36, across.name, text_anchor="middle", font_size=12)
    turned = add(svg, "g", transform=f"translate({12 - left} {height / 2}) rotate(-90)")
    text(turned, 0, 0, up.name, text_anchor="middle", font_size=12)
    return svg, Plot(svg, CHART_WIDTH, height, across, up)
