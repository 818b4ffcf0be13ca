"""Each source's states over the time that it was on: the truth, and what was believed."""

from datetime import UTC, datetime
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from markupsafe import Markup

from lociq.common.arrays import Floats, Ints, Mask
from lociq.common.durations import format_duration
from lociq.drawing.svg import add, colour
from lociq.sim.outcome import Outcome
from lociq.sim.report.charts import inline
from lociq.sim.series import moments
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
    played_s: float
    ribbons: list[Ribbon]
    ticks: list[str]
    """The times of its start, of its end, and of others evenly between."""


def state_colours(outcome: Outcome) -> dict[str, str]:
    """In the order of `Outcome.truth`, whose last code is any state that the model lacks."""
    colours = {name: colour(index) for index, name in enumerate(outcome.classes)}
    if outcome.playlist.is_of_health:
        return colours | {"a fault, or unknown": "#dc2626"}
    unknown = (outcome.truth == len(outcome.classes)).any()
    return colours | ({"a state that the model lacks": "#8888"} if unknown else {})


def timelines(outcomes: dict[str, Outcome]) -> list[SourceTimeline]:
    """Of a large fleet, the sources on which the first outcome is most often wrong."""
    first = next(iter(outcomes.values()))
    playlist, colours = first.playlist, [*state_colours(first).items()]
    accuracies = {title: _accuracies(outcome) for title, outcome in outcomes.items()}
    own = next(iter(accuracies.values()))
    worst_first = sorted(playlist.clocks, key=lambda source: own.get(source, 1))
    stretches, found = np.array(playlist.stretches), []
    for source in sorted(worst_first[:MOST_SOURCES]):
        _, on_s, off_s = stretches[stretches[:, 0] == source].T
        cells = moments(source, _evenly(on_s, off_s, (np.arange(_CELLS) + 0.5) / _CELLS))
        truth = np.append(playlist.right_states, UNLABELLED)[playlist.labels.at(cells)[0]]
        known = truth != UNLABELLED
        ribbons = [Ribbon("truth", inline(_ribbon(truth, colours)), None)] * bool(known.any())
        for title, outcome in outcomes.items():
            svg = _ribbon(states := outcome.shown.at(cells)[0], colours)
            add(
                svg,
                "path",
                "wrong",
                d=_bars(known & (states != truth), 4.6, 1.2),
                fill="currentColor",
            )
            ribbons.append(Ribbon(title, inline(svg), accuracies[title].get(source)))
        ticks_s = _evenly(on_s, off_s, np.linspace(0, 1, _TICKS)).tolist()
        ticks = [_time_label(playlist.origins_s[source], at, off_s[-1]) for at in ticks_s]
        name = playlist.trace.sources[source]
        found.append(SourceTimeline(name, float(np.sum(off_s - on_s)), ribbons, ticks))
    return found


def _accuracies(outcome: Outcome) -> dict[int, float]:
    """Of each source that has labels."""
    spans = outcome.spans
    all_s = np.bincount(spans.source, spans.seconds * spans.is_labelled)
    right_s = np.bincount(spans.source, spans.seconds * (spans.state == spans.truth))
    return {source: right_s[source] / all_s[source] for source in np.flatnonzero(all_s).tolist()}


def _evenly(on_s: Floats, off_s: Floats, shares: Floats) -> Floats:
    """The times at those shares of the stretches, with the gaps between them closed up."""
    ends_s = np.cumsum(off_s - on_s)
    stretch = ends_s.searchsorted(shares * ends_s[-1])
    return np.asarray(off_s[stretch] - ends_s[stretch] + shares * ends_s[-1])


def _time_label(origin_s: float, elapsed_s: float, span_s: float) -> str:
    if not is_date(origin_s):
        return format_duration(elapsed_s)
    moment = datetime.fromtimestamp(origin_s + elapsed_s, UTC)
    return f"{moment:%d %b %H:%M}" if span_s > 3600 else f"{moment:%H:%M:%S}"


def _ribbon(states: Ints, colours: list[tuple[str, str]]) -> Element:
    svg = Element("svg", viewBox=f"0 0 {len(states)} {_HEIGHT}", preserveAspectRatio="none")
    for state in np.unique(states[states >= 0]):
        name, fill = colours[state]
        add(svg, "path", name, d=_bars(states == state, 0, _STATE_HEIGHT), fill=fill)
    return svg


def _bars(marked: Mask, top: float, height: float) -> str:
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2)
    return "".join(f"M{start} {top}H{stop}v{height}H{start}z" for start, stop in edges)
