"""The JSON API. Each topic has its routes in a module, whose docstrings /openapi.json repeats."""

from fastapi import APIRouter

from lociq.service.web import (
    alerts,
    explanations,
    fleet,
    history,
    labels,
    readings,
    registry,
    states,
    subjects,
)
from lociq.service.web.view import FleetView


def create_api(view: FleetView) -> APIRouter:
    api = APIRouter()
    for topic in (
        fleet,
        subjects,
        registry,
        history,
        readings,
        explanations,
        labels,
        alerts,
        states,
    ):
        topic.add_routes(api, view)
    return api
