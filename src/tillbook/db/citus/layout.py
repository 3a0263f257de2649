"""Where each table is kept, and the statements that put it there."""

import re
from pathlib import Path

import asyncpg

from tillbook.db.citus import facts, locks
from tillbook.db.migrations import VERSION_TABLE
from tillbook.db.postgres.schema import find_ledger
from tillbook.errors import IncompatibleDatabase

_BY_ACCOUNT = """
    accruals audited_sums batch_inputs batch_jobs billing_turns budgets changes charges customers earned_credits entries
    erasures grants holds house_entries invoices payments payouts plan_months rate_counters rate_limits repayments
    setbacks stored_objects subscriptions subtotals tallies top_ups unsummed variances
"""
HOME = "home"
"""The column of the totals that each worker keeps for itself. Its value is any text that hashes to that worker."""
DISTRIBUTED = {
    "accounts": "id",
    **dict.fromkeys(_BY_ACCOUNT.split(), "account"),
    "receipts": "scope",
    **dict.fromkeys(("month_costs", "row_counts", "worker_beats", "writers"), HOME),
}
"""The tables whose rows are spread over the workers, each with the column that decides where."""
EVERYWHERE = (VERSION_TABLE, "price_books", "plan_revisions", "rates", "listings", "books_closed", facts.TABLE)
"""Every node has a copy of these."""
ON_THE_COORDINATOR = """
    account_hashes agreements audit_checkpoint audited_quarters catch_ups clock coverage default_rate_limits differences
    doubted_consents former_terms inbox invoice_numbers invoice_settings keys ledger_identity lost_records outbox
    rail_marks recalls restore_watch reviews rollups running_totals runs service_receipts sign_ins time_zone
    trial_writes worker_watch
"""
"""These are small, or are read across accounts. Each table is in one of the three lists, and a test checks that."""

SERVICE_RECEIPTS = "service_receipts"
"""The receipts that are unique across accounts, such as those of payments. No worker's outage may stop them."""

DERIVED = ("account_hashes", facts.TABLE, facts.DEFAULT_LIMITS_TABLE, "worker_beats", "worker_watch")
"""The tables of `additions.sql` that a copy makes anew."""

_KEYED_BY_ID = ("accruals", "charges", "holds", "house_entries", "payouts", "top_ups", "unsummed", "variances")
_FUNCTIONS = {"tillbook_run_here": None, "tillbook_run_for_account": True, "tillbook_run_on_worker": False}
"""The names under which `run_steps.sql` is stored, and whether Citus sends each to a worker inside a transaction."""
_HAS_WORKERS = "select count(*) > 0 from pg_dist_node where groupid <> 0 and isactive and shouldhaveshards"
_NODE = "select groupid, exists (select from pg_dist_node where groupid = 0) from pg_dist_local_group"
_UNPLACED = """
    select name from unnest(cast($1 as text[])) with ordinality as tables (name, position)
    where not exists (select from pg_dist_partition where logicalrelid = to_regclass(name)) order by position
"""
_GUARDS = "select tgname from pg_trigger where tgrelid = to_regclass($1) and tgfoid = to_regproc('refuse_change')"
_STATEMENT = re.compile(r"(?:\$\$.*?\$\$|'[^']*'|--[^\n]*|[^;])++;", re.DOTALL)
_FILL = f"""
    insert into {SERVICE_RECEIPTS} select * from receipts where scope = '';
    delete from receipts where scope = '';
    insert into account_hashes select hashtext(id), id from accounts on conflict do nothing;
"""


async def has_workers(connection: asyncpg.Connection) -> bool:
    return await has_citus(connection) and bool(await connection.fetchval(_HAS_WORKERS))


async def has_citus(connection: asyncpg.Connection) -> bool:
    return bool(await connection.fetchval("select to_regclass('pg_catalog.pg_dist_node') is not null"))


async def is_sharded(connection: asyncpg.Connection) -> bool:
    """Say whether the ledger has the tables that `shard` makes. It may since have been restored on one machine."""
    return bool(await connection.fetchval(f"select to_regclass('{facts.TABLE}') is not null"))


async def check_node(connection: asyncpg.Connection) -> None:
    [(group, knows_coordinator)] = await connection.fetch(_NODE)
    if group:
        raise IncompatibleDatabase("This is a worker of a Citus cluster. Give the URL of its coordinator.")
    if not knows_coordinator:
        raise IncompatibleDatabase(
            "The Citus cluster does not list its coordinator. Run `select citus_set_coordinator_host('HOST', PORT)` "
            "there, with the address by which the workers reach it."
        )


async def begin_sharding(connection: asyncpg.Connection) -> None:
    """Set up a transaction that will make tables and distribute them. This must precede its other statements."""
    await check_node(connection)
    # Citus calls triggers unsafe because they fire on each shard. These only refuse, so that is what they should do.
    await connection.execute("set local citus.enable_unsafe_triggers = on")
    await connection.execute("set local citus.shard_replication_factor = 1")
    await use_one_connection_a_worker(connection)


async def use_one_connection_a_worker(connection: asyncpg.Connection) -> None:
    """Keep the transaction from opening a connection for each shard. It can then also write any table in any order."""
    await connection.execute("set local citus.multi_shard_modify_mode = sequential")


async def shard(connection: asyncpg.Connection) -> None:
    """Give a ledger of the newest format what it needs to be distributed. This works on any PostgreSQL."""
    keys = (f"alter table {name} drop constraint {name}_pkey, add primary key (id, account);" for name in _KEYED_BY_ID)
    await connection.execute("".join(keys) + _read("additions.sql"))
    schema = await find_ledger(connection)
    for name in _FUNCTIONS:
        await connection.execute(_read("run_steps.sql").format(name=name, schema=schema))
    await fill(connection)


async def fill(connection: asyncpg.Connection) -> None:
    """Fill the tables of `additions.sql` from those of the migrations."""
    await connection.execute(_FILL + locks.TO_SPAN_NODES + locks.TO_COPY_FACTS)
    await connection.execute(f"update {facts.TABLE} set format = null")  # So that each node's copy is written.
    await facts.refresh(connection)


async def run_migrations(connection: asyncpg.Connection, script: str) -> None:
    """Upgrade a sharded ledger. Citus passes a statement on with all the text that came with it, so each goes alone."""
    await connection.execute(locks.EVERYTHING + locks.TO_SPAN_NODES)
    for statement in _STATEMENT.findall(script):
        await connection.execute(statement)
    await facts.refresh(connection)  # The format is one of them, so older processes stop writing.


async def unplaced(connection: asyncpg.Connection) -> list[str]:
    """Return the tables that Citus has yet to be given. A dump does not say where they were."""
    if not await has_workers(connection):
        return []
    return [name for (name,) in await connection.fetch(_UNPLACED, [*EVERYWHERE, SERVICE_RECEIPTS, *DISTRIBUTED])]


async def distribute(connection: asyncpg.Connection) -> None:
    """Hand the tables to Citus with their rows, in a transaction that began with `begin_sharding`."""
    for table in await unplaced(connection):
        has_rows = await connection.fetchval(f"select exists (select from {table})")
        await connection.execute(f"select {_placing(table)}")
        if has_rows and table != SERVICE_RECEIPTS:
            await _drop_the_original_rows(connection, table)
    for name, is_forced in _FUNCTIONS.items():
        if is_forced is not None:
            function = f"{name}(text, json, json, text)"
            await connection.execute(f"select create_distributed_function('{function}', '$1', 'accounts', {is_forced})")


def _placing(table: str) -> str:
    if table in EVERYWHERE:
        return f"create_reference_table('{table}')"
    if table == SERVICE_RECEIPTS:
        return f"citus_add_local_table_to_metadata('{table}')"
    beside = "none" if table == "accounts" else "accounts"
    return f"create_distributed_table('{table}', '{DISTRIBUTED[table]}', colocate_with => '{beside}')"


async def _drop_the_original_rows(connection: asyncpg.Connection, table: str) -> None:
    """Citus leaves them on the coordinator, hidden, where they would take room and outlast an erasure."""
    guards = [name for (name,) in await connection.fetch(_GUARDS, table)]
    for guard in guards:
        await connection.execute(f"alter table {table} disable trigger {guard}")
    await connection.execute(f"select truncate_local_data_after_distributing_table('{table}')")
    for guard in guards:
        await connection.execute(f"alter table {table} enable trigger {guard}")


def _read(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")
