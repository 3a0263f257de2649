"""The ledger's public methods. Each names an operation; `Ledger` derives its own from these."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import datetime
from typing import Literal, Self, TypeVar, Unpack

from msgspec.structs import replace

from tillbook.access.operations.sign_ins import CreatePortalLink, PortalLink
from tillbook.access.records.keys import Key
from tillbook.backends import reads
from tillbook.backends.arguments import (
    BudgetOptions,
    HoldTerms,
    LabelledUse,
    NewUse,
    Served,
    UsageFilter,
    UsedWrite,
    WrapTerms,
    Write,
    reserve_command,
)
from tillbook.backends.embedded import Embedded
from tillbook.backends.spool.places import chosen
from tillbook.client.book_methods import BookMethods, PathLike
from tillbook.client.payment_methods import PaymentMethods
from tillbook.config import Source, load_config
from tillbook.config.pricing import as_given
from tillbook.core import admin_commands as admin
from tillbook.core.accounts.records import Account, Allowance, Balance
from tillbook.core.budgets.records import Budget, Window
from tillbook.core.calls.records.calls import Charge, Hold
from tillbook.core.credit.records import Grant
from tillbook.core.journal.records import Entry
from tillbook.core.outbox.records import Message
from tillbook.engine import commands
from tillbook.metering.meter import AsyncCall
from tillbook.pricing.price import Price
from tillbook.pricing.usage import Usage
from tillbook.reviews.records import Review
from tillbook.statements.usage_report import Dimension, UsageRow

T = TypeVar("T")
CreditLimit = int | Literal["unlimited"]


def is_server(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


class AsyncLedger(PaymentMethods, BookMethods):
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

    async def __aenter__(self) -> Self:
        await self._backend.open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Finish the writes that were accepted, and stop."""
        await self._backend.close()

    # Accounts and credit

    async def create_account(
        self, id: str, *, credit_limit: CreditLimit = 0, low_balance: int | None = None, **write: Unpack[Write]
    ) -> Account:
        """If the account exists, it is returned unchanged and marked `replayed`."""
        return await self._call(
            commands.CreateAccount, id=id, credit_limit=credit_limit, low_balance=low_balance, **write
        )

    async def set_credit_limit(self, account: str, credit_limit: CreditLimit, **write: Unpack[Write]) -> Account:
        """How far below zero new calls may take the balance."""
        return await self._call(commands.SetCreditLimit, account=account, credit_limit=credit_limit, **write)

    async def set_low_balance(self, account: str, low_balance: int | None, **write: Unpack[Write]) -> Account:
        """Send an event whenever the balance falls below this."""
        return await self._call(commands.SetLowBalance, account=account, low_balance=low_balance, **write)

    async def pause(self, account: str, **write: Unpack[Write]) -> Account:
        """Refuse new calls. Those under way still settle."""
        return await self._call(commands.Pause, account=account, **write)

    async def resume(self, account: str, **write: Unpack[Write]) -> Account:
        return await self._call(commands.Resume, account=account, **write)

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
        terms = {"kind": kind, "payment_id": payment_id, "expires_at": expires_at, "draw_order": draw_order}
        return await self._call(commands.GrantCredit, account=account, amount=amount, reason=reason, **terms, **write)

    async def adjust(self, account: str, amount: int, *, reason: str, **write: Unpack[Write]) -> Entry:
        """Add credit or, with a negative amount, take it away. It needs an `actor`."""
        return await self._call(commands.Adjust, account=account, amount=amount, reason=reason, **write)

    async def set_allowance(
        self, account: str, amount: int, *, rollover_cap: int = 0, timezone: str = "UTC", **write: Unpack[Write]
    ) -> Allowance:
        """Grant this amount now and at the start of each month. A change applies from the next month."""
        return await self._call(
            commands.SetAllowance, account=account, amount=amount, rollover_cap=rollover_cap, timezone=timezone, **write
        )

    async def end_allowance(self, account: str, **write: Unpack[Write]) -> Allowance:
        return await self._call(commands.EndAllowance, account=account, **write)

    # Calls

    def meter(self, account: str | None = None, **terms: Unpack[HoldTerms]) -> AsyncCall:
        """A context manager that reserves on entry and closes the hold on every exit."""
        return AsyncCall(self._backend, *reserve_command({"account": account, **terms}))

    def wrap(
        self, client: T, *, account: str | None = None, provider: str | None = None, **terms: Unpack[WrapTerms]
    ) -> T:
        """A copy of an `openai`, `anthropic` or `google-genai` client whose async calls are held and billed."""
        from tillbook.metering.wrap import wrap

        return wrap(client, self._backend, None, provider, {"account": account, **terms})

    async def reserve(self, account: str | None = None, **terms: Unpack[HoldTerms]) -> Hold:
        """Hold an `amount`, or the most that a `model` can cost. A customer's `key` may stand for the account."""
        return await self._call(commands.Reserve, account=account, **terms)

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
        progress = {
            "usage_so_far": usage_so_far,
            "amount_so_far": amount_so_far,
            "provider_request_id": provider_request_id,
        }
        return await self._call(commands.Heartbeat, hold_id=hold_id, grow_to=grow_to, **progress, **write)

    async def settle(self, hold_id: str, *, defer: bool = False, **used: Unpack[UsedWrite]) -> Charge:
        """Bill what the call really used, and free its hold. With `defer`, answer `pending` once that is certain."""
        command = await self._backend.prepare(commands.Settle, {"hold_id": hold_id, "defer": defer, **used})
        return await self._backend.settle(command)

    async def release(self, hold_id: str, **write: Unpack[Write]) -> Hold:
        """Free a hold whose call served nothing."""
        return await self._backend.release(await self._backend.prepare(commands.Release, {"hold_id": hold_id, **write}))

    async def charge(self, account: str | None = None, **call: Unpack[NewUse]) -> Charge:
        """Reserve and settle at once. It may be refused."""
        return await self._call(commands.ChargeNow, account=account, **call)

    async def record(self, account: str, *, at: datetime | None = None, **call: Unpack[LabelledUse]) -> Charge:
        """Bill usage that was already served, at the prices of `at`. It is never refused for credit."""
        command = await self._backend.prepare(commands.RecordUsage, {"account": account, "at": at, **call})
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
        """What a call would be billed, line by line, or would be under another `config`. Nothing is stored."""
        pricing = as_given(section) if config and (section := load_config(config).pricing) else None
        return await self._call(reads.GetPrice, model=model, account=account, app=app, at=at, pricing=pricing, **used)

    # Corrections

    async def refund(
        self,
        charge_id: str,
        amount: int | None = None,
        *,
        reason: str,
        review_id: str | None = None,
        **write: Unpack[Write],
    ) -> Entry:
        """Return an amount, or all that is left of the charge, to the grants that paid it."""
        return await self._call(
            commands.Refund, charge_id=charge_id, amount=amount, reason=reason, review_id=review_id, **write
        )

    async def correct(self, charge_id: str, *, reason: str, **used: Unpack[UsedWrite]) -> Charge:
        """Bill a call for other usage or another total. A hold's id names a call that never settled."""
        return await self._call(commands.Correct, charge_id=charge_id, reason=reason, **used)

    async def resolve_review(self, review_id: str, *, book: bool = False, **write: Unpack[Write]) -> Review:
        """Dismiss a review item or, with `book=True`, bill the usage or approve the change that it keeps."""
        return await self._call(commands.ResolveReview, review_id=review_id, book=book, **write)

    # Budgets

    async def set_budget(
        self, id: str, *, limit: int | None = None, window: Window, **options: Unpack[BudgetOptions]
    ) -> Budget:
        """Create or replace a budget. It counts this window's earlier calls too."""
        return await self._call(admin.SetBudget, id=id, limit=limit, window=window, **options)

    async def delete_budget(self, id: str, **write: Unpack[Write]) -> Budget:
        return await self._call(admin.DeleteBudget, id=id, **write)

    async def get_budget(self, id: str) -> Budget:
        return await self._call(reads.GetBudget, id=id)

    async def budgets(
        self, account: str | None = None, *, user: str | None = None, key: str | None = None, run: str | None = None
    ) -> list[Budget]:
        """An account's budgets or the whole service's. With a user, key or run: those that limit it, with its use."""
        return [budget async for budget in self._all(reads.ListBudgets, account=account, user=user, key=key, run=run)]

    # Access

    async def create_key(
        self,
        account: str,
        *,
        name: str | None = None,
        user: str | None = None,
        feature: str | None = None,
        app: str | None = None,
        models: Sequence[str] | None = None,
        expires_at: datetime | None = None,
        **write: Unpack[Write],
    ) -> Key:
        """A key for a customer. Its `secret` is shown this once."""
        terms = {"user": user, "feature": feature, "app": app, "models": models, "expires_at": expires_at}
        return await self._call(admin.CreateKey, account=account, name=name, **terms, **write)

    async def create_token(
        self,
        name: str,
        *,
        role: Literal["admin", "gateway", "read-only"],
        expires_at: datetime | None = None,
        **write: Unpack[Write],
    ) -> Key:
        """A token for the server. Its `secret` is shown this once, and its name is the actor on what it writes."""
        return await self._call(admin.CreateToken, name=name, role=role, expires_at=expires_at, **write)

    async def revoke_key(self, id: str, **write: Unpack[Write]) -> Key:
        """Revoke a key or a token. Every process knows within a second."""
        return await self._call(admin.RevokeKey, id=id, **write)

    async def portal_link(
        self, account: str, *, return_url: str | None = None, ttl: int = 600, base_url: str | None = None
    ) -> PortalLink:
        """A link that signs its holder in to this account's portal, for `ttl` seconds."""
        return await self._call(CreatePortalLink, account=account, return_url=return_url, ttl=ttl, base_url=base_url)

    def keys(self, account: str) -> AsyncIterator[Key]:
        return self._all(reads.ListKeys, account=account)

    def tokens(self) -> AsyncIterator[Key]:
        return self._all(reads.ListTokens)

    # Reading

    async def balance(self, account: str) -> Balance:
        return await self._call(reads.GetBalance, account=account)

    async def get_account(self, id: str) -> Account:
        return await self._call(reads.GetAccount, account=id)

    async def get_hold(self, hold_id: str) -> Hold:
        return await self._call(reads.GetHold, hold_id=hold_id)

    async def get_charge(self, charge_id: str) -> Charge:
        """A call's permanent record, by its own id or its hold's."""
        return await self._call(reads.GetCharge, charge_id=charge_id)

    async def grants(self, account: str) -> list[Grant]:
        """The grants that have credit left, in the order in which they are spent."""
        return (await self._call(reads.ListGrants, account=account)).data

    def accounts(self) -> AsyncIterator[Account]:
        return self._all(reads.ListAccounts)

    def entries(self, account: str) -> AsyncIterator[Entry]:
        """The account's journal, oldest first."""
        return self._all(reads.ListEntries, account=account)

    def holds(self, account: str) -> AsyncIterator[Hold]:
        """The account's open holds, oldest first."""
        return self._all(reads.ListHolds, account=account)

    def charges(self, account: str, *, request_id: str | None = None) -> AsyncIterator[Charge]:
        """The account's calls, oldest first."""
        return self._all(reads.ListCharges, account=account, request_id=request_id)

    def reviews(self, *, include_resolved: bool = False) -> AsyncIterator[Review]:
        """What a person should look at, oldest first."""
        return self._all(reads.ListReviews, include_resolved=include_resolved)

    def review_holds(self, review_id: str) -> AsyncIterator[Hold]:
        """The holds of an `expired_calls` item whose calls are still unsettled, oldest first."""
        return self._all(reads.ListReviewHolds, review_id=review_id)

    async def usage(self, *, by: Dimension | Sequence[Dimension] = (), **only: Unpack[UsageFilter]) -> list[UsageRow]:
        """Calls, cost, amount and margin, summed by any labels. Days and months are those of UTC."""
        return (await self._call(reads.ReportUsage, by=[by] if isinstance(by, str) else by, **only)).data

    # The outbox

    def outbox(self, *, state: Literal["pending", "dead", "done"] | None = None) -> AsyncIterator[Message]:
        """By default, the rows that are pending or dead."""
        return self._all(reads.ListOutbox, state=state)

    async def retry_outbox(self, id: str, **write: Unpack[Write]) -> Message:
        """Try a row again now, with all its attempts."""
        return await self._call(admin.RetryMessage, id=id, **write)

    async def resolve_outbox(self, id: str, action: admin.Ending, **write: Unpack[Write]) -> Message:
        """End a row: charge or release a settle, or drop an event or a dead errand.

        An errand's rail is asked first, and the row is pending again if the rail has what it is about. Where the rail
        cannot say, "made" or "not_made" gives your own word.
        """
        return await self._call(admin.ResolveMessage, id=id, action=action, **write)

    # Upkeep

    async def run_due(self) -> None:
        """Do the background work once: the spool, the outbox, expiry, allowances, payments and purging."""
        await self._backend.deliver_spool()
        await self._call(reads.RunDue)
