"""Having a job compare an account's subscription with its rail. A row says only whose turn it is."""

from datetime import datetime

from tillbook.core.outbox.records import Message, subscriptions_destination
from tillbook.db.records import digest
from tillbook.engine.loaded import LoadedAccount


def id_prefix(account: str) -> str:
    """Return how the ids of an account's rows begin, so that one comparison can find and end them all."""
    return f"msg_sub{digest(account) % 2**64:016x}_"


def row(account: str, rail: str, cause: str, at: datetime, customer: str | None = None) -> Message:
    id, body = id_prefix(account) + cause, {"customer": customer}
    destination = subscriptions_destination(rail)
    return Message(id=id, account=account, destination=destination, body=body, created_at=at, due_at=at)


def wake(account: LoadedAccount, rail: str) -> None:
    account.put(row(account.id, rail, account.context.new_id("chg"), account.context.now))
