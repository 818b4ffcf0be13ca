"""Training a group: which columns each device has, and how much its evidence counts."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np
from scipy.optimize import minimize

from lociq.common.arrays import Floats
from lociq.common.errors import LociqError
from lociq.model.scoring import Evidence, Scorer
from lociq.traces.names import listed

MAX_ROLES = 32
_LEAST_WEIGHT = 0.05
_EVENNESS = 0.05
"""The cost in Brier score of weights that stray from their mean by as much as the mean."""


def matching_columns(columns: Sequence[str], glob: str, flag: str) -> list[str]:
    matched = [column for column in columns if column == glob or fnmatchcase(column, glob)]
    if not matched:
        raise LociqError(f"{flag} matches no column; the features are {listed(columns)}")
    return matched


def split_columns(
    columns: Sequence[str], devices: Sequence[tuple[str, str]]
) -> dict[str, tuple[str, ...]]:
    """Each device's columns, in the trace's order. A name may come with several globs."""
    owners: dict[str, str] = {}
    for name, glob in devices:
        for column in matching_columns(columns, glob, f"--device {name}={glob}"):
            if owners.setdefault(column, name) != name:
                raise LociqError(
                    f"the column {column!r} matches both device {owners[column]} and device "
                    f"{name}; narrow the globs so that each column has one device"
                )
    names = dict.fromkeys(name for name, _ in devices)
    if len(names) > MAX_ROLES:
        raise LociqError(f"a group has at most {MAX_ROLES} devices, not {len(names)}; merge some")
    return {name: tuple(c for c in columns if owners.get(c) == name) for name in names}


def weigh(scorer: Scorer, evidence: Sequence[Evidence]) -> Floats:
    """The weights under which the roles' held-out evidence, summed, is best calibrated.

    Two devices that say the same get half each. The weights are drawn towards their mean, as the
    group has to go on deciding when its best member dies.
    """
    stacked = np.stack(evidence, axis=2)

    def loss(weights: Floats) -> float:
        unevenness = float(weights.var() / weights.mean() ** 2)
        return scorer.brier(stacked @ weights.astype(np.float32)) + _EVENNESS * unevenness

    start = np.full(len(evidence), min(scorer.sharpness(stacked.sum(axis=2), _LEAST_WEIGHT), 1))
    bounds = [(_LEAST_WEIGHT, 1.0)] * len(evidence)
    found = minimize(loss, start, method="L-BFGS-B", bounds=bounds, options={"eps": 1e-2})
    return np.asarray(found.x.round(3))
