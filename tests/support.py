"""Helpers that several test files share."""

import asyncio
import json
import os
import sqlite3
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from functools import wraps
from pathlib import Path
from random import Random

import asyncpg
import pytest

IS_SOAK = bool(os.environ.get("TILLBOOK_SOAK"))
"""`make soak` runs the long tests at their full size."""

NOON = datetime(2026, 12, 25, 12, tzinfo=UTC)
MINI = "openai/gpt-4o-mini"
RECORDED = Path(__file__).parents[2] / "shared" / "data" / "responses.jsonl"


def sample(cases, size, seed=0):
    """Return a seeded sample of the cases in their own order, or all of them in `make soak`."""
    cases = list(cases)
    if IS_SOAK or len(cases) <= size:
        return cases
    return [cases[index] for index in sorted(Random(seed).sample(range(len(cases)), size))]


class Clock:
    def __init__(self, now=NOON):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, **duration):
        self.now += timedelta(**duration)

    def after(self, **duration):
        return self.now + timedelta(**duration)


def chat_response(prompt=10_000, completion=1_000, model="gpt-4o-mini", **fields):
    return {"model": model, "usage": {"prompt_tokens": prompt, "completion_tokens": completion}, **fields}


def recorded_responses():
    if not RECORDED.exists():
        pytest.skip("the recorded provider responses are not beside this checkout")
    return [json.loads(line) for line in RECORDED.read_text().splitlines()]


def is_postgres(url):
    return url.startswith("postgresql://")


def run_sql(url, sql):
    """One statement, behind the ledger's back. Answers with its rows."""
    if not is_postgres(url):
        with closing(sqlite3.connect(url, timeout=10)) as connection, connection:
            return connection.execute(sql).fetchall()

    async def run():
        connection = await asyncpg.connect(url)
        try:
            return [tuple(row) for row in await connection.fetch(sql)]
        finally:
            await connection.close()

    return asyncio.run(run())


def journal(ledger, account="acme"):
    return [(entry.kind, entry.amount) for entry in ledger.entries(account)]


def standing(ledger):
    balance = ledger.balance("acme")
    return balance.balance, balance.held


def remaining(ledger, account="acme"):
    return [(grant.kind, grant.remaining) for grant in ledger.grants(account)]


def eventually(condition, seconds=120):
    """The limit only keeps a failure from hanging. The longer the wait has lasted, the less often it asks."""
    start = time.monotonic()
    while not (outcome := condition()):
        waited = time.monotonic() - start
        assert waited < seconds, "it never happened"
        time.sleep(min(0.003 + waited / 5, 0.1))
    return outcome


def in_a_loop(test):
    """Runs an async test."""
    return wraps(test)(lambda *arguments, **fixtures: asyncio.run(test(*arguments, **fixtures)))


def events(ledger):
    """Those that wait for a destination, oldest first."""
    return [(row.body["type"], row.body["data"]) for row in ledger.outbox() if row.destination == "events"]


@contextmanager
def poison_entries(url, column):
    """Meanwhile, the database will not store an entry that has "poison" in this column."""
    if is_postgres(url):
        add, drop = (
            f"alter table entries add constraint poison check ({column} <> 'poison') not valid",
            "alter table entries drop constraint poison",
        )
    else:
        add = f"""create trigger poison before insert on entries when new.{column} = 'poison'
            begin select raise(abort, 'no'); end"""
        drop = "drop trigger poison"
    run_sql(url, add)
    yield
    run_sql(url, drop)


def published(name):
    """A provider's spec or vectors, parsed, or `None` where they are not beside this checkout."""
    path = RECORDED.parents[1] / "reference" / "specs" / name
    return json.loads(path.read_text()) if path.exists() else None
