"""Credit that an operator adds or takes away."""

from msgspec.structs import replace

from tillbook.errors import InvalidRequest
from tillbook.rules.book import Book
from tillbook.rules.commands import Adjust, GrantCredit
from tillbook.rules.credit import draw, new_grant
from tillbook.rules.journal import post
from tillbook.rules.payment_records import MANUAL
from tillbook.rules.payments import conflict, credit, in_dollars, is_credited
from tillbook.rules.records import Entry, EntryKind, House, cash


def grant(book: Book, command: GrantCredit) -> Entry:
    """Add credit. A payment credits once, whichever account it is presented for."""
    if command.payment_id and is_credited(book, command.payment_id):
        payment = book.find_payment(command.payment_id)
        if payment is None or payment.amount != command.amount:
            raise conflict(command.payment_id)
        return replace(book.entries[payment.grant], replayed=True)
    if command.expires_at and command.expires_at <= book.moment:
        raise InvalidRequest("expires_at must be in the future.", field="expires_at")
    terms = {"expires_at": command.expires_at, "draw_order": command.draw_order}
    if command.payment_id:
        return credit(book, command.payment_id, MANUAL, in_dollars(command.amount), command.reason, command, **terms)
    new_grant(book, command.amount, command.kind, **terms)
    return post(
        book,
        EntryKind.GRANT,
        cash(MANUAL) if command.kind == "purchased" else House.PROMOTIONS,
        reason=command.reason,
        actor=command.actor,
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
