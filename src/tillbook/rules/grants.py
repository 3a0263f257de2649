"""Credit that an operator adds or takes away."""

from msgspec.structs import replace

from tillbook.errors import IdempotencyConflict, InvalidRequest
from tillbook.rules.book import Book, digest
from tillbook.rules.commands import Adjust, GrantCredit
from tillbook.rules.credit import draw, new_grant
from tillbook.rules.journal import post
from tillbook.rules.records import Entry, EntryKind, House, Receipt


def payment_key(payment_id: str) -> tuple[str, str, str]:
    return "", "payment", payment_id


def grant(book: Book, command: GrantCredit) -> Entry:
    """Add credit. A payment credits once, whichever account it is presented for."""
    if command.payment_id:
        key, content = payment_key(command.payment_id), digest((command.account, command.amount))
        if receipt := book.world.receipts.get(key):
            if receipt.digest != content:
                raise IdempotencyConflict(
                    f"Payment {command.payment_id!r} was credited with another amount or to another account."
                )
            return replace(book.entries[int(receipt.target)], replayed=True)
        book.put(Receipt(*key, content, str(book.account.sequence + 1)))
    if command.expires_at and command.expires_at <= book.moment:
        raise InvalidRequest("expires_at must be in the future.", field="expires_at")
    new_grant(book, command.amount, command.kind, expires_at=command.expires_at, draw_order=command.draw_order)
    return post(
        book,
        EntryKind.GRANT,
        House.CASH if command.kind == "purchased" else House.PROMOTIONS,
        reason=command.reason,
        actor=command.actor,
        payment_id=command.payment_id,
        idempotency_key=command.idempotency_key,
    )


def adjust(book: Book, command: Adjust) -> Entry:
    """Added credit is promotional, so it never becomes cash. Credit taken away may leave a debt."""
    if command.amount > 0:
        new_grant(book, command.amount)
    else:
        draw(book, -command.amount, book.moment)
    return post(
        book,
        EntryKind.ADJUSTMENT,
        House.ADJUSTMENTS,
        reason=command.reason,
        actor=command.actor,
        idempotency_key=command.idempotency_key,
    )
