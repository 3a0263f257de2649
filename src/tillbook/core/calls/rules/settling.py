"""Booking a settle, whether it has just arrived or has waited in the outbox."""

from msgspec.structs import replace

from tillbook.core.calls.records.calls import CHARGES, HOLDS, Charge, Hold, HoldState, hold_id_of
from tillbook.core.calls.rules.billing import bill
from tillbook.core.calls.rules.holds import close
from tillbook.core.outbox.records import Message
from tillbook.core.reviews.rules import close_review
from tillbook.db.records import TILLBOOK
from tillbook.engine.command import Command
from tillbook.engine.loaded import LoadedAccount
from tillbook.reviews.records import Resolution


def book_stored(account: LoadedAccount, stored: Message) -> Charge:
    """Bill the price that was frozen when the settle was accepted."""
    assert stored.charge
    finish(account, stored, "booked")
    return book_call(account, account[HOLDS].find(hold_id_of(stored.charge.id)), stored.charge, Command(**stored.body))


def finish(account: LoadedAccount, message: Message, resolution: Resolution) -> Message:
    close_review(account, message.review_id, resolution, TILLBOOK)
    return account.put(replace(message, state="done", lease=None, due_at=account.context.now))


def book_call(account: LoadedAccount, hold: Hold, call: Charge, cause: Command[Charge]) -> Charge:
    charge = bill(account, call, cause, "settled after its hold expired" if call.id in account[CHARGES] else None)
    close(account, hold, HoldState.SETTLED)
    return charge
