"""Finding the payments and earned credit behind an account's purchased grants, among its loaded records."""

from operator import attrgetter

from tillbook.core.earnings.records import EARNED_CREDITS, REVERSED_CREDITS, EarnedCredit
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import NotFound
from tillbook.payments.records.payments import OWING_PAYMENTS, PAYMENT_BY_ID, PAYMENTS, REVERSED_PAYMENTS, Payment

Source = Payment | EarnedCredit
"""The money behind a grant of purchased credit. It can be reversed."""


def source_of(account: LoadedAccount, grant: int) -> Source:
    return account[EARNED_CREDITS].records.get(grant) or account[PAYMENTS][grant]


def reversed_credit(account: LoadedAccount, grant: int) -> EarnedCredit | None:
    """Return the earned credit behind a grant, if it is in doubt because some of it was clawed back."""
    earned = _earned_credits(account).get(grant)
    return earned if earned and earned.was_reversed else None


def owing_sources(account: LoadedAccount) -> list[Source]:
    if account.as_loaded.recovery_debt:
        account.looked_up.require(OWING_PAYMENTS, account.id)
    return [source for source in _oldest_first(account) if source.owed]


def reversed_sources(account: LoadedAccount) -> list[Source]:
    account.looked_up.require(REVERSED_PAYMENTS, account.id)
    return [source for source in _oldest_first(account) if source.clawed_back]


def short_source(account: LoadedAccount, grant: int) -> Source | None:
    """Return a grant's source if it has a shortfall, which needs spent credit or a clawback in this batch."""
    payments = account[PAYMENTS]
    payment = payments.get(grant) if grant in account.spent_purchases else payments.records.get(grant)
    source = payment or reversed_credit(account, grant)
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


def _earned_credits(account: LoadedAccount) -> dict[int, EarnedCredit]:
    if account.as_loaded.has_earned_credit:
        account.looked_up.require(REVERSED_CREDITS, account.id)
    return account[EARNED_CREDITS].records


def _oldest_first(account: LoadedAccount) -> list[Source]:
    sources: list[Source] = [*account.loaded(PAYMENTS), *_earned_credits(account).values()]
    return sorted(sources, key=attrgetter("grant"))
