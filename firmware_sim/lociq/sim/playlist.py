"""A trace laid out for playing: every source from time 0, as one device or as one group."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lociq.common.arrays import Floats, Ints, Readings
from lociq.common.errors import LociqError
from lociq.inference.gaps import gap_s
from lociq.model.features import windowed
from lociq.model.model import Model
from lociq.traces.trace import UNLABELLED, Trace

NUDGE_S = 1e-4
"""Rows with one time are played this far apart, so that no decision sees a later row."""
MAX_FLEET_VALUES = 1 << 29


@dataclass(frozen=True)
class Track:
    """One device's readings."""

    id: str
    group: str
    role: str
    times: Floats
    rows: Readings
    columns: tuple[str, ...] | None = None
    """Of `rows`, where they hold more than the model's."""
    stops: tuple[int, ...] = ()
    """The rows before which the device is switched off."""


class Playlist:
    """Ids are short, such as `d0`: each further character of a real id costs a byte a message."""

    def __init__(
        self, model: Model, trace: Trace, on_ticks: bool = False, watched: Sequence[str] = ()
    ) -> None:
        """`on_ticks` moves each row to the nearest tick, so that the sources can be pooled.

        Those `watched` columns that the model lacks are read by each source's first device.
        """
        self.model, self.trace = model, trace
        part = model.roles[0].part
        window_rows = part.window_rows
        step_s = model.period_s / (window_rows or 1)
        by_source = trace.rows_by_source()
        clock = np.empty(len(trace))
        self.origins_s = [float(trace.times_s[rows[0]]) if len(rows) else 0.0 for rows in by_source]
        """The recorded time at which each source's playing time is 0."""
        for rows, origin_s in zip(by_source, self.origins_s, strict=True):
            elapsed = trace.times_s[rows] - origin_s
            if on_ticks:
                clock[rows] = _rising(np.rint(elapsed / step_s), 1.0) * step_s
            else:
                clock[rows] = _rising(elapsed, NUDGE_S)
        self.scored = windowed(replace(trace, times_s=clock), window_rows, part.window_bands)
        """One row for each decision, on the playing clock."""
        if not len(self.scored):
            raise LociqError("the trace is shorter than one of the model's windows; record more")
        self.scored_rows = self.scored.rows_by_source()
        kind = "group/g" if model.fused else "d"
        self.subjects = [f"{kind}{source}" for source in range(len(by_source))]
        """The name under which the central reports each source."""
        self.tracks: list[Track] = []
        self.tracks_by_source: dict[int, dict[str, Track]] = {}
        """Each source's tracks, by role."""
        further = {name: _numbers(trace, name) for name in watched if name not in model.inputs}
        for source, rows in enumerate(by_source):
            for role in model.roles if len(rows) else ():
                values = _select(trace, rows, role.part.columns)
                group = f"g{source}" if model.fused else ""
                name = f"d{len(self.tracks) if model.fused else source}"
                stops = np.flatnonzero(np.diff(clock[rows]) > gap_s(model.period_s)) + 1
                track = Track(name, group, role.name, clock[rows], values, stops=(*stops.tolist(),))
                if further and role is model.roles[0]:
                    values = np.column_stack([values, *(each[rows] for each in further.values())])
                    track = replace(track, rows=values, columns=(*role.part.columns, *further))
                self.tracks.append(track)
                self.tracks_by_source.setdefault(source, {})[role.name] = self.tracks[-1]

    @property
    def readings(self) -> int:
        """Every device's."""
        return len(self.scored) * len(self.model.roles)

    def label_at(self, subject: str, at: float) -> str | None:
        """The true state at the subject's last row up to that time."""
        rows = self.scored_rows[self.subjects.index(subject)]
        index = int(np.searchsorted(self.scored.times_s[rows], at + NUDGE_S / 2)) - 1
        label = self.scored.label[rows[index]] if index >= 0 else UNLABELLED
        return None if label == UNLABELLED else self.scored.classes[label]


def as_fleet(trace: Trace, devices: int) -> Trace:
    """`devices` sources made of the trace's. Copies of one source start at different rows."""
    by_source = [rows for rows in trace.rows_by_source() if len(rows)]
    if trace.values.size * devices // len(by_source) > MAX_FLEET_VALUES:
        raise LociqError(f"{devices} copies of this trace are too much; use a smaller --fleet")
    copies = -(-devices // len(by_source))
    originals = [by_source[n % len(by_source)] for n in range(devices)]
    rolled = [
        np.roll(rows, -(n // len(by_source)) * len(rows) // copies)
        for n, rows in enumerate(originals)
    ]
    timing = trace.take(np.concatenate(originals))
    names = (trace.sources[trace.source[rows[0]]] for rows in originals)
    return replace(
        trace.take(np.concatenate(rolled)),
        times_s=timing.times_s,
        time_texts=timing.time_texts,
        sources=tuple(f"{name}#{n // len(by_source) + 1}" for n, name in enumerate(names)),
        source=np.repeat(np.arange(devices), [len(rows) for rows in originals]),
    )


def _numbers(trace: Trace, column: str) -> Readings:
    try:
        return np.asarray(trace.extras[column], np.float32)
    except (KeyError, ValueError):
        raise LociqError(f"the trace has no numbers in {column!r}; change --value") from None


def _rising(times: Floats, least_step: float) -> Floats:
    if (np.diff(times) >= least_step).all():
        return times
    ramp = np.arange(len(times)) * least_step
    return np.asarray(np.maximum.accumulate(times - ramp) + ramp)


def _select(trace: Trace, rows: Ints, columns: tuple[str, ...]) -> Readings:
    in_one_piece = bool((np.diff(rows) == 1).all())
    values = trace.values[rows[0] : rows[-1] + 1] if in_one_piece else trace.values[rows]
    if columns != trace.features:
        values = values[:, [trace.features.index(name) for name in columns]]
    return np.ascontiguousarray(values)
