"""Accounts and their settings."""

from msgspec.structs import replace

from tillbook.core.accounts.records import Account
from tillbook.core.earnings.records import FormerTerms, of_account
from tillbook.engine.commands import CatchUp, CreateAccount, CreditLimit, Pause, Resume, SetCreditLimit, SetLowBalance
from tillbook.engine.loaded import Book
from tillbook.errors import TooLarge
from tillbook.pricing.terms import MAX_MARKUPS
from tillbook.reconcile.commands import SetMarkup


def create_account(book: Book, command: CreateAccount) -> Account:
    """An account that exists already stays as it is."""
    if book.exists:
        return replace(book.account.as_account(), replayed=True)
    book.exists = True
    book.account.low_balance = command.low_balance
    book.account.credit_limit = _stored(command.credit_limit)
    return book.account.as_account()


def set_credit_limit(book: Book, command: SetCreditLimit) -> Account:
    book.account.credit_limit = _stored(command.credit_limit)
    return book.account.as_account()


def set_low_balance(book: Book, command: SetLowBalance) -> Account:
    book.account.low_balance = command.low_balance
    return book.account.as_account()


def set_markup(book: Book, command: SetMarkup) -> Account:
    """Calls that are held already keep their terms."""
    markups = dict(book.account.markups or {})
    # One that is set can be removed even if its model is no longer priced.
    name = command.model if command.model in markups else book.world.prices.models.pattern(command.model)
    markups.pop(name, None)
    if command.markup_bps is not None:
        markups[name] = command.markup_bps
    if len(markups) > MAX_MARKUPS:
        raise TooLarge(f"An account has at most {MAX_MARKUPS} markups; `provider/*` covers many models.")
    if markups != (book.account.markups or {}):
        world, subject = book.world, of_account(book.account.id)
        book.put(FormerTerms(id=world.new_id("trm"), subject=subject, ended_at=world.now, markups=book.account.markups))
    book.account.markups = markups or None
    return book.account.as_account()


def pause(book: Book, command: Pause) -> Account:
    book.account.paused = True
    return book.account.as_account()


def resume(book: Book, command: Resume) -> Account:
    book.account.paused = False
    return book.account.as_account()


def show(book: Book, command: CatchUp) -> Account:
    return book.account.as_account()


def _stored(credit_limit: CreditLimit) -> int | None:
    return None if credit_limit == "unlimited" else credit_limit
