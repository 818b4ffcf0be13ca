"""The web application: the page, the API, the health and the metrics, behind the guard.

Each topic of the API has its routes in a module, whose docstrings /openapi.json repeats.
"""

from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from fastapi import APIRouter, FastAPI, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder
from starlette.types import ASGIApp

from lociq.common.errors import LociqError
from lociq.service.calls import BusyError
from lociq.service.web.fields import Refusal
from lociq.service.web.fleet import HealthSummary
from lociq.service.web.guard import RequestGuard, refusal
from lociq.service.web.metrics import FleetCollector
from lociq.service.web.view import FleetView
from lociq.store.database import StoreError

STATIC = Path(__file__).with_name("static")
_TOPICS = (
    *("fleet", "subjects", "sites", "registry", "history", "hours"),
    *("readings", "previews", "explanations", "labels", "alerts", "states"),
)


def create_app(view: FleetView, token: str, device_metrics: bool = False) -> ASGIApp:
    app = FastAPI(
        title="lociq",
        version=version("lociq"),
        description="The state of a fleet, and its spending. Times are seconds since 1970.",
        docs_url=None,  # both viewers load their scripts from another site
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        # Only so that the description names the token. The guard is what asks for it.
        dependencies=[Security(HTTPBearer(auto_error=False))] if token else [],
        responses={"4XX": {"model": Refusal}},
        exception_handlers={LociqError: _refuse, RequestValidationError: _refuse_invalid},
    )
    api = APIRouter()
    for topic in _TOPICS:
        import_module(f"lociq.service.web.{topic}").add_routes(api, view)
    app.include_router(api, prefix="/api/v1", responses={503: {"model": Refusal}})
    app.mount("/static", StaticFiles(directory=STATIC))
    registry = CollectorRegistry()
    registry.register(FleetCollector(view, device_metrics))
    ProcessCollector(registry=registry)

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(STATIC / "index.html")

    # Not on a worker thread, so that it answers while all of those wait for a stalled central.
    @app.get("/health", responses={503: {"model": HealthSummary}})
    async def health(response: Response) -> HealthSummary:
        """503 while there is a problem with the broker, the store or the central's pace."""
        found = HealthSummary.of(view.live.health())
        response.status_code = 503 if found.problems else 200
        return found

    @app.get("/metrics", response_class=PlainTextResponse)
    def metrics(request: Request) -> Response:
        """For Prometheus."""
        encode, kind = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(registry), media_type=kind)

    return RequestGuard(app, token)


async def _refuse(request: Request, error: LociqError) -> Response:
    return refusal(503 if isinstance(error, BusyError | StoreError) else 422, str(error))


async def _refuse_invalid(request: Request, error: RequestValidationError) -> Response:
    """One line, like every other refusal, and without an echo of the input."""
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"])).encode(errors="replace").decode()
    return refusal(422, f"{place[:80]}: {first['msg']}; see /openapi.json")
