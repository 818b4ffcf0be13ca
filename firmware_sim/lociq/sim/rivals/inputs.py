"""What all rivals start from: the readings, and what forests make of them."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lociq.common.arrays import Floats, Ints, Mask
from lociq.model.features import carried_over, streams
from lociq.model.forest import rival_forest
from lociq.sim.playlist import Playlist


class Messages(NamedTuple):
    """The rows at which one role's devices send, and the length of each payload."""

    rows: Ints
    lengths: Ints

    @classmethod
    def of(cls, sent: Mask, payload: Callable[[int], bytes]) -> "Messages":
        rows = np.flatnonzero(sent)
        return cls(rows, np.array([len(payload(row)) for row in rows.tolist()], np.int64))


class RivalRun(NamedTuple):
    """What a rival's centre believed at each row, and what it was sent. No link changes it."""

    states: Ints
    confidences: Floats
    messages: Mapping[str, Messages]
    """By role."""


class RivalInputs:
    """Its rows stand stream by stream, where a stream is one source between two gaps."""

    def __init__(self, playlist: Playlist, dead_roles: tuple[str, ...] = ()) -> None:
        self.playlist = playlist
        self.model, trace = playlist.model, playlist.scored
        pieces = streams(trace, self.model.period_s)
        self.order = np.concatenate(pieces)
        """The trace's row for each of these."""
        self.bounds = np.cumsum([0, *map(len, pieces)])
        self.times_s = trace.times_s[self.order]
        self.first = np.zeros(len(trace), bool)
        self.first[self.bounds[:-1]] = True
        self.truth = trace.labels_among(self.model.classes)[self.order]
        self.values = carried_over(trace)[self.order]
        per_input = len(trace.features) // len(self.model.inputs)
        self.columns: dict[str, Mask] = {
            role.name: np.isin(self.model.inputs, role.part.columns).repeat(per_input)
            for role in self.model.roles
            if role.name not in dead_roles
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


def latest(marked: Mask) -> Ints:
    """For each row, the last marked row up to it."""
    return np.asarray(np.maximum.accumulate(marked * np.arange(len(marked))))


def age(marked: Mask) -> Ints:
    """For each row, the rows that have passed since the last marked one."""
    return np.arange(len(marked)) - latest(marked)
