"""Lines and dots on two axes."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from lociq.drawing.svg import add, text


class Axis(NamedTuple):
    low: float
    high: float
    label: Callable[[float], str] = "{:,.10g}".format
    logarithmic: bool = False

    def share(self, value: float) -> float:
        """From 0 at `low` to 1 at `high`."""
        if self.logarithmic:
            return math.log(max(value / self.low, 1e-9)) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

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
        for tick in across.ticks():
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

    def mark(self, x: float, words: str, row: int = 0) -> None:
        """An upright dashed line, whose name stands at its foot."""
        at, down = self._x(x), self._height - 8 - 15 * row
        dashed = {"stroke": "currentColor", "stroke_dasharray": "3 4"}
        add(self._parent, "path", "", d=f"M{at} 0V{self._height}", **dashed)
        anchor, aside = ("start", 5) if at < 0.7 * self._width else ("end", -5)
        text(self._parent, at + aside, down, words, text_anchor=anchor, font_size=11)

    def _x(self, value: float) -> float:
        return round(self._across.share(value) * self._width, 1)

    def _y(self, value: float) -> float:
        return round((1 - self._up.share(value)) * self._height, 1)
