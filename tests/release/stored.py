"""What each release stored, and the calls that it answered then. Every later release must answer them alike.

    stored/VERSION/
        tillbook.toml, migrations.json
        sqlite/, postgres/      the database, spool/, and record.json.gz

A call in a record is `[method, arguments, options, answer]`. Folders never change, so this file must go on reading all.
"""

import gzip
import hashlib
import json
import os
import re
import subprocess
import tomllib
from collections.abc import Iterator
from datetime import date, datetime
from decimal import Decimal
from itertools import count
from pathlib import Path
from uuid import uuid4

from msgspec import Struct

from tests.support import NOON, is_postgres, run_sql
from tillbook import Usage
from tillbook.db.migrations import _steps, translate

STORED = Path(__file__).with_name("stored")
VERSION = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]["version"]


def plain(value):
    """As JSON, with each field of a record, also those at their default."""
    match value:
        case Struct():
            return {name: plain(getattr(value, name)) for name in value.__struct_fields__}
        case dict():
            return {key: plain(item) for key, item in value.items()}
        case list() | tuple() | Iterator():
            return [plain(item) for item in value]
        case date():
            return value.isoformat()
    return value


def answer(ledger, method, arguments, options):
    kinds = {"usage": lambda counts: Usage(**counts), "at": datetime.fromisoformat, "since": date.fromisoformat}
    kinds |= {"usage_so_far": kinds["usage"], "expires_at": kinds["at"], "until": kinds["since"]}
    typed = {name: kinds[name](value) if name in kinds else value for name, value in options.items()}
    return getattr(ledger, method)(*arguments, **typed)


def differences(then, now, where):
    """A field that has been added is none."""
    if isinstance(then, dict) and isinstance(now, dict):
        for name, value in then.items():
            yield from differences(value, now[name], f"{where}.{name}") if name in now else [f"{where}.{name} is gone"]
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for number, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{where}[{number}]")
    elif then != now:
        yield f"{where} was {then!r:.200}, and is {now!r:.200}"


def configuration(folder, outside):
    """The release's prices and reports, with its rails at stand-ins."""
    saved = tomllib.loads((folder / "tillbook.toml").read_text("utf-8"), parse_float=Decimal)
    rails = {
        "stripe": saved["rails"]["stripe"] | outside.stripe.settings(),
        "routable": saved["rails"]["routable"] | outside.routable.settings(),
    }
    reports = {name: saved["reconcile"]["lab"][name] for name in ("accounts", "approval_above")}
    return {"pricing": saved["pricing"], "timezone": saved["timezone"], "rails": rails, "reconcile": {"lab": reports}}


def migration_hashes():
    """Hashes what each database runs, so that a change to the translation shows too."""
    return {
        f"{dialect}/{step.name}": hashlib.sha256(translate(step.read_text("utf-8"), dialect).encode()).hexdigest()
        for dialect in ("postgres", "sqlite")
        for step in _steps(dialect)
    }


def tables(url):
    listed = "select name from sqlite_master where type = 'table'"
    if is_postgres(url):
        listed = "select tablename from pg_tables where schemaname = current_schema()"
    return [name for (name,) in run_sql(url, listed)]


def empty_tables(url):
    """Two tables have a row only for a moment: a lock for dealing with Stripe, and a probe of a full disk."""
    lasting = [name for name in tables(url) if name not in ("billing_turns", "trial_writes")]
    counts = " union all ".join(f"select '{name}', count(*) from {name}" for name in lasting)
    return [name for name, rows in run_sql(url, counts) if not rows]


def read_record(folder):
    record = json.loads(gzip.decompress((folder / "record.json.gz").read_bytes()))
    if folder.parent.name == "0.1.0":
        for method, arguments, options, _ in (*record["reads"], *record["standing"]):
            if method == "usage" and re.search("day|month", str((arguments, options.get("by")))):
                options["timezone"] = "UTC"  # This is the changelog's upgrade step.
    return record


def new_database(postgres, name):
    postgres.execute(f"create database {name}")
    return postgres.url.replace("/postgres?", f"/{name}?")


def restore_dump(dump, binaries, url):
    command = [binaries / "psql", "-Xq", "--single-transaction", "-v", "ON_ERROR_STOP=1", "--file", dump, url]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def copy_of(release, dialect, request, folder):
    """The URL of a new copy of a release's ledger."""
    if dialect == "sqlite":
        (path := folder / "ledger.db").write_bytes(gzip.decompress((release / "sqlite" / "ledger.db.gz").read_bytes()))
        return str(path)
    url = new_database(request.getfixturevalue("postgres"), f"release_{uuid4().hex}")
    restore_dump(release / "postgres" / "ledger.sql", request.getfixturevalue("postgres_binaries"), url)
    if "restore_watch" in tables(url):  # The copy stands for the same database, and must not look like a restore.
        run_sql(url, "update restore_watch set cluster = null, timeline = null, table_oid = null")
    return url


def state_of_rails(outside):
    return {"stripe": outside.stripe.objects, "routable": outside.routable.payables}


def restore_rails(outside, state):
    outside.stripe.objects |= state["stripe"]
    outside.stripe._numbers = count(10_000)  # No new object may take a restored one's id.
    for each in state["stripe"].values():
        if each["object"] in ("subscription", "invoice", "invoice_payment", "price"):  # Stripe Billing lists these.
            outside.stripe._by_kind[each["object"]].append(each)
    times = dict.fromkeys(("created_at", "status_changed_at"), NOON.isoformat())  # The first stand-in kept none.
    for payable in state["routable"]:
        vendor = payable["pay_to_company"]
        as_listed = {"pay_to_company": {"id": vendor}} if isinstance(vendor, str) else {}
        outside.routable.payables.append(times | payable | as_listed)


def disagreements(ledger, calls):
    found = []
    for method, arguments, options, then in calls:
        now = plain(answer(ledger, method, arguments, options))
        found += differences(then, now, f"{method}({', '.join(map(repr, arguments))})")
    return found


def finish(ledger, clock, endings, spool):
    """Background work takes the spool and the outbox. The endings do the rest, and then a month passes."""
    for path in Path(spool).iterdir():
        os.utime(path, (0, 0))  # A ledger at another address books a file at once, but deletes only an old one.
    clock.advance(minutes=5)
    ledger.run_due()
    found = disagreements(ledger, endings)
    clock.advance(days=31)
    ledger.run_due()
    return found
