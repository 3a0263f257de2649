"""Setting and deleting budgets. Either ends its batch, since the store has to follow it up."""

from datetime import datetime
from typing import Any

from tillbook.access.records.keys import KEYS
from tillbook.core.accounts.rules import latest_rate
from tillbook.core.admin_commands import DeleteBudget, DraftBudget, SetBudget
from tillbook.core.budgets.records import (
    BUDGETS,
    Budget,
    BudgetTerms,
    StoredBudget,
    limit_at,
    quarter_of,
    scopes_of,
    window_of,
)
from tillbook.engine.loaded import LoadedAccount, digest
from tillbook.errors import InvalidRequest, NotFound
from tillbook.pricing.terms import EVERY_MODEL

_WHAT_IT_COUNTS = ("window", "timezone", "user", "key", "run", "feature", "model", "per", "include_byok")


def set_budget(account: LoadedAccount, command: SetBudget) -> Budget:
    """A budget that counts other calls than before starts again from this window's calls."""
    context, terms = account.context, _checked_terms(account, command)
    before, draft = context[BUDGETS].get(command.id), context[BUDGETS].get(draft_id(command))
    if before and _counts_the_same(before, terms):
        budget = _store(account, command, terms, before)
    elif draft and draft.draft == "counted" and _counts_the_same(draft, terms):
        budget = _store(account, command, terms, draft)
        context.budget_to_delete = draft
    else:
        budget = context.budget_to_count = _store(account, command, terms, None)
    return with_figures(budget, context.now)


def draft_budget(account: LoadedAccount, command: DraftBudget) -> Budget:
    """Answer with the draft, or with the budget itself if it counts these calls already."""
    context, terms = account.context, _checked_terms(account, command)
    for standing in (context[BUDGETS].get(command.id), context[BUDGETS].get(draft_id(command))):
        if standing and _counts_the_same(standing, terms):
            return with_figures(standing, context.now)
    terms |= {"id": draft_id(command), "alert_only": True, "notify_at": (), "draft": "counting"}
    return with_figures(_store(account, command, terms, None), context.now)


def draft_id(command: SetBudget) -> str:
    """No caller can give or ask for this id, since a name has no line break."""
    return f"draft\n{digest([getattr(command, name) for name in ('account', 'id', *_WHAT_IT_COUNTS)])}"


def delete_budget(account: LoadedAccount, command: DeleteBudget) -> Budget:
    budget = account.context[BUDGETS].get(command.id)
    if budget is None or budget.account != command.account:
        raise BUDGETS.missing(command.id)
    account.context.budget_to_delete = budget
    return with_figures(budget, account.context.now)


def with_figures(budget: StoredBudget, now: datetime, spent: int = 0, held: int = 0, *, of_one: bool = False) -> Budget:
    """`of_one` says that the figures are those of one user, key or run."""
    return Budget(
        **_terms_of(budget),
        account=budget.account or None,
        spent=spent,
        held=held,
        remaining=max(0, budget.limit - spent - held) if of_one or not budget.per else None,
        resets_at=budget.window_at(now)[1],
    )


def _checked_terms(account: LoadedAccount, command: SetBudget) -> dict[str, Any]:
    if (before := account.context[BUDGETS].get(command.id)) and before.account != command.account:
        owner = f"account {before.account!r}" if before.account else "the whole service"
        raise InvalidRequest(f"Budget {command.id!r} is for {owner}; choose another id, or delete it.", field="id")
    if command.key and command.key not in account[KEYS]:
        raise NotFound(f"Account {command.account!r} has no key {command.key!r}.")
    terms = _terms_of(command)
    if command.currency and command.local_limit is not None:
        terms["limit"] = limit_at(command.local_limit, command.currency, latest_rate(account, command.currency))
    if command.model:
        terms["model"] = None if command.model == EVERY_MODEL else account.context.prices.models.pattern(command.model)
    return terms


def _counts_the_same(budget: StoredBudget, terms: dict[str, Any]) -> bool:
    return all(getattr(budget, name) == terms[name] for name in _WHAT_IT_COUNTS)


def _store(
    account: LoadedAccount, command: SetBudget, terms: dict[str, Any], tallies_of: StoredBudget | None
) -> StoredBudget:
    context = account.context
    if tallies_of:
        series, counts_from = tallies_of.series, tallies_of.counts_from
    else:
        series, counts_from = (
            context.new_id("bud"),
            window_of(command.window, command.timezone, quarter_of(context.now))[0],
        )
    scope = scopes_of(command.user, command.key, command.run)[0]
    account.state.budgeted = True
    return account.put(
        StoredBudget(**terms, account=command.account, scope=scope, series=series, counts_from=counts_from)
    )


def _terms_of(source: SetBudget | StoredBudget) -> dict[str, Any]:
    return {name: getattr(source, name) for name in BudgetTerms.__struct_fields__}
