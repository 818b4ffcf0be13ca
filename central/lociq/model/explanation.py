"""Why a model shows a state: the columns that speak for it, against their usual values."""

from typing import NamedTuple

import numpy as np

from lociq.common.arrays import Ints, Readings
from lociq.inference.backend import load_backend
from lociq.inference.encoder import Encoder
from lociq.model.description import Typical, profiles
from lociq.model.examples import thin
from lociq.model.features import feature_mask
from lociq.model.model import Model
from lociq.model.prices import log_scores
from lociq.protocol.part import DevicePart

_BACKGROUND_ROWS = 16


class ColumnEvidence(NamedTuple):
    feature: str
    """A column, or for a model with windows one statistic of a column."""
    value: float | None
    usual: Typical | None
    """In the state."""
    elsewhere: Typical | None
    nats: float
    """By how much the log odds of the state fall if this feature alone is as in other states."""


def explain(
    model: Model, state: int, reading: Readings | None = None, role: str = "", most: int = 5
) -> list[ColumnEvidence]:
    """The features of one role that speak most for `state`, best first.

    Without a `reading`, those that do so in a typical reading of the state. A model of one state
    has nothing to compare with, and gives the features that lie farthest from their usual values.
    Rules explain themselves, and give none.
    """
    if model.rules_text or "sample.values" not in model.arrays:
        return []
    part, values, labels = role_sample(model, role)
    profile = profiles(values, labels, part.features, model.classes)[state]
    unknown = Typical(np.nan, np.nan, np.nan)
    low, median, high = np.transpose([profile.typical.get(f, unknown) for f in part.features])
    given = np.full(len(median), np.nan) if reading is None else reading
    row = np.where(np.isfinite(given), given, median).astype(np.float32)
    if (others := labels != state).any():
        background = values[others][thin(labels[others], _BACKGROUND_ROWS)[0]]
        ranking = nats = _evidence(part, state, row, background)
    else:
        ranking = np.nan_to_num(np.abs(row - median) / (high - low + 1e-30))
        nats = np.zeros(len(row))
    return [
        ColumnEvidence(
            part.features[j],
            float(f"{given[j]:.6g}") if np.isfinite(given[j]) else None,
            profile.typical.get(part.features[j]),
            profile.elsewhere.get(part.features[j]),
            round(float(nats[j]), 2),
        )
        for j in np.argsort(-ranking, kind="stable")[:most]
        if nats[j] > 0 or not others.any()
    ]


def role_sample(model: Model, role: str) -> tuple[DevicePart, Readings, Ints]:
    """The role's part, and its features and the labels of the rows that the model keeps."""
    (part,) = (each.part for each in model.roles if each.name == role)
    values = model.arrays["sample.values"]
    own = feature_mask(model.inputs, part.columns, values.shape[1])
    return part, values[:, own], model.arrays["sample.label"]


def _evidence(part: DevicePart, state: int, row: Readings, background: Readings) -> np.ndarray:
    book, encoder = part.codebook, Encoder(part.codebook, load_backend("numpy"))

    def log_odds(rows: Readings) -> float:
        scores = log_scores(book, encoder.encode(rows))
        lead = scores[:, state] - np.delete(scores, state, axis=1).max(axis=1)
        return float(lead.mean())

    whole, nats = log_odds(row[None]), np.zeros(len(row))
    for feature in np.flatnonzero(book.gain):
        changed = np.tile(row, (len(background), 1))
        changed[:, feature] = background[:, feature]
        nats[feature] = whole - log_odds(changed)
    return nats
