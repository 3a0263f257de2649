"""Finding the payment, earned credit or month of a plan behind a purchased grant, among the loaded records."""

from operator import attrgetter

from tillbook.core.credit.records import GRANTS
from tillbook.core.earnings.records import EARNED_CREDITS, REVERSED_CREDITS, EarnedCredit
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import NotFound
from tillbook.payments.records.payments import OWING_PAYMENTS, PAYMENT_BY_ID, PAYMENTS, REVERSED_PAYMENTS, Payment
from tillbook.plans.records.subscriptions import MONTHS_OF, PLAN_MONTHS, PlanMonth

Source = Payment | EarnedCredit | PlanMonth
"""The money behind a grant of purchased credit. It can be reversed."""


def source_of(account: LoadedAccount, grant: int) -> Source:
    return account[EARNED_CREDITS].records.get(grant) or month_of(account, grant) or account[PAYMENTS][grant]


def month_of(account: LoadedAccount, grant: int) -> PlanMonth | None:
    return next((month for month in account.loaded(PLAN_MONTHS) if month.grant == grant), None)


def reversed_credit(account: LoadedAccount, grant: int) -> EarnedCredit | None:
    """Return the earned credit behind a grant, if it is in doubt because some of it was clawed back."""
    earned = _earned_credits(account).get(grant)
    return earned if earned and earned.was_reversed else None


def owing_sources(account: LoadedAccount) -> list[Source]:
    if account.as_loaded.recovery_debt:
        account.looked_up.require(OWING_PAYMENTS, account.id)
        _require_months(account)
    return [source for source in _oldest_first(account) if source.owed]


def reversed_sources(account: LoadedAccount) -> list[Source]:
    account.looked_up.require(REVERSED_PAYMENTS, account.id)
    _require_months(account)
    return [source for source in _oldest_first(account) if source.clawed_back]


def short_source(account: LoadedAccount, grant: int) -> Source | None:
    """Return a grant's source if it has a shortfall, which needs spent credit or a clawback in this batch."""
    payments = account[PAYMENTS]
    payment = payments.get(grant) if grant in account.spent_purchases else payments.records.get(grant)
    if grant in account.spent_purchases and account[GRANTS][grant].plan:
        _require_months(account)
    source = payment or reversed_credit(account, grant) or month_of(account, grant)
    return source if source and source.shortfall else None


def find_payment(account: LoadedAccount, id: str) -> Payment | None:
    payment = next((payment for payment in account.loaded(PAYMENTS) if payment.id == id), None)
    if payment is None:
        account.looked_up.require(PAYMENT_BY_ID, account.id, id)
    return payment


def named_payment(account: LoadedAccount, id: str) -> Payment:
    if payment := find_payment(account, id):
        return payment
    raise NotFound(f"There is no payment {id!r}.")


def _require_months(account: LoadedAccount) -> None:
    if account.as_loaded.subscribed:
        account.looked_up.require(MONTHS_OF, account.id)


def _earned_credits(account: LoadedAccount) -> dict[int, EarnedCredit]:
    if account.as_loaded.has_earned_credit:
        account.looked_up.require(REVERSED_CREDITS, account.id)
    return account[EARNED_CREDITS].records


def _oldest_first(account: LoadedAccount) -> list[Source]:
    sources: list[Source] = [payment for payment in account.loaded(PAYMENTS) if not payment.plan]
    sources += [*_earned_credits(account).values(), *account.loaded(PLAN_MONTHS)]
    return sorted(sources, key=attrgetter("grant"))
