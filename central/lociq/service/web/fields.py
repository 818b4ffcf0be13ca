"""What several parts of the API have in common."""

import math
from typing import Annotated, TypeVar

from fastapi import HTTPException, Query
from pydantic import BaseModel, ConfigDict, Field

from lociq.fleet.central import Central
from lociq.fleet.groups import Group
from lociq.fleet.shadow import DeviceShadow

LATEST_TIME_S = 1e11
MAX_SUBJECTS = 100

Time = Annotated[float, Field(ge=0, le=LATEST_TIME_S)]
Subjects = Annotated[
    tuple[Annotated[str, Field(pattern=r"^[\w./-]{1,200}$")], ...],
    Query(max_length=MAX_SUBJECTS, description="Repeat it for each."),
]

_Plugin = TypeVar("_Plugin")


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class DataclassAnswer(BaseModel):
    """Its dataclasses' docstrings describe their fields in /openapi.json."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class Refusal(BaseModel):
    detail: str = Field(description="The cause, and the remedy.")


class Confirmation(BaseModel):
    detail: str = Field(description="What has been done, or begun.")


class Counted(BaseModel):
    count: int


class StateTotal(BaseModel):
    seconds: float
    starts: int


StateTotals = dict[str, StateTotal]


def look_up(central: Central, subject: str) -> DeviceShadow | Group:
    name = subject.removeprefix("group/")
    found = central.devices.get(name) if name == subject else central.groups.get(name)
    if not (found and found.shown):
        raise HTTPException(404, f"this central has heard nothing of {subject[:80]!r}")
    return found


def needed(plugin: _Plugin | None, work: str) -> _Plugin:
    if plugin is None:
        raise HTTPException(409, f"this central runs without the plug-in that {work}")
    return plugin


def json_number(value: float) -> float | None:
    """Readings are float32, whose seven digits would seem seventeen as a double's."""
    return float(f"{value:.7g}") if math.isfinite(value) else None
