"""One line of JSON for each request and each warning. Paths, queries, headers and bodies stay out of it."""

import logging
import re
import secrets
import time
from contextvars import ContextVar
from datetime import UTC, datetime

import msgspec
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tillbook.server.metrics import Metrics

_PLAIN_ID = re.compile(rb"[\w.:-]{1,64}")

_requests = logging.getLogger("tillbook.requests")
_request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": record.getMessage().encode(errors="replace").decode(),
            "request_id": _request_id.get(),
            **getattr(record, "facts", {}),
            "traceback": self.formatException(record.exc_info) if record.exc_info else None,
        }
        return msgspec.json.encode({name: value for name, value in line.items() if value is not None}).decode()


LOG_CONFIG = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": JsonLines}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["stderr"], "level": "INFO"},
}


class Observed:
    """Gives each request an id, and counts and logs it when it ends."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        given = next((value for name, value in scope["headers"] if name == b"x-request-id"), b"")
        id = scope["request_id"] = given.decode() if _PLAIN_ID.fullmatch(given) else f"req_{secrets.token_hex(12)}"
        _request_id.set(id)
        started, status = time.perf_counter(), 500

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", id.encode())]
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        finally:
            seconds, route = time.perf_counter() - started, scope.get("route_name", "unknown")
            self._metrics.count_request(route, status, seconds)
            if _requests.isEnabledFor(logging.INFO):
                facts = {"status": status, "ms": round(seconds * 1000, 1), "caller": scope.get("caller")}
                _requests.info(route, extra={"facts": facts | {"error": scope.get("error_code")}})
