"""The client of `google-genai`, metered where its modules hand a request to its API client."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from tillbook.errors import InvalidRequest
from tillbook.ledger.exchange import Exchange, labels_in
from tillbook.ledger.wrap.metering import ALREADY_WRAPPED, Metering, failed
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
        run, exchange = self._metering.run, self._exchange(method, path, body, http_options)
        assert exchange
        self._metering.open(exchange)
        try:
            for chunk in self._inner.request_streamed(method, path, body, http_options):
                yield from exchange.pass_on(_with_charge(chunk, exchange), json_object(chunk.body))
        except GeneratorExit:
            exchange.abandon_soon()  # The collector may be calling, on any thread.
            raise
        except BaseException as error:
            run(exchange.stream_ended() if exchange.has_begun else failed(exchange, error))
            raise
        run(exchange.stream_ended())
        yield from exchange.held_back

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

        async def relay() -> AsyncIterator[Any]:
            try:
                async for chunk in chunks:
                    for leaving in exchange.pass_on(_with_charge(chunk, exchange), json_object(chunk.body)):
                        yield leaving
            except BaseException as error:
                is_cut = exchange.has_begun and isinstance(error, Exception)
                await wait(exchange.stream_ended() if is_cut else failed(exchange, error))
                raise
            await wait(exchange.stream_ended())
            for leaving in exchange.held_back:
                yield leaving

        self._metering.watch(stream := relay(), exchange)
        return stream

    def _exchange(self, method: str, path: str, body: dict[str, Any], http_options: Any) -> Exchange[Any] | None:
        headers = {name.lower(): value for name, value in (getattr(http_options, "headers", None) or {}).items()}
        labels = labels_in(headers.get)
        return self._metering.exchange(method.upper(), f"/{path.partition('?')[0]}", lambda: body, labels)


def _with_charge(response: Any, exchange: Exchange[Any]) -> Any:
    response.headers = {**(response.headers or {}), **exchange.headers()}
    return response
