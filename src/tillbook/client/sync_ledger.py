"""`Ledger`: each method of `AsyncLedger`, with the same signature, waited for."""

import weakref
from collections.abc import Callable, Mapping
from datetime import datetime
from types import TracebackType
from typing import Self, TypeVar, Unpack

from tillbook.backends.keywords import HoldTerms, WhatWasUsed, WrapTerms
from tillbook.backends.loop_thread import LoopThread
from tillbook.client.async_ledger import AsyncLedger
from tillbook.client.file_methods import PathLike
from tillbook.client.generated_sync import SyncMethods
from tillbook.config import Source
from tillbook.core.calls.records.calls import Charge, Hold
from tillbook.metering.meter import AsyncCall

T = TypeVar("T")


class Ledger(SyncMethods):
    """Prepaid billing for AI calls. Every amount is an integer of micro-dollars.

    `url` is a SQLite file's path, ":memory:", a postgresql:// URL, or a server's URL with a `token`.
    Threads and forked children may share one.
    """

    def __init__(
        self,
        url: PathLike,
        *,
        config: Source = None,
        token: str | None = None,
        actor: str | None = None,
        spool: PathLike | bool | None = None,
        leases: bool = False,
        clock: Callable[[], datetime] | None = None,
        background: bool = True,
        store_prices: bool = True,
    ) -> None:
        self._async = AsyncLedger(
            url,
            config=config,
            token=token,
            actor=actor,
            spool=spool,
            leases=leases,
            clock=clock,
            background=background,
            store_prices=store_prices,
        )
        self._loop = LoopThread()
        try:
            self._loop.run(self._async.__aenter__())
        except BaseException:
            self.close()
            raise
        # At exit there is nothing to do: every answered write is on disk, and the threads are daemons.
        weakref.finalize(self, self._loop.stop, self._async.close, wait=False).atexit = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Finish the writes that were accepted, and stop."""
        self._loop.stop(self._async.close, wait=True)

    def meter(self, account: str | None = None, **terms: Unpack[HoldTerms]) -> "Call":
        """Return a context manager that reserves on entry and closes the hold on every exit."""
        return Call(self, self._async.meter(account, **terms))

    def wrap(
        self, client: T, *, account: str | None = None, provider: str | None = None, **terms: Unpack[WrapTerms]
    ) -> T:
        """Return a copy of a provider's client, such as `OpenAI()`, whose calls are held and billed."""
        from tillbook.metering.wrap import wrap

        return wrap(client, self._async._backend, self._loop, provider, {"account": account, **terms})


class Call:
    """One call to a provider. `Ledger.meter` makes it."""

    def __init__(self, ledger: Ledger, call: AsyncCall) -> None:
        self._ledger = ledger
        self._call = call

    @property
    def hold(self) -> Hold:
        return self._call.hold

    @property
    def charge(self) -> Charge | None:
        """Return the charge once the call is billed. A stream is billed on exit."""
        return self._call.charge

    def __enter__(self) -> Self:
        self._ledger._loop.run(self._call.__aenter__())
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if not self._call._is_closed() and self._ledger._loop.run(self._call._close(error)):
            self._call._warn()

    def settle(self, **used: Unpack[WhatWasUsed]) -> Charge:
        """Bill a whole response. With no arguments, bill the stream that was fed."""
        return self._ledger._loop.run(self._call.settle(**used))

    def feed(self, chunk: object) -> None:
        """Take a stream's next chunk."""
        if self._call._take(chunk):
            self._ledger._loop.run(self._call._beat())

    def trace(self, headers: Mapping[str, str]) -> None:
        """Keep the ids in the headers of the provider's answer, so that a search finds the call by them."""
        self._call.trace(headers)

    def release(self) -> Hold:
        """Say that nothing was served."""
        return self._ledger._loop.run(self._call.release())
