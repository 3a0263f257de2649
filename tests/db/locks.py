"""Locks on PostgreSQL, held behind the ledger's back."""

import asyncio
from contextlib import contextmanager

import asyncpg

from tests.support import run_sql


@contextmanager
def holding(url, statement):
    with asyncio.Runner() as runner:
        connection = runner.run(asyncpg.connect(url))
        try:
            runner.run(connection.execute(f"begin; {statement}"))
            yield
        finally:
            runner.run(connection.close())


def locked(url, account):
    return holding(url, f"select from accounts where id = '{account}' for update")


def is_any_waiting(url):
    """On Citus, the wait may be on a worker."""
    [(has_citus,)] = run_sql(url, "select to_regclass('citus_locks') is not null")
    return run_sql(url, f"select from {'citus_locks' if has_citus else 'pg_locks'} where not granted")
