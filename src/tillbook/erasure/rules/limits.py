"""Renaming the budgets and rate limits that name what is erased. They go on limiting the same calls."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from tillbook.core.budgets.records import BUDGETS, BUDGETS_IN_SCOPE, StoredBudget, scopes_of
from tillbook.core.rate_limits.records import RATE_LIMITS
from tillbook.db.records import SERVICE
from tillbook.db.table import Needs, Statement
from tillbook.engine.loaded import LoadedAccount
from tillbook.erasure.records import Pseudonyms

_ITS_KEY = "account = $1 and id = $2"
_OF_USER = """t.account = k0 and (k1 = '' or t."user" = k1 or t.key is not null)"""
_BUDGETS, _RATE_LIMITS = BUDGETS.where(_OF_USER, "text", "text"), RATE_LIMITS.where(_OF_USER, "text", "text")


def needs(account: LoadedAccount, user: str | None, own_runs: Collection[str]) -> Needs:
    yield from (lookup(account.id, user or "") for lookup in (_BUDGETS, _RATE_LIMITS))
    yield BUDGETS_IN_SCOPE(SERVICE, "")
    runs = {*own_runs, *(budget.run for budget in _budgets(account) if user and budget.run)}
    yield from (BUDGETS_IN_SCOPE(account.id, f"run:{run}") for run in runs)


def rename_budgets(
    account: LoadedAccount, names: Pseudonyms, own_runs: Collection[str], key_ids: Collection[str]
) -> Iterator[Statement]:
    """Rename the erased budgets, and empty their tallies. Each call is counted again when it gets its pseudonyms."""

    def is_erased(budget: StoredBudget) -> bool:
        is_theirs = names.covers(budget.user) or budget.run in own_runs or (budget.key in key_ids and not budget.user)
        return is_theirs and budget.account == account.id and not budget.is_plans

    staying = [b for b in account.context.loaded(BUDGETS) if b.account in (account.id, SERVICE) and not is_erased(b)]
    kept = {label for budget in staying for label in (budget.feature, budget.run)}
    for budget in filter(is_erased, _budgets(account)):
        if budget.draft:
            yield f"delete from budgets where {_ITS_KEY}", (account.id, budget.id)
            continue
        new = replace(budget, **names.changes_to(budget, kept))
        id = budget.id if budget.is_customers else names.of_label(budget.id)
        yield (
            f'update budgets set id = $3, scope = $4, "user" = $5, run = $6, feature = $7 where {_ITS_KEY}',
            (account.id, budget.id, id, scopes_of(new.user, new.key, new.run)[0], new.user, new.run, new.feature),
        )
        if new != budget:
            sql = "update tallies set spent = 0, held = 0, leased = 0 where account = $1 and series = $2"
            yield sql, (account.id, budget.series)


def rename_rate_limits(
    account: LoadedAccount, names: Pseudonyms, user: str | None, key_ids: Collection[str]
) -> Iterator[Statement]:
    for limit in account.loaded(RATE_LIMITS):
        if names.covers(limit.user) or (limit.key in key_ids and not limit.user):
            named = limit.user and names.of_user(limit.user)
            scope = f"user:{named}" if limit.scope.startswith("user:") else limit.scope
            yield (
                f'update rate_limits set id = $3, scope = $4, "user" = $5 where {_ITS_KEY}',
                (account.id, limit.id, names.of_label(limit.id), scope, named),
            )
    if user:
        renamed = account.id, f"user:{user}", f"user:{names.subject}"
        yield "update rate_counters set scope = $3 where account = $1 and scope = $2", renamed
    else:
        yield "delete from rate_counters where account = $1", (account.id,)


def _budgets(account: LoadedAccount) -> list[StoredBudget]:
    return [budget for budget in account.context.loaded(BUDGETS) if budget.account == account.id]
