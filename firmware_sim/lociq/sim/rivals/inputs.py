"""What all rivals start from: the readings, and what forests make of them."""

from collections.abc import Mapping
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from lociq.common.arrays import Floats, Ints, Mask
from lociq.model.features import carried_over
from lociq.model.forest import rival_forest
from lociq.sim.playlist import Playlist
from lociq.sim.series import moments


class Messages(NamedTuple):
    """The rows at which one role's devices send, and the length of each payload."""

    rows: Ints
    lengths: Ints

    @classmethod
    def of(cls, sent: Mask, length: int) -> "Messages":
        return cls(rows := np.flatnonzero(sent), np.full(len(rows), length))


class RivalRun(NamedTuple):
    """What a rival's centre believed at each row, and what it was sent. No link changes it."""

    states: Ints
    confidences: Floats
    messages: Mapping[str, Messages]
    """By role."""
    history: Ints | None = None
    """The states with each change dated back, if the rival does that."""
    about: str = ""


class RivalInputs:
    """Its rows stand stream by stream, where a stream is one source between two gaps."""

    def __init__(self, playlist: Playlist, dead_roles: tuple[str, ...] = ()) -> None:
        self.playlist = playlist
        self.model, trace = playlist.model, playlist.taken()
        order = (taken_at := moments(trace.source, trace.times_s)).argsort()
        self.moments, self.times_s = taken_at[order], trace.times_s[order]
        source, on_s, _ = np.array(playlist.stretches).T
        bounds = np.append(self.moments.searchsorted(moments(source, on_s)), len(order))
        self.stretches = [*compress(playlist.stretches, np.diff(bounds))]
        """Those of the playlist's that hold a reading. `bounds` has their first rows."""
        self.bounds = np.unique(bounds)
        self.first = np.isin(np.arange(len(order)), self.bounds)
        self.truth = trace.labels_among(self.model.classes)[order]
        self.values = carried_over(trace)[order]
        per_input = len(trace.features) // len(self.model.inputs)
        self.columns: dict[str, Mask] = {
            role.name: np.isin(self.model.inputs, role.part.columns).repeat(per_input)
            for role in self.model.roles
            if role.name not in dead_roles
        }
        """The features of each role that is alive."""
        self.values[:, ~np.any([*self.columns.values()], axis=0)] = np.nan

    @cached_property
    def best_rule(self) -> str | None:
        from lociq.model.rule_search import best_rule  # it brings in much of training

        return best_rule(self.playlist.taken()) if self.playlist.labelled_rows else None

    @cached_property
    def posteriors(self) -> Floats:
        """Of the forest that is given every device's every reading."""
        return rival_forest(self.model).posteriors(self.values)

    @cached_property
    def own_states(self) -> dict[str, Ints]:
        """What each role's forest makes of that role's readings alone."""
        if not self.model.fused:
            return {"": self.posteriors.argmax(axis=1)}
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
