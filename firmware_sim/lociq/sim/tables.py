"""A replay's results as CSV files."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from lociq.common.arrays import Floats, Ints
from lociq.common.spreadsheet import inert
from lociq.common.timestamps import iso_time
from lociq.sim.series import StateSeries
from lociq.traces.trace import Trace


def write_decisions(
    trace: Trace, classes: Sequence[str], states: Ints, confidences: Floats, path: Path
) -> None:
    """State and confidence are empty where the central showed none."""
    sources, names = [*map(inert, trace.sources)], _names(classes)
    times = trace.times_s if trace.time_texts is None else trace.time_texts
    columns = times, trace.source, states, confidences
    rows = (
        (inert(str(time)), sources[source], names[state], names[state] and f"{confidence:.3f}")
        for time, source, state, confidence in zip(*(c.tolist() for c in columns), strict=True)
    )
    _write(path, ("time", "source", "state", "confidence"), rows)


def write_changes(
    history: StateSeries, trace: Trace, classes: Sequence[str], origins_s: Floats, path: Path
) -> None:
    """In the order of time. An empty state starts a stretch in which there was none."""
    sources, names = [*map(inert, trace.sources)], _names(classes)
    source = history.starts.real.astype(int)
    times_s = origins_s[source] + history.starts.imag
    rows = (
        (iso_time(times_s[n]), sources[source[n]], names[history.states[n]])
        for n in np.argsort(times_s, kind="stable")
    )
    _write(path, ("time", "source", "state"), rows)


def _names(classes: Sequence[str]) -> list[str]:
    """The code after the last class, and -1, both stand for no state."""
    return [*map(inert, classes), ""]


def _write(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(header)
        table.writerows(rows)
