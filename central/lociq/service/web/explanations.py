"""Why a device is in its state: the columns that speak for it, against their usual values."""

import math
from functools import lru_cache

import numpy as np
from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, Field

from lociq.fleet.central import Central
from lociq.fleet.events import Report
from lociq.fleet.loaded import LoadedModel
from lociq.fleet.shadow import DeviceShadow
from lociq.service.web.fields import look_up
from lociq.service.web.view import FleetView

LISTED_COLUMNS = 6
VALUE_AGE_S = 1.0
"""A value's age comes in whole seconds, so one that came with a change may seem to be older."""


class UsualValues(BaseModel):
    low: float
    median: float
    high: float


class ExplainedColumn(BaseModel):
    column: str = Field(validation_alias="feature")
    value: float | None
    usual: UsualValues | None = Field(description="In this state.")
    otherwise: UsualValues | None = Field(
        validation_alias="elsewhere", description="In the others."
    )
    nats: float = Field(description="The fall in the state's log odds, were it as in the others.")


class StateExplanation(BaseModel):
    state: str
    time: float | None = Field(
        description="Of the raw reading. Null if the central has none from this stretch: a typical "
        "one is then explained, with any `--value` columns as they were last sent."
    )
    columns: list[ExplainedColumn] = Field(description="The strongest first. None under rules.")


def add_routes(api: APIRouter, view: FleetView) -> None:
    @api.get("/explanations/{device}")
    def explain_state(device: str) -> StateExplanation:
        """The columns that speak for a device's present state. It costs no bytes."""
        report, loaded, state_class = view.live.call(lambda central, _: _decision(central, device))
        since = math.inf if report.since is None else report.since
        sent = {
            column: each.value
            for column, each in report.values.items()
            if each.at >= since - VALUE_AGE_S
        }
        at, reading = None, [sent.get(feature, math.nan) for feature in loaded.part.features]
        for raw in view.store.features(device, loaded, 1):
            if raw.at >= since:
                at, reading = raw.at, raw.values
        columns = _columns(loaded, state_class, np.array(reading, np.float32).tobytes())
        return StateExplanation(state=report.state or "", time=at, columns=columns)


def _decision(central: Central, name: str) -> tuple[Report, LoadedModel, str]:
    device = look_up(central, name)
    if isinstance(device, DeviceShadow) and device.shown and device.shown.state is not None:
        loaded, state_class = device.loaded_model, device.evidence.state
        if loaded and state_class and state_class in loaded.model.classes:
            return device.shown, loaded, state_class
    raise HTTPException(409, f"{name} has no state to explain")


@lru_cache(16)
def _columns(loaded: LoadedModel, state_class: str, reading: bytes) -> list[ExplainedColumn]:
    """Kept, since an open panel asks at every refresh."""
    from lociq.model.explanation import explain  # it brings in SciPy

    if loaded.part.rules:
        return []
    row = np.frombuffer(reading, np.float32)
    state = loaded.model.classes.index(state_class)
    found = explain(loaded.model, state, row, loaded.role.name, LISTED_COLUMNS)
    return [ExplainedColumn.model_validate(each, from_attributes=True) for each in found]
