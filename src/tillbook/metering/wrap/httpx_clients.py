"""The clients of `openai` and `anthropic`, metered where they hand a request to their HTTP client.

So every method is covered, with its helpers and raw responses, and each retry is a call of its own.
"""

import json
import sys
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from tillbook.errors import InvalidRequest, TillbookError
from tillbook.metering.exchange import Exchange, labels_in
from tillbook.metering.wrap.metering import ALREADY_WRAPPED, Metering, failed
from tillbook.metering.wrap.relay import AsyncRelay, Relay
from tillbook.providers.events import Event, EventSplitter


def wrap(client: Any, sdk: str, metering: Metering) -> Any:
    inner = client._client
    if isinstance(getattr(inner.send, "__self__", None), _Sender):
        raise InvalidRequest(ALREADY_WRAPPED, field="client")
    library = next(
        name for kind in type(inner).__mro__ if (name := kind.__module__.partition(".")[0]).startswith("httpx")
    )
    http = sys.modules[library]
    is_async = isinstance(inner, http.AsyncClient)
    sender = _Sender(client, http, sdk, metering)
    shell = (http.AsyncClient if is_async else http.Client)(transport=http.MockTransport(None), timeout=inner.timeout)
    shell.build_request, shell.send = inner.build_request, sender.send_async if is_async else sender.send
    return client.copy(http_client=shell)


class _Sender:
    def __init__(self, client: Any, http: Any, sdk: str, metering: Metering) -> None:
        self._owner = client  # Its connections close when it is collected.
        self._inner = client._client
        self._http = http
        self._sdk = sdk
        self._metering = metering

    def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        run = self._metering.run
        with self._refusals_let_through():
            if (exchange := self._exchange(request)) is None:
                return self._inner.send(request, stream=stream, **options)
            self._metering.open(exchange)
            try:
                response = self._inner.send(self._bounded(request, exchange), stream=exchange.call.is_stream, **options)
                if response.is_success and _is_stream(response):
                    exchange.stream_began()
                    relay = _kind_of(Relay, self._http.SyncByteStream)(self._events(response), exchange)
                    return self._relayed(response, relay, exchange)
                response.read()
            except BaseException as error:
                run(failed(exchange, error))
                raise
            run((exchange.answered if response.is_success else exchange.answered_with_error)(response.content))
            return _with_charge(response, exchange)

    async def send_async(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        wait = self._metering.wait
        with self._refusals_let_through():
            if (exchange := self._exchange(request)) is None:
                return await self._inner.send(request, stream=stream, **options)
            await self._metering.open_async(exchange)
            try:
                bounded = self._bounded(request, exchange)
                response = await self._inner.send(bounded, stream=exchange.call.is_stream, **options)
                if response.is_success and _is_stream(response):
                    exchange.stream_began()
                    relay = _kind_of(AsyncRelay, self._http.AsyncByteStream)(self._async_events(response), exchange)
                    return self._relayed(response, relay, exchange)
                await response.aread()
            except BaseException as error:
                await wait(failed(exchange, error))
                raise
            await wait((exchange.answered if response.is_success else exchange.answered_with_error)(response.content))
            return _with_charge(response, exchange)

    def _exchange(self, request: Any) -> Exchange[bytes] | None:
        labels = labels_in(request.headers.get)
        return self._metering.exchange(request.method, request.url.path, lambda: json.loads(request.content), labels)

    def _bounded(self, request: Any, exchange: Exchange[bytes]) -> Any:
        headers = [
            (n, v) for n, v in request.headers.raw if not n.lower().startswith((b"content-length", b"x-tillbook-"))
        ]
        body = json.dumps(exchange.call.body, separators=(",", ":")).encode()
        return self._http.Request(
            request.method, request.url, headers=headers, content=body, extensions=request.extensions
        )

    def _events(self, response: Any) -> Generator[Event, None, None]:
        """As a method, this keeps the client and its connections alive while the stream is read."""
        splitter = EventSplitter()
        try:
            for piece in response.iter_bytes():
                yield from splitter.feed(piece)
            yield from splitter.finish()
        finally:
            response.close()

    async def _async_events(self, response: Any) -> AsyncGenerator[Event, None]:
        splitter = EventSplitter()
        try:
            async for piece in response.aiter_bytes():
                for event in splitter.feed(piece):
                    yield event
            for event in splitter.finish():
                yield event
        finally:
            await response.aclose()

    def _relayed(self, response: Any, stream: object, exchange: Exchange[bytes]) -> Any:
        headers = [(n, v) for n, v in response.headers.raw if n.lower() not in (b"content-encoding", b"content-length")]
        relayed = self._http.Response(
            response.status_code,
            headers=headers,
            stream=stream,
            request=response.request,
            extensions=response.extensions,
        )
        return _with_charge(relayed, exchange)

    @contextmanager
    def _refusals_let_through(self) -> Iterator[None]:
        """Anthropic's client takes any exception but its own for a lost connection, and retries."""
        try:
            yield
        except TillbookError as refusal:
            if self._sdk != "anthropic":
                raise
            ours: type = type(refusal)
            kind = _kind_of(ours, sys.modules["anthropic"].AnthropicError)
            raise kind(str(refusal), **vars(refusal)) from None


@cache
def _kind_of(ours: type, theirs: type) -> Any:
    """Our class, as one that a library which may not be installed takes for its own."""
    return type(ours.__name__, (ours, theirs), {})


def _is_stream(response: Any) -> bool:
    return not response.is_closed and not response.headers.get("content-type", "").startswith("application/json")


def _with_charge(response: Any, exchange: Exchange[bytes]) -> Any:
    response.headers.update(exchange.headers())
    return response
