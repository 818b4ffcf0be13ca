"""Giving, withdrawing and reading labels."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from lociq.fleet.central import Central
from lociq.plugins.labels.messages import to_label
from lociq.service.web.fields import LATEST_TIME_S, RequestBody, Time, needed
from lociq.service.web.view import FleetView

MAX_LABELS = 1000


class GivenLabel(RequestBody):
    """As on MQTT. Times are seconds or ISO 8601, and without any the label is for now."""

    subject: str
    state: str | None = Field(description="Null withdraws the labels of that time.")
    time: float | str | None = None
    start: float | str | None = Field(None, description="Of an interval, in place of `time`.")
    end: float | str | None = None


class TakenLabel(BaseModel):
    subject: str
    state: str | None
    start: float
    end: float


class LabelReceipt(TakenLabel):
    detail: str = Field(description="Such as `accepted`.")


def add_routes(api: APIRouter, view: FleetView) -> None:
    @api.get("/labels/{subject:path}")
    def list_labels(subject: str, since: Time = 0, until: Time = LATEST_TIME_S) -> list[TakenLabel]:
        """The latest thousand labels of that time."""
        labels = view.labels
        found = view.live.call(lambda *_: labels.between(subject, since, until) if labels else [])
        return [TakenLabel(**label._asdict()) for label in found[-MAX_LABELS:]]

    @api.post("/labels")
    def give_label(given: GivenLabel) -> LabelReceipt:
        """Say what a subject's state really was, or withdraw what was said."""
        labels = needed(view.labels, "takes labels")

        def take(central: Central, now: float) -> LabelReceipt:
            fields = given.model_dump(exclude_none=True) | {"state": given.state}
            label = to_label(given.subject, fields, now)
            return LabelReceipt(**label._asdict(), detail=labels.take(label, now))

        return view.change(take)
