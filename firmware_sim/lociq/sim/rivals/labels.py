"""Rivals that run a forest on the device, and send its label, one byte, when that changes."""

import numpy as np

from lociq.common.arrays import Ints, Mask
from lociq.sim.rivals.inputs import Messages, RivalInputs, RivalRun, age, latest
from lociq.traces.trace import UNLABELLED


def best_unit(inputs: RivalInputs, repeats: float) -> RivalRun:
    """Only the role that is most often right is deployed. A lone device is its own best unit."""
    role, states = next(iter(_best_first(inputs, repeats).items()))
    return RivalRun(states, np.ones(len(states)), {role: on_change(inputs, states)})


def vote(inputs: RivalInputs, repeats: float) -> RivalRun:
    """A tie goes to the role that is more often right."""
    by_role = _best_first(inputs, repeats)
    said = np.stack([*by_role.values()])
    backers = np.stack([(said == states).sum(axis=0) for states in said])
    winners = np.take_along_axis(said, backers.argmax(axis=0)[None], axis=0)[0]
    messages = {role: on_change(inputs, states) for role, states in by_role.items()}
    return RivalRun(winners, backers.max(axis=0) / len(said), messages)


def floor(inputs: RivalInputs) -> RivalRun:
    """What it would cost if one device knew the truth, and sent only its changes."""
    known = inputs.truth[latest(inputs.first | (inputs.truth != UNLABELLED))]
    messages = {next(iter(inputs.columns)): on_change(inputs, np.maximum(known, 0))}
    return RivalRun(known, np.ones(len(known)), messages)


def _best_first(inputs: RivalInputs, repeats: float) -> dict[str, Ints]:
    """Each role's label, which changes once its forest has said the same `repeats` times."""
    held = {
        role: states[latest(inputs.first | (age(_changes(inputs, states)) + 1 >= repeats))]
        for role, states in inputs.own_states.items()
    }
    return dict(sorted(held.items(), key=lambda item: -np.count_nonzero(item[1] == inputs.truth)))


def _changes(inputs: RivalInputs, states: Ints) -> Mask:
    return np.asarray(inputs.first | (states != np.roll(states, 1)))


def on_change(inputs: RivalInputs, states: Ints) -> Messages:
    return Messages.of(_changes(inputs, states), 1)
