"""The ASGI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tillbook.errors import InvalidRequest, NotFound, Unavailable
from tillbook.ledger.embedded import Embedded
from tillbook.server.api.endpoints import Api
from tillbook.server.api.openapi import document
from tillbook.server.logs import Observed
from tillbook.server.metrics import Metrics
from tillbook.server.proxy.handler import Proxy
from tillbook.server.wire import endpoint, json_response

_READY_WITHIN = 2
_METHODS = ("POST", "GET", "PUT", "PATCH", "DELETE")


def create_app(ledger: Embedded) -> ASGIApp:
    metrics, proxy = Metrics(ledger), Proxy(ledger)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        await ledger.open()
        try:
            async with proxy:
                yield
        finally:
            await ledger.close()

    async def healthy(request: Request) -> Response:
        return json_response({"status": "ok"})

    async def ready(request: Request) -> Response:
        try:
            await asyncio.wait_for(ledger.queries.accounts("", 1), _READY_WITHIN)
        except (Unavailable, TimeoutError):
            # Anyone may ask, so the cause, which names the database, is left out.
            raise Unavailable("The database does not answer.") from None
        return json_response({"status": "ok"})

    async def scrape(request: Request) -> Response:
        return Response(await metrics.render(), media_type=CONTENT_TYPE_LATEST)

    async def describe(request: Request) -> Response:
        return json_response(document())

    own = {"/healthz": healthy, "/readyz": ready, "/metrics": scrape, "/openapi.json": describe}
    proxied = [endpoint(method, "/proxy/{provider}/{path:path}", proxy.handle) for method in _METHODS]
    routes = [proxied[0], *Api(ledger, metrics).routes(), *proxied[1:]]
    routes += [endpoint("GET", path, handler) for path, handler in own.items()]
    app = Starlette(routes=routes, lifespan=lifespan, exception_handlers={HTTPException: _no_route})
    app.router.redirect_slashes = False

    async def by_raw_path(scope: Scope, receive: Receive, send: Send) -> None:
        """An id may hold an escaped slash, so routes see the path as it was sent."""
        if scope["type"] == "http":
            scope["path"] = scope["raw_path"].decode("latin-1")
        await app(scope, receive, send)

    return Observed(by_raw_path, metrics)


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    refusal = (NotFound if error.status_code == 404 else InvalidRequest)(f"{error.detail}. See /openapi.json.")
    return json_response({"error": refusal.as_dict()}, error.status_code, dict(error.headers or {}))
