"""Counting calls against budgets. A call counts in the window in which its hold was placed, whatever happens later."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from tillbook.core.budgets.records import TALLIES, Labels, StoredBudget, Tally, period_of, quarter_of, scopes_of
from tillbook.core.calls.records.calls import Charge, Hold
from tillbook.core.outbox.rules import announce
from tillbook.db.records import SERVICE
from tillbook.engine.loaded import BudgetCounter, LoadedAccount
from tillbook.money.amounts import divide_up, format_usd


def counters_of(
    account: LoadedAccount, call: Labels, at: datetime, models: Sequence[str | None]
) -> list[BudgetCounter]:
    """Return the counters of the budgets that count this call."""
    if not account.has_budgets:
        return []
    return [
        counter
        for counter in possible_counters(account, call, at)
        if counter.budget.covers_any(models) and (counter.budget.include_byok or not call.byok)
    ]


def possible_counters(account: LoadedAccount, call: Labels, at: datetime) -> list[BudgetCounter]:
    """Return the counters of the budgets that may count this call, depending on the model that serves it."""
    key = call.user, call.key_id, call.run, call.feature, quarter_of(at)
    if (counters := account.budget_counters.get(key)) is None:
        labels = {"user": call.user, "key": call.key_id, "run": call.run}
        budgets = [
            budget
            for owner in (account.id, SERVICE)
            for scope in scopes_of(*labels.values())
            for budget in account.context.budgets_in(owner, scope)
            if at >= budget.counts_from and budget.feature in (None, call.feature) and budget.covers(labels)
        ]
        counters = account.budget_counters[key] = [
            BudgetCounter(
                budget,
                (budget.series, period_of(budget.window_at(at)[0]), (budget.per and labels[budget.per]) or ""),
                is_enforced=not any(replaces(other, budget) for other in budgets),
            )
            for budget in budgets
        ]
    return counters


def tally_of(account: LoadedAccount, counter: BudgetCounter) -> Tally:
    return account.context[TALLIES].get(counter.tally) or Tally(*counter.tally)


def hold_counters(account: LoadedAccount, hold: Hold) -> list[BudgetCounter]:
    return counters_of(account, hold, hold.placed_at, hold.models)


def count_hold(account: LoadedAccount, hold: Hold, counters: list[BudgetCounter], amount: int) -> None:
    for counter in counters:
        tally = tally_of(account, counter)
        account.put(replace(tally, held=tally.held + amount, leased=tally.leased + (amount if hold.is_lease else 0)))


def count_charge(account: LoadedAccount, charge: Charge, sign: int) -> None:
    for counter in counters_of(account, charge, charge.counted_at, (charge.model, charge.requested_model)):
        tally = tally_of(account, counter)
        account.put(replace(tally, spent=tally.spent + sign * charge.budgeted))
        account.budgets_to_check.append(counter)


def announce_thresholds(account: LoadedAccount) -> None:
    """Announce the thresholds that a command passed.

    This runs last, so a settle's hold and charge do not both count.
    """
    while account.budgets_to_check:
        counter = account.budgets_to_check.pop()
        budget, tally = counter.budget, tally_of(account, counter)
        for percent in budget.notify_at if counter.is_enforced else ():
            threshold = divide_up(budget.limit * percent, 100)
            if threshold > tally.used_by_calls:
                break
            if threshold > tally.notified:
                tally = account.put(replace(tally, notified=threshold))
                message = f"{counter} has reached {percent}% of its {format_usd(budget.limit)}."
                figures = figures_of(counter, tally, account.context.now)
                # A new rate moves the threshold, but is no reason to announce it again.
                once = counter.tally, (budget.local_limit, percent) if budget.currency else threshold
                announce(account, "budget.threshold", message, once=once, percent=percent, **figures)


def figures_of(counter: BudgetCounter, tally: Tally, now: datetime) -> dict[str, object]:
    budget = counter.budget
    return {
        "budget": budget.id,
        "account": budget.account or None,
        "subject": tally.subject or None,
        "limit": budget.limit,
        "spent": tally.spent,
        "held": tally.held - tally.leased,
        "resets_at": budget.window_at(now)[1],
    }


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
