"""The methods of `AsyncLedger`. `make methods` generates this file from the operations, so do not edit it."""

from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import date, datetime
from typing import Any, Literal, Unpack

from tillbook.access.operations.keys import CreateKey, CreateToken, ListKeys, ListTokens, RevokeKey, UpdateKey
from tillbook.access.operations.sign_ins import CreatePortalLink, PortalLink
from tillbook.access.records.keys import Key
from tillbook.alerts.operations import ListOutbox, ResolveMessage, Retried, RetryDeliveries, RetryMessage
from tillbook.backends.keywords import Write
from tillbook.batch_jobs.operations import LinkBatch, ListBatches
from tillbook.batch_jobs.records import BatchJob
from tillbook.client.caller import Caller
from tillbook.core.accounts.operations import (
    CreateAccount,
    GetBalance,
    ListAccounts,
    Pause,
    Resume,
    SetCreditLimit,
    SetCurrency,
    SetLowBalance,
    SetMarkup,
    UpdateAccount,
)
from tillbook.core.accounts.records import Account, Allowance, AutoRefill, Balance
from tillbook.core.budgets.operations.changes import DeleteBudget, SetBudget
from tillbook.core.budgets.operations.reads import GetBudget
from tillbook.core.budgets.records import Budget
from tillbook.core.calls.operations.corrections import Refund
from tillbook.core.calls.operations.lists import FindCalls, ListCharges
from tillbook.core.calls.operations.reads import ExplainCharge, GetCharge, GetHold, ListHolds
from tillbook.core.calls.records.calls import Charge, Hold
from tillbook.core.calls.records.explanations import Explanation
from tillbook.core.calls.records.summaries import CallSummary
from tillbook.core.changes.operations import ListChanges
from tillbook.core.changes.records import Change
from tillbook.core.credit.operations.allowances import EndAllowance, SetAllowance
from tillbook.core.credit.operations.grants import Adjust, GrantCredit, ListGrants, UpdateGrant
from tillbook.core.credit.records import Grant
from tillbook.core.jobs.records import Run
from tillbook.core.journal.operations import FindEntries, ListEntries
from tillbook.core.journal.records import Entry, EntryKind, HouseEntry
from tillbook.core.outbox.records import Message
from tillbook.core.rate_limits.operations import DeleteRateLimit, GetRateLimit, ListRateLimits, SetRateLimit
from tillbook.core.rate_limits.records import RateLimit
from tillbook.creators.operations.listings import EndListing, ListListings, SetListing
from tillbook.creators.operations.payouts import (
    CancelPayout,
    GetEarnings,
    GetPayout,
    ListPayouts,
    OnboardCreator,
    Onboarding,
    PayOut,
)
from tillbook.creators.records import Earnings, Listing, Payout
from tillbook.engine.price_books import BookHeading
from tillbook.erasure.operations.erasing import EraseAccount, EraseUser
from tillbook.invoices.operations.invoices import GetInvoice, ListInvoices, PayInvoice, SetInvoicing, WriteOff
from tillbook.invoices.records import Invoice
from tillbook.payments.operations.payments import GetPayment, ListPayments, RecordPayment, RefundPayment
from tillbook.payments.operations.rates import ListRates
from tillbook.payments.operations.refills import EndAutoRefill, ForgetCard, SetAutoRefill
from tillbook.payments.operations.restores import (
    CatchUpWithRails,
    ConfirmRail,
    GetRestore,
    ListRestoredKeys,
    ResumeRefills,
)
from tillbook.payments.operations.top_ups import CheckTopUp, GetTopUp, ListTopUps, OpenTopUp, SaveCard
from tillbook.payments.records.payments import ExchangeRate, Payment, TopUp
from tillbook.payments.restores.report import Restore
from tillbook.plans.operations.plans import GetPlan, ListPlans, RetirePlan, SetPlan
from tillbook.plans.operations.subscribers import EnrollAccounts, Enrollment, Move, MoveSubscribers
from tillbook.plans.operations.subscriptions import (
    CancelSubscription,
    ChangePlan,
    ChangePlanCard,
    GetSubscription,
    QuotePlan,
    Renew,
    ResumeSubscription,
    Subscribe,
)
from tillbook.plans.records.billing import CardPage
from tillbook.plans.records.plans import Plan
from tillbook.plans.records.subscriptions import Quote, Subscription
from tillbook.prices.operations.bad_prices import Reprice
from tillbook.prices.operations.books import DiffPrices, ListHeldPrices, ListPriceBooks, ListPriceSettings, PriceSetting
from tillbook.prices.operations.decisions import RemoveAlias, RemovePrice, SetAlias, SetDefaultMarkup, SetPrice
from tillbook.prices.operations.rollbacks import RollBackPrices
from tillbook.prices.records.results import PriceChange, PriceUpdate, Repricing
from tillbook.reconcile.operations.differences import ListDifferences, ResolveDifferences
from tillbook.reconcile.records import Decisions, Difference
from tillbook.reviews.operations import ListReviewHolds, ListReviews, ResolveReview
from tillbook.reviews.records import Review, ReviewKind
from tillbook.statements.accounting import Statement
from tillbook.statements.month_end.records import Income, TrialBalance
from tillbook.statements.operations import (
    GetIncome,
    GetSize,
    GetStatement,
    GetTimezone,
    GetTrialBalance,
    ListCalls,
    ListJournal,
    ListTransfers,
)
from tillbook.statements.queries import Size
from tillbook.upkeep.operations import ListRuns


class AsyncMethods(Caller):
    async def create_key(
        self,
        account: str,
        *,
        expires_at: datetime | None = None,
        name: str | None = None,
        user: str | None = None,
        feature: str | None = None,
        app: str | None = None,
        models: Sequence[str] | None = None,
        **write: Unpack[Write],
    ) -> Key:
        """Make a key for a customer. Its secret is shown once."""
        return await self._call(
            CreateKey,
            account=account,
            expires_at=expires_at,
            name=name,
            user=user,
            feature=feature,
            app=app,
            models=models,
            **write,
        )

    async def create_token(
        self,
        name: str,
        *,
        expires_at: datetime | None = None,
        role: Literal["admin", "gateway", "read-only"],
        **write: Unpack[Write],
    ) -> Key:
        """Make a token for an operator or a gateway. Its secret is shown once."""
        return await self._call(CreateToken, name=name, expires_at=expires_at, role=role, **write)

    async def update_key(
        self,
        id: str,
        *,
        name: str | None = None,
        user: str | None = None,
        feature: str | None = None,
        app: str | None = None,
        models: Sequence[str] | None = None,
        expires_at: datetime | None = None,
        clear: Sequence[Literal["name", "user", "feature", "app", "models", "expires_at"]] = (),
        **write: Unpack[Write],
    ) -> Key:
        """Change a key's name, bindings or expiry. What is left out stays, and what `clear` lists is removed."""
        return await self._call(
            UpdateKey,
            id=id,
            name=name,
            user=user,
            feature=feature,
            app=app,
            models=models,
            expires_at=expires_at,
            clear=clear,
            **write,
        )

    async def revoke_key(self, id: str, **write: Unpack[Write]) -> Key:
        """Revoke a key or a token. A key's budgets are deleted with it."""
        return await self._call(RevokeKey, id=id, **write)

    def keys(self, account: str) -> AsyncIterator[Key]:
        """List an account's keys, without their secrets."""
        return self._all(ListKeys, account=account)

    def tokens(self) -> AsyncIterator[Key]:
        """List all tokens, without their secrets."""
        return self._all(ListTokens)

    async def portal_link(
        self, account: str, *, return_url: str | None = None, ttl: int = 600, base_url: str | None = None
    ) -> PortalLink:
        """Make a short-lived link that signs its holder in to one account's portal."""
        return await self._call(CreatePortalLink, account=account, return_url=return_url, ttl=ttl, base_url=base_url)

    async def retry_outbox(self, id: str, **write: Unpack[Write]) -> Message:
        """Try a row of the outbox again, now."""
        return await self._call(RetryMessage, id=id, **write)

    async def resolve_outbox(
        self, id: str, action: Literal["charge", "release", "drop", "made", "not_made"], **write: Unpack[Write]
    ) -> Message:
        """End a row of the outbox: charge or release a settle, drop an event or an errand, or say how an errand ended."""
        return await self._call(ResolveMessage, id=id, action=action, **write)

    async def retry_deliveries(self, *, to: str | None = None, actor: str | None = None) -> Retried:
        """Try every undelivered event again, now. `to` is one webhook's name, or `mail`."""
        return await self._call(RetryDeliveries, to=to, actor=actor)

    def outbox(self, *, state: Literal["pending", "dead", "done"] | None = None) -> AsyncIterator[Message]:
        """List the outbox's rows, oldest first. By default these are the pending and the dead ones."""
        return self._all(ListOutbox, state=state)

    async def link_batch(self, id: str, provider_batch_id: str, **write: Unpack[Write]) -> BatchJob:
        """Say which batch at the provider an unconfirmed batch is. Its account is billed for it, and can read it."""
        return await self._call(LinkBatch, id=id, provider_batch_id=provider_batch_id, **write)

    def batch_jobs(self, account: str | None = None) -> AsyncIterator[BatchJob]:
        """List the batches at providers that are not yet billed in full, oldest first."""
        return self._all(ListBatches, account=account)

    async def create_account(
        self,
        id: str,
        *,
        name: str | None = None,
        email: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        credit_limit: int | Literal["unlimited"] = 0,
        low_balance: int | None = None,
        **write: Unpack[Write],
    ) -> Account:
        """Create an account. An account that exists already is left as it is."""
        return await self._call(
            CreateAccount,
            id=id,
            name=name,
            email=email,
            metadata=metadata,
            credit_limit=credit_limit,
            low_balance=low_balance,
            **write,
        )

    async def update_account(
        self,
        account: str,
        *,
        name: str | None = None,
        email: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        clear: Sequence[Literal["name", "email", "metadata"]] = (),
        **write: Unpack[Write],
    ) -> Account:
        """Change an account's name, email or metadata. What is left out stays, and what `clear` lists is removed."""
        return await self._call(
            UpdateAccount, account=account, name=name, email=email, metadata=metadata, clear=clear, **write
        )

    async def set_credit_limit(
        self, account: str, credit_limit: int | Literal["unlimited"], **write: Unpack[Write]
    ) -> Account:
        """Set how far below zero new calls may take the balance."""
        return await self._call(SetCreditLimit, account=account, credit_limit=credit_limit, **write)

    async def set_low_balance(self, account: str, low_balance: int | None = None, **write: Unpack[Write]) -> Account:
        """Set the balance below which an event is sent. Give no amount to stop these events."""
        return await self._call(SetLowBalance, account=account, low_balance=low_balance, **write)

    async def set_markup(
        self, account: str, markup_bps: int | None = None, *, model: str = "*", **write: Unpack[Write]
    ) -> Account:
        """Set an account's own markup for a model, for `provider/*` or for everything. Give no markup to remove it."""
        return await self._call(SetMarkup, account=account, markup_bps=markup_bps, model=model, **write)

    async def pause(self, account: str, **write: Unpack[Write]) -> Account:
        """Refuse an account's new calls. Calls that are under way still settle."""
        return await self._call(Pause, account=account, **write)

    async def resume(self, account: str, **write: Unpack[Write]) -> Account:
        """Allow new calls again."""
        return await self._call(Resume, account=account, **write)

    async def set_currency(
        self,
        account: str,
        currency: str,
        *,
        credit_name: str | None = None,
        credit_value: int | None = None,
        **write: Unpack[Write],
    ) -> Account:
        """Set the currency that an account pays and reads in, or "credits" for it to read in credits of your own name."""
        return await self._call(
            SetCurrency, account=account, currency=currency, credit_name=credit_name, credit_value=credit_value, **write
        )

    async def balance(self, account: str) -> Balance:
        """Return an account's balance, what is held and what is available."""
        return await self._call(GetBalance, account=account)

    def accounts(self, *, plan: str | None = None) -> AsyncIterator[Account]:
        """List all accounts or those on one plan, in the order of their ids."""
        return self._all(ListAccounts, plan=plan)

    async def set_budget(
        self,
        id: str,
        *,
        account: str | None = None,
        limit: int | None = None,
        local_limit: int | None = None,
        currency: str | None = None,
        window: Literal["day", "week", "month", "lifetime"],
        timezone: str | None = None,
        user: str | None = None,
        key: str | None = None,
        run: str | None = None,
        feature: str | None = None,
        model: str | None = None,
        per: Literal["user", "key", "run"] | None = None,
        include_byok: bool = True,
        alert_only: bool = False,
        notify_at: Sequence[int] = (50, 80, 100),
        throttle_at: int = 90,
        **write: Unpack[Write],
    ) -> Budget:
        """Create or replace a budget. A budget without an account covers the whole service."""
        return await self._call(
            SetBudget,
            id=id,
            account=account,
            limit=limit,
            local_limit=local_limit,
            currency=currency,
            window=window,
            timezone=timezone,
            user=user,
            key=key,
            run=run,
            feature=feature,
            model=model,
            per=per,
            include_byok=include_byok,
            alert_only=alert_only,
            notify_at=notify_at,
            throttle_at=throttle_at,
            **write,
        )

    async def delete_budget(self, id: str, *, account: str | None = None, **write: Unpack[Write]) -> Budget:
        """Delete a budget. Give the account if several have one with this id."""
        return await self._call(DeleteBudget, id=id, account=account, **write)

    async def get_budget(self, id: str, *, account: str | None = None) -> Budget:
        """Return a budget, with its use in the present window. Give the account if several have one with this id."""
        return await self._call(GetBudget, id=id, account=account)

    async def refund(
        self,
        charge_id: str,
        amount: int | None = None,
        *,
        reason: str,
        review_id: str | None = None,
        **write: Unpack[Write],
    ) -> Entry:
        """Return an amount, or all that is left of a charge, to the grants that paid it."""
        return await self._call(Refund, charge_id=charge_id, amount=amount, reason=reason, review_id=review_id, **write)

    def find_calls(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        model: str | None = None,
        user: str | None = None,
        key: str | None = None,
        feature: str | None = None,
        request_id: str | None = None,
        account: str | None = None,
        status: Literal["billed", "estimated", "refunded", "under_way", "failed"] = "billed",
    ) -> AsyncIterator[CallSummary]:
        """List calls by when they occurred, oldest first. A failed call is kept for 30 days."""
        return self._all(
            FindCalls,
            since=since,
            until=until,
            model=model,
            user=user,
            key=key,
            feature=feature,
            request_id=request_id,
            account=account,
            status=status,
        )

    def charges(
        self,
        account: str,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        model: str | None = None,
        user: str | None = None,
        key: str | None = None,
        feature: str | None = None,
        request_id: str | None = None,
    ) -> AsyncIterator[Charge]:
        """List an account's charges by when their calls occurred, oldest first."""
        return self._all(
            ListCharges,
            account=account,
            since=since,
            until=until,
            model=model,
            user=user,
            key=key,
            feature=feature,
            request_id=request_id,
        )

    async def get_hold(self, hold_id: str) -> Hold:
        """Return a hold. A hold is kept for at least 30 days after it closes."""
        return await self._call(GetHold, hold_id=hold_id)

    async def get_charge(self, charge_id: str) -> Charge:
        """Return a call's permanent record, by its own id or its hold's."""
        return await self._call(GetCharge, charge_id=charge_id)

    async def explain(self, charge_id: str) -> Explanation:
        """Show why a call was billed what it was, in lines that add up."""
        return await self._call(ExplainCharge, charge_id=charge_id)

    def holds(self, account: str) -> AsyncIterator[Hold]:
        """List an account's open holds, oldest first."""
        return self._all(ListHolds, account=account)

    def changes(
        self,
        account: str | None = None,
        *,
        by: str | None = None,
        method: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> AsyncIterator[Change]:
        """List who changed what, newest first. `by` is an actor, and `method` the name of an operation."""
        return self._all(ListChanges, account=account, by=by, method=method, since=since, until=until)

    async def set_allowance(
        self, account: str, amount: int, *, rollover_cap: int = 0, timezone: str | None = None, **write: Unpack[Write]
    ) -> Allowance:
        """Grant an amount now and at the start of each month."""
        return await self._call(
            SetAllowance, account=account, amount=amount, rollover_cap=rollover_cap, timezone=timezone, **write
        )

    async def end_allowance(self, account: str, **write: Unpack[Write]) -> Allowance:
        """Stop the monthly grant."""
        return await self._call(EndAllowance, account=account, **write)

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
        """Add credit."""
        return await self._call(
            GrantCredit,
            account=account,
            amount=amount,
            reason=reason,
            kind=kind,
            payment_id=payment_id,
            expires_at=expires_at,
            draw_order=draw_order,
            **write,
        )

    async def update_grant(
        self,
        account: str,
        number: int,
        *,
        expires_at: datetime | None = None,
        draw_order: int | None = None,
        clear: Sequence[Literal["expires_at"]] = (),
        **write: Unpack[Write],
    ) -> Grant:
        """Change when a grant's unused credit expires, or its place in the order of spending."""
        return await self._call(
            UpdateGrant,
            account=account,
            number=number,
            expires_at=expires_at,
            draw_order=draw_order,
            clear=clear,
            **write,
        )

    async def adjust(self, account: str, amount: int, *, reason: str, **write: Unpack[Write]) -> Entry:
        """Add credit or, with a negative amount, take it away."""
        return await self._call(Adjust, account=account, amount=amount, reason=reason, **write)

    async def grants(self, account: str) -> list[Grant]:
        """List the grants that have credit left, in the order in which they are spent."""
        return (await self._call(ListGrants, account=account)).data

    def find_entries(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        model: str | None = None,
        user: str | None = None,
        key: str | None = None,
        feature: str | None = None,
        request_id: str | None = None,
        account: str | None = None,
        kind: EntryKind | None = None,
    ) -> AsyncIterator[Entry]:
        """List entries by when they were booked, oldest first. A label keeps the entries of the calls that have it."""
        return self._all(
            FindEntries,
            since=since,
            until=until,
            model=model,
            user=user,
            key=key,
            feature=feature,
            request_id=request_id,
            account=account,
            kind=kind,
        )

    def entries(
        self,
        account: str,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        model: str | None = None,
        user: str | None = None,
        key: str | None = None,
        feature: str | None = None,
        request_id: str | None = None,
        kind: EntryKind | None = None,
    ) -> AsyncIterator[Entry]:
        """List an account's journal, oldest first. A label keeps the entries of the calls that have it."""
        return self._all(
            ListEntries,
            account=account,
            since=since,
            until=until,
            model=model,
            user=user,
            key=key,
            feature=feature,
            request_id=request_id,
            kind=kind,
        )

    async def set_rate_limit(
        self,
        id: str,
        *,
        account: str | None = None,
        per: Literal["user", "key"] | None = None,
        user: str | None = None,
        key: str | None = None,
        model: str | None = None,
        requests_per_minute: int | None = None,
        tokens_per_minute: int | None = None,
        concurrent: int | None = None,
        **write: Unpack[Write],
    ) -> RateLimit:
        """Create or replace a rate limit. A limit without an account is a default, which each account has for itself."""
        return await self._call(
            SetRateLimit,
            id=id,
            account=account,
            per=per,
            user=user,
            key=key,
            model=model,
            requests_per_minute=requests_per_minute,
            tokens_per_minute=tokens_per_minute,
            concurrent=concurrent,
            **write,
        )

    async def delete_rate_limit(self, id: str, *, account: str | None = None, **write: Unpack[Write]) -> RateLimit:
        """Delete an account's rate limit or, without an account, a default."""
        return await self._call(DeleteRateLimit, id=id, account=account, **write)

    async def get_rate_limit(self, id: str, *, account: str | None = None) -> RateLimit:
        """Return an account's rate limit or, without an account, a default."""
        return await self._call(GetRateLimit, id=id, account=account)

    def rate_limits(self, account: str | None = None) -> AsyncIterator[RateLimit]:
        """List an account's own rate limits or, without an account, the defaults."""
        return self._all(ListRateLimits, account=account)

    async def set_listing(
        self,
        id: str,
        *,
        owner: str,
        kind: Literal["app", "model"] = "app",
        markup_bps: int = 0,
        share_bps: int = 7000,
        hosted: bool = False,
        **write: Unpack[Write],
    ) -> Listing:
        """Make an account the owner of an app or a model, which then earns from new calls."""
        return await self._call(
            SetListing,
            id=id,
            owner=owner,
            kind=kind,
            markup_bps=markup_bps,
            share_bps=share_bps,
            hosted=hosted,
            **write,
        )

    async def end_listing(self, id: str, **write: Unpack[Write]) -> Listing:
        """End a listing, so that new calls of its app or model carry no markup and earn nothing."""
        return await self._call(EndListing, id=id, **write)

    def listings(self) -> AsyncIterator[Listing]:
        """List all apps and models that have an owner, by id."""
        return self._all(ListListings)

    async def onboard_creator(
        self,
        account: str,
        *,
        name: str,
        email: str,
        is_business: bool = False,
        country: str = "US",
        return_url: str | None = None,
        actor: str | None = None,
    ) -> Onboarding:
        """Register an owner with Routable, once, and make a link on which they give their bank account."""
        return await self._call(
            OnboardCreator,
            account=account,
            name=name,
            email=email,
            is_business=is_business,
            country=country,
            return_url=return_url,
            actor=actor,
        )

    async def pay_out(
        self,
        account: str,
        amount: int | None = None,
        *,
        method: Literal["routable", "manual", "credit"] = "routable",
        reference: str | None = None,
        **write: Unpack[Write],
    ) -> Payout:
        """Pay out mature earnings, by default all: through Routable, into credit, or by a transfer that you have made."""
        return await self._call(PayOut, account=account, amount=amount, method=method, reference=reference, **write)

    async def cancel_payout(self, id: str, *, reason: str, **write: Unpack[Write]) -> Payout:
        """Free a payout's earnings: a manual transfer came back, or one through Routable is still unsent."""
        return await self._call(CancelPayout, id=id, reason=reason, **write)

    async def earnings(self, account: str) -> Earnings:
        """Return what an owner can be paid now, what has yet to mature, and what has been paid out."""
        return await self._call(GetEarnings, account=account)

    async def get_payout(self, id: str) -> Payout:
        """Return a payout as it is stored, without asking Routable."""
        return await self._call(GetPayout, id=id)

    def payouts(self, account: str) -> AsyncIterator[Payout]:
        """List an owner's payouts, oldest first."""
        return self._all(ListPayouts, account=account)

    async def erase_account(self, id: str, *, reason: str, **write: Unpack[Write]) -> Account:
        """Erase an account's keys, card, details and labels, for good. Its journal stays."""
        return await self._call(EraseAccount, id=id, reason=reason, **write)

    async def erase_user(self, account: str, user: str, *, reason: str, **write: Unpack[Write]) -> Account:
        """Erase the keys and labels of one of an account's end users, for good. The journal stays."""
        return await self._call(EraseUser, account=account, user=user, reason=reason, **write)

    async def invoice(self, account: str, month: str | None = None) -> Invoice:
        """Return an account's invoice for a month. The running month, which is the default, has a draft."""
        return await self._call(GetInvoice, account=account, month=month)

    def invoices(self, account: str | None = None) -> AsyncIterator[Invoice]:
        """List the issued invoices of one account or of all, in the order of their numbers."""
        return self._all(ListInvoices, account=account)

    async def set_invoicing(
        self,
        account: str,
        *,
        enabled: bool | None = None,
        timezone: str | None = None,
        rail: Literal["bank", "stripe"] | None = None,
        due_days: int | None = None,
        clear: Sequence[Literal["timezone", "rail", "due_days"]] = (),
        **write: Unpack[Write],
    ) -> Account:
        """Set whether and how a post-paid account is invoiced, from the running month. What you leave out stays."""
        return await self._call(
            SetInvoicing,
            account=account,
            enabled=enabled,
            timezone=timezone,
            rail=rail,
            due_days=due_days,
            clear=clear,
            **write,
        )

    async def pay_invoice(
        self, account: str, month: str, amount: int | None = None, *, payment_id: str, **write: Unpack[Write]
    ) -> Invoice:
        """Record a bank transfer for an invoice: by default, all that is due with its tax. A `payment_id` counts once."""
        return await self._call(PayInvoice, account=account, month=month, amount=amount, payment_id=payment_id, **write)

    async def write_off(self, account: str, *, reason: str, month: str | None = None, **write: Unpack[Write]) -> Entry:
        """Write off debt that will not be paid: all of it, or that of one month's invoice."""
        return await self._call(WriteOff, account=account, reason=reason, month=month, **write)

    async def record_payment(
        self,
        account: str,
        amount: int | None = None,
        *,
        local_amount: int | None = None,
        currency: str | None = None,
        payment_id: str,
        rail: str = "bank",
        **write: Unpack[Write],
    ) -> Payment:
        """Credit a bank transfer, or a rail's payment that matched no top-up. A `payment_id` credits once."""
        return await self._call(
            RecordPayment,
            account=account,
            amount=amount,
            local_amount=local_amount,
            currency=currency,
            payment_id=payment_id,
            rail=rail,
            **write,
        )

    async def refund_payment(
        self,
        payment_id: str,
        amount: int | None = None,
        *,
        reason: str,
        reference: str | None = None,
        **write: Unpack[Write],
    ) -> Payment:
        """Send back unused purchased credit through its rail or, with a `reference`, record that you have sent it."""
        return await self._call(
            RefundPayment, payment_id=payment_id, amount=amount, reason=reason, reference=reference, **write
        )

    async def get_payment(self, payment_id: str) -> Payment:
        """Return a payment, with its refunds and disputes."""
        return await self._call(GetPayment, payment_id=payment_id)

    def payments(self, account: str) -> AsyncIterator[Payment]:
        """List an account's payments, oldest first."""
        return self._all(ListPayments, account=account)

    async def rates(self) -> list[ExchangeRate]:
        """List the latest exchange rate of each currency."""
        return (await self._call(ListRates)).data

    async def set_auto_refill(
        self,
        account: str,
        *,
        threshold: int | None = None,
        amount: int | None = None,
        monthly_cap: int | None = None,
        local_threshold: int | None = None,
        local_amount: int | None = None,
        local_monthly_cap: int | None = None,
        currency: str | None = None,
        **write: Unpack[Write],
    ) -> AutoRefill:
        """Buy an amount with the saved card whenever available credit falls below a threshold."""
        return await self._call(
            SetAutoRefill,
            account=account,
            threshold=threshold,
            amount=amount,
            monthly_cap=monthly_cap,
            local_threshold=local_threshold,
            local_amount=local_amount,
            local_monthly_cap=local_monthly_cap,
            currency=currency,
            **write,
        )

    async def end_auto_refill(self, account: str, **write: Unpack[Write]) -> AutoRefill:
        """Start no more refills."""
        return await self._call(EndAutoRefill, account=account, **write)

    async def forget_card(self, account: str, **write: Unpack[Write]) -> Account:
        """Forget the saved card, which ends auto-refill."""
        return await self._call(ForgetCard, account=account, **write)

    async def last_restore(self) -> Restore:
        """Return the ledger's latest restore, and how far it has caught up with each rail."""
        return await self._call(GetRestore)

    async def catch_up_with_rails(self, *, restored_to: datetime | None = None, actor: str | None = None) -> Restore:
        """Read the rails that a restore has left the ledger behind. `restored_to` declares a restore that left no sign."""
        return await self._call(CatchUpWithRails, restored_to=restored_to, actor=actor)

    async def confirm_rail(self, rail: str, *, actor: str | None = None) -> Restore:
        """Give your word that the ledger has all that a rail has, where the rail cannot be read after a restore."""
        return await self._call(ConfirmRail, rail=rail, actor=actor)

    async def resume_refills(self, *, actor: str | None = None) -> Restore:
        """Let every auto-refill that waits after a restore go on. First end those that their customers had ended."""
        return await self._call(ResumeRefills, actor=actor)

    def restored_keys(self) -> AsyncIterator[Key]:
        """List the working keys and tokens that came with the latest restore. Some may have been revoked since."""
        return self._all(ListRestoredKeys)

    async def top_up(
        self,
        account: str,
        amount: int | None = None,
        *,
        local_amount: int | None = None,
        currency: str | None = None,
        rail: str | None = None,
        method: str | None = None,
        return_url: str | None = None,
        **write: Unpack[Write],
    ) -> TopUp:
        """Open a checkout. The customer pays at its `url`, and the credit follows by itself."""
        return await self._call(
            OpenTopUp,
            account=account,
            amount=amount,
            local_amount=local_amount,
            currency=currency,
            rail=rail,
            method=method,
            return_url=return_url,
            **write,
        )

    async def save_card(
        self, account: str, *, rail: str | None = None, return_url: str | None = None, **write: Unpack[Write]
    ) -> TopUp:
        """Open a page on which the customer saves a card for refills. Nothing is charged."""
        return await self._call(SaveCard, account=account, rail=rail, return_url=return_url, **write)

    async def get_top_up(self, id: str) -> TopUp:
        """Return a top-up as it is stored, without asking its rail."""
        return await self._call(GetTopUp, id=id)

    async def check_top_up(self, id: str, *, approved: bool = False) -> TopUp:
        """Ask the rail about an unfinished checkout now, as when its customer returns."""
        return await self._call(CheckTopUp, id=id, approved=approved)

    def top_ups(self, account: str) -> AsyncIterator[TopUp]:
        """List an account's checkouts and refills, oldest first."""
        return self._all(ListTopUps, account=account)

    async def set_plan(
        self,
        id: str,
        *,
        price: int,
        credit: int,
        name: str | None = None,
        interval: Literal["month", "year"] = "month",
        rollover_cap: int = 0,
        per_seat: bool = False,
        trial_days: int = 0,
        grace_days: int = 7,
        default: bool = False,
        self_serve: bool = False,
        credit_name: str | None = None,
        credit_value: int | None = None,
        models: Sequence[str] | None = None,
        markup_bps: int | None = None,
        credit_limit: int | Literal["unlimited"] = 0,
        budgets: Sequence[Mapping[str, Any]] = (),
        requests_per_minute: int | None = None,
        tokens_per_minute: int | None = None,
        concurrent: int | None = None,
        **write: Unpack[Write],
    ) -> Plan:
        """Create or replace a plan. Its limits reach subscribers at once, and they keep their price and credit."""
        return await self._call(
            SetPlan,
            id=id,
            price=price,
            credit=credit,
            name=name,
            interval=interval,
            rollover_cap=rollover_cap,
            per_seat=per_seat,
            trial_days=trial_days,
            grace_days=grace_days,
            default=default,
            self_serve=self_serve,
            credit_name=credit_name,
            credit_value=credit_value,
            models=models,
            markup_bps=markup_bps,
            credit_limit=credit_limit,
            budgets=budgets,
            requests_per_minute=requests_per_minute,
            tokens_per_minute=tokens_per_minute,
            concurrent=concurrent,
            **write,
        )

    async def retire_plan(self, id: str, **write: Unpack[Write]) -> Plan:
        """Stop offering a plan. Its subscribers keep it, and setting it again offers it again."""
        return await self._call(RetirePlan, id=id, **write)

    async def get_plan(self, id: str) -> Plan:
        """Return a plan."""
        return await self._call(GetPlan, id=id)

    async def plans(self) -> list[Plan]:
        """List all plans, retired ones too, from the cheapest to the dearest."""
        return (await self._call(ListPlans)).data

    async def move_subscribers(self, plan: str, *, dry_run: bool = False, actor: str | None = None) -> Move:
        """Give a plan's subscribers its present price and credit, from each one's next period."""
        return await self._call(MoveSubscribers, plan=plan, dry_run=dry_run, actor=actor)

    async def enroll_accounts(self, *, dry_run: bool = True, actor: str | None = None) -> Enrollment:
        """Put every account that has no plan on the default plan. It is a preview unless `dry_run` is false."""
        return await self._call(EnrollAccounts, dry_run=dry_run, actor=actor)

    async def change_plan(
        self,
        account: str,
        plan: str,
        *,
        payment_id: str | None = None,
        amount: int | None = None,
        seats: int | None = None,
        rail: str | None = None,
        return_url: str | None = None,
        by_customer: bool = False,
        **write: Unpack[Write],
    ) -> Subscription:
        """Change the plan or the seats. An upgrade applies once it is paid, and a downgrade at the period's end."""
        return await self._call(
            ChangePlan,
            account=account,
            plan=plan,
            payment_id=payment_id,
            amount=amount,
            seats=seats,
            rail=rail,
            return_url=return_url,
            by_customer=by_customer,
            **write,
        )

    async def subscribe(
        self,
        account: str,
        plan: str,
        *,
        payment_id: str | None = None,
        amount: int | None = None,
        seats: int | None = None,
        rail: str | None = None,
        return_url: str | None = None,
        by_customer: bool = False,
        **write: Unpack[Write],
    ) -> Subscription:
        """Put an account on a plan. A paid plan starts with its trial, if the account has had none, or once it is paid."""
        return await self._call(
            Subscribe,
            account=account,
            plan=plan,
            payment_id=payment_id,
            amount=amount,
            seats=seats,
            rail=rail,
            return_url=return_url,
            by_customer=by_customer,
            **write,
        )

    async def quote_plan(
        self, account: str, plan: str, *, seats: int | None = None, by_customer: bool = False, **write: Unpack[Write]
    ) -> Quote:
        """Say what a change of plan or seats would cost now, and when it would apply. Nothing changes."""
        return await self._call(QuotePlan, account=account, plan=plan, seats=seats, by_customer=by_customer, **write)

    async def renew(
        self, account: str, *, payment_id: str, amount: int | None = None, **write: Unpack[Write]
    ) -> Subscription:
        """Record the payment for a period that is past due or, if none is, for the next period."""
        return await self._call(Renew, account=account, payment_id=payment_id, amount=amount, **write)

    async def cancel_subscription(
        self, account: str, *, now: bool = False, by_customer: bool = False, **write: Unpack[Write]
    ) -> Subscription:
        """End a subscription at the end of its period, or now. The account then falls to the default plan."""
        return await self._call(CancelSubscription, account=account, now=now, by_customer=by_customer, **write)

    async def resume_subscription(
        self, account: str, *, by_customer: bool = False, **write: Unpack[Write]
    ) -> Subscription:
        """Take back a cancellation, a downgrade, or a change that has not been paid."""
        return await self._call(ResumeSubscription, account=account, by_customer=by_customer, **write)

    async def change_plan_card(self, account: str, *, return_url: str) -> CardPage:
        """Open a page on which a subscriber gives the card that pays for their plan from then on. Nothing is charged."""
        return await self._call(ChangePlanCard, account=account, return_url=return_url)

    async def subscription(self, account: str) -> Subscription:
        """Return the subscription that an account has now."""
        return await self._call(GetSubscription, account=account)

    async def reprice(
        self,
        price_book: int | None = None,
        *,
        through: int | None = None,
        model: str | None = None,
        in_force: int | None = None,
        booked_by: datetime | None = None,
        dry_run: bool = True,
        actor: str | None = None,
    ) -> Repricing:
        """Correct the charges of a model's bad rate, or of bad books. By default, it is a dry run."""
        return await self._call(
            Reprice,
            price_book=price_book,
            through=through,
            model=model,
            in_force=in_force,
            booked_by=booked_by,
            dry_run=dry_run,
            actor=actor,
        )

    async def held_prices(self) -> list[PriceChange]:
        """List the price changes that wait for approval, and what each would have done to the last seven days."""
        return (await self._call(ListHeldPrices)).data

    async def price_books(self) -> list[BookHeading]:
        """List every price book, oldest first. The last is in force."""
        return (await self._call(ListPriceBooks)).data

    async def price_changes(self, price_book: int | None = None) -> list[PriceChange]:
        """List what a price book changed. The default is the book in force."""
        return (await self._call(DiffPrices, price_book=price_book)).data

    async def price_settings(self) -> list[PriceSetting]:
        """List the operator's own prices, markups, aliases and other settings that are in force."""
        return (await self._call(ListPriceSettings)).data

    async def set_price(
        self,
        model: str,
        prices: Mapping[str, int | Mapping[str, Any]],
        *,
        dry_run: bool = False,
        max_output_tokens: int | None = None,
        context_window: int | None = None,
        keep_other_rates: bool = True,
        **write: Unpack[Write],
    ) -> PriceUpdate:
        """Give a model your own prices, in place of the catalog's. Limits that are left out stay as they are."""
        return await self._call(
            SetPrice,
            model=model,
            prices=prices,
            dry_run=dry_run,
            max_output_tokens=max_output_tokens,
            context_window=context_window,
            keep_other_rates=keep_other_rates,
            **write,
        )

    async def remove_price(self, model: str, *, dry_run: bool = False, **write: Unpack[Write]) -> PriceUpdate:
        """Remove your own prices and limits for a model. The catalog's apply again, if it has any."""
        return await self._call(RemovePrice, model=model, dry_run=dry_run, **write)

    async def set_alias(self, name: str, model: str, *, dry_run: bool = False, **write: Unpack[Write]) -> PriceUpdate:
        """Price a deployment or a fine-tuned model as another model."""
        return await self._call(SetAlias, name=name, model=model, dry_run=dry_run, **write)

    async def remove_alias(self, name: str, *, dry_run: bool = False, **write: Unpack[Write]) -> PriceUpdate:
        """Remove an alias."""
        return await self._call(RemoveAlias, name=name, dry_run=dry_run, **write)

    async def set_default_markup(
        self, markup_bps: int | None = None, *, dry_run: bool = False, model: str = "*", **write: Unpack[Write]
    ) -> PriceUpdate:
        """Set all accounts' markup for a model, for `provider/*` or for everything. Without one, remove it."""
        return await self._call(SetDefaultMarkup, markup_bps=markup_bps, dry_run=dry_run, model=model, **write)

    async def roll_back_prices(
        self,
        *,
        dry_run: bool = False,
        model: str | None = None,
        to: int | None = None,
        everything: bool = False,
        in_force: int | None = None,
        **write: Unpack[Write],
    ) -> PriceUpdate:
        """Bring back one model's earlier prices, or a whole book's. The default is the prices before the last change."""
        return await self._call(
            RollBackPrices, dry_run=dry_run, model=model, to=to, everything=everything, in_force=in_force, **write
        )

    def differences(
        self,
        run_id: str,
        *,
        state: Literal["open", "booked", "dismissed", "overtaken", "review"] | None = None,
        kind: Literal[
            "usage",
            "cost",
            "estimated",
            "crashed",
            "orphan",
            "variance",
            "price",
            "unseen",
            "absent",
            "ambiguous",
            "unpriced",
        ]
        | None = None,
        account: str | None = None,
    ) -> AsyncIterator[Difference]:
        """List the differences that a reconciliation found, largest first."""
        return self._all(ListDifferences, run_id=run_id, state=state, kind=kind, account=account)

    async def resolve_differences(
        self,
        run_id: str,
        *,
        book: bool,
        ids: Sequence[str] | None = None,
        kind: Literal[
            "usage",
            "cost",
            "estimated",
            "crashed",
            "orphan",
            "variance",
            "price",
            "unseen",
            "absent",
            "ambiguous",
            "unpriced",
        ]
        | None = None,
        account: str | None = None,
        bill_to: str | None = None,
        actor: str | None = None,
    ) -> Decisions:
        """Book or dismiss a run's open differences: all of them, or those with these ids, this kind or this account."""
        return await self._call(
            ResolveDifferences,
            run_id=run_id,
            book=book,
            ids=ids,
            kind=kind,
            account=account,
            bill_to=bill_to,
            actor=actor,
        )

    async def resolve_review(self, review_id: str, *, book: bool = False, **write: Unpack[Write]) -> Review:
        """Dismiss a review item or, with `book`, bill the usage or approve the change that it keeps."""
        return await self._call(ResolveReview, review_id=review_id, book=book, **write)

    def reviews(
        self,
        *,
        include_resolved: bool = False,
        state: Literal["open", "closed", "booked", "dismissed", "mended"] | None = None,
        kind: ReviewKind | None = None,
        account: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> AsyncIterator[Review]:
        """List what a person should look at, oldest first. Each open item has its `advice`."""
        return self._all(
            ListReviews,
            include_resolved=include_resolved,
            state=state,
            kind=kind,
            account=account,
            since=since,
            until=until,
        )

    def review_holds(self, review_id: str) -> AsyncIterator[Hold]:
        """List the holds of an `expired_calls` item whose calls are still unsettled, oldest first."""
        return self._all(ListReviewHolds, review_id=review_id)

    async def statement(
        self,
        account: str | None = None,
        *,
        month: str | None = None,
        since: date | None = None,
        until: date | None = None,
        timezone: str | None = None,
    ) -> Statement:
        """Show how credit rolled forward in a month, or from one day until before another. The default is this month."""
        return await self._call(GetStatement, account=account, month=month, since=since, until=until, timezone=timezone)

    async def income(
        self,
        *,
        month: str | None = None,
        since: date | None = None,
        until: date | None = None,
        timezone: str | None = None,
    ) -> Income:
        """Show a period's revenue, cost, margin, cash and unspent paid credit. The default is this month."""
        return await self._call(GetIncome, month=month, since=since, until=until, timezone=timezone)

    async def trial_balance(
        self,
        *,
        month: str | None = None,
        since: date | None = None,
        until: date | None = None,
        timezone: str | None = None,
    ) -> TrialBalance:
        """Show every account of the books as it stands or, for a period, with its opening and its movement."""
        return await self._call(GetTrialBalance, month=month, since=since, until=until, timezone=timezone)

    async def size(self) -> Size:
        """Count the accounts, entries and calls."""
        return await self._call(GetSize)

    async def timezone(self) -> str:
        """Name the time zone in which the ledger's days and months begin."""
        return await self._call(GetTimezone)

    def journal(self, *, since: datetime | None = None, until: datetime | None = None) -> AsyncIterator[Entry]:
        """List every account's entries that were booked in a period, by account and then oldest first."""
        return self._all(ListJournal, since=since, until=until)

    def calls(self, *, since: datetime | None = None, until: datetime | None = None) -> AsyncIterator[Charge]:
        """List every account's calls that occurred in a period, oldest first."""
        return self._all(ListCalls, since=since, until=until)

    def transfers(self, *, as_booked: bool = False) -> AsyncIterator[HouseEntry]:
        """List what moved between the house's accounts: creators' earnings, provider cost, fees, losses and variance."""
        return self._all(ListTransfers, as_booked=as_booked)

    def runs(self, kind: Literal["reconciliation", "prices", "audit", "rails"]) -> AsyncIterator[Run]:
        """List the reconciliations, scheduled price updates or audits of the last 30 days, newest first."""
        return self._all(ListRuns, kind=kind)
