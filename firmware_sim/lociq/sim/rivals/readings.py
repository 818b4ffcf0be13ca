"""Rivals that send readings, as float32, to a forest at the centre."""

import zlib
from collections.abc import Mapping

import numpy as np

from lociq.common.arrays import Floats, Mask, Readings
from lociq.inference.jit import lazy_kernel
from lociq.model.forest import rival_forest
from lociq.sim.rivals.inputs import Messages, RivalInputs, RivalRun, age, latest


def periodic(inputs: RivalInputs, every: float) -> RivalRun:
    sent = age(inputs.first) % int(every) == 0
    messages = {role: _readings(inputs, role, sent) for role in inputs.columns}
    return _believing(inputs.posteriors[latest(sent)], messages)


def batches(inputs: RivalInputs, size: float) -> RivalRun:
    """The centre goes by a batch's last reading or by its mean, whichever is more often right."""
    sent = (age(inputs.first) % int(size) == 0) | np.roll(inputs.first, -1)
    starts = latest(np.roll(sent, 1))
    sums = np.add.reduceat(inputs.posteriors, np.unique(starts))
    means = (sums / sums.sum(axis=1, keepdims=True))[np.cumsum(sent) - 1]
    held = max(
        (inputs.posteriors[latest(sent)], means),
        key=lambda posteriors: np.count_nonzero(posteriors.argmax(axis=1) == inputs.truth),
    )

    def batched(values: Readings) -> Messages:
        # Column by column, since a sensor resembles itself more than it does its neighbour.
        rows = np.flatnonzero(sent)
        payloads = (_deflated(values[starts[row] : row + 1].T) for row in rows.tolist())
        return Messages(rows, np.array([*map(len, payloads)]))

    messages = {
        role: batched(inputs.values[:, columns]) for role, columns in inputs.columns.items()
    }
    return _believing(held, messages)


def deadband(inputs: RivalInputs, deviations: float) -> RivalRun:
    """A device sends its reading when any value has left the band around the last one sent."""
    held, messages = inputs.values.copy(), {}
    for role, columns in inputs.columns.items():
        values = np.ma.masked_invalid(inputs.values[:, columns])
        spread = values.std(axis=0, dtype=np.float64).filled(0)
        sent = _leaves_band(values.filled(0), deviations * spread, inputs.first)
        held[:, columns] = inputs.values[np.ix_(latest(sent), columns)]
        messages[role] = _readings(inputs, role, sent)
    news = np.isin(np.arange(len(held)), np.concatenate([sent.rows for sent in messages.values()]))
    posteriors = rival_forest(inputs.model).posteriors(held[news])
    return _believing(posteriors[np.cumsum(news) - 1], messages)


def _believing(posteriors: Floats, messages: Mapping[str, Messages]) -> RivalRun:
    return RivalRun(posteriors.argmax(axis=1), posteriors.max(axis=1), messages)


def _readings(inputs: RivalInputs, role: str, sent: Mask) -> Messages:
    return Messages.of(sent, inputs.values[0, inputs.columns[role]].astype("<f4").nbytes)


def _deflated(values: Readings) -> bytes:
    plain = values.astype("<f4").tobytes()
    return min(plain, zlib.compress(plain, wbits=-15), key=len)


@lazy_kernel
def _leaves_band(values: Readings, band: Floats, first: Mask) -> Mask:
    sent, last = first.copy(), 0
    for row in range(len(values)):
        for column in range(len(band)):
            sent[row] |= abs(values[row, column] - values[last, column]) > band[column]
        if sent[row]:
            last = row
    return sent
