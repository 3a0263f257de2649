"""What must be in a book before its commands can run. The store asks again until nothing new is needed."""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import Any

from tillbook.rules import commands
from tillbook.rules.billing import correction_key, usage_digest
from tillbook.rules.book import Book, World
from tillbook.rules.commands import Command
from tillbook.rules.credit import expiry
from tillbook.rules.grants import payment_key
from tillbook.rules.idempotency import receipt_key
from tillbook.rules.records import DEBT, HoldState, Receipt, charge_id_of, hold_id_of


class Need(Enum):
    """Each is followed by its key."""

    RECEIPT = auto()  # scope, operation, key
    HOLD = auto()  # account, id
    OPEN_HOLDS = auto()  # account
    CHARGE = auto()  # account, id
    REPORTED_CHARGE = auto()  # account, provider's request id, digest
    GRANT = auto()  # account, number
    LIVE_GRANTS = auto()  # account
    REPAYMENTS = auto()  # account, start, stop
    ENTRY = auto()  # account, sequence
    REVIEW = auto()  # account, id
    PRICE_BOOK = auto()  # number

    __hash__ = object.__hash__


Needs = Iterator[tuple[Need, tuple[str | int, ...]]]

_ON_A_HOLD = (commands.Settle, commands.Release, commands.Heartbeat)
_MOVE_NO_MONEY = (commands.Reserve, commands.Heartbeat, commands.Release)
_ADD_CREDIT = (commands.GrantCredit, commands.Adjust, commands.SetAllowance)
_CORRECTIONS = (commands.Refund, commands.Correct, commands.ResolveReview)


def first_needs(book: Book, batch: Sequence[Command[Any]]) -> Needs:
    """What the account's row and the commands call for. For most batches that is everything."""
    account = book.account.id
    is_due = book.account.is_due(book.world.now)
    if is_due:
        yield Need.OPEN_HOLDS, (account,)
    moves_money = is_due or book.account.waiting
    for command in batch:
        moves_money = moves_money or not isinstance(command, _MOVE_NO_MONEY)
        if command.idempotency_key:
            yield Need.RECEIPT, receipt_key(command)
        match command:
            case commands.Reserve():
                pass
            case commands.Settle() | commands.Release() | commands.Heartbeat():
                yield Need.HOLD, (account, command.hold_id)
            case commands.RecordUsage(used=used) if used.provider_request_id:
                yield Need.REPORTED_CHARGE, (account, used.provider_request_id, usage_digest(used))
                yield Need.RECEIPT, correction_key(account, used)
            case commands.GrantCredit(payment_id=str(payment_id)):
                yield Need.RECEIPT, payment_key(payment_id)
            case commands.Refund():
                yield Need.CHARGE, (account, command.charge_id)
            case commands.Correct():
                yield from _call(account, command.charge_id)
                if command.used.provider_request_id:
                    yield Need.RECEIPT, correction_key(account, command.used)
            case commands.ResolveReview():
                yield Need.REVIEW, (account, command.review_id)
    if moves_money:
        yield Need.LIVE_GRANTS, (account,)


def further_needs(book: Book, batch: Sequence[Command[Any]]) -> Needs:
    """What the records loaded so far point to."""
    account, now = book.account, book.world.now
    for command in batch:
        if isinstance(command, _ON_A_HOLD):
            hold = book.holds.get(command.hold_id)
            if hold is None or hold.state is not HoldState.OPEN:
                yield Need.CHARGE, (account.id, charge_id_of(command.hold_id))
        if command.idempotency_key:
            yield from _target(account.id, book.world.receipts.get(receipt_key(command)))
        if isinstance(command, commands.GrantCredit) and command.payment_id:
            yield from _target(account.id, book.world.receipts.get(payment_key(command.payment_id)))
        if isinstance(command, commands.RecordUsage) and command.used.provider_request_id:
            yield from _target(account.id, book.world.receipts.get(correction_key(account.id, command.used)))

    for review in book.reviews.values():
        yield from _call(account.id, review.charge_id)
    for charge in book.charges.values():
        yield Need.LIVE_GRANTS, (account.id,)
        for draw in charge.draws:
            if draw.grant == DEBT:
                yield Need.REPAYMENTS, (account.id, draw.start, draw.start + draw.amount)
            else:
                yield Need.GRANT, (account.id, draw.grant)
    for repayment in book.repayments.values():
        if repayment.grant != DEBT:
            yield Need.GRANT, (account.id, repayment.grant)
    if any(expiry(grant) <= now for grant in book.grants.values()) and _may_undo_draws(book, batch):
        yield Need.OPEN_HOLDS, (account.id,)
    if account.debt and _may_repay_debt(book, batch):
        yield Need.REPAYMENTS, (account.id, account.repaid, account.borrowed)


def price_books_needed(world: World, books: Iterable[Book]) -> set[int]:
    numbers = {world.current_price_book}
    for book in books:
        numbers.update([hold.price_book for hold in book.holds.values()])
        numbers.update([charge.price_book for charge in book.charges.values()])
    return numbers


def _may_undo_draws(book: Book, batch: Sequence[Command[Any]]) -> bool:
    return bool(book.charges) or any(isinstance(command, _CORRECTIONS) for command in batch)


def _may_repay_debt(book: Book, batch: Sequence[Command[Any]]) -> bool:
    """Only a grant repays debt: a new one, or a loaded one that gets credit back or rolls over."""
    allowance = book.account.allowance
    renews = allowance is not None and allowance.renews_at <= book.world.now
    return renews or bool(book.grants) or any(isinstance(command, _ADD_CREDIT) for command in batch)


def _call(account: str, id: str) -> Needs:
    yield Need.HOLD, (account, hold_id_of(id))
    yield Need.CHARGE, (account, charge_id_of(id))


def _target(account: str, receipt: Receipt | None) -> Needs:
    if receipt is None:
        return
    if receipt.target.isdigit():
        yield Need.ENTRY, (account, int(receipt.target))
    elif receipt.target.startswith("hold_"):
        yield from _call(account, receipt.target)
    elif receipt.target.startswith("chg_"):
        yield Need.CHARGE, (account, receipt.target)
