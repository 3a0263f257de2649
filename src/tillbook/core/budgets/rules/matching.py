"""Finding the budgets that count a call. Of a crowded scope, a batch has only those for its features and models."""

from collections.abc import Sequence
from datetime import datetime
from operator import attrgetter

from tillbook.core.budgets.records import (
    BUDGETS_FOR_CALL,
    BUDGETS_IN_SCOPE,
    FIRST_BUDGETS,
    Labels,
    StoredBudget,
    patterns_of,
    period_at,
    quarter_of,
    scopes_of,
)
from tillbook.db.records import SERVICE
from tillbook.engine.loaded import BudgetCounter, LoadedAccount
from tillbook.pricing.models import is_among

Scope = tuple[str, str]
"""An account, or the service, and one of its scopes."""

_id = attrgetter("id")


def counters_of(
    account: LoadedAccount, call: Labels, at: datetime, models: Sequence[str | None]
) -> list[BudgetCounter]:
    """Return the counters of the budgets that count this call, by scope from the narrowest, and then by id."""
    if not account.has_budgets:
        return []
    key = call.user, call.key_id, call.run, call.feature, quarter_of(at)
    if (possible := account.budget_counters.get(key)) is None:
        possible = _for_models(account, call, at, key, models)
    return [
        counter
        for counter in possible
        if ((budget := counter.budget).model is None or is_among(budget.model, models))
        and (budget.include_byok or not call.byok)
    ]


def scopes_for(account: LoadedAccount, call: Labels) -> list[Scope]:
    scopes = [(account.id, scope) for scope in scopes_of(call.user, call.key_id, call.run)]
    return [*scopes, (SERVICE, "")] if account.context.has_service_budgets else scopes


def crowded_among(account: LoadedAccount, scopes: list[Scope]) -> list[Scope]:
    crowded, whole = account.context.crowded_scopes, account.looked_up.keys[BUDGETS_IN_SCOPE]
    return [scope for scope in scopes if scope in crowded and scope not in whole]


def prepare_counters(account: LoadedAccount, call: Labels, at: datetime, models: Sequence[str | None]) -> None:
    """Note the counters that may count a call, so that their tallies are loaded. Only a crowd needs its models."""
    key = call.user, call.key_id, call.run, call.feature, quarter_of(at)
    if key in (known := account.budget_counters) or (len(models) == 1 and (key, models[0]) in known):
        return
    scopes = scopes_for(account, call)
    if not (account.context.crowded_scopes and (crowded := crowded_among(account, scopes))):
        known[key] = _counters(call, at, _budgets(account, call, scopes))
        return
    for model in models:
        if (key, model) not in known:
            patterns = patterns_of(model)
            for scope in crowded:
                account.looked_up.require(BUDGETS_FOR_CALL, *scope, call.feature or "", model or "")
            budgets = [one for one in _budgets(account, call, scopes) if one.model is None or one.model in patterns]
            known[key, model] = _counters(call, at, budgets)


def replaces(named: StoredBudget, each: StoredBudget) -> bool:
    """Return whether a budget takes the place of another that counts alike.

    One for a user, key or run replaces one for each, and an account's own replaces its plan's. An alert lifts no cap
    of a plan.
    """
    if not (each.per or each.is_plans) or named.is_customers or named.is_plans or named.draft:
        return False
    if each.is_plans and named.alert_only != each.alert_only:
        return False
    same = {"account", "window", "feature", "model", "user", "key", "run", "per"}
    if each.per and not named.per and getattr(named, each.per):
        same -= {"per", each.per}
    elif not each.is_plans:
        return False
    return all(getattr(named, name) == getattr(each, name) for name in same)


def replaced_among(budgets: Sequence[StoredBudget]) -> set[str]:
    """Return the ids of the budgets whose place another of them takes."""
    replaceable = (budget for budget in budgets if budget.per or budget.is_plans)
    return {budget.id for budget in replaceable if any(replaces(other, budget) for other in budgets)}


def _for_models(
    account: LoadedAccount, call: Labels, at: datetime, key: object, models: Sequence[str | None]
) -> list[BudgetCounter]:
    """Return the counters that were prepared for these models. For any other model, whole scopes must be loaded."""
    known = account.budget_counters
    found: list[BudgetCounter] = []
    for model in filter(None, models) if any(models) else (None,):
        if (counters := known.get((key, model))) is None:
            break
        found = _merged(found, counters, scopes_for(account, call)) if found else counters
    else:
        return found
    if crowded := crowded_among(account, scopes_for(account, call)):
        raise account.load_more(lambda _: BUDGETS_IN_SCOPE(*crowded[0]))
    prepare_counters(account, call, at, ())
    return known[key]


def _merged(some: list[BudgetCounter], others: list[BudgetCounter], scopes: list[Scope]) -> list[BudgetCounter]:
    by_place = {(scopes.index((one.budget.account, one.budget.scope)), one.budget.id): one for one in (*some, *others)}
    return [by_place[place] for place in sorted(by_place)]


def _budgets(account: LoadedAccount, call: Labels, scopes: list[Scope]) -> list[StoredBudget]:
    """Return the loaded budgets of these scopes that are for the call's feature."""
    context, feature, budgets = account.context, call.feature, []
    for scope in scopes:
        account.looked_up.require(FIRST_BUDGETS, *scope)
        if in_scope := context.budgets_by_scope.get(scope):
            found = [one for one in in_scope.values() if one.feature is None or one.feature == feature]
            budgets += sorted(found, key=_id) if len(found) > 1 else found
    return budgets


def _counters(call: Labels, at: datetime, budgets: list[StoredBudget]) -> list[BudgetCounter]:
    labels, quarter = {"user": call.user, "key": call.key_id, "run": call.run}, quarter_of(at)
    budgets = [budget for budget in budgets if at >= budget.counts_from and budget.covers(labels)]
    counters = []
    for budget in budgets:
        subject = (budget.per and labels[budget.per]) or ""
        tally = budget.series, period_at(budget.window, budget.timezone, quarter), subject, budget.account
        is_replaced = len(budgets) > 1 and any(replaces(other, budget) for other in budgets)
        counters.append(BudgetCounter(budget, tally, not is_replaced))
    return counters
