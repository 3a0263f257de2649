"""Running one command against its account's book."""

from collections.abc import Callable
from typing import Any

from tillbook.core.accounts.records import ACCOUNTS
from tillbook.core.budgets.rules.tallies import announce_thresholds
from tillbook.core.credit.rules.lapse import lapse
from tillbook.core.credit.rules.low_credit import watch_credit
from tillbook.core.due import catch_up
from tillbook.core.earnings.rules import earned_credit
from tillbook.core.outbox.rules import announce_fall
from tillbook.creators.records import SETBACKS
from tillbook.engine.command import Command
from tillbook.engine.idempotency import remember, replay
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import BudgetExceeded, TillbookError


def run_command(account: LoadedAccount, command: Command[Any]) -> Any:
    """The command's result or its error. One that raised has moved nothing in the book."""
    try:
        if not account.exists and not command.spec.creates_account:
            raise ACCOUNTS.missing(command.account)
        if account.is_due:
            account.all_or_nothing(_watched, catch_up)
        if account.loaded(SETBACKS) and earned_credit.unbooked_setbacks(account):
            account.all_or_nothing(_watched, earned_credit.book_setbacks)
        return account.all_or_nothing(_watched, _run_once, command)
    except BudgetExceeded as refusal:
        command.refused(account, refusal)
        return refusal
    except Exception as error:
        return error


def _watched(account: LoadedAccount, rule: Callable[..., Any], *arguments: object) -> Any:
    """Run a rule, and act on the lines that it crossed."""
    balance = account.state.balance
    result = rule(account, *arguments)
    if account.state.balance < balance:
        announce_fall(account, balance)
    if account.risen:
        announce_thresholds(account)
    if account.state.auto_refill and account.context.has_locks:
        watch_credit(account, account.state.auto_refill)
    return result


def _run_once(account: LoadedAccount, command: Command[Any]) -> Any:
    if command.idempotency_key and (earlier := replay(account, command)):
        return earlier
    if command.sends_cash:
        earned_credit.refuse_cash_until_booked(account)
    result = command.apply(account)
    if account.state.waiting and account.context.has_locks:
        lapse(account)
    if isinstance(result, TillbookError):
        return result
    if command.idempotency_key:
        remember(account, command, result)
    return command.completed(account, result)
