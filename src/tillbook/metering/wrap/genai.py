"""The client of `google-genai`, metered where its modules hand a request to its API client."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import closing
from functools import partial
from typing import Any

from tillbook.errors import InvalidRequest
from tillbook.metering.exchange import Exchange, labels_in
from tillbook.metering.wrap.metering import ALREADY_WRAPPED, Metering, failed
from tillbook.metering.wrap.relay import AsyncRelay, Ending, Parsed, Relay
from tillbook.providers.events import json_object

# Live sessions and interactions reach for these, and would go round the meter.
_WAYS_ROUND = ("_httpx_client", "_async_httpx_client", "_websocket_base_url")


def wrap(client: Any, metering: Metering) -> Any:
    if isinstance(client._api_client, _MeteredApi):
        raise InvalidRequest(ALREADY_WRAPPED, field="client")
    api = _MeteredApi(client, metering)
    kind = type(type(client).__name__, (type(client),), {"_get_api_client": staticmethod(lambda **settings: api)})
    return kind()


class _MeteredApi:
    def __init__(self, client: Any, metering: Metering) -> None:
        self._owner = client  # Its connections close when it is collected.
        self._inner = client._api_client
        self._metering = metering

    def __getattr__(self, name: str) -> Any:
        if name in _WAYS_ROUND:
            raise InvalidRequest(
                "This part of the SDK cannot be metered. Use the client that was wrapped, and `record`."
            )
        return getattr(self._inner, name)

    def close(self) -> None:
        """The connections are those of the client that was wrapped."""

    async def aclose(self) -> None:
        pass

    def request(self, method: str, path: str, body: dict[str, Any], http_options: Any = None) -> Any:
        run = self._metering.run
        if (exchange := self._exchange(method, path, body, http_options)) is None:
            return self._inner.request(method, path, body, http_options)
        self._metering.open(exchange)
        try:
            response = self._inner.request(method, path, body, http_options)
        except BaseException as error:
            run(failed(exchange, error))
            raise
        run(exchange.answered(response.body))
        return _with_charge(response, exchange)

    async def async_request(self, method: str, path: str, body: dict[str, Any], http_options: Any = None) -> Any:
        wait = self._metering.wait
        if (exchange := self._exchange(method, path, body, http_options)) is None:
            return await self._inner.async_request(method, path, body, http_options)
        await self._metering.open_async(exchange)
        try:
            response = await self._inner.async_request(method, path, body, http_options)
        except BaseException as error:
            await wait(failed(exchange, error))
            raise
        await wait(exchange.answered(response.body))
        return _with_charge(response, exchange)

    def request_streamed(self, method: str, path: str, body: dict[str, Any], http_options: Any = None) -> Iterator[Any]:
        exchange = self._exchange(method, path, body, http_options)
        assert exchange
        self._metering.open(exchange)
        chunks = self._inner.request_streamed(method, path, body, http_options)
        source = (_parsed(chunk, exchange) for chunk in chunks)
        with closing(Relay(source, exchange, partial(self._broken, exchange))) as relay:
            yield from relay

    async def async_request_streamed(
        self, method: str, path: str, body: dict[str, Any], http_options: Any = None
    ) -> AsyncIterator[Any]:
        wait, exchange = self._metering.wait, self._exchange(method, path, body, http_options)
        assert exchange
        await self._metering.open_async(exchange)
        try:
            chunks = await self._inner.async_request_streamed(method, path, body, http_options)
        except BaseException as error:
            await wait(failed(exchange, error))
            raise
        exchange.stream_began()
        source = (_parsed(chunk, exchange) async for chunk in chunks)
        return aiter(AsyncRelay(source, exchange, partial(self._broken, exchange)))

    def _broken(self, exchange: Exchange[Any], error: Exception) -> Ending:
        """The SDK raises an error in a stream before the meter sees it. As a method, this keeps the client alive."""
        if isinstance(details := getattr(error, "details", None), dict):
            return exchange.answered_with_error(json.dumps(details))
        return exchange.stream_ended() if exchange.has_begun else failed(exchange, error)

    def _exchange(self, method: str, path: str, body: dict[str, Any], http_options: Any) -> Exchange[Any] | None:
        headers = {name.lower(): value for name, value in (getattr(http_options, "headers", None) or {}).items()}
        labels = labels_in(headers.get)
        return self._metering.exchange(method.upper(), f"/{path.partition('?')[0]}", lambda: body, labels)


def _parsed(chunk: Any, exchange: Exchange[Any]) -> Parsed[Any]:
    return _with_charge(chunk, exchange), json_object(chunk.body)


def _with_charge(response: Any, exchange: Exchange[Any]) -> Any:
    response.headers = {**(response.headers or {}), **exchange.headers()}
    return response
