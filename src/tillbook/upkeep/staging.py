"""Making a copy of a ledger that can neither be entered with production's secrets nor act in production's name."""

import asyncio
import secrets
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from tillbook.core.outbox.records import SETTLES
from tillbook.db.identity import STAGING
from tillbook.db.urls import is_postgres, sqlite_path
from tillbook.errors import InvalidRequest
from tillbook.upkeep.audit import Audit
from tillbook.upkeep.backup import back_up
from tillbook.upkeep.copy import copy_between_postgres, copy_to_postgres
from tillbook.upkeep.direct import migrate

_EMPTIED = (
    "stored_objects",  # A copy that knew production's files and stores could delete them.
    *("keys", "sign_ins", "customers", "inbox", "billing_turns", "recalls", "rail_marks", "ledger_identity"),
    *("restore_watch", "catch_ups", "lost_records", "doubted_consents", "invoice_settings"),
    *("batch_jobs", "batch_inputs"),  # A copy that knew production's batches could cancel or delete them.
)


def disarming_script() -> str:
    """Return the SQL that turns a copy into a staging copy. It changes no amount, and runs on both databases."""
    return f"""
        {"".join(f"delete from {table};" for table in _EMPTIED)}
        insert into ledger_identity values (1, '{STAGING}{secrets.token_hex(16)}', '{secrets.token_hex(32)}');
        delete from outbox where destination <> '{SETTLES}';
        delete from reviews where kind = 'restored' or message_id not in (select id from outbox) and message_id <> '';
        delete from reviews where kind = 'batch_in_doubt';
        delete from receipts where target like '{{%';
        update accounts set card = null, auto_refill = null, refill_due_at = null, payee = null
        where card is not null or auto_refill is not null or payee is not null;
        update top_ups set state = 'failed', failure = 'This is a staging copy.'
        where state in ('new', 'open', 'pending');
        update top_ups set card = null, url = null, return_url = null, reference = null;
        update payouts set state = 'stalled', failure = 'This is a staging copy.' where state = 'pending';
        update payouts set payee = null, reference = null where method = 'routable';
        update subscriptions set rail = null, url = null, collection = null;
        update invoices set rail = 'bank', reference = null, url = null, check_at = null, tax = coalesce(tax, 0);
    """


def copy_for_staging(source: str, target: str, progress: Callable[[float], None]) -> Audit:
    """Copy a live ledger, which is neither changed nor upgraded, and return the audit of the copy."""
    if not (path := sqlite_path(source)):
        if not is_postgres(target):
            raise InvalidRequest("A PostgreSQL ledger can only be copied to a postgresql:// URL.")
        return asyncio.run(copy_between_postgres(source, target, disarming_script(), progress)).audit
    if not is_postgres(target):
        if "://" in target.removeprefix("sqlite:///") or not (file := sqlite_path(target)):
            raise InvalidRequest("The target must be a new file or a postgresql:// URL.")
        audit = back_up(path, file, progress, rework=_disarm)
        assert audit
        return audit
    with TemporaryDirectory(prefix="tillbook-unfinished-", dir=path.parent) as folder:
        back_up(path, draft := Path(folder, "ledger"), lambda part: progress(part / 2), rework=_disarm)
        return asyncio.run(copy_to_postgres(draft, target, lambda part: progress((1 + part) / 2))).audit


def _disarm(draft: Path) -> None:
    asyncio.run(migrate(str(draft)))
    with closing(sqlite3.connect(draft)) as copy:
        # The vacuum leaves no deleted row in the file's free space.
        copy.executescript(f"pragma journal_mode = delete; begin; {disarming_script()} commit; vacuum")
