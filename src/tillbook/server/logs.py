"""The server's log: a line of JSON for each request and warning. Paths, queries, headers and bodies stay out."""

import asyncio
import logging
import re
import sys
import time
from collections.abc import Awaitable
from contextvars import ContextVar
from datetime import UTC, datetime

import msgspec
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tillbook.server.metrics import Metrics
from tillbook.web.request_ids import has_own_form, new_request_id
from tillbook.web.wire import first_headers

_PLAIN_ID = re.compile(rb"[\w.:-]{1,64}")
_ANSWERS = frozenset({"http.response.start", "websocket.accept", "websocket.http.response.start"})

_encode_lines = msgspec.json.Encoder().encode_lines
_request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": record.getMessage().encode(errors="replace").decode(),
            "request_id": _request_id.get(),
            "traceback": self.formatException(record.exc_info) if record.exc_info else None,
        }
        return msgspec.json.encode({name: value for name, value in line.items() if value is not None}).decode()


LOG_CONFIG = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": JsonLines}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "loggers": {"stripe": {"level": "WARNING"}},  # Its SDK would write two long lines for every request.
    "root": {"handlers": ["stderr"], "level": "INFO"},
}


class _Line(msgspec.Struct, omit_defaults=True, gc=False):
    time: datetime
    level: str
    message: str
    request_id: str
    status: int
    ms: float
    caller: str | None = None
    error: str | None = None


class RequestLog:
    """A log that writes once for all requests which end together. `logging` would cost a tenth of throughput."""

    def __init__(self) -> None:
        self._lines: list[_Line] = []

    def add(self, scope: Scope, route: str, status: int, seconds: float) -> None:
        if not self._lines:
            asyncio.get_running_loop().call_soon(self._write)
        id, ms, caller, error = scope["request_id"], round(seconds * 1e4) / 10, scope.get("caller"), scope.get("error")
        self._lines.append(_Line(datetime.now(UTC), "info", route, id, status, ms, caller, error))

    def _write(self) -> None:
        lines, self._lines = self._lines, []
        sys.stderr.write(_encode_lines(lines).decode())


class Observed:
    """Middleware that gives each request an id, and counts and logs it when it ends."""

    def __init__(self, app: ASGIApp, metrics: Metrics, log: RequestLog | None) -> None:
        self._log = log
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        given = first_headers(scope).get(b"x-request-id")
        is_usable = given and _PLAIN_ID.fullmatch(given) and not has_own_form(given.decode())
        id = scope["request_id"] = given.decode() if given and is_usable else new_request_id()
        _request_id.set(id)
        started, status = time.perf_counter(), 500

        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if message["type"] in _ANSWERS:
                status = message.get("status", 101)
                message["headers"] = [*message["headers"], (b"x-request-id", id.encode())]
            return send(message)

        try:
            await self._app(scope, receive, send_with_id)
        finally:
            seconds, route = time.perf_counter() - started, scope.get("route_name", "unknown")
            self._metrics.requests(route, status).observe(seconds)
            if self._log:
                self._log.add(scope, route, status, seconds)
