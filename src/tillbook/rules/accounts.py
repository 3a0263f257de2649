"""Accounts, and whether one may take on a new call."""

from msgspec.structs import replace

from tillbook.errors import AccountPaused, InsufficientCredit
from tillbook.money.amounts import format_usd
from tillbook.rules.book import Book
from tillbook.rules.commands import CatchUp, CreateAccount, CreditLimit, Pause, Resume, SetCreditLimit
from tillbook.rules.records import Account, AccountState


def create_account(book: Book, command: CreateAccount) -> Account:
    """An account that exists already stays as it is."""
    if book.exists:
        return replace(book.account.as_account(), replayed=True)
    book.exists = True
    book.account.credit_limit = _stored(command.credit_limit)
    return book.account.as_account()


def set_credit_limit(book: Book, command: SetCreditLimit) -> Account:
    book.account.credit_limit = _stored(command.credit_limit)
    return book.account.as_account()


def pause(book: Book, command: Pause) -> Account:
    book.account.paused = True
    return book.account.as_account()


def resume(book: Book, command: Resume) -> Account:
    book.account.paused = False
    return book.account.as_account()


def show(book: Book, command: CatchUp) -> Account:
    return book.account.as_account()


def admit(account: AccountState, amount: int, *, free: bool = False, would_fit: int | None = None) -> None:
    """Refuse an amount that does not fit. A free model needs no credit."""
    if account.paused:
        raise AccountPaused(f"Account {account.id!r} is paused; resume it to allow new calls.")
    available = account.available
    if free or available is None or amount <= available:
        return
    retryable = amount <= available + account.held
    advice = "Retry when its open holds have closed, or add credit" if retryable else "Add credit"
    raise InsufficientCredit(
        f"Account {account.id!r} has {format_usd(available)} available, and this needs {format_usd(amount)}. "
        + advice
        + (f", or lower the output limit to {would_fit:,} tokens." if would_fit else "."),
        required=amount,
        available=available,
        retryable=retryable,
        max_output_tokens=would_fit or None,
    )


def _stored(credit_limit: CreditLimit) -> int | None:
    return None if credit_limit == "unlimited" else credit_limit
