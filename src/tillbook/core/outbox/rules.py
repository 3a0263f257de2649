"""Telling the operator that something happened. An event is a row of the outbox."""

import msgspec

from tillbook.core.outbox.records import EVENTS, EventType, Message
from tillbook.engine.loaded import Book, digest
from tillbook.money.amounts import format_usd


def announce(book: Book, type: EventType, message: str, *, once: object, **data: object) -> None:
    """The id follows from `once`, so processes that notice the same thing store one event."""
    id, now = f"evt_{digest((type, once)) % 2**64:016x}", book.world.now
    data = {"account": book.account.id or None, "message": message, **data}
    body = msgspec.to_builtins({"type": type, "timestamp": now, "data": data})
    event = Message(id=id, account=book.account.id, destination=EVENTS, body=body, created_at=now, due_at=now)
    book.put_unless_stored(event)


def announce_fall(book: Book, before: int) -> None:
    """The balance has fallen from `before`. Each line is announced as it is crossed."""
    account = book.account
    once, balance = (account.id, account.sequence), account.balance
    if account.low_balance is not None and balance < account.low_balance <= before:
        message = f"Account {account.id!r} is down to {format_usd(balance)}."
        announce(book, "balance.low", message, once=once, balance=balance, low_balance=account.low_balance)
    if account.credit_limit is not None and balance < -account.credit_limit <= before:
        message = f"Account {account.id!r} is in debt, at {format_usd(balance)}."
        announce(book, "balance.debt", message, once=once, balance=balance, credit_limit=account.credit_limit)
