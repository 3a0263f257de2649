"""Locks on PostgreSQL, held behind the ledger's back."""

import asyncio
from contextlib import contextmanager

import asyncpg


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
