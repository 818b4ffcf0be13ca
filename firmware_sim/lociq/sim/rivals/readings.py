"""Rivals that send readings, as float32, to a forest at the centre."""

import zlib
from collections.abc import Mapping

import numpy as np

from lociq.common.arrays import Floats, Mask, Readings
from lociq.inference.jit import kernel
from lociq.model.forest import rival_forest
from lociq.sim.outcome import Outcome
from lociq.sim.rivals.arena import Arena, Speech, age, latest


def periodic(arena: Arena, every: float) -> Outcome:
    sent = age(arena.first) % int(every) == 0
    speeches = {role: _readings(arena, role, sent) for role in arena.columns}
    return _believing(arena, arena.posteriors[latest(sent)], speeches)


def batches(arena: Arena, size: float) -> Outcome:
    """The centre goes by a batch's last reading or by its mean, whichever is more often right."""
    sent = (age(arena.first) % int(size) == 0) | np.roll(arena.first, -1)
    starts = latest(np.roll(sent, 1))
    sums = np.add.reduceat(arena.posteriors, np.unique(starts))
    means = (sums / sums.sum(axis=1, keepdims=True))[np.cumsum(sent) - 1]
    held = max(
        (arena.posteriors[latest(sent)], means),
        key=lambda posteriors: np.count_nonzero(posteriors.argmax(axis=1) == arena.truth),
    )

    def speech(values: Readings) -> Speech:
        # Column by column, since a sensor resembles itself more than it does its neighbour.
        return Speech(sent, lambda row: _deflated(values[starts[row] : row + 1].T))

    speeches = {role: speech(arena.values[:, columns]) for role, columns in arena.columns.items()}
    return _believing(arena, held, speeches)


def deadband(arena: Arena, deviations: float) -> Outcome:
    """A device sends its reading when any value has left the band around the last one sent."""
    held, speeches = arena.values.copy(), {}
    for role, columns in arena.columns.items():
        values = np.ma.masked_invalid(arena.values[:, columns])
        spread = values.std(axis=0, dtype=np.float64).filled(0)
        sent = _leaves_band(values.filled(0), deviations * spread, arena.first)
        held[:, columns] = arena.values[np.ix_(latest(sent), columns)]
        speeches[role] = _readings(arena, role, sent)
    news = np.any([speech.sent for speech in speeches.values()], axis=0)
    posteriors = rival_forest(arena.model).posteriors(held[news])
    return _believing(arena, posteriors[np.cumsum(news) - 1], speeches)


def _believing(arena: Arena, posteriors: Floats, speeches: Mapping[str, Speech]) -> Outcome:
    return arena.outcome(posteriors.argmax(axis=1), posteriors.max(axis=1), speeches)


def _readings(arena: Arena, role: str, sent: Mask) -> Speech:
    values = arena.values[:, arena.columns[role]].astype("<f4", order="C")
    return Speech(sent, lambda row: values[row].tobytes())


def _deflated(values: Readings) -> bytes:
    plain = values.astype("<f4").tobytes()
    return min(plain, zlib.compress(plain, wbits=-15), key=len)


@kernel
def _leaves_band(values: Readings, band: Floats, first: Mask) -> Mask:
    sent, last = first.copy(), 0
    for row in range(len(values)):
        for column in range(len(band)):
            sent[row] |= abs(values[row, column] - values[last, column]) > band[column]
        if sent[row]:
            last = row
    return sent
