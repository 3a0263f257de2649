"""`Ledger`: each method of `AsyncLedger`, with the same signature, waited for."""

import weakref
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from datetime import datetime
from functools import wraps
from types import TracebackType
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from tillbook.backends.arguments import HoldTerms, WhatWasUsed, WrapTerms
from tillbook.client.async_ledger import AsyncLedger
from tillbook.client.book_methods import PathLike
from tillbook.client.loop_thread import LoopThread
from tillbook.config import Source
from tillbook.core.calls.records.calls import Charge, Hold
from tillbook.engine.queries import PAGE
from tillbook.metering.meter import AsyncCall

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncLedger, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Ledger", P], T]:
    @wraps(method)
    def call(self: "Ledger", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._loop.run(method(self._async, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[AsyncLedger, P], AsyncIterator[T]],
) -> Callable[Concatenate["Ledger", P], Iterator[T]]:
    @wraps(method)
    def call(self: "Ledger", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        records = method(self._async, *args, **kwargs)

        def pages(page: list[T]) -> Iterator[T]:
            yield from page
            while len(page) == PAGE:
                yield from (page := self._loop.run(_next_page(records)))

        # The first page is read now, so that a mistake raises here.
        return pages(self._loop.run(_next_page(records)))

    return call


async def _next_page(records: AsyncIterator[T]) -> list[T]:
    page = []
    async for record in records:
        page.append(record)
        if len(page) == PAGE:
            break
    return page


class Ledger:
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
        """A context manager that reserves on entry and closes the hold on every exit."""
        return Call(self, self._async.meter(account, **terms))

    def wrap(
        self, client: T, *, account: str | None = None, provider: str | None = None, **terms: Unpack[WrapTerms]
    ) -> T:
        """A copy of an `openai`, `anthropic` or `google-genai` client whose calls are held and billed."""
        from tillbook.metering.wrap import wrap

        return wrap(client, self._async._backend, self._loop, provider, {"account": account, **terms})

    create_account = _blocking(AsyncLedger.create_account)
    set_credit_limit = _blocking(AsyncLedger.set_credit_limit)
    set_low_balance = _blocking(AsyncLedger.set_low_balance)
    pause = _blocking(AsyncLedger.pause)
    resume = _blocking(AsyncLedger.resume)
    grant = _blocking(AsyncLedger.grant)
    adjust = _blocking(AsyncLedger.adjust)
    set_allowance = _blocking(AsyncLedger.set_allowance)
    end_allowance = _blocking(AsyncLedger.end_allowance)
    reserve = _blocking(AsyncLedger.reserve)
    heartbeat = _blocking(AsyncLedger.heartbeat)
    settle = _blocking(AsyncLedger.settle)
    release = _blocking(AsyncLedger.release)
    charge = _blocking(AsyncLedger.charge)
    record = _blocking(AsyncLedger.record)
    price = _blocking(AsyncLedger.price)
    refund = _blocking(AsyncLedger.refund)
    correct = _blocking(AsyncLedger.correct)
    resolve_review = _blocking(AsyncLedger.resolve_review)
    set_budget = _blocking(AsyncLedger.set_budget)
    delete_budget = _blocking(AsyncLedger.delete_budget)
    get_budget = _blocking(AsyncLedger.get_budget)
    budgets = _blocking(AsyncLedger.budgets)
    create_key = _blocking(AsyncLedger.create_key)
    create_token = _blocking(AsyncLedger.create_token)
    revoke_key = _blocking(AsyncLedger.revoke_key)
    portal_link = _blocking(AsyncLedger.portal_link)
    keys = _iterating(AsyncLedger.keys)
    tokens = _iterating(AsyncLedger.tokens)
    balance = _blocking(AsyncLedger.balance)
    get_account = _blocking(AsyncLedger.get_account)
    get_hold = _blocking(AsyncLedger.get_hold)
    get_charge = _blocking(AsyncLedger.get_charge)
    grants = _blocking(AsyncLedger.grants)
    accounts = _iterating(AsyncLedger.accounts)
    entries = _iterating(AsyncLedger.entries)
    holds = _iterating(AsyncLedger.holds)
    charges = _iterating(AsyncLedger.charges)
    reviews = _iterating(AsyncLedger.reviews)
    review_holds = _iterating(AsyncLedger.review_holds)
    usage = _blocking(AsyncLedger.usage)
    outbox = _iterating(AsyncLedger.outbox)
    retry_outbox = _blocking(AsyncLedger.retry_outbox)
    resolve_outbox = _blocking(AsyncLedger.resolve_outbox)
    update_prices = _blocking(AsyncLedger.update_prices)
    run_due = _blocking(AsyncLedger.run_due)
    audit = _blocking(AsyncLedger.audit)
    top_up = _blocking(AsyncLedger.top_up)
    get_top_up = _blocking(AsyncLedger.get_top_up)
    check_top_up = _blocking(AsyncLedger.check_top_up)
    top_ups = _iterating(AsyncLedger.top_ups)
    record_payment = _blocking(AsyncLedger.record_payment)
    refund_payment = _blocking(AsyncLedger.refund_payment)
    get_payment = _blocking(AsyncLedger.get_payment)
    payments = _iterating(AsyncLedger.payments)
    save_card = _blocking(AsyncLedger.save_card)
    forget_card = _blocking(AsyncLedger.forget_card)
    set_auto_refill = _blocking(AsyncLedger.set_auto_refill)
    end_auto_refill = _blocking(AsyncLedger.end_auto_refill)
    set_currency = _blocking(AsyncLedger.set_currency)
    reconcile_rails = _blocking(AsyncLedger.reconcile_rails)
    last_restore = _blocking(AsyncLedger.last_restore)
    catch_up_with_rails = _blocking(AsyncLedger.catch_up_with_rails)
    confirm_rail = _blocking(AsyncLedger.confirm_rail)
    resume_refills = _blocking(AsyncLedger.resume_refills)
    restored_keys = _iterating(AsyncLedger.restored_keys)
    update_rates = _blocking(AsyncLedger.update_rates)
    rates = _blocking(AsyncLedger.rates)
    set_listing = _blocking(AsyncLedger.set_listing)
    end_listing = _blocking(AsyncLedger.end_listing)
    listings = _iterating(AsyncLedger.listings)
    earnings = _blocking(AsyncLedger.earnings)
    onboard_creator = _blocking(AsyncLedger.onboard_creator)
    pay_out = _blocking(AsyncLedger.pay_out)
    cancel_payout = _blocking(AsyncLedger.cancel_payout)
    get_payout = _blocking(AsyncLedger.get_payout)
    payouts = _iterating(AsyncLedger.payouts)
    set_markup = _blocking(AsyncLedger.set_markup)
    held_prices = _blocking(AsyncLedger.held_prices)
    price_books = _blocking(AsyncLedger.price_books)
    price_settings = _blocking(AsyncLedger.price_settings)
    set_price = _blocking(AsyncLedger.set_price)
    remove_price = _blocking(AsyncLedger.remove_price)
    set_alias = _blocking(AsyncLedger.set_alias)
    remove_alias = _blocking(AsyncLedger.remove_alias)
    set_default_markup = _blocking(AsyncLedger.set_default_markup)
    apply_pricing = _blocking(AsyncLedger.apply_pricing)
    price_changes = _blocking(AsyncLedger.price_changes)
    roll_back_prices = _blocking(AsyncLedger.roll_back_prices)
    reprice = _blocking(AsyncLedger.reprice)
    reconcile = _blocking(AsyncLedger.reconcile)
    runs = _iterating(AsyncLedger.runs)
    statement = _blocking(AsyncLedger.statement)
    trial_balance = _blocking(AsyncLedger.trial_balance)
    size = _blocking(AsyncLedger.size)
    journal = _iterating(AsyncLedger.journal)
    calls = _iterating(AsyncLedger.calls)
    transfers = _iterating(AsyncLedger.transfers)
    import_balances = _blocking(AsyncLedger.import_balances)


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
        """Set once the call is billed, which for a stream is on exit."""
        return self._call.charge

    def __enter__(self) -> Self:
        self._ledger._loop.run(self._call.__aenter__())
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._ledger._loop.run(self._call._close(error)):
            self._call._warn()

    def settle(self, **used: Unpack[WhatWasUsed]) -> Charge:
        """Bill a whole response. With no arguments, bill the stream that was fed."""
        return self._ledger._loop.run(self._call.settle(**used))

    def feed(self, chunk: object) -> None:
        """Take a stream's next chunk."""
        if self._call._take(chunk):
            self._ledger._loop.run(self._call._beat())

    def release(self) -> Hold:
        """Say that nothing was served."""
        return self._ledger._loop.run(self._call.release())
