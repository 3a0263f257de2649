"""A ledger's own id, which tells it from any other ledger that its URL may lead to later."""

import secrets

from tillbook.store.database import Database


async def ledger_id(database: Database) -> str:
    """The id is made when the ledger is first opened, so the empty target of a copy takes its source's."""
    while not (rows := await database.rows("select id from ledger_identity")):
        new = secrets.token_hex(16)
        await database.execute("insert into ledger_identity values (1, $1) on conflict do nothing", new)
    return str(rows[0][0])
