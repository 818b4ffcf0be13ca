"""A subject's reading: one device's values, or all of a group's in the trace's order."""

import numpy as np

from lociq.common.arrays import Ints
from lociq.model.model import Model
from lociq.protocol.part import window_features


class Layout:
    def __init__(self, model: Model) -> None:
        part = model.roles[0].part
        base = (
            window_features(model.inputs, part.window_bands) if part.window_rows else model.inputs
        )
        self.features = part.memory.names(base) if part.memory else base
        place = {name: index for index, name in enumerate(self.features)}
        self.columns: dict[str, Ints] = {
            role.name: np.array([place[name] for name in role.part.features])
            for role in model.roles
        }


def alike(first: Model, second: Model) -> bool:
    """Whether the two take the same readings and tell the same classes."""

    def shape(of: Model) -> object:
        roles = [(role.name, role.part.features, role.part.window_rows) for role in of.roles]
        return of.classes, of.inputs, roles

    return first is second or shape(first) == shape(second)
