"""The HTTP API."""

import logging
import time
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

import lesion
from lesion.errors import ImageTooLargeError, LesionError
from serve.answers import NOTICE, Answer, Health, Problem
from serve.card import Card
from serve.form import FIELDS, PREVIEW_FIELDS, read_form, read_one_image
from serve.graph import Graph
from serve.guard import Guard, problem
from serve.limits import Admission, Unavailable, while_wanted
from serve.page_routes import add_pages
from serve.preview import Preview
from serve.settings import ServerSettings

logger = logging.getLogger("ray.serve")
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


def _upload_route(fields: dict[str, Any], response: type) -> dict[str, Any]:
    form = {"type": "object", "required": ["image"], "properties": fields}
    return {
        "response_model": response,
        "responses": {status: {"model": Problem, "description": text} for status, text in _PROBLEMS.items()},
        "openapi_extra": {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": form}}}},
    }


def create_app(graph: Graph, settings: ServerSettings) -> FastAPI:
    # FastAPI's own pages load their scripts from outside.
    app = FastAPI(title="lesion", version=lesion.__version__, description=NOTICE, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, key=settings.api_key())
    app.add_exception_handler(HTTPException, _explained)
    admission, metrics = Admission(settings.max_requests, settings.max_queued_megabytes << 20), graph.metrics
    metrics.held_requests.set_function(lambda: admission.requests)
    metrics.held_bytes.set_function(lambda: admission.bytes)

    async def answer(request: Request) -> Answer:
        with admission.admit(request) as body:
            columns = [field.name for field in graph.model.manifest.side.fields]
            form = await read_form(request, body, settings.timeout_s, columns)
            seconds = settings.timeout_s * (_HEAT_MAP_PATIENCE if "heat_map" in form.include else 1)
            return await while_wanted(request, graph.predict(form, settings.prevalence), seconds)

    @app.post("/predict", **_upload_route(FIELDS, Answer))
    async def predict(request: Request) -> Response:
        """Diagnose one lesion. A picture that the model cannot judge gets status 200, an error, and no prediction."""
        started = time.perf_counter()
        try:
            given = await answer(request)
            response = Response(given.model_dump_json(exclude_unset=True), media_type="application/json")
            metrics.seconds.observe(time.perf_counter() - started)
            metrics.refusals.inc(given.error is not None)
            metrics.unfamiliar.inc(given.unfamiliar)
        except Exception as error:
            response = _explained(request, error)
        metrics.requests.labels(response.status_code).inc()
        return response

    @app.post("/preview", **_upload_route(PREVIEW_FIELDS, Preview))
    async def preview(request: Request) -> Preview | Response:
        """An image as the server reads it, in a form that any browser shows. It runs no model."""
        try:
            with admission.admit(request) as body:
                content = await read_one_image(request, body, settings.timeout_s)
                return await while_wanted(request, graph.preview(content), settings.timeout_s)
        except Exception as error:
            return _explained(request, error)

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

    add_pages(app, graph, needs_key=bool(settings.api_key()))
    return app


def _explained(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return problem(request.scope, error.status_code, error.detail, dict(error.headers or {}))
    if isinstance(error, ClientDisconnect):
        return problem(request.scope, 499, "the client hung up.")
    if isinstance(error, LesionError):
        return problem(request.scope, 413 if isinstance(error, ImageTooLargeError) else 422, str(error))
    logger.error("A request failed.", exc_info=error)
    return problem(request.scope, 500, "the server failed on this request. Its log has the cause.")
