"""The clients of `openai` and `anthropic`, metered where they hand a request to their HTTP client.

That place covers every method, with its helpers and raw responses. Each retry is a call of its own.
"""

import asyncio
import json
import sys
from collections.abc import Iterator
from contextlib import aclosing, closing, contextmanager
from functools import cache, partial
from typing import Any

from tillbook.errors import InvalidRequest, TillbookError
from tillbook.metering.exchange import Exchange, labels_in
from tillbook.metering.wrap.blocking import as_async, result_of, run_blocking
from tillbook.metering.wrap.calls import ALREADY_WRAPPED, Metering
from tillbook.metering.wrap.relay import AsyncRelay, Relay, Source
from tillbook.providers.endpoints.endpoint import Dialect, FormEndpoint
from tillbook.providers.endpoints.paths import find_endpoint
from tillbook.providers.events import DONE, Event, EventSplitter, json_object
from tillbook.providers.forms import Form, FormBody
from tillbook.providers.sound.answers import Unwrapper
from tillbook.providers.sound.endpoints import SoundEndpoint, as_asked, sound_type, way_of

_NOT_SENT_ON = (b"content-length", b"x-tillbook-")
_OF_THE_RAW_BODY = (b"content-encoding", b"content-length")


def wrap(client: Any, sdk: str, metering: Metering) -> Any:
    return client.copy(http_client=metered_http(client, client._client, sdk, metering))


def metered_http(client: Any, inner: Any, sdk: str, metering: Metering) -> Any:
    """Return an HTTP client that meters each request, and sends it through `inner`."""
    if isinstance(getattr(inner.send, "__self__", None), _Sender):
        raise InvalidRequest(ALREADY_WRAPPED, field="client")
    library = next(
        name for kind in type(inner).__mro__ if (name := kind.__module__.partition(".")[0]).startswith("httpx")
    )
    http = sys.modules[library]
    sender = _Sender(client, inner, http, sdk, metering)
    is_async = sender.is_async
    shell = (http.AsyncClient if is_async else http.Client)(transport=http.MockTransport(None), timeout=inner.timeout)
    shell.build_request, shell.send = inner.build_request, sender.send if is_async else sender.send_blocking
    return shell


class _Sender:
    def __init__(self, client: Any, inner: Any, http: Any, sdk: str, metering: Metering) -> None:
        self._owner = client  # Its connections close when it is collected.
        self._inner = inner
        self._http = http
        self._sdk = sdk
        self._metering = metering
        self.is_async = isinstance(self._inner, http.AsyncClient)

    def send_blocking(self, request: Any, **options: Any) -> Any:
        return run_blocking(self.send(request, **options))

    async def send(self, request: Any, **options: Any) -> Any:
        with self._refusals_let_through():
            await self._metering.refuse_own_proxy(request.headers, self.is_async)
            labels, path = labels_in(request.headers.get), request.url.path
            if request.headers.get("content-type", "").startswith("multipart/"):
                return await self._send_form(request, labels, options)
            if "/batches" in path and (response := await self._send_batch(request, labels, options)) is not None:
                return response
            exchange = self._metering.exchange(request.method, path, lambda: json.loads(request.content), labels)
            return await self._metered(request, exchange, options)

    async def _send_form(self, request: Any, labels: dict[str, Any], options: dict[str, Any]) -> Any:
        endpoint, _ = find_endpoint(request.method, request.url.path) or (None, None)
        typed = endpoint.typed if isinstance(endpoint, FormEndpoint) else ()
        with closing(Form(request.headers["content-type"], typed)) as form:

            def fields() -> dict[str, Any]:
                for piece in request.stream:
                    form.write(piece)
                return form.finish()

            measure = partial(self._metering.exchange, request.method, request.url.path, fields, labels)
            exchange = await asyncio.to_thread(measure) if self.is_async else measure()
            return await self._metered(request, exchange, options)

    async def _send_batch(self, request: Any, labels: dict[str, Any], options: dict[str, Any]) -> Any:
        def ask(body: bytes | None) -> Any:
            if body is None:
                return self._inner.send(request, **options)
            headers = [(n, v) for n, v in request.headers.raw if not n.lower().startswith(_NOT_SENT_ON)]
            bounded = self._http.Request("POST", request.url, headers=headers, content=body)
            bounded.extensions = request.extensions
            return self._inner.send(bounded, **options | {"stream": False})

        given = request.method, request.url.path, lambda: request.content
        key = self._owner.api_key
        return await self._metering.batches.send(*given, key=key, labels=labels, ask=ask, is_async=self.is_async)

    async def _metered(self, request: Any, exchange: Exchange[bytes] | None, options: dict[str, Any]) -> Any:
        if exchange is None:
            return await self._free(request, options)
        if isinstance(exchange.call.endpoint, SoundEndpoint):
            return await self._sound(request, exchange, options)
        response = await self._metering.send(exchange, lambda: self._ask(request, exchange, options), self.is_async)
        if not isinstance(response.stream, Relay | AsyncRelay):
            ending = exchange.answered(response.content, has_failed=not response.is_success)
            await self._metering.wait(ending, self.is_async)
        response.headers.update(exchange.headers())
        return response

    async def _free(self, request: Any, options: dict[str, Any]) -> Any:
        objects, line = self._metering.objects, (request.method, request.url.path)
        response = await result_of(self._inner.send(request, **options))
        if response.is_success and objects.is_noted(*line):
            await self._read(response)
            dialect: Dialect = "anthropic" if self._sdk == "anthropic" else "openai"
            await self._metering.wait(objects.note(*line, dialect, json_object(response.content) or {}), self.is_async)
        return response

    async def _ask(self, request: Any, exchange: Exchange[bytes], options: dict[str, Any]) -> Any:
        """Relay a stream, and read and close any other response."""
        response = await self._forward(request, exchange, options | {"stream": exchange.call.is_stream})
        is_json = response.headers.get("content-type", "").startswith("application/json")
        if response.is_success and not (response.is_closed or is_json):
            return self._relayed(response, exchange, self._events(response, exchange.call.endpoint.splitter()))
        await self._read(response)
        return response

    async def _sound(self, request: Any, exchange: Exchange[bytes], options: dict[str, Any]) -> Any:
        """Meter speech or a transcript, and give it the form that the caller asked for."""
        call, wait = exchange.call, partial(self._metering.wait, is_async=self.is_async)

        async def ask() -> tuple[Any, str]:
            response = await self._forward(request, exchange, options | {"stream": True})
            way = way_of(call, response.headers.get("content-type", "")) if response.is_success else "json"
            if way == "json":
                await self._read(response)
            return response, way

        response, way = await self._metering.send(exchange, ask, self.is_async)
        if way == "events" and call.hides_usage_chunk:
            response = self._relayed(response, exchange, self._unwrapped(response))
            response.headers["content-type"] = sound_type(call)
        elif way == "events":
            response = self._relayed(response, exchange, self._events(response, exchange.call.endpoint.splitter()))
        elif way == "json":
            await wait(exchange.answered(response.content, has_failed=not response.is_success))
            if asked := as_asked(call, response.content):
                response = self._copy_of(response, content=asked[1])
                response.headers["content-type"] = asked[0]
        else:
            try:
                await wait(exchange.delivered())
            except BaseException:
                await self._close(response)
                raise
        if not options.get("stream"):
            await self._read(response)
        response.headers.update(exchange.headers())
        return response

    async def _forward(self, request: Any, exchange: Exchange[bytes], options: dict[str, Any]) -> Any:
        """Send the request as its hold has bounded it."""
        headers = [(n, v) for n, v in request.headers.raw if not n.lower().startswith(_NOT_SENT_ON)]
        body: object
        if request.headers.get("content-type", "").startswith("multipart/"):
            form = FormBody(exchange.call.body)
            headers = [(n, v) for n, v in headers if n.lower() not in (b"content-type", b"transfer-encoding")]
            headers += [("content-type", form.content_type), ("content-length", str(len(form)))]
            body = aiter(form) if self.is_async else iter(form)
        else:
            body = json.dumps(exchange.call.body, separators=(",", ":")).encode()
        bounded = self._http.Request(
            request.method, request.url, headers=headers, content=body, extensions=request.extensions
        )
        if request.headers.get("authorization", "").startswith("AWS4-"):  # The signature was for the body as it was.
            del bounded.headers["authorization"]
            await result_of(self._owner._prepare_request(bounded))
        response = await result_of(self._inner.send(bounded, **options))
        exchange.trace(response.headers)
        return response

    async def _read(self, response: Any) -> None:
        await result_of(response.aread() if self.is_async else response.read())

    async def _close(self, response: Any) -> None:
        await result_of(response.aclose() if self.is_async else response.close())

    async def _events(self, response: Any, splitter: EventSplitter) -> Source[bytes]:
        """Split a response into events. As a method, this keeps the client's connections open while it is read."""
        try:
            async for piece in response.aiter_bytes() if self.is_async else as_async(response.iter_bytes()):
                for event in splitter.feed(piece):
                    yield event
            for event in splitter.finish():
                yield event
        finally:
            await self._close(response)

    async def _unwrapped(self, response: Any) -> Source[bytes]:
        """Turn events into sound. It has no place for an error, so speech that ends early raises one."""
        unwrapper = Unwrapper()
        async with aclosing(self._events(response, EventSplitter())) as events:
            async for raw, data in events:
                if data is not DONE:
                    yield unwrapper.sound_of(Event(raw, data))
        if not unwrapper.is_whole:
            raise self._http.RemoteProtocolError("The provider's speech ended early. It is billed by an estimate.")

    def _relayed(self, response: Any, exchange: Exchange[bytes], source: Source[bytes]) -> Any:
        exchange.stream_began()
        http = self._http
        relay = _kind_of(AsyncRelay, http.AsyncByteStream) if self.is_async else _kind_of(Relay, http.SyncByteStream)
        return self._copy_of(response, stream=relay(source, exchange))

    def _copy_of(self, response: Any, **body: Any) -> Any:
        return self._http.Response(
            response.status_code,
            headers=[(n, v) for n, v in response.headers.raw if n.lower() not in _OF_THE_RAW_BODY],
            request=response.request,
            extensions=response.extensions,
            **body,
        )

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
    """Make a subclass of both classes. It is made on first use, since their library may not be installed."""
    return type(ours.__name__, (ours, theirs), {})
