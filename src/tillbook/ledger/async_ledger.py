"""The ledger's public methods. `Ledger` derives its own from these."""

import os
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import datetime
from functools import partial
from typing import Literal, Self, TypeVar, Unpack

from msgspec import Struct

from tillbook.config import Source, load_config
from tillbook.errors import NotFound
from tillbook.ledger.arguments import (
    HoldTerms,
    LabelledUse,
    Served,
    UsedWrite,
    Write,
    identifier,
    reserve_command,
    take_used,
)
from tillbook.ledger.embedded import Embedded
from tillbook.ledger.meter import AsyncCall
from tillbook.pricing.price import Price, price
from tillbook.pricing.usage import Usage
from tillbook.rules import commands
from tillbook.rules.credit import draw_order
from tillbook.rules.records import Account, Allowance, Balance, Charge, Entry, Grant, Hold, Review, charge_id_of
from tillbook.rules.validation import validated
from tillbook.store.audit import Audit
from tillbook.store.queries import PAGE

T = TypeVar("T")
CreditLimit = int | Literal["unlimited"]

_REMEMBERED_HOLDS = 20_000


class PriceUpdate(Struct, frozen=True):
    price_book: int
    source: str
    changed: bool


class AsyncLedger:
    """Prepaid billing for AI calls. Every amount is an integer of micro-dollars.

    `url` is a SQLite file's path, ":memory:" or a postgresql:// URL. Open it with `async with`.
    """

    def __init__(
        self,
        url: str | os.PathLike[str],
        *,
        config: Source = None,
        clock: Callable[[], datetime] | None = None,
        background: bool = True,
    ) -> None:
        self._backend = Embedded(os.fspath(url), load_config(config), clock, background)
        self._placed: OrderedDict[str, tuple[str, str | None]] = OrderedDict()
        """The account and model of recent holds. Neither ever changes, and knowing them saves a read."""

    async def __aenter__(self) -> Self:
        await self._backend.open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Finish the writes that were accepted, and stop."""
        await self._backend.close()

    # Accounts and credit

    async def create_account(self, id: str, *, credit_limit: CreditLimit = 0, **write: Unpack[Write]) -> Account:
        """If the account exists, it is returned unchanged and marked `replayed`."""
        command = validated(commands.CreateAccount, account=id, credit_limit=credit_limit, **write)
        return await self._backend.run(command)

    async def set_credit_limit(self, account: str, credit_limit: CreditLimit, **write: Unpack[Write]) -> Account:
        """How far below zero new calls may take the balance."""
        command = validated(commands.SetCreditLimit, account=account, credit_limit=credit_limit, **write)
        return await self._backend.run(command)

    async def pause(self, account: str, **write: Unpack[Write]) -> Account:
        """Refuse new calls. Those under way still settle."""
        return await self._backend.run(validated(commands.Pause, account=account, **write))

    async def resume(self, account: str, **write: Unpack[Write]) -> Account:
        return await self._backend.run(validated(commands.Resume, account=account, **write))

    async def grant(
        self,
        account: str,
        amount: int,
        *,
        reason: str,
        kind: Literal["promotional", "purchased"] = "promotional",
        payment_id: str | None = None,
        expires_at: datetime | None = None,
        draw_order: int = 0,
        **write: Unpack[Write],
    ) -> Entry:
        """Add credit. A lower `draw_order` is spent first. A `payment_id` credits once."""
        command = validated(
            commands.GrantCredit,
            account=account,
            amount=amount,
            reason=reason,
            kind=kind,
            payment_id=payment_id,
            expires_at=expires_at,
            draw_order=draw_order,
            **write,
        )
        return await self._backend.run(command)

    async def adjust(self, account: str, amount: int, *, reason: str, **write: Unpack[Write]) -> Entry:
        """Add credit or, with a negative amount, take it away. It needs an `actor`."""
        command = validated(commands.Adjust, account=account, amount=amount, reason=reason, **write)
        return await self._backend.run(command)

    async def set_allowance(
        self, account: str, amount: int, *, rollover_cap: int = 0, timezone: str = "UTC", **write: Unpack[Write]
    ) -> Allowance:
        """Grant this amount now and at the start of each month. A change applies from the next month."""
        command = validated(
            commands.SetAllowance, account=account, amount=amount, rollover_cap=rollover_cap, timezone=timezone, **write
        )
        return await self._backend.run(command)

    async def end_allowance(self, account: str, **write: Unpack[Write]) -> Allowance:
        return await self._backend.run(validated(commands.EndAllowance, account=account, **write))

    # Calls

    def meter(self, account: str, **terms: Unpack[HoldTerms]) -> AsyncCall:
        """A context manager that reserves on entry and closes the hold on every exit."""
        return AsyncCall(self._backend, *reserve_command(account, terms))

    async def reserve(self, account: str, **terms: Unpack[HoldTerms]) -> Hold:
        """Hold an `amount`, or the most that a `model` can cost for a `request` or for token counts."""
        command, _ = reserve_command(account, terms)
        hold = await self._backend.run(command)
        self._placed[hold.id] = hold.account, hold.model
        if len(self._placed) > _REMEMBERED_HOLDS:
            self._placed.popitem(last=False)
        return hold

    async def heartbeat(
        self,
        hold_id: str,
        *,
        usage_so_far: Usage | None = None,
        amount_so_far: int | None = None,
        grow_to: int | None = None,
        **write: Unpack[Write],
    ) -> Hold:
        """Keep a hold alive, and note what expiry should bill if nothing more is heard."""
        has_progress = usage_so_far is not None or amount_so_far is not None
        so_far = take_used({"usage": usage_so_far, "amount": amount_so_far}) if has_progress else None
        account, _ = await self._owner(hold_id, "hold_id")
        command = validated(
            commands.Heartbeat, account=account, hold_id=hold_id, so_far=so_far, grow_to=grow_to, **write
        )
        return await self._backend.run(command)

    async def settle(self, hold_id: str, **used: Unpack[UsedWrite]) -> Charge:
        """Bill what the call really used, and free its hold."""
        account, model = await self._owner(hold_id, "hold_id")
        counts = take_used(used, model)
        return await self._backend.run(
            validated(commands.Settle, account=account, hold_id=hold_id, used=counts, **used)
        )

    async def release(self, hold_id: str, **write: Unpack[Write]) -> Hold:
        """Free a hold whose call served nothing."""
        account, _ = await self._owner(hold_id, "hold_id")
        return await self._backend.run(validated(commands.Release, account=account, hold_id=hold_id, **write))

    async def charge(self, account: str, **call: Unpack[LabelledUse]) -> Charge:
        """Reserve and settle at once. It may be refused."""
        used = take_used(call)
        return await self._backend.run(validated(commands.ChargeNow, account=account, used=used, **call))

    async def record(self, account: str, *, at: datetime | None = None, **call: Unpack[LabelledUse]) -> Charge:
        """Bill usage that was already served, at the prices of `at`. It is never refused for credit."""
        used = take_used(call)
        return await self._backend.run(validated(commands.RecordUsage, account=account, used=used, at=at, **call))

    async def price(self, model: str | None = None, *, at: datetime | None = None, **used: Unpack[Served]) -> Price:
        """What a call would be billed, line by line. Nothing is stored."""
        counts = take_used(arguments := {**used, "model": model})
        query = validated(commands.RecordUsage, account="-", used=counts, at=at, **arguments)
        prices = await self._backend.prices()
        return price(prices, prices.settings.markup_bps, query.used, query.at or self._backend.now())

    # Corrections

    async def refund(self, charge_id: str, amount: int | None = None, *, reason: str, **write: Unpack[Write]) -> Entry:
        """Return an amount, or all that is left of the charge, to the grants that paid it."""
        account, _ = await self._owner(charge_id, "charge_id")
        command = validated(
            commands.Refund, account=account, charge_id=charge_id_of(charge_id), amount=amount, reason=reason, **write
        )
        return await self._backend.run(command)

    async def correct(self, charge_id: str, *, reason: str, **used: Unpack[UsedWrite]) -> Charge:
        """Bill a call for other usage or another total. A hold's id names a call that never settled."""
        account, model = await self._owner(charge_id, "charge_id")
        counts = take_used(used, model)
        command = validated(
            commands.Correct, account=account, charge_id=charge_id_of(charge_id), used=counts, reason=reason, **used
        )
        return await self._backend.run(command)

    async def resolve_review(self, review_id: str, *, book: bool = False, **write: Unpack[Write]) -> Review:
        """Dismiss a review item or, with `book=True`, bill the usage that it keeps."""
        review = await (await self._backend.queries()).review(identifier(review_id, "review_id"))
        command = validated(commands.ResolveReview, account=review.account, review_id=review_id, book=book, **write)
        return await self._backend.run(command)

    # Reading

    async def balance(self, account: str) -> Balance:
        return (await self._backend.account(identifier(account, "account"))).as_balance()

    async def get_account(self, id: str) -> Account:
        return (await self._backend.account(identifier(id, "account"))).as_account()

    async def get_hold(self, hold_id: str) -> Hold:
        queries = await self._backend.queries()
        hold = await queries.hold(identifier(hold_id, "hold_id"))
        if hold.is_overdue(self._backend.now()):
            await self._backend.account(hold.account)
            return await queries.hold(hold_id)
        return hold

    async def get_charge(self, charge_id: str) -> Charge:
        """A call's permanent record, by its own id or its hold's."""
        return await (await self._backend.queries()).charge(identifier(charge_id, "charge_id"))

    async def grants(self, account: str) -> list[Grant]:
        """The grants that have credit left, in the order in which they are spent."""
        await self.balance(account)
        return sorted(await (await self._backend.queries()).live_grants(account), key=draw_order)

    async def accounts(self) -> AsyncIterator[Account]:
        async for account in _pages((await self._backend.queries()).accounts):
            yield account.as_account()

    async def entries(self, account: str) -> AsyncIterator[Entry]:
        """The account's journal, oldest first."""
        await self.balance(account)
        async for entry in _pages(partial((await self._backend.queries()).entries, account)):
            yield entry

    async def holds(self, account: str) -> AsyncIterator[Hold]:
        """The account's open holds, oldest first."""
        await self.balance(account)
        async for hold in _pages(partial((await self._backend.queries()).open_holds, account)):
            yield hold

    async def charges(self, account: str, *, request_id: str | None = None) -> AsyncIterator[Charge]:
        """The account's calls, oldest first."""
        await self.balance(account)
        request_id = None if request_id is None else identifier(request_id, "request_id")
        async for charge in _pages(partial((await self._backend.queries()).charges, account, request_id)):
            yield charge

    async def reviews(self, *, include_resolved: bool = False) -> AsyncIterator[Review]:
        """What a person should look at."""
        async for review in _pages(partial((await self._backend.queries()).reviews, include_resolved)):
            yield review

    # Upkeep

    async def update_prices(self) -> PriceUpdate:
        """Store the installed catalog's list prices as a new price book, if they differ."""
        prices, changed = await self._backend.update_prices()
        return PriceUpdate(prices.number, prices.source, changed)

    async def run_due(self) -> None:
        """Do the background work once: expiry, allowances and purging."""
        await self._backend.run_due()

    async def audit(self) -> Audit:
        """Check every stored counter against the journal."""
        return await self._backend.audit()

    async def _owner(self, call_id: str, field: str) -> tuple[str, str | None]:
        """The account and model of a hold or a charge."""
        if isinstance(call_id, str) and (known := self._placed.get(call_id)):
            return known
        queries = await self._backend.queries()
        if identifier(call_id, field).startswith(("hold_", "chg_")):
            for find in (queries.hold, queries.charge) if call_id.startswith("hold_") else (queries.charge,):
                try:
                    call = await find(call_id)
                except NotFound:
                    continue
                return call.account, call.model
        raise NotFound(f"There is no {field.removesuffix('_id')} {call_id!r}.")


async def _pages(page_after: Callable[[T | None], Awaitable[list[T]]]) -> AsyncIterator[T]:
    page = await page_after(None)
    while True:
        for record in page:
            yield record
        if len(page) < PAGE:
            return
        page = await page_after(page[-1])
