"""What all rivals share: the readings, the forests, and metered links.

Doubts go the rivals' way. Their payloads are bare, with no version, stamp or check; they send no
heartbeat and download no model; and their links lose nothing.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lociq.common.arrays import Floats, Ints, Mask
from lociq.model.features import carried_over, streams
from lociq.model.forest import rival_forest
from lociq.sim.meter import Bill, Meter
from lociq.sim.outcome import Outcome
from lociq.sim.playlist import Playlist
from lociq.sim.replay import ReplayOptions
from lociq.transport.costs import Costs

_WILL_BYTES = 1


class Speech(NamedTuple):
    """At which rows one role's devices send, and what."""

    sent: Mask
    payload: Callable[[int], bytes]


class Arena:
    """Its rows stand stream by stream, where a stream is one source between two gaps."""

    def __init__(self, playlist: Playlist, options: ReplayOptions) -> None:
        self.playlist, self.options = playlist, options
        self.model, trace = playlist.model, playlist.scored
        pieces = streams(trace, self.model.period_s)
        self._order = np.concatenate(pieces)
        self._back = np.argsort(self._order)
        self._bounds = np.cumsum([0, *map(len, pieces)])
        self._times_s = trace.times_s[self._order]
        self.first = np.zeros(len(trace), bool)
        self.first[self._bounds[:-1]] = True
        self.truth = trace.labels_among(self.model.classes)[self._order]
        self.values = carried_over(trace)[self._order]
        per_input = len(trace.features) // len(self.model.inputs)
        self.columns: dict[str, Mask] = {
            role.name: np.isin(self.model.inputs, role.part.columns).repeat(per_input)
            for role in self.model.roles
            if role.name not in options.dead_roles
        }
        """The features of each role that is alive."""
        self.values[:, ~np.any([*self.columns.values()], axis=0)] = np.nan

    @cached_property
    def posteriors(self) -> Floats:
        """Of the forest that is given every device's every reading."""
        return rival_forest(self.model).posteriors(self.values)

    @cached_property
    def own_states(self) -> dict[str, Ints]:
        """What each role's forest makes of that role's readings alone."""
        return {
            role: rival_forest(self.model, role).posteriors(self.values[:, columns]).argmax(axis=1)
            for role, columns in self.columns.items()
        }

    def outcome(self, states: Ints, confidences: Floats, speeches: Mapping[str, Speech]) -> Outcome:
        trace = self.playlist.scored
        readings, devices = len(trace) * len(self.columns), len(self.playlist.casts) * len(speeches)
        bill = sum((self._bill(role, speech) for role, speech in speeches.items()), Bill())
        beliefs = states[self._back], confidences[self._back]
        return Outcome(trace, self.model.classes, *beliefs, readings, devices, bill)

    def _bill(self, role: str, speech: Speech) -> Bill:
        central, device = self.options.central, self.options.device
        costs, total = Costs(central.overhead_bytes, device.tls), Bill()
        for start, stop in zip(self._bounds, self._bounds[1:], strict=False):
            track = self.playlist.casts[self.playlist.scored.source[self._order[start]]][role]
            topic, meter = central.topics.uplink(track.id, track.group), Meter(costs)
            connection = costs.connection(central.topics, track.id, track.group, _WILL_BYTES)
            rows = start + np.flatnonzero(speech.sent[start:stop])
            for row, now in zip(rows.tolist(), self._times_s[rows].tolist(), strict=True):
                if device.sleeps or not meter.bill.connections:
                    meter.connection(connection, now)
                meter.message(topic, speech.payload(row), True, now)
            powered_s = float(self._times_s[stop - 1] - self._times_s[start]) + self.model.period_s
            if not device.sleeps:
                meter.keepalives(int(powered_s // device.keepalive_s), in_mqtt_bytes=True)
            total += meter.bill + Bill(powered_s=powered_s)
        return total


def latest(marked: Mask) -> Ints:
    """For each row, the last marked row up to it."""
    return np.asarray(np.maximum.accumulate(marked * np.arange(len(marked))))


def age(marked: Mask) -> Ints:
    """For each row, the rows that have passed since the last marked one."""
    return np.arange(len(marked)) - latest(marked)
