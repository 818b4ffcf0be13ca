"""A trace laid out for playing: every source from time 0, as one device or as one group."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lociq.common.arrays import Floats, Ints, Readings
from lociq.common.errors import LociqError
from lociq.inference.stage import stream_starts
from lociq.model.features import evenly, spans, usual_period_s, windowed
from lociq.model.model import Model
from lociq.sim.scores import DAY_S, Spans
from lociq.sim.series import Moments, StateSeries, moments
from lociq.traces.trace import UNLABELLED, Trace

NUDGE_S = 1e-4
"""Rows with one time are played this far apart, so that no decision sees a later row."""
MAX_FLEET_VALUES = 1 << 29
LONGEST_PLAYED_SILENCE_S = 14 * DAY_S
_IS_COPY = "\0copy"
"""Among a trace's extras, under a name that no column has: the rows that `as_fleet` added."""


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
    source: int = 0


class SourceClock:
    """Between the time elapsed in a source's recording, and the time that is played.

    A device that holds a value for a year would send a year's heartbeats, all alike. So the end of
    a long silence is skipped, but for its last day, and is billed at the rate of the rest.
    """

    def __init__(self, elapsed_s: Floats, stops: Ints) -> None:
        # Whole seconds, so that a time comes back exactly as it went in.
        excess_s = np.floor(np.diff(elapsed_s, prepend=0) - LONGEST_PLAYED_SILENCE_S)
        excess_s[stops] = 0
        self._resumes_at = elapsed_s[excess_s > 0] - DAY_S
        self._skipped_s = np.append(0, excess_s[excess_s > 0].cumsum())

    @property
    def skipped_s(self) -> float:
        return float(self._skipped_s[-1])

    def played(self, elapsed_s: Floats) -> Floats:
        return np.asarray(elapsed_s - self._skipped_s[self._resumes_at.searchsorted(elapsed_s)])

    def elapsed(self, played_s: Floats) -> Floats:
        resumes_at = self._resumes_at - self._skipped_s[1:]
        return np.asarray(played_s + self._skipped_s[resumes_at.searchsorted(played_s)])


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
        step_s = model.period_s / (part.window_rows or 1)
        further = {name: _numbers(trace, name) for name in watched if name not in model.inputs}
        self.origins_s = np.zeros(len(trace.sources))
        """The recorded time at which each source's playing time is 0."""
        self.clocks: dict[int, SourceClock] = {}
        self.tracks: list[Track] = []
        self.tracks_by_source: dict[int, dict[str, Track]] = {}
        """Each source's tracks, by role."""
        self.stretches: list[tuple[int, float, float]] = []
        """A source, and the elapsed times at which its devices are switched on and off."""
        elapsed_s = np.empty(len(trace))
        for source, rows in enumerate(trace.rows_by_source()):
            if len(rows):
                self.origins_s[source] = trace.times_s[rows[0]]
                times_s = trace.times_s[rows] - self.origins_s[source]
                times_s = np.rint(times_s / step_s) * step_s if on_ticks else times_s
                least_step_s = step_s if on_ticks and not part.timing else NUDGE_S
                elapsed_s[rows] = _rising(times_s, least_step_s)
                self._add_source(source, rows, elapsed_s[rows], further)
        self.elapsed = replace(trace, times_s=elapsed_s)
        """The trace, with the time since each source's first row."""
        if not len(taken := self.taken()):
            raise LociqError("the trace is shorter than one of the model's windows; record more")
        counts = np.bincount(taken.source, spans(taken), len(trace.sources))
        self.readings_by_source = counts.astype(np.int64)
        decided = taken if part.window_rows else self.elapsed
        self.moments = moments(decided.source, decided.times_s)
        """Of each row or window."""
        self.scored = replace(decided, times_s=decided.times_s.copy())
        """The same rows on the playing clock."""
        self.scored_rows = self.scored.rows_by_source()
        for source, clock in self.clocks.items():
            rows = self.scored_rows[source]
            self.scored.times_s[rows] = clock.played(decided.times_s[rows])

    def taken(self) -> Trace:
        """The readings that the devices take of the rows: held, ticked and in windows."""
        part = self.model.roles[0].part
        even = evenly(self.elapsed, None if self.model.fused and part.timing else part)
        return windowed(even, part.window_rows, part.window_bands)

    def _add_source(
        self, source: int, rows: Ints, elapsed_s: Floats, further: dict[str, Readings]
    ) -> None:
        model = self.model
        for role in model.roles:
            values = _select(self.trace, rows, role.part.columns)
            stops = stream_starts(role.part, elapsed_s, values)
            if role is model.roles[0]:
                for stretch in np.split(elapsed_s, stops):
                    self.stretches.append((source, stretch[0], stretch[-1] + model.period_s))
                self.clocks[source] = SourceClock(elapsed_s, stops)
                times_s = self.clocks[source].played(elapsed_s)
            group = f"g{source}" if model.fused else ""
            name = f"d{len(self.tracks) if model.fused else source}"
            track = Track(name, group, role.name, times_s, values, None, (*stops.tolist(),), source)
            if further and role is model.roles[0]:
                values = np.column_stack([values, *(each[rows] for each in further.values())])
                track = replace(track, rows=values, columns=(*role.part.columns, *further))
            self.tracks.append(track)
            self.tracks_by_source.setdefault(source, {})[role.name] = track

    @property
    def readings(self) -> int:
        """Every device's."""
        return int(self.readings_by_source.sum()) * len(self.model.roles)

    @property
    def mean_played_s(self) -> float:
        """For how long the mean source is switched on."""
        return float(sum(off - on for _, on, off in self.stretches) / len(self.clocks))

    @property
    def is_of_health(self) -> bool:
        return len(self.model.classes) == 1

    @cached_property
    def labelled_rows(self) -> int:
        """Copies are no further evidence, so they do not count."""
        is_copy = self.scored.extras.get(_IS_COPY, np.False_)
        return int(np.count_nonzero((self.scored.label != UNLABELLED) & ~is_copy))

    @cached_property
    def right_states(self) -> Ints:
        """The model's class for each of the trace's. One that it lacks gets the next code.

        If no label names the class of a model of health, the trace's first label stands for it.
        """
        trace, classes = self.scored, self.model.classes
        states = replace(trace, label=np.arange(len(trace.classes))).labels_among(classes)
        if self.is_of_health and self.labelled_rows and states.all():
            labels = trace.label[self.moments.argsort()]
            states[labels[labels != UNLABELLED][0]] = 0
        return states

    @cached_property
    def truth(self) -> Ints:
        """The right state at each row of `scored`."""
        return np.append(self.right_states, UNLABELLED)[self.scored.label]

    @cached_property
    def switched_off(self) -> Moments:
        source, _, off_s = np.array(self.stretches).T
        return moments(source, off_s)

    @cached_property
    def labels(self) -> StateSeries:
        """A label holds until its source's next row. While a source is off, the confidence is 0."""
        return StateSeries.of(self.moments, self.scored.label, ends=self.switched_off)

    def spans(self, series: StateSeries) -> Spans:
        return Spans.of(self.labels, self.right_states, series)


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
    source = np.repeat(np.arange(devices), [len(rows) for rows in originals])
    fleet = trace.take(np.concatenate(rolled))
    return replace(
        fleet,
        extras=fleet.extras | {_IS_COPY: source >= len(by_source)},
        times_s=timing.times_s,
        time_texts=timing.time_texts,
        sources=tuple(f"{name}#{n // len(by_source) + 1}" for n, name in enumerate(names)),
        source=source,
    )


def looped(trace: Trace, repeats: int) -> Trace:
    """Each source's rows so many times over, one usual step apart."""
    if repeats == 1:
        return trace
    lengths_s = [np.ptp(trace.times_s[rows]) if len(rows) else 0 for rows in trace.rows_by_source()]
    lap_s = np.array(lengths_s)[trace.source] + usual_period_s(trace)
    times_s = trace.times_s + np.arange(repeats)[:, None] * lap_s
    return replace(trace.take(np.tile(np.arange(len(trace)), repeats)), times_s=times_s.ravel())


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
