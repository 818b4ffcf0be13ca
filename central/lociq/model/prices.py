"""What each price costs and buys, measured with the device's own rule on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lociq.common.arrays import Bins, Floats, Ints, Readings
from lociq.inference.backend import load_backend
from lociq.inference.doubt import Doubt, needs_opinion
from lociq.inference.encoder import Encoder
from lociq.inference.regret import Regret
from lociq.model.folds import LabelledRows, episodes
from lociq.model.fusion import fuse
from lociq.model.model import PriceCurve
from lociq.protocol.codebook import STEPS_PER_NAT, Codebook

PRICES: Floats = np.geomspace(0.025, 500, 16)
_MOST_ROWS = 40_000
_STRETCH_ROWS = 2000
_WORTHLESS_ACCURACY = 0.002
_SAFE_PRICE = 3.0
_QUIET_FRAMES_PER_CHANGE = 2.0
_NO_MORE_FRAMES = 1.2
_MARGIN = 0.7
"""Later rows are met with less confidence than held-out ones, so regret grows more slowly."""


@dataclass(frozen=True)
class HeldOutDevice:
    """One role's readings, and for each fold a codebook that has not seen them."""

    values: Readings
    codebooks: dict[int, Codebook]
    weight: float = 1.0

    def frames(self, encoder: Encoder, stream: Ints, price: float) -> tuple[Floats, Ints]:
        """Run the rows of one stream. For each frame, return the log score that the central then
        holds, and for how many rows."""
        values, regret = self.values[stream], Regret(encoder, price)
        row, sent, sent_at = 0, [], []
        while row < len(values):
            used, bins = regret.scan(values[row:])
            row += used
            if bins is not None:
                sent.append(bins)
                sent_at.append(row - 1)
        return log_scores(encoder.codebook, np.array(sent)), np.diff([*sent_at, len(values)])


@dataclass(frozen=True, kw_only=True)
class SecondOpinionDevice(HeldOutDevice):
    """A device whose central has a better model, with these `opinions` of the rows."""

    opinions: Floats

    def frames(self, encoder: Encoder, stream: Ints, price: float) -> tuple[Floats, Ints]:
        own = encoder.posteriors(encoder.encode(self.values[stream]))
        doubt = Doubt(encoder.scores.class_weight)
        sent_at = [row for row, posterior in enumerate(own) if doubt.is_due(posterior, price)]
        held = [self.opinions[stream[i]] if needs_opinion(own[i]) else own[i] for i in sent_at]
        return np.log(np.array(held) + 1e-12), np.diff([*sent_at, len(own)])


def log_scores(book: Codebook, bins: Bins) -> Floats:
    """Of each row and class, in nats."""
    steps = book.log_likelihood[np.arange(book.components), bins].sum(axis=1)
    return np.asarray((steps + book.log_prior) / STEPS_PER_NAT)


def rows_for_prices(rows: LabelledRows) -> LabelledRows:
    """Regret needs consecutive rows, so of a long trace this keeps evenly spread stretches."""
    stretch = np.arange(len(rows.labels)) // _STRETCH_ROWS
    kept = np.linspace(0, stretch[-1], _MOST_ROWS // _STRETCH_ROWS).round()
    return rows.take(np.isin(stretch, kept))


def measure_prices(rows: LabelledRows, devices: Sequence[HeldOutDevice]) -> PriceCurve:
    frames, right = np.zeros((2, len(PRICES)))
    log_prior, worth = rows.log_prior, rows.worth
    for fold in np.unique(rows.fold).tolist():
        held = np.flatnonzero(rows.fold == fold)
        pieces = np.split(held, np.flatnonzero(np.diff(rows.stream[held])) + 1)
        # A fold that joins a stream midway sends a first frame which the device would not.
        joins = np.count_nonzero(np.diff(rows.stream, prepend=-1)[[p[0] for p in pieces]] == 0)
        encoders = [Encoder(device.codebooks[fold], load_backend()) for device in devices]
        for index, price in enumerate(PRICES):
            held_scores = []
            for device, encoder in zip(devices, encoders, strict=True):
                sent = [device.frames(encoder.fork(), piece, price) for piece in pieces]
                scores, lasting = (np.concatenate(part) for part in zip(*sent, strict=True))
                held_scores.append((device.weight, scores.repeat(lasting, axis=0)))
                frames[index] += len(scores) - joins
            states = (fuse(log_prior, held_scores) + np.log(rows.class_weight)).argmax(axis=1)
            right[index] += worth[held] @ (states == rows.labels[held])
    rate = np.maximum(frames, 1) / (len(worth) * len(devices))
    return _curve(rows, rate, right / worth.sum())


def _curve(rows: LabelledRows, frames_per_reading: Floats, accuracy: Floats) -> PriceCurve:
    """The best price lies a little below the highest that gives up nothing.

    A budget can raise the price later but never lowers it, so doubt goes to the low side. Once few
    frames are false alarms, a gain from a still higher price rests on the luck of a few episodes.
    """
    rate = np.minimum.accumulate(frames_per_reading)
    changes = (episodes(rows.labels, rows.stream)[-1] + 1) / len(rows.labels)
    quiet = PRICES[rate <= _QUIET_FRAMES_PER_CHANGE * changes].min(initial=PRICES[-1])
    smooth = np.convolve(np.pad(accuracy, 1, "edge"), [0.25, 0.5, 0.25], "valid")
    smooth[max(quiet, _SAFE_PRICE) < PRICES] = 0.0
    best = PRICES[smooth >= smooth.max() - _WORTHLESS_ACCURACY].max()
    return PriceCurve(PRICES, rate, accuracy, float(_MARGIN * best))


def without_waiting(curve: PriceCurve) -> PriceCurve:
    """For input that is sent on change, where a second reading may be a whole period away: the
    price at which one reading decides, if that sent hardly more frames."""
    frames = np.interp(curve.best_price, curve.prices, curve.frames_per_reading)
    if curve.frames_per_reading[0] > _NO_MORE_FRAMES * frames:
        return curve
    at_once = curve.prices[curve.accuracy >= curve.accuracy[0]].max()
    return replace(curve, best_price=min(curve.best_price, float(_MARGIN * at_once)))
