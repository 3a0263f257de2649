"""Running one command against its account's book."""

from collections.abc import Callable
from typing import Any

from tillbook.errors import NotFound, TillbookError
from tillbook.rules import accounts, admission, allowances, charges, commands, corrections, grants, holds
from tillbook.rules.book import Book
from tillbook.rules.commands import Command
from tillbook.rules.due import catch_up
from tillbook.rules.idempotency import remember, replay
from tillbook.rules.lapse import lapse

RULES: dict[type[Command[Any]], Callable[[Book, Any], Any]] = {
    commands.CreateAccount: accounts.create_account,
    commands.SetCreditLimit: accounts.set_credit_limit,
    commands.Pause: accounts.pause,
    commands.Resume: accounts.resume,
    commands.CatchUp: accounts.show,
    commands.GrantCredit: grants.grant,
    commands.Adjust: grants.adjust,
    commands.SetAllowance: allowances.set_allowance,
    commands.EndAllowance: allowances.end_allowance,
    commands.Reserve: admission.reserve,
    commands.Heartbeat: holds.heartbeat,
    commands.Settle: holds.settle,
    commands.Release: holds.release,
    commands.ChargeNow: charges.charge,
    commands.RecordUsage: charges.record,
    commands.Refund: corrections.refund,
    commands.Correct: corrections.correct,
    commands.ResolveReview: corrections.resolve_review,
}


def apply(book: Book, command: Command[Any]) -> Any:
    """The command's result or its error. One that raised has left no trace in the book."""
    try:
        if not book.exists and not isinstance(command, commands.CreateAccount):
            raise no_account(command.account)
        if book.account.is_due(book.world.now):
            book.all_or_nothing(catch_up)
        return book.all_or_nothing(_run_once, command)
    except Exception as error:
        return error


def no_account(id: str) -> NotFound:
    return NotFound(f"There is no account {id!r}; create it first.")


def _run_once(book: Book, command: Command[Any]) -> Any:
    if command.idempotency_key and (earlier := replay(book, command)):
        return earlier
    result = RULES[type(command)](book, command)
    if book.account.waiting:
        lapse(book)
    if command.idempotency_key and not isinstance(result, TillbookError):
        remember(book, command, result)
    return result
