"""`AsyncLedger`, with the methods whose arguments differ from their operations' fields."""

import os
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Self, TypeVar, Unpack

from msgspec.structs import replace

from tillbook.backends.arguments import has_recording, identifier, reserve_command
from tillbook.backends.embedded import Embedded
from tillbook.backends.keywords import HoldTerms, LabelledUse, NewUse, Served, UsageFilter, UsedWrite, WrapTerms, Write
from tillbook.backends.operations import RunDue
from tillbook.backends.spool.places import chosen
from tillbook.client.file_methods import FileMethods, PathLike
from tillbook.config import Source, load_config
from tillbook.config.pricing import as_given
from tillbook.core.accounts.operations import GetAccount
from tillbook.core.accounts.records import Account
from tillbook.core.budgets.operations.reads import ListBudgets
from tillbook.core.budgets.records import Budget
from tillbook.core.calls.operations.charges import ChargeNow, RecordUsage
from tillbook.core.calls.operations.corrections import Correct
from tillbook.core.calls.operations.holds import Heartbeat, Release
from tillbook.core.calls.operations.settling import Settle
from tillbook.core.calls.records.calls import Charge, Hold
from tillbook.core.calls.sums import Dimension, UsageRow
from tillbook.metering.meter import AsyncCall
from tillbook.metering.recordings import CallWithRecording
from tillbook.prices.operations.quote import GetPrice
from tillbook.pricing.price import Price
from tillbook.pricing.usage import Usage
from tillbook.statements.operations import ReportUsage

T = TypeVar("T")


def is_server(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


class AsyncLedger(FileMethods):
    """Prepaid billing for AI calls. Every amount is an integer of micro-dollars.

    `url` is a SQLite file's path, ":memory:", a postgresql:// URL, or a server's URL with a `token`.
    Open it with `async with`.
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
        url, settings = os.fspath(url), load_config(config)
        settings = replace(settings, leases=leases or settings.leases)
        folder = chosen(spool, settings.spool)
        if is_server(url):
            from tillbook.backends.remote import Remote  # Slow to import.

            super().__init__(Remote(url, token, clock, background, folder, settings.leases))
        else:
            super().__init__(Embedded(url, settings, clock, background, folder, store_prices=store_prices))
        self._backend.actor = actor if actor is None else identifier(actor, "actor")

    async def __aenter__(self) -> Self:
        await self._backend.open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Finish the writes that were accepted, and stop."""
        await self._backend.close()

    def meter(self, account: str | None = None, **terms: Unpack[HoldTerms]) -> AsyncCall:
        """Return a context manager that reserves on entry and closes the hold on every exit."""
        if has_recording(terms.get("request")):
            return CallWithRecording(self._backend, {"account": account, **terms})
        return AsyncCall(self._backend, *reserve_command({"account": account, **terms}))

    def wrap(
        self, client: T, *, account: str | None = None, provider: str | None = None, **terms: Unpack[WrapTerms]
    ) -> T:
        """Return a copy of a provider's client, such as `AsyncOpenAI()`, whose async calls are held and billed."""
        from tillbook.metering.wrap import wrap

        return wrap(client, self._backend, None, provider, {"account": account, **terms})

    async def reserve(self, account: str | None = None, **terms: Unpack[HoldTerms]) -> Hold:
        """Hold an `amount`, or the most that a `model` can cost. A customer's `key` may stand for the account."""
        return await self._backend.reserve({"account": account, **terms})

    async def heartbeat(
        self,
        hold_id: str,
        *,
        usage_so_far: Usage | None = None,
        amount_so_far: int | None = None,
        grow_to: int | None = None,
        provider_request_id: str | None = None,
        **write: Unpack[Write],
    ) -> Hold:
        """Keep a hold alive, and note what expiry should bill if nothing more is heard."""
        progress = {"usage_so_far": usage_so_far, "amount_so_far": amount_so_far, "grow_to": grow_to}
        return await self._call(
            Heartbeat, hold_id=hold_id, provider_request_id=provider_request_id, **progress, **write
        )

    async def settle(self, hold_id: str, *, defer: bool = False, **used: Unpack[UsedWrite]) -> Charge:
        """Bill what the call really used, and free its hold. With `defer`, answer `pending` once that is certain."""
        command = await self._backend.prepare(Settle, {"hold_id": hold_id, "defer": defer, **used})
        return await self._backend.settle(command)

    async def release(self, hold_id: str, **write: Unpack[Write]) -> Hold:
        """Free a hold whose call served nothing."""
        return await self._backend.release(await self._backend.prepare(Release, {"hold_id": hold_id, **write}))

    async def charge(self, account: str | None = None, **call: Unpack[NewUse]) -> Charge:
        """Reserve and settle at once. It may be refused."""
        return await self._call(ChargeNow, account=account, **call)

    async def record(self, account: str, *, at: datetime | None = None, **call: Unpack[LabelledUse]) -> Charge:
        """Bill usage that was already served, at the prices of `at`. It is never refused for credit."""
        command = await self._backend.prepare(RecordUsage, {"account": account, "at": at, **call})
        return await self._backend.record(command)

    async def price(
        self,
        model: str | None = None,
        *,
        account: str | None = None,
        app: str | None = None,
        at: datetime | None = None,
        config: Source = None,
        **used: Unpack[Served],
    ) -> Price:
        """Show what a call would be billed, line by line, here or under another `config`. Nothing is stored."""
        pricing = as_given(section) if config and (section := load_config(config).pricing) else None
        return await self._call(GetPrice, model=model, account=account, app=app, at=at, pricing=pricing, **used)

    async def correct(self, charge_id: str, *, reason: str, dry_run: bool = False, **used: Unpack[UsedWrite]) -> Charge:
        """Bill a call for other usage or another total. A hold's id names a call that never settled."""
        return await self._call(Correct, charge_id=charge_id, reason=reason, dry_run=dry_run, **used)

    async def budgets(
        self, account: str | None = None, *, user: str | None = None, key: str | None = None, run: str | None = None
    ) -> list[Budget]:
        """List an account's budgets or the service's. A user, key or run selects its own limits, with its use."""
        return [budget async for budget in self._all(ListBudgets, account=account, user=user, key=key, run=run)]

    async def get_account(self, id: str) -> Account:
        return await self._call(GetAccount, account=id)

    async def usage(self, *, by: Dimension | Sequence[Dimension] = (), **only: Unpack[UsageFilter]) -> list[UsageRow]:
        """Sum calls, cost, amount and margin by any labels. Days and months follow `timezone` or the configuration."""
        return (await self._call(ReportUsage, by=[by] if isinstance(by, str) else by, **only)).data

    async def run_due(self) -> None:
        """Do the background work once: the spool, the outbox, expiry, allowances, payments and purging."""
        await self._backend.deliver_spool()
        await self._call(RunDue)
