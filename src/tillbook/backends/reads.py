"""The operations that are not commands, each with how an embedded ledger answers it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from tillbook.access.records.keys import Key
from tillbook.config.pricing import section_of
from tillbook.core.accounts.records import Account, Balance
from tillbook.core.budgets.operations import with_figures
from tillbook.core.budgets.records import Budget, StoredBudget, scopes_of
from tillbook.core.budgets.rules.tallies import replaces
from tillbook.core.calls.records.calls import Charge, Hold, hold_id_of
from tillbook.core.credit.records import Grant
from tillbook.core.credit.rules.grants import draw_order
from tillbook.core.earnings.rules.payees import find_payees, models_used
from tillbook.core.journal.records import Entry
from tillbook.core.outbox.records import Message
from tillbook.db.lanes import for_calls
from tillbook.db.records import SERVICE
from tillbook.engine.commands import Operation, Result
from tillbook.engine.queries import PAGE
from tillbook.errors import InvalidRequest, NotFound, UnknownModel
from tillbook.leases.commands import Recalls
from tillbook.leases.queries import recalled_accounts
from tillbook.money.currencies import nearest_local, whole_local
from tillbook.prices.jobs.start import under_file
from tillbook.pricing.fields import Moment, Name
from tillbook.pricing.models import provider_of
from tillbook.pricing.price import Price, Used, price
from tillbook.pricing.terms import discount_for, discounted, markup_for
from tillbook.reviews.records import Review
from tillbook.statements.usage_report import Dimension, UsageRow, usage_report

if TYPE_CHECKING:
    from tillbook.backends.embedded import Embedded

T = TypeVar("T")

_DIMENSIONS = "a list of any of day, month, account, model, user, feature, run, app and key"


class Page(Struct, Generic[T], frozen=True):
    data: list[T]
    next: str | None = None
    """The `cursor` of the next page."""


class Read(Operation[Result], kw_only=True):
    async def answer(self, ledger: Embedded) -> Result:
        raise NotImplementedError


class Paged(Read[Result], kw_only=True):
    cursor: Name = ""
    limit: Annotated[int, Meta(ge=1, le=PAGE, description=f"an integer from 1 to {PAGE}")] = PAGE

    def cursor_number(self) -> int:
        if self.cursor and not (self.cursor.isdecimal() and len(self.cursor) < 19):
            raise InvalidRequest("cursor must be the `next` of an earlier page.", field="cursor")
        return int(self.cursor or 0)

    def page(self, records: list[T], cursor_of: Callable[[Any], str] = lambda record: record.id) -> Page[T]:
        return Page(records, cursor_of(records[-1]) if len(records) == self.limit else None)


class GetBalance(Read[Balance], kw_only=True, tag="balance"):
    """An account's balance, what is held and what is available."""

    account: Name

    @for_calls
    async def answer(self, ledger: Embedded) -> Balance:
        account = await ledger.account(self.account)
        if (display := account.display) is None:
            return account.as_balance()
        rate = await ledger.queries.latest_rate(display)
        return replace(
            account.as_balance(),
            currency=display.currency,
            local_balance=nearest_local(account.balance, display.currency, rate),
            local_available=account.available and whole_local(account.available, display.currency, rate),
        )


class GetAccount(Read[Account], kw_only=True, tag="get_account"):
    """An account's settings."""

    account: Name

    async def answer(self, ledger: Embedded) -> Account:
        return (await ledger.account(self.account)).as_account()


class GetHold(Read[Hold], kw_only=True, tag="get_hold"):
    """A hold, until 30 days after it closes."""

    hold_id: Name

    @for_calls
    async def answer(self, ledger: Embedded) -> Hold:
        return await ledger.hold(self.hold_id)


class GetCharge(Read[Charge], kw_only=True, tag="get_charge"):
    """A call's permanent record, by its own id or its hold's."""

    charge_id: Name

    @for_calls
    async def answer(self, ledger: Embedded) -> Charge:
        with suppress(NotFound):
            hold = await ledger.hold(hold_id_of(self.charge_id))
            if hold.settling and (waiting := await ledger.queries.message(hold.settling)).state != "done":
                return waiting.pending_charge()
        return await ledger.queries.charge(self.charge_id)


class GetPrice(Read[Price], kw_only=True, tag="price"):
    """What a call would be billed, line by line. Nothing is stored."""

    used: Used
    account: Name | None = None
    app: Name | None = None
    at: Moment | None = None
    pricing: dict[str, Any] | None = None
    """A configuration's `[pricing]` section to quote under."""

    def __post_init__(self) -> None:
        self.at = self.at and self.at.astimezone(UTC)

    @for_calls
    async def answer(self, ledger: Embedded) -> Price:
        prices = await ledger.prices()
        if self.pricing is not None:
            prices = await under_file(ledger.database, prices, section_of(self.pricing).settings())
        models, listings = models_used(prices, self.used), {}
        for id in filter(None, (self.app, *models)):
            with suppress(NotFound):
                listings[id] = await ledger.queries.listing(id)
        payees = find_payees(listings, self.app, models)
        own = (await ledger.queries.account(self.account)).markups if self.account else None
        model, at = next(iter(models), None), self.at or ledger.now()
        quote = price(prices, markup_for(prices, own, model), self.used, at, payees=payees)
        is_tiered = provider_of(model) in prices.tiered_providers
        spent = await ledger.queries.spend(f"{at:%Y-%m}", provider_of(model)) if is_tiered else 0
        return discounted(quote, discount_for(prices, model, spent))


class GetBudget(Read[Budget], kw_only=True, tag="get_budget"):
    """A budget, with its use in the present window."""

    id: Name

    async def answer(self, ledger: Embedded) -> Budget:
        budget = await ledger.queries.budget(self.id)
        await _catch_up(ledger, budget.account)
        return await _in_use(ledger, budget, None)


class ListAccounts(Paged[Page[Account]], kw_only=True, tag="accounts"):
    """All accounts, by id."""

    async def answer(self, ledger: Embedded) -> Page[Account]:
        return self.page([account.as_account() for account in await ledger.queries.accounts(self.cursor, self.limit)])


class ListGrants(Read[Page[Grant]], kw_only=True, tag="grants"):
    """The grants that have credit left, in the order in which they are spent."""

    account: Name

    async def answer(self, ledger: Embedded) -> Page[Grant]:
        await ledger.account(self.account)
        return Page(sorted(await ledger.queries.live_grants(self.account), key=draw_order))


class ListEntries(Paged[Page[Entry]], kw_only=True, tag="entries"):
    """An account's journal, oldest first."""

    account: Name

    async def answer(self, ledger: Embedded) -> Page[Entry]:
        await ledger.account(self.account)
        entries = await ledger.queries.entries(self.account, self.cursor_number(), self.limit)
        return self.page(entries, lambda entry: str(entry.sequence))


class ListHolds(Paged[Page[Hold]], kw_only=True, tag="holds"):
    """An account's open holds, oldest first."""

    account: Name

    async def answer(self, ledger: Embedded) -> Page[Hold]:
        await ledger.account(self.account)
        return self.page(await ledger.queries.open_holds(self.account, self.cursor, self.limit))


class ListCharges(Paged[Page[Charge]], kw_only=True, tag="charges"):
    """An account's calls, oldest first."""

    account: Name
    request_id: Name | None = None

    async def answer(self, ledger: Embedded) -> Page[Charge]:
        await ledger.account(self.account)
        return self.page(await ledger.queries.charges(self.account, self.request_id, self.cursor, self.limit))


class ListReviews(Paged[Page[Review]], kw_only=True, tag="reviews"):
    """What a person should look at, oldest first."""

    include_resolved: bool = False

    async def answer(self, ledger: Embedded) -> Page[Review]:
        return self.page(await ledger.queries.reviews(self.include_resolved, self.cursor, self.limit))


class ListReviewHolds(Paged[Page[Hold]], kw_only=True, tag="review_holds"):
    """The holds of an `expired_calls` item whose calls are still unsettled, oldest first."""

    review_id: Name

    async def answer(self, ledger: Embedded) -> Page[Hold]:
        await ledger.queries.review(self.review_id)
        return self.page(await ledger.queries.unsettled_holds(self.review_id, self.cursor, self.limit))


class ListKeys(Paged[Page[Key]], kw_only=True, tag="keys"):
    """An account's keys, without their secrets."""

    account: Name

    async def answer(self, ledger: Embedded) -> Page[Key]:
        await ledger.queries.account(self.account)
        return self.page([key.public() for key in await ledger.queries.keys(self.account, self.cursor, self.limit)])


class ListTokens(Paged[Page[Key]], kw_only=True, tag="tokens"):
    """All tokens, without their secrets."""

    async def answer(self, ledger: Embedded) -> Page[Key]:
        return self.page([key.public() for key in await ledger.queries.keys(SERVICE, self.cursor, self.limit)])


class ListBudgets(Paged[Page[Budget]], kw_only=True, tag="budgets"):
    """An account's budgets or the whole service's. With a user, key or run: those that limit it, with its own use."""

    account: Name = SERVICE
    user: Name | None = None
    key: Name | None = None
    run: Name | None = None

    async def answer(self, ledger: Embedded) -> Page[Budget]:
        await _catch_up(ledger, self.account)
        labels = {"user": self.user, "key": self.key, "run": self.run}
        if not any(labels.values()):
            budgets = await ledger.queries.budgets(self.account, self.cursor, self.limit)
            return self.page([await _in_use(ledger, budget, None) for budget in budgets])
        scopes = scopes_of(*labels.values())
        found = [
            b for scope in scopes for b in await ledger.queries.budgets_in(self.account, scope) if b.covers(labels)
        ]
        kept = sorted((b for b in found if not any(replaces(other, b) for other in found)), key=lambda b: b.id)
        return Page([await _in_use(ledger, budget, budget.per and labels[budget.per]) for budget in kept])


class ListOutbox(Paged[Page[Message]], kw_only=True, tag="outbox"):
    """The outbox's rows, oldest first: by default those that are pending or dead."""

    state: Annotated[Literal["pending", "dead", "done"], Meta(description='"pending", "dead" or "done"')] | None = None

    async def answer(self, ledger: Embedded) -> Page[Message]:
        return self.page(await ledger.queries.messages(self.state, self.cursor, self.limit))


class ReportUsage(Read[Page[UsageRow]], kw_only=True, tag="usage"):
    """Calls, cost, amount and margin, summed by any labels. Days and months are those of UTC."""

    by: Annotated[tuple[Dimension, ...], Meta(max_length=9, description=_DIMENSIONS)] = ()
    since: Moment | None = None
    until: Moment | None = None
    account: Name | None = None
    model: Name | None = None
    user: Name | None = None
    feature: Name | None = None
    run: Name | None = None
    app: Name | None = None
    key: Name | None = None

    def __post_init__(self) -> None:
        self.since, self.until = (time and time.astimezone(UTC) for time in (self.since, self.until))

    async def answer(self, ledger: Embedded) -> Page[UsageRow]:
        await _catch_up(ledger, self.account or SERVICE)
        only = {name: getattr(self, name) for name in ("account", "user", "feature", "run", "app", "key")}
        only["model"] = self.model and await self._as_billed(ledger, self.model)
        return Page(await usage_report(ledger.database, list(dict.fromkeys(self.by)), only, self.since, self.until))

    @staticmethod
    async def _as_billed(ledger: Embedded, model: str) -> str:
        """A call with a cost or an amount may have been billed under a name that the catalog lacks."""
        models = (await ledger.prices()).models
        try:
            return models.named(model).name
        except UnknownModel:
            if await usage_report(ledger.database, ["model"], {"model": models.name_of(model)}, None, None):
                return models.name_of(model)
            raise


class GetRecalls(Read[Recalls], kw_only=True, tag="recalls"):
    """Which accounts' leases should be returned now, because a call is waiting for their credit."""

    async def answer(self, ledger: Embedded) -> Recalls:
        accounts = await recalled_accounts(ledger.database, ledger.now())
        return Recalls([account for account in accounts if account != SERVICE], every_account=SERVICE in accounts)


class RunDue(Read[None], kw_only=True, tag="run_due"):
    """Do the background work once."""

    async def answer(self, ledger: Embedded) -> None:
        await ledger.run_due()


async def _catch_up(ledger: Embedded, account: str) -> None:
    await (ledger.account(account) if account else ledger.catch_up_all())


async def _in_use(ledger: Embedded, budget: StoredBudget, subject: str | None) -> Budget:
    tallies = await ledger.queries.tallies(budget, now := ledger.now(), subject)
    spent, held = sum(tally.spent for tally in tallies), sum(tally.held for tally in tallies)
    return with_figures(budget, now, spent, held, of_one=subject is not None)
