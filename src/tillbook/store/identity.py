"""What tells a ledger from any other: one that its URL may lead to later, or one that uses the same rails."""

import secrets
from typing import NamedTuple

from tillbook.store.database import Database


class Identity(NamedTuple):
    id: str
    stamp_key: str
    """Signs what is sent to the rails. Unlike the id, it never leaves the ledger."""


async def identity(database: Database) -> Identity:
    """It is made when the ledger is first opened, so the empty target of a copy takes its source's."""
    while not (rows := await database.rows("select id, stamp_key from ledger_identity")):
        new = Identity(secrets.token_hex(16), secrets.token_hex(32))
        await database.execute("insert into ledger_identity values (1, $1, $2) on conflict do nothing", *new)
    return Identity(*rows[0])
