"""Each source's states from its first reading to its last: the truth, and what was believed."""

from datetime import UTC, datetime
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from markupsafe import Markup

from lociq.common.arrays import Floats, Ints
from lociq.drawing.svg import add
from lociq.sim.outcome import Outcome
from lociq.sim.report.charts import colour, inline
from lociq.sim.summary import format_duration
from lociq.traces.trace import UNLABELLED, is_date

MOST_SOURCES = 30
_CELLS = 800
_TICKS = 5
_STATE_HEIGHT, _HEIGHT = 4, 6


class Ribbon(NamedTuple):
    title: str
    svg: Markup
    accuracy: float | None


class SourceTimeline(NamedTuple):
    source: str
    readings: int
    span_s: float
    ribbons: list[Ribbon]
    ticks: list[str]
    """The times of the first reading, of the last, and of others evenly between."""


def state_colours(outcome: Outcome) -> dict[str, str]:
    """In the order of `Outcome.truth`, whose last code is any state that the model lacks."""
    colours = {name: colour(index) for index, name in enumerate(outcome.classes)}
    unknown = (outcome.truth == len(outcome.classes)).any()
    return colours | ({"a state that the model lacks": "#8888"} if unknown else {})


def timelines(outcomes: dict[str, Outcome], origins_s: Floats) -> list[SourceTimeline]:
    """Of a large fleet, the sources on which the first outcome is most often wrong."""
    first = next(iter(outcomes.values()))
    trace, truth, colours = first.trace, first.truth, [*state_colours(first).items()]
    labelled = truth != UNLABELLED
    by_source = [rows for rows in trace.rows_by_source() if len(rows)]
    if len(by_source) > MOST_SOURCES:
        wrong = labelled & (first.states != truth)
        by_source = sorted(by_source, key=lambda rows: -wrong[rows].mean())[:MOST_SOURCES]
    found = []
    for rows in by_source:
        known = labelled[rows]
        ribbons = [Ribbon("truth", inline(_ribbon(truth[rows], colours)), None)] * bool(known.any())
        for title, outcome in outcomes.items():
            svg = _ribbon(outcome.states[rows], colours)
            missed = outcome.states[rows] != truth[rows]
            cells = _cells(len(rows))
            any_wrong = np.bincount(cells, missed & known) > 0
            add(svg, "path", "wrong", d=_bars(any_wrong, 4.6, 1.2), fill="currentColor")
            accuracy = 1 - float(missed[known].mean()) if known.any() else None
            ribbons.append(Ribbon(title, inline(svg), accuracy))
        span_s = float(np.ptp(trace.times_s[rows]))
        source = trace.source[rows[0]]
        marked = rows[np.linspace(0, len(rows) - 1, _TICKS).round().astype(int)]
        ticks = [
            _time_label(origins_s[source], at, span_s) for at in trace.times_s[marked].tolist()
        ]
        found.append(SourceTimeline(trace.sources[source], len(rows), span_s, ribbons, ticks))
    return found


def _time_label(origin_s: float, elapsed_s: float, span_s: float) -> str:
    if not is_date(origin_s):
        return format_duration(elapsed_s)
    moment = datetime.fromtimestamp(origin_s + elapsed_s, UTC)
    return f"{moment:%d %b %H:%M}" if span_s > 3600 else f"{moment:%H:%M:%S}"


def _cells(rows: int) -> Ints:
    return np.arange(rows) * min(rows, _CELLS) // rows


def _ribbon(states: Ints, colours: list[tuple[str, str]]) -> Element:
    """A cell that covers several readings shows their commonest state."""
    cells = _cells(len(states))
    counts = np.zeros((cells[-1] + 1, len(colours) + 1), np.int64)
    np.add.at(counts, (cells, states), 1)  # no state, -1, counts in the last column
    shown = counts.argmax(axis=1)
    svg = Element("svg", viewBox=f"0 0 {len(shown)} {_HEIGHT}", preserveAspectRatio="none")
    for state in np.unique(shown[shown < len(colours)]):
        name, fill = colours[state]
        add(svg, "path", name, d=_bars(shown == state, 0, _STATE_HEIGHT), fill=fill)
    return svg


def _bars(marked: np.ndarray, top: float, height: float) -> str:
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2)
    return "".join(f"M{start} {top}H{stop}v{height}H{start}z" for start, stop in edges)
