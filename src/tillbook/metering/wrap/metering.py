"""What the wrappers of all SDKs share: making an exchange, and reaching the ledger's event loop."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from tillbook.backends.backend import Backend
from tillbook.backends.loop_thread import LoopThread
from tillbook.errors import InvalidRequest
from tillbook.metering.exchange import Exchange
from tillbook.providers.endpoints.call import ProviderCall
from tillbook.providers.endpoints.habits import region_at
from tillbook.providers.endpoints.paths import find_endpoint, not_metered

T = TypeVar("T")

ALREADY_WRAPPED = "This client is already metered, and would bill each call twice. Wrap the original."

_NEVER_SENT = {"ConnectError", "ConnectTimeout", "PoolTimeout", "ClientConnectorError", "ConnectionTimeoutError"}


class Metering:
    def __init__(
        self, backend: Backend, loop: LoopThread | None, provider: str, address: str, terms: Mapping[str, Any]
    ) -> None:
        self._backend = backend
        self._loop = loop
        self._provider = provider.lower()
        self._region = region_at(address)
        self._terms = terms

    def exchange(
        self, method: str, path: str, body: Callable[[], dict[str, Any]], labels: Mapping[str, Any]
    ) -> Exchange[Any] | None:
        """`None` for a request that generates nothing."""
        endpoint, found = find_endpoint(method, path) or (None, None)
        if method in ("GET", "DELETE") or (endpoint and endpoint.is_free):
            return None
        if not (endpoint and found):
            raise InvalidRequest(f"{not_metered(method, path)} Use the client that was wrapped, and `record`.")
        call = ProviderCall(self._provider, endpoint, found, body())
        call.region = self._region
        return Exchange(self._backend, call, {**self._terms, **labels})

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        if self._loop is None:
            work.close()
            raise InvalidRequest("An AsyncLedger meters only async calls. A Ledger meters both kinds.")
        return self._loop.run(work)

    async def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """A cancelled caller must not take back an ending that the ledger's thread has yet to start."""
        return await (asyncio.shield(asyncio.wrap_future(self._loop.start(work))) if self._loop else work)

    def open(self, exchange: Exchange[Any]) -> None:
        with self._released_if_interrupted(exchange):
            self.run(exchange.open())

    async def open_async(self, exchange: Exchange[Any]) -> None:
        with self._released_if_interrupted(exchange):
            await self.wait(exchange.open())

    @contextmanager
    def _released_if_interrupted(self, exchange: Exchange[Any]) -> Iterator[None]:
        try:
            yield
        except (asyncio.CancelledError, KeyboardInterrupt):
            if self._loop:
                self._loop.start(exchange.refused())
            raise


def failed(exchange: Exchange[Any], error: BaseException) -> Coroutine[Any, Any, None]:
    """The ending that fits an exception in place of an answer. SDKs differ in their HTTP library, not in its names."""
    if not isinstance(error, Exception):
        return exchange.abandoned()
    kinds = {kind.__name__ for kind in type(error).__mro__}
    return exchange.refused() if kinds & {*_NEVER_SENT, "APIError"} else exchange.unanswered()
