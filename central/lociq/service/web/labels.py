"""Giving, withdrawing and reading labels."""

from fastapi import APIRouter
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from lociq.fleet.central import Central
from lociq.plugins.labels.messages import GivenLabel
from lociq.plugins.labels.names import UnknownStateError
from lociq.service.web.fields import LATEST_TIME_S, Refusal, Time, needed
from lociq.service.web.view import FleetView

MAX_LABELS = 1000


class UnknownState(Refusal):
    nearest: str | None = Field(description="The state whose name is most like the one given.")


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

    @api.post("/labels", response_model=LabelReceipt, responses={409: {"model": UnknownState}})
    def give_label(given: GivenLabel) -> LabelReceipt | JSONResponse:
        """Say what a subject's state really was, or withdraw what was said."""
        labels = needed(view.labels, "takes labels")

        def take(central: Central, now: float) -> LabelReceipt:
            label = given.label(now)
            return LabelReceipt(**label._asdict(), detail=labels.take(label, now, given.new))

        try:
            return view.change(take)
        except UnknownStateError as error:
            return JSONResponse({"detail": str(error), "nearest": error.nearest}, 409)
