"""The changes of state that a model gives for recorded rows, without a device or its checks."""

from typing import NamedTuple

from lociq.common.arrays import Floats, Readings
from lociq.inference.backend import load_backend
from lociq.inference.encoder import Encoder
from lociq.inference.regret import Regret
from lociq.model.model import Model


class DatedState(NamedTuple):
    at: float
    """When it began."""
    state: str | None
    """None while the input is silent."""


def changes(model: Model, times: Floats, rows: Readings) -> list[DatedState]:
    """`rows` are one source's, in time order, with the columns `model.inputs`."""
    part = model.roles[0].part
    regret = Regret(Encoder(part.codebook, load_backend()), model.curve.best_price, part.patience)
    found: list[DatedState] = []
    row = 0
    while row < len(rows):
        row += regret.scan(rows[row:])[0]
        assert regret.held is not None
        if not found or found[-1].state != part.classes[regret.held]:
            found.append(DatedState(times.item(row - 1), part.classes[regret.held]))
    return found
