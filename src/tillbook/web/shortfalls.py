"""Telling a customer that credit or a budget does not cover a call.

The rules word these refusals for the operator, in dollars and with the budget's id. Customers get their own currency.
"""

from collections.abc import Callable
from fractions import Fraction
from math import ceil, floor

from tillbook.backends.embedded import Embedded
from tillbook.core.accounts.records import AccountState
from tillbook.core.budgets.records import CUSTOMERS_OWN
from tillbook.db.lanes import for_calls
from tillbook.errors import BudgetExceeded, InsufficientCredit, Throttled
from tillbook.money.amounts import format_usd
from tillbook.money.currencies import DECIMALS, PAR, USD, to_local
from tillbook.plans.queries import PlanQueries
from tillbook.web.kit.formats import readable

Shortfall = InsufficientCredit | BudgetExceeded | Throttled
SHORTFALLS = (InsufficientCredit, BudgetExceeded, Throttled)

_FOR_THE_OPERATOR = ("budget", "leased")
_AMOUNTS: dict[str, Callable[[Fraction], int]] = {
    "required": ceil,
    "recovery_debt": ceil,
    "available": floor,
    "limit": round,
}
"""The figures to convert, each with its rounding, so that what is required never seems to fit."""


@for_calls
async def for_the_customer(ledger: Embedded, account: str, refusal: Shortfall) -> Shortfall:
    if not isinstance(refusal, InsufficientCredit) and refusal.account is None:
        # The figures of the whole service are no customer's business. These two set the headers.
        kept = {name: value for name, value in vars(refusal).items() if name in ("retryable", "retry_after")}
        return type(refusal)("The service as a whole is at its spending limit. Retry later.", **kept)
    figures = {name: value for name, value in vars(refusal).items() if name not in _FOR_THE_OPERATOR}
    if isinstance(refusal, Throttled):
        return Throttled("What is left of a budget is kept for calls of normal priority. Retry later.", **figures)
    currency, rate, state = USD, PAR, await ledger.queries.account(account)
    if display := state.display:
        currency, rate = display.currency, await ledger.queries.latest_rate(display)
        local = {
            f"local_{name}": rounded(to_local(figures[name], currency, rate))
            for name, rounded in _AMOUNTS.items()
            if name in figures
        }
        figures |= {"currency": currency, **local}
    is_out_of_credit = isinstance(refusal, InsufficientCredit) and not refusal.recovery_debt
    renewal = await _renewal(ledger, state) if is_out_of_credit else ""
    return type(refusal)(_in_words(refusal, currency, rate) + renewal, **figures)


async def _renewal(ledger: Embedded, account: AccountState) -> str:
    queries = PlanQueries(ledger.database)
    if not (account.plan and (subscription := await queries.stored_subscription(account.id))):
        return ""
    if subscription.state == "past_due":
        return " Your plan's credit renews once its overdue payment is made." if subscription.credit else ""
    renews_at = subscription.credit_renews_at(await queries.plans())
    return f" Your plan's credit renews at {renews_at:%Y-%m-%dT%H:%MZ}." if renews_at else ""


def _in_words(refusal: InsufficientCredit | BudgetExceeded, currency: str, rate: int) -> str:
    def money(amount: int, more_decimals: int = 2) -> str:
        if currency == USD:
            return format_usd(amount)
        decimals = DECIMALS.get(currency, 0)
        # Two more decimals than the currency has, since a call often costs a fraction of its smallest unit.
        digits = readable(to_local(amount, currency, rate) / 10**decimals, decimals + more_decimals)
        whole, _, part = digits.partition(".")
        return f"{whole}.{part.rstrip('0').ljust(decimals, '0')}".rstrip(".") + f" {currency}"

    left, needed = money(max(0, refusal.available)), money(refusal.required)
    if isinstance(refusal, BudgetExceeded):
        is_own = refusal.budget.startswith(CUSTOMERS_OWN)
        until = f" until it resets at {refusal.resets_at:%Y-%m-%dT%H:%MZ}" if refusal.resets_at else ""
        limit = f"Your budget of {money(refusal.limit, 0)}" if is_own else f"A spending limit of {money(refusal.limit)}"
        state = f"{limit} has {left} left{until}"
        remedy = "raise the budget" if is_own else "ask for a higher limit"
    elif refusal.recovery_debt:
        return f"This account owes {money(refusal.recovery_debt)} for a payment that was reversed. Add credit to go on."
    elif refusal.available <= 0 and not refusal.retryable:
        return "This account has no credit left. Add credit."
    else:
        state, remedy = f"This account has {left} available", "add credit"
    advice = f"Retry when other calls have ended, or {remedy}" if refusal.retryable else remedy.capitalize()
    if would_fit := refusal.max_output_tokens:
        advice += f", or lower the output limit to {would_fit:,} tokens"
    return f"{state}, and this call needs {'a little more' if needed == left else needed}. {advice}."
