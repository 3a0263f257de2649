"""Setting and deleting budgets. Each command ends its batch, because SQL has to follow it up."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import asdict, replace

from tillbook.access.records.keys import KEYS
from tillbook.core.accounts.catching_up import catch_up_with
from tillbook.core.accounts.rules import latest_rate
from tillbook.core.budgets.drafts import count_draft, has_many_calls
from tillbook.core.budgets.records import (
    BUDGETS,
    BUDGETS_IN_SCOPE,
    FIRST_BUDGET_NAMED,
    Budget,
    Per,
    Percent,
    Percentages,
    StoredBudget,
    Window,
    limit_at,
    no_budget,
    quarter_of,
    scopes_of,
    window_of,
)
from tillbook.core.budgets.rules.figures import terms_of, with_figures
from tillbook.core.budgets.rules.from_plans import copies_for, refuse_a_copy
from tillbook.core.budgets.use import in_use
from tillbook.db.records import SERVICE, digest
from tillbook.engine import NO_ARGUMENT, Command, CommandById, LoadedAccount, Needs, Services, Spec
from tillbook.errors import InvalidRequest, NotFound
from tillbook.fields import Amount, LocalLimit, Name, check_timezone
from tillbook.payments.records.payments import RATES
from tillbook.pricing.terms import EVERY_MODEL

WHAT_IT_COUNTS = ("window", "timezone", "user", "key", "run", "feature", "model", "per", "include_byok")


class SetBudget(Command[Budget], kw_only=True, tag="set_budget"):
    """Create or replace a budget. A budget without an account covers the whole service."""

    id: Name
    account: Name = SERVICE
    limit: Amount | None = None
    local_limit: LocalLimit | None = None
    currency: Name | None = None
    window: Annotated[Window, Meta(description='"day", "week", "month" or "lifetime"')]
    timezone: Name | None = None
    user: Name | None = None
    key: Name | None = None
    run: Name | None = None
    feature: Name | None = None
    model: Name | None = None
    per: Annotated[Per, Meta(description='"user", "key" or "run"')] | None = None
    include_byok: bool = True
    alert_only: bool = False
    notify_at: Percentages = (50, 80, 100)
    throttle_at: Percent = 90
    is_new: Annotated[bool, NO_ARGUMENT] = False
    """A form for a new budget must not replace one."""

    spec = Spec("PUT /v1/budgets/{id}", positional=("id",), ends_batch=True)

    def __post_init__(self) -> None:
        if (self.limit is None) == (self.local_limit is None):
            raise InvalidRequest("Give either limit, in micro-dollars, or local_limit.", field="limit")
        if (self.local_limit is None) != (self.currency is None):
            raise InvalidRequest("local_limit and currency go together.", field="currency")
        self.currency = self.currency and self.currency.upper()
        check_timezone(self.timezone or "UTC")
        self.notify_at = tuple(sorted(set(self.notify_at)))
        for field in ("user", "key", "run", "per"):
            if getattr(self, field) and not self.account:
                raise InvalidRequest(f"A budget with {field} needs an account.", field="account")
        if self.per and getattr(self, self.per):
            raise InvalidRequest(f"A budget is for each {self.per} or for one, not both.", field="per")

    def needs(self, account: LoadedAccount) -> Needs:
        yield BUDGETS.by_key(account.id, self.id)
        yield BUDGETS.by_key(account.id, draft_id(self))
        yield BUDGETS.by_key(SERVICE, self.id) if account.id else FIRST_BUDGET_NAMED(self.id)
        if self.key:
            yield KEYS.by_key(account.id, self.key)
        if self.currency:
            yield RATES.by_key(self.currency)

    def apply(self, account: LoadedAccount) -> Budget:
        """Store the budget. If it counts other calls than before, its count starts again from this window's calls."""
        refuse_a_copy(self.id)
        budget = _set(account, self, _checked_terms(account, self), partial(_stored, account))
        return with_figures(budget, account.context.now)

    async def perform(self, services: Services) -> Budget:
        await self.count_beforehand(services)
        budget = await self.submit(services)
        with suppress(NotFound):
            stored = await services.queries.budget(self.account, budget.id)
            await catch_up_with(services, stored.account)
            return replace(await in_use(services, stored, None), replayed=budget.replayed)
        return budget

    async def count_beforehand(self, services: Services) -> None:
        start = self.window_start(services.now(), (await services.zone.read()).key)
        if await has_many_calls(services.database, self.account, self.run, start):
            draft = await DraftBudget(**asdict(replace(self, idempotency_key=None))).submit(services)
            await count_draft(services.database, self.account, draft.id)

    def as_first_released(self, account: LoadedAccount) -> "list[SetBudget]":
        return [replace(self, timezone=None)] if self.timezone == "UTC" else []

    def window_start(self, now: datetime, usual_zone: str) -> datetime:
        return window_of(self.window, self.timezone or usual_zone, quarter_of(now))[0]


class DraftBudget(SetBudget, kw_only=True, tag="draft_budget"):
    """Start to count calls for a budget that is about to be set."""

    spec = Spec(ends_batch=True)

    def apply(self, account: LoadedAccount) -> Budget:
        """Return the draft, or the budget itself if it counts these calls already."""
        context, terms = account.context, _checked_terms(account, self)
        for standing in (_stored(account, self.id), _stored(account, draft_id(self))):
            if standing and _counts_the_same(standing, terms):
                return with_figures(standing, context.now)
        terms |= {"id": draft_id(self), "alert_only": True, "notify_at": (), "draft": "counting"}
        return with_figures(_store(account, self, terms, None), context.now)


class DeleteBudget(CommandById[Budget], kw_only=True, tag="delete_budget"):
    """Delete a budget. Give the account if several have one with this id."""

    id: Name
    account: Name = ""

    spec = Spec("DELETE /v1/budgets/{id}", positional=("id",), ends_batch=True)

    def needs(self, account: LoadedAccount) -> Needs:
        yield BUDGETS.by_key(account.id, self.id)

    def apply(self, account: LoadedAccount) -> Budget:
        if (budget := _stored(account, self.id)) is None:
            raise no_budget(account.id, self.id)
        refuse_a_copy(self.id)
        account.context.budgets_to_delete.append(budget)
        return with_figures(budget, account.context.now)

    async def find_account(self, services: Services) -> str:
        return await services.queries.owner_of_budget(self.id)


class CopyPlanBudgets(Command[None], kw_only=True, tag="copy_plan_budgets"):
    """Give an account the budgets that its plan has now, and delete those of earlier plans."""

    spec = Spec(ends_batch=True, moves_money=False)

    def needs(self, account: LoadedAccount) -> Needs:
        yield BUDGETS_IN_SCOPE(account.id, "")

    def apply(self, account: LoadedAccount) -> None:
        context, state = account.context, account.state
        stored = {budget.id: budget for budget in context.budgets_in(account.id, "")}
        for copy in copies_for(state):
            command = SetBudget(**copy)
            _set(account, command, _with_zone(account, command), stored.get)
            stored.pop(command.id, None)
        context.budgets_to_delete += [budget for budget in stored.values() if budget.is_plans]
        state.plan_budgets = context.plans.budgets_digests.get(state.plan, 0)


def draft_id(command: SetBudget) -> str:
    """Return the id of a budget's draft. No caller can give or ask for it, because a name has no line break."""
    return f"draft\n{digest([getattr(command, name) for name in ('account', 'id', *WHAT_IT_COUNTS)])}"


def _stored(account: LoadedAccount, id: str) -> StoredBudget | None:
    return account.context[BUDGETS].get((account.id, id))


def _check_new_name(account: LoadedAccount, id: str) -> None:
    """Keep the service's names apart from accounts', so that a forgotten account cannot put a cap on everyone."""
    if account.id:
        other = account.context[BUDGETS].get((SERVICE, id))
    else:
        other = next((budget for budget in account.context.loaded(BUDGETS) if budget.id == id), None)
    if other:
        owner = f"account {other.account!r}" if other.account else "the whole service"
        raise InvalidRequest(f"Budget {id!r} is for {owner}; choose another id, or delete it.", field="id")


def _with_zone(account: LoadedAccount, command: SetBudget) -> dict[str, Any]:
    return terms_of(command) | {"timezone": command.timezone or account.context.zone.key}


def _checked_terms(account: LoadedAccount, command: SetBudget) -> dict[str, Any]:
    if not _stored(account, command.id):
        _check_new_name(account, command.id)
    elif command.is_new:
        raise InvalidRequest(f"There is a budget {command.id!r} already. Edit it, or choose another name.", field="id")
    if command.key and command.key not in account[KEYS]:
        raise NotFound(f"Account {command.account!r} has no key {command.key!r}.")
    if command.key and account[KEYS][command.key].revoked_at:
        raise InvalidRequest(f"{command.key} was revoked, so it needs no budget.", field="key")
    terms = _with_zone(account, command)
    if command.currency and command.local_limit is not None:
        terms["limit"] = limit_at(command.local_limit, command.currency, latest_rate(account, command.currency))
    if command.model:
        terms["model"] = None if command.model == EVERY_MODEL else account.context.prices.models.pattern(command.model)
    return terms


def _set(
    account: LoadedAccount, command: SetBudget, terms: dict[str, Any], find: Callable[[str], StoredBudget | None]
) -> StoredBudget:
    before, draft = find(command.id), find(draft_id(command))
    if before and _counts_the_same(before, terms):
        return _store(account, command, terms, before)
    if draft and draft.draft == "counted" and _counts_the_same(draft, terms):
        account.context.budgets_to_delete.append(draft)
        return _store(account, command, terms, draft)
    account.context.budgets_to_count.append(budget := _store(account, command, terms, None))
    return budget


def _counts_the_same(budget: StoredBudget, terms: dict[str, Any]) -> bool:
    return all(getattr(budget, name) == terms[name] for name in WHAT_IT_COUNTS)


def _store(
    account: LoadedAccount, command: SetBudget, terms: dict[str, Any], tallies_of: StoredBudget | None
) -> StoredBudget:
    context = account.context
    if tallies_of:
        series, counts_from = tallies_of.series, tallies_of.counts_from
    else:
        series, counts_from = context.new_id("bud"), command.window_start(context.now, context.zone.key)
    scope = scopes_of(command.user, command.key, command.run)[0]
    account.state.budgeted = True
    return account.put(
        StoredBudget(**terms, account=command.account, scope=scope, series=series, counts_from=counts_from)
    )
