"""A plan that is made while the tables are empty must still suit them when they are full."""

import asyncio

import asyncpg
import pytest

from tests.db.plans import AS_IN_A_BATCH
from tillbook.access.records.keys import KEYS
from tillbook.batch_jobs.records import BATCH_JOBS
from tillbook.core.budgets.records import BUDGETS
from tillbook.core.calls.records.calls import CHARGES, HOLDS
from tillbook.core.earnings.records import EARNINGS_FROM_GRANT
from tillbook.core.outbox.records import OUTBOX
from tillbook.core.rate_limits.records import RATE_LIMITS
from tillbook.creators.records import PAYOUTS
from tillbook.db.postgres import sql as postgres_sql
from tillbook.payments.records.payments import TOP_UPS
from tillbook.reconcile.records import VARIANCES
from tillbook.reviews.records import REVIEWS
from tillbook.upkeep.direct import migrate


async def plan_of(url, lookup):
    """The lines of a look-up's plan in a new ledger, whose table has been analysed while it is empty."""
    await migrate(url)
    connection = await asyncpg.connect(url)
    try:
        await connection.execute(f"analyze {lookup.table.name}; {AS_IN_A_BATCH}")
        return [line for (line,) in await connection.fetch(f"explain {postgres_sql.load((lookup,))}", "[]", "[]")]
    finally:
        await connection.close()


def test_a_chargeback_reads_only_the_earnings_of_its_own_grant_on_postgresql(new_postgres_url):
    plan = asyncio.run(plan_of(new_postgres_url(), EARNINGS_FROM_GRANT))
    assert any("Index Cond: ((account =" in line for line in plan)


@pytest.mark.parametrize("table", [CHARGES, HOLDS], ids=lambda table: table.name)
def test_a_record_is_found_by_its_id_and_not_among_all_of_its_accounts_on_postgresql(new_postgres_url, table):
    assert f"using {table.name}_pkey" in " ".join(asyncio.run(plan_of(new_postgres_url(), table.by_key)))


def test_no_look_up_by_id_walks_an_accounts_rows_in_tables_that_have_no_statistics_yet(new_postgres_url):
    async def check(url):
        await migrate(url)
        connection = await asyncpg.connect(url)
        try:
            await connection.execute(AS_IN_A_BATCH)
            for table in (BATCH_JOBS, BUDGETS, KEYS, OUTBOX, PAYOUTS, RATE_LIMITS, REVIEWS, TOP_UPS, VARIANCES):
                plan = await connection.fetch(f"explain {postgres_sql.load((table.by_key,))}", "[]", "[]")
                assert any("Index Cond" in line and "(id = " in line for (line,) in plan), table.name
        finally:
            await connection.close()

    asyncio.run(check(new_postgres_url()))
