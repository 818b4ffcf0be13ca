"""Rivals that run a forest on the device, and send its label, one byte, when that changes."""

import numpy as np

from lociq.common.arrays import Ints, Mask
from lociq.sim.outcome import Outcome
from lociq.sim.rivals.arena import Arena, Speech, age, latest
from lociq.traces.trace import UNLABELLED


def best_unit(arena: Arena, repeats: float) -> Outcome:
    """Only the role that is most often right is deployed. A lone device is its own best unit."""
    role, states = next(iter(_best_first(arena, repeats).items()))
    return arena.outcome(states, np.ones(len(states)), {role: _on_change(arena, states)})


def vote(arena: Arena, repeats: float) -> Outcome:
    """A tie goes to the role that is more often right."""
    by_role = _best_first(arena, repeats)
    said = np.stack([*by_role.values()])
    backers = np.stack([(said == states).sum(axis=0) for states in said])
    winners = np.take_along_axis(said, backers.argmax(axis=0)[None], axis=0)[0]
    speeches = {role: _on_change(arena, states) for role, states in by_role.items()}
    return arena.outcome(winners, backers.max(axis=0) / len(said), speeches)


def floor(arena: Arena) -> Outcome:
    """What it would cost if one device knew the truth, and sent only its changes."""
    known = arena.truth[latest(arena.first | (arena.truth != UNLABELLED))]
    speeches = {next(iter(arena.columns)): _on_change(arena, np.maximum(known, 0))}
    return arena.outcome(known, np.ones(len(known)), speeches)


def _best_first(arena: Arena, repeats: float) -> dict[str, Ints]:
    """Each role's label, which changes once its forest has said the same `repeats` times."""
    held = {
        role: states[latest(arena.first | (age(_changes(arena, states)) + 1 >= repeats))]
        for role, states in arena.own_states.items()
    }
    return dict(sorted(held.items(), key=lambda item: -np.count_nonzero(item[1] == arena.truth)))


def _changes(arena: Arena, states: Ints) -> Mask:
    return np.asarray(arena.first | (states != np.roll(states, 1)))


def _on_change(arena: Arena, states: Ints) -> Speech:
    return Speech(_changes(arena, states), lambda row: bytes([states[row]]))
