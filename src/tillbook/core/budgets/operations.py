"""Setting and deleting budgets. Either ends its batch, since the store has to follow it up."""

from datetime import datetime
from typing import Any

from tillbook.core.accounts.rules import latest_rate
from tillbook.core.admin_commands import DeleteBudget, DraftBudget, SetBudget
from tillbook.core.budgets.records import Budget, BudgetTerms, StoredBudget, limit_at, quarter_of, scopes_of, window_of
from tillbook.engine.loaded import Book, digest
from tillbook.errors import InvalidRequest, NotFound
from tillbook.pricing.terms import EVERY_MODEL

_WHAT_IT_COUNTS = ("window", "timezone", "user", "key", "run", "feature", "model", "per", "include_byok")


def set_budget(book: Book, command: SetBudget) -> Budget:
    """A budget that counts other calls than before starts again from this window's calls."""
    world, terms = book.world, _checked_terms(book, command)
    before, draft = world.budgets.get(command.id), world.budgets.get(draft_id(command))
    if before and _counts_the_same(before, terms):
        budget = _store(book, command, terms, before)
    elif draft and draft.draft == "counted" and _counts_the_same(draft, terms):
        budget = _store(book, command, terms, draft)
        world.budget_to_delete = draft
    else:
        budget = world.budget_to_count = _store(book, command, terms, None)
    return with_figures(budget, world.now)


def draft_budget(book: Book, command: DraftBudget) -> Budget:
    """Answer with the draft, or with the budget itself if it counts these calls already."""
    world, terms = book.world, _checked_terms(book, command)
    for standing in (world.budgets.get(command.id), world.budgets.get(draft_id(command))):
        if standing and _counts_the_same(standing, terms):
            return with_figures(standing, world.now)
    terms |= {"id": draft_id(command), "alert_only": True, "notify_at": (), "draft": "counting"}
    return with_figures(_store(book, command, terms, None), world.now)


def draft_id(command: SetBudget) -> str:
    """No caller can give or ask for this id, since a name has no line break."""
    return f"draft\n{digest([getattr(command, name) for name in ('account', 'id', *_WHAT_IT_COUNTS)])}"


def delete_budget(book: Book, command: DeleteBudget) -> Budget:
    budget = book.world.budgets.get(command.id)
    if budget is None or budget.account != command.account:
        raise no_budget(command.id)
    book.world.budget_to_delete = budget
    return with_figures(budget, book.world.now)


def no_budget(id: str) -> NotFound:
    return NotFound(f"There is no budget {id!r}.")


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


def _checked_terms(book: Book, command: SetBudget) -> dict[str, Any]:
    if (before := book.world.budgets.get(command.id)) and before.account != command.account:
        owner = f"account {before.account!r}" if before.account else "the whole service"
        raise InvalidRequest(f"Budget {command.id!r} is for {owner}; choose another id, or delete it.", field="id")
    if command.key and command.key not in book.keys:
        raise NotFound(f"Account {command.account!r} has no key {command.key!r}.")
    terms = _terms_of(command)
    if command.currency and command.local_limit is not None:
        terms["limit"] = limit_at(command.local_limit, command.currency, latest_rate(book, command.currency))
    if command.model:
        terms["model"] = None if command.model == EVERY_MODEL else book.world.prices.models.pattern(command.model)
    return terms


def _counts_the_same(budget: StoredBudget, terms: dict[str, Any]) -> bool:
    return all(getattr(budget, name) == terms[name] for name in _WHAT_IT_COUNTS)


def _store(book: Book, command: SetBudget, terms: dict[str, Any], tallies_of: StoredBudget | None) -> StoredBudget:
    world = book.world
    if tallies_of:
        series, counts_from = tallies_of.series, tallies_of.counts_from
    else:
        series, counts_from = world.new_id("bud"), window_of(command.window, command.timezone, quarter_of(world.now))[0]
    scope = scopes_of(command.user, command.key, command.run)[0]
    book.account.budgeted = True
    return book.put(StoredBudget(**terms, account=command.account, scope=scope, series=series, counts_from=counts_from))


def _terms_of(source: SetBudget | StoredBudget) -> dict[str, Any]:
    return {name: getattr(source, name) for name in BudgetTerms.__struct_fields__}
