"""The HTTP API."""

import logging
import time
from pathlib import Path
from typing import Any

import jinja2
from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse, Response
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

import lesion
from lesion.errors import ImageTooLargeError, LesionError
from serve.answers import NOTICE, Answer, Card, Health, Problem
from serve.form import FIELDS, read_form
from serve.graph import Graph
from serve.guard import Guard, problem
from serve.limits import Admission, Unavailable, while_wanted
from serve.settings import ServerSettings

logger = logging.getLogger("ray.serve")
_PAGES = Path(__file__).with_name("pages")
_HEAT_MAP_PATIENCE = 5  # times the usual time limit
_PROBLEMS = {
    400: "The form is malformed, or has too many parts.",
    401: "The API key is missing or wrong.",
    403: "The request came from another site, or from another machine to a server with no key.",
    408: "The upload stalled.",
    413: "Over 50 MB or 100 megapixels.",
    415: "The body is not multipart/form-data.",
    422: "An image cannot be read, or a field is wrong.",
    503: "Overloaded or restarting. Retry-After says when to try again.",
}
_FORM = {"type": "object", "required": ["image"], "properties": FIELDS}
_PREDICT: dict[str, Any] = {
    "response_model": Answer,
    "responses": {status: {"model": Problem, "description": text} for status, text in _PROBLEMS.items()},
    "openapi_extra": {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}},
}


def create_app(graph: Graph, settings: ServerSettings) -> FastAPI:
    # FastAPI's own pages load their scripts from outside.
    app = FastAPI(title="lesion", version=lesion.__version__, description=NOTICE, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, key=settings.api_key())
    app.add_exception_handler(HTTPException, lambda _, error: _explained(error))
    admission, metrics = Admission(settings.max_requests, settings.max_queued_megabytes << 20), graph.metrics
    metrics.held_requests.set_function(lambda: admission.requests)
    metrics.held_bytes.set_function(lambda: admission.bytes)

    async def answer(request: Request) -> Answer:
        with admission.admit(request) as body:
            form = await read_form(request, body, settings.timeout_s)
            heat_map = "heat_map" in form.include
            work = graph.predict(form.images, form.patient, form.prevalence or settings.prevalence, heat_map)
            seconds = settings.timeout_s * (_HEAT_MAP_PATIENCE if heat_map else 1)
            return Answer.of(*await while_wanted(request, work, seconds), form.include)

    @app.post("/predict", **_PREDICT)
    async def predict(request: Request) -> Response:
        """Diagnose one lesion. A picture that is not dermoscopy gets status 200, an error, and no prediction."""
        started = time.perf_counter()
        try:
            given = await answer(request)
            response = Response(given.model_dump_json(exclude_unset=True), media_type="application/json")
            metrics.seconds.observe(time.perf_counter() - started)
            metrics.refusals.inc(given.error is not None)
        except Exception as error:
            response = _explained(error)
        metrics.requests.labels(response.status_code).inc()
        return response

    @app.get("/healthz", responses={503: {"model": Problem, "description": "A stage is down."}})
    async def health() -> Health:
        """Whether the server can answer. It needs no key."""
        if not all((await graph.replicas()).values()):
            raise Unavailable("a stage has no running replica.")
        return Health(status="ok")

    @app.get("/model")
    async def model() -> Card:
        """The model that answers now."""
        return Card.of(graph.model)

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """Counts and times, for Prometheus."""
        return Response(metrics.text(await graph.replicas()), media_type=CONTENT_TYPE_LATEST)

    _add_pages(app)
    return app


def _add_pages(app: FastAPI) -> None:
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(_PAGES), autoescape=True)
    app.mount("/static", StaticFiles(directory=_PAGES / "static"))

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(templates.get_template("index.html").render())

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return HTMLResponse(templates.get_template("docs.html").render(api=app.openapi()))


def _explained(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return problem(error.status_code, error.detail, dict(error.headers or {}))
    if isinstance(error, ClientDisconnect):
        return problem(499, "the client hung up.")
    if isinstance(error, LesionError):
        return problem(413 if isinstance(error, ImageTooLargeError) else 422, str(error))
    logger.error("A request failed.", exc_info=error)
    return problem(500, "the server failed on this request. Its log has the cause.")
