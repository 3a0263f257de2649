"""Accounts and their settings."""

from msgspec.structs import replace

from tillbook.core.accounts.records import Account
from tillbook.core.earnings.records import FormerTerms, of_account
from tillbook.engine.commands import CatchUp, CreateAccount, CreditLimit, Pause, Resume, SetCreditLimit, SetLowBalance
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import TooLarge
from tillbook.pricing.terms import MAX_MARKUPS
from tillbook.reconcile.commands import SetMarkup


def create_account(account: LoadedAccount, command: CreateAccount) -> Account:
    """An account that exists already stays as it is."""
    if account.exists:
        return replace(account.state.as_account(), replayed=True)
    account.exists = True
    account.state.low_balance = command.low_balance
    account.state.credit_limit = _stored(command.credit_limit)
    return account.state.as_account()


def set_credit_limit(account: LoadedAccount, command: SetCreditLimit) -> Account:
    account.state.credit_limit = _stored(command.credit_limit)
    return account.state.as_account()


def set_low_balance(account: LoadedAccount, command: SetLowBalance) -> Account:
    account.state.low_balance = command.low_balance
    return account.state.as_account()


def set_markup(account: LoadedAccount, command: SetMarkup) -> Account:
    """Calls that are held already keep their terms."""
    markups = dict(account.state.markups or {})
    # One that is set can be removed even if its model is no longer priced.
    name = command.model if command.model in markups else account.context.prices.models.pattern(command.model)
    markups.pop(name, None)
    if command.markup_bps is not None:
        markups[name] = command.markup_bps
    if len(markups) > MAX_MARKUPS:
        raise TooLarge(f"An account has at most {MAX_MARKUPS} markups; `provider/*` covers many models.")
    if markups != (account.state.markups or {}):
        context, subject = account.context, of_account(account.id)
        account.put(
            FormerTerms(id=context.new_id("trm"), subject=subject, ended_at=context.now, markups=account.state.markups)
        )
    account.state.markups = markups or None
    return account.state.as_account()


def pause(account: LoadedAccount, command: Pause) -> Account:
    account.state.paused = True
    return account.state.as_account()


def resume(account: LoadedAccount, command: Resume) -> Account:
    account.state.paused = False
    return account.state.as_account()


def show(account: LoadedAccount, command: CatchUp) -> Account:
    return account.state.as_account()


def _stored(credit_limit: CreditLimit) -> int | None:
    return None if credit_limit == "unlimited" else credit_limit
