"""The look-ups that spare a large account's rows use their indexes, even if they are planned on an empty ledger."""

import asyncio
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import asyncpg
import pytest

from tests.db.plans import AS_IN_A_BATCH
from tests.support import run_sql
from tillbook import Ledger
from tillbook.core.accounts.expiries import HOLDS_EXPIRING, NEXT_EXPIRY
from tillbook.core.budgets.records import BUDGETS_FOR_CALL
from tillbook.core.calls.records.calls import EXCESSES_OF_KEY, EXCESSES_OF_USER
from tillbook.core.calls.rules import proxied
from tillbook.core.credit.records import FIRST_FEW_GRANTS, GRANTS_EXPIRING, LIVE_GRANTS, WAITING_GRANTS
from tillbook.core.rate_limits.records import LIMITS_ON_MODEL, SLOTLESS, SLOTS_OF_KEY, SLOTS_OF_USER
from tillbook.db import migrations
from tillbook.db.citus.steps import routed
from tillbook.db.postgres import sql
from tillbook.db.sqlite.database import _probes
from tillbook.reconcile.queries.calls import _HAS_AN_ID
from tillbook.upkeep.audit import checks
from tillbook.upkeep.audit.slices import Sql

INDEXES = {
    "grants_live": (FIRST_FEW_GRANTS, LIVE_GRANTS),
    "grants_expiring": (GRANTS_EXPIRING, NEXT_EXPIRY),
    "grants_waiting": (WAITING_GRANTS,),
    "holds_open": (HOLDS_EXPIRING, NEXT_EXPIRY),
    "holds_open_with_user": (SLOTS_OF_USER, EXCESSES_OF_USER),
    "holds_open_with_key": (SLOTS_OF_KEY, EXCESSES_OF_KEY),
    "holds_slotless": (SLOTLESS, proxied._SETTLING),
    "budgets_in_scope": (BUDGETS_FOR_CALL,),
    "rate_limits_in_scope": (LIMITS_ON_MODEL,),
    "charges_reported": (proxied._BILLED,),
}
CASES = [(index, lookup) for index, lookups in INDEXES.items() for lookup in lookups]


def test_sqlite_uses_the_indexes():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(migrations.pending("sqlite", 0))
        for index, lookup in CASES:
            query = f"explain query plan select {lookup.columns} from {_probes(lookup)}"
            plan = str(connection.execute(query, ["[]"]).fetchall())
            assert f"INDEX {index} " in plan, plan
            assert "FOR ORDER BY" not in plan, plan


@pytest.mark.parametrize("statistics", ["", "analyze grants, holds, budgets, rate_limits;"])
def test_postgresql_uses_the_indexes(new_postgres_url, statistics):
    async def check():
        connection = await asyncpg.connect(url)
        try:
            await connection.execute(AS_IN_A_BATCH + statistics)
            for index, lookup in CASES:
                await connection.execute(f"prepare look_up as {sql.load((lookup,))}")
                keys = ", ".join("'[]'" for _ in lookup.key_types)
                plan = "\n".join(line for (line,) in await connection.fetch(f"explain execute look_up({keys})"))
                await connection.execute("deallocate look_up")
                assert f"using {index} " in plan, plan
                assert lookup is not BUDGETS_FOR_CALL or "Filter" not in plan, plan
        finally:
            await connection.close()

    Ledger(url := new_postgres_url()).close()
    asyncio.run(check())


def test_postgresql_finds_a_charge_by_its_id_where_most_accounts_have_one_call(new_postgres_url):
    """The account's index then looks as good as the key, and would read all of a large account's calls each time."""
    with Ledger(url := new_postgres_url(), background=False) as ledger:
        ledger.create_account("acme")
        ledger.record("acme", amount=5)
    changes = "'id', id || n, 'account', case when n % 4 = 0 then 'acme' else 'trial' || n end"
    copies = f"jsonb_populate_record(c, jsonb_build_object({changes})) as copy"
    run_sql(url, f"insert into charges select copy.* from charges as c, generate_series(1, 4000) as n, {copies}")
    run_sql(url, "analyze charges")
    of_entries = checks.OF_ENTRIES["its entry {1} cannot be found from the charge that it bills"]
    on_a_cluster = Sql(SimpleNamespace(dialect="postgres", cluster=object()))
    of_a_slice = on_a_cluster.each("select * from entries", "charges", on_a_cluster.own("t.id = k.charge_id"))
    for query in (of_entries, f"select ({_HAS_AN_ID}) from holds", routed(of_a_slice)):
        assert "using charges_pkey " in str(run_sql(url, f"explain {query}"))
