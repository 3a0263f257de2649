"""The statements by which batches run on Citus. They need no Citus, so one plain server tests them."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from random import Random

import asyncpg
import msgspec
import pytest

from tests.db.locks import holding, is_any_waiting
from tests.engine.commits import CACHED, watch
from tests.support import MINI, NOON, eventually, in_a_loop, run_sql
from tillbook import Ledger, Unavailable
from tillbook.core.accounts.records import ACCOUNTS
from tillbook.db.citus import cluster, facts, locks, steps
from tillbook.db.citus.hashing import hash_of
from tillbook.db.citus.layout import DISTRIBUTED, HOME
from tillbook.db.columns import Layout, to_json
from tillbook.db.database import SHARED_FACTS, Assumptions
from tillbook.db.migrations import VERSION_TABLE
from tillbook.db.postgres import batches
from tillbook.db.table import TABLES, Lookup, Table
from tillbook.engine.discovery import all_operations
from tillbook.engine.records import CORRECTED_RESPONSES, RECEIPTS

AWKWARD = ["it's", '"quoted"', "back\\slash\\", "100%s %L %1$I", "$1 $$", "顧客 é 🙂", "null", '{"a": [1]}', "a  b"]
_SAMPLES = {"text": "acme", "bigint": 1, "boolean": True, "timestamptz": NOON, "json": []}


@pytest.fixture(params=["postgres"])
def url(reused_schemas):
    return reused_schemas[True].emptied()


async def run(connection, step, isolation="read_committed"):
    statements, arguments = {step.statement.name: step.statement.sql}, [step.kind, step.statement.name, *step.arguments]
    function = "tillbook_run_here" if step.owner is None else "tillbook_run_for_account"
    async with connection.transaction(isolation=isolation):
        call = f"select {function}($1, $2, $3, '1s')"
        return await connection.fetchval(call, step.owner or "", to_json(statements), to_json([arguments]))


def declared_lookups():
    all_operations()
    modules = [module for name, module in sys.modules.items() if name.startswith("tillbook.")]
    values = [*TABLES.values(), *(value for module in modules for value in vars(module).values())]
    for value in values:
        if isinstance(value, Table):
            values += value.by_key, value.as_cached, value.as_compared
        elif type(value) in (list, tuple, dict):
            values += value.values() if isinstance(value, dict) else value
    return {value for value in values if isinstance(value, Lookup)}


async def is_unusable(connection, lookup):
    """Every table gets a look-up by its key, even one that only reads sums or has the account as its own key."""
    if lookup is not (table := lookup.table).by_key:
        return False
    try:
        await connection.prepare(f"select {table.postgres.sql} from {table.name}")
    except (asyncpg.UndefinedColumnError, asyncpg.UndefinedTableError):
        return True
    return lookup.condition.count('t."account" =') > 1


@in_a_loop
async def test_the_hash_is_postgresqls(url):
    random = Random(0)
    texts = [*AWKWARD, *("".join(random.choices("ab-9é顧🙂", k=length)) for length in range(40) for _ in range(5))]
    connection = await asyncpg.connect(url)
    # Not as an array of integers: the driver would look that type up, which takes many seconds on Citus.
    hashes = [hash for (hash,) in await connection.fetch("select hashtext(unnest($1::text[]))", texts)]
    await connection.close()
    assert list(map(hash_of, texts)) == hashes


@in_a_loop
async def test_every_lookup_runs_as_a_step(url):
    connection, ran, refused = await asyncpg.connect(url), 0, []
    for lookup in declared_lookups():
        if await is_unusable(connection, lookup):
            continue
        key = tuple(_SAMPLES[sql_type] for sql_type in lookup.key_types)
        assumed = Assumptions({lookup: [key]} if lookup.is_locked else {}, {lookup: [key]}, ())
        sounding = [steps.sounding(lookup, key)] if lookup.only_if else []
        for step in (steps.finding(lookup, key), *sounding, *steps.checking(assumed)):
            try:
                await run(connection, step)
            except asyncpg.PostgresError as error:
                refused.append(f"{error.message}: {step.statement.sql.partition(' from ')[2]}")
        ran += 1
    await connection.close()
    assert (refused, ran > 100) == ([], True)


@in_a_loop
async def test_every_tables_writes_can_be_prepared(url):
    all_operations()
    connection, widest = await asyncpg.connect(url), {}
    for table in sorted(TABLES.values(), key=lambda table: len(table.postgres.types)):
        widest[table.name] = table  # The others only read some columns, or sums.
    stored = await connection.fetch("select tablename from pg_tables where schemaname = current_schema()")
    tables = [widest[name] for (name,) in stored if name in widest]
    for table in (*tables, *filter(None, (table._narrow for table in tables))):
        assert DISTRIBUTED.get(table.name) in (None, HOME, *table.record.__struct_fields__), table.name
        for verb in ("insert", "update", "delete") if table.changing else ("insert", "delete"):
            fields = table.postgres_writes[verb]._fields
            if verb == "insert" or DISTRIBUTED.get(table.name) != HOME:
                statement = steps._write(table, table.name, verb, Layout(fields, [True] * len(fields)))
                await connection.execute(f"prepare trial {statement.sql}; deallocate trial")
    await connection.close()
    assert len(tables) > 30


@in_a_loop
async def test_a_lookup_keeps_the_white_space_in_its_own_text(url):
    given = {"scope": "acme", "operation": "corrected_response", "key": "answer\n7"}
    others = {name: _SAMPLES[sql_type] for name, sql_type in RECEIPTS.postgres.types.items()}
    connection, receipt = await asyncpg.connect(url), RECEIPTS.record(**others | given)
    await run(connection, *steps.writing({(RECEIPTS, "insert"): [receipt]}, "#"))
    found = await run(connection, steps.finding(CORRECTED_RESPONSES, ("acme", "answer")))
    await connection.close()
    assert len(msgspec.json.decode(found)) == 1


@in_a_loop
async def test_no_check_passes_in_a_view_that_may_be_older_than_its_locks(url):
    connection, [check] = await asyncpg.connect(url), steps.checking(Assumptions({}, {ACCOUNTS.by_key: [("a",)]}, ()))
    answers = [await run(connection, check, isolation) for isolation in ("read_committed", "repeatable_read")]
    await connection.close()
    assert answers == ["[]", None]


def test_a_settle_does_not_commit_between_the_reads_of_the_services_tallies_and_of_its_holds(funded, url):
    """Or a call would find neither its ceiling nor its charge. On one server, every account is on the same worker."""
    funded.set_budget("all", window="lifetime", limit=100)
    hold = funded.reserve("acme", amount=9)
    with ThreadPoolExecutor() as threads, holding(url, locks.TO_SEE_ALL_NODES):
        settle = threads.submit(funded.settle, hold.id, amount=7)
        eventually(lambda: settle.done() or is_any_waiting(url))
        assert not settle.done()
    assert settle.result().status == "booked"


def test_a_settle_is_stored_while_a_new_budget_for_the_whole_service_counts_calls(funded, url):
    hold = funded.reserve("acme", amount=9)
    with holding(url, locks.EVERYTHING):
        funded.settle(hold.id, amount=7, defer=True)
        assert [row.charge.amount for row in funded.outbox()] == [7]


def test_a_call_under_the_services_budget_waits_for_setbacks_before_it_keeps_commits_out(funded, url):
    """Its batch may store a setback, and one that reads setbacks goes on to commit. The other order would deadlock."""
    funded.set_budget("all", window="lifetime", limit=100)
    with ThreadPoolExecutor() as threads, holding(url, locks.TO_READ_SETBACKS):
        reserve = threads.submit(funded.reserve, "acme", amount=9)
        eventually(lambda: reserve.done() or is_any_waiting(url))
        with holding(url, locks.TO_SPAN_NODES):
            assert not reserve.done()
    assert reserve.result().amount == 9


@in_a_loop
async def test_the_copy_of_the_facts_keeps_what_a_commit_that_was_cut_short_has_stored(funded, url):
    """Such a commit has lost its locks on the coordinator, and keeps those on its rows."""
    cut, later = await asyncpg.connect(url), await asyncpg.connect(url)
    try:
        await cut.execute(f"""
            begin; update {facts.TABLE} set price_book = price_book + 1;
            insert into price_books select number + 1, created_at, source, settings, providers, undone from price_books
        """)
        await later.execute(f"begin; insert into {VERSION_TABLE} select max(version) + 1 from {VERSION_TABLE}")
        refresh = asyncio.create_task(facts.refresh(later))
        await asyncio.to_thread(eventually, lambda: is_any_waiting(url))
        await cut.execute("commit")
        await refresh
        [copied] = await later.fetch(f"select {facts.COLUMNS} from {facts.TABLE}")
        assert tuple(copied) == tuple(await later.fetchrow(f"select {SHARED_FACTS}"))
    finally:
        await asyncio.gather(cut.close(), later.close())


def test_a_change_to_a_fact_waits_for_a_report_before_it_locks_anything(funded, url):
    """A batch takes the lock for spanning nodes first, so the other order would deadlock."""
    with ThreadPoolExecutor() as threads, holding(url, locks.TO_SEE_ALL_NODES):
        config = {"pricing": {"markup_bps": 7}}
        change = threads.submit(lambda: Ledger(url, background=False, config=config).close())
        eventually(lambda: change.done() or is_any_waiting(url))
        with holding(url, f"set local lock_timeout = '1s'; {locks.TO_COPY_FACTS} lock table price_books in share mode"):
            assert not change.done()
    change.result()


@pytest.mark.parametrize(("given", "used"), [("off", "on"), ("local", "on"), ("remote_apply", "remote_apply")])
@in_a_loop
async def test_the_coordinator_keeps_a_commit_that_it_has_told_the_workers_of(url, given, used):
    connection = await asyncpg.connect(url, server_settings={"synchronous_commit": given})
    await connection.execute(f"begin; {locks.TO_SPAN_NODES}")
    setting = await connection.fetchval("show synchronous_commit")
    await connection.close()
    assert setting == used


@pytest.mark.parametrize(("given", "used"), [("0", "30s"), pytest.param("3s", "3s", marks=pytest.mark.not_on_citus)])
@in_a_loop
async def test_a_worker_lets_go_of_its_locks_if_the_coordinator_falls_silent(url, given, used):
    """A step reads the setting on the worker, which the URL's own settings do not reach."""
    name = "idle_in_transaction_session_timeout"
    connection = await asyncpg.connect(url, server_settings={name: given})
    answer = await run(connection, steps.finding_in_shards("acme", "select to_json(current_setting($1))", [name]))
    await connection.close()
    assert msgspec.json.decode(answer) == [[0, used]]


def test_calls_go_on_while_a_commit_in_doubt_keeps_its_writers_row_locked(funded, url, monkeypatch):
    monkeypatch.setattr(cluster, "_PATIENT", "0.05s")
    monkeypatch.setattr(batches, "PATIENCE", 0.1)
    funded.charge("acme", amount=1)
    with holding(url, "update writers set used_at = used_at"):
        with pytest.raises(Unavailable, match="may or may not"):
            funded.charge("acme", amount=2)
        assert funded.charge("acme", amount=3).status == "booked"


def test_calls_go_on_after_a_pooler_has_dropped_a_sessions_statements(funded, url):
    """PgBouncer does that between clients if its `server_reset_query` is `deallocate all`."""
    with Ledger(f"{url}&tillbook.prepared={steps.ACCOUNT_EXISTS.name}", background=False) as ledger:
        assert ledger.charge("acme", amount=3).status == "booked"


def test_awkward_text_is_stored_and_loaded_as_it_is(ledger, url, clock):
    metadata = {text: [text, {"deep": text}, 1.5, None, True, 2**62] for text in AWKWARD}
    with Ledger(url, clock=clock, background=False) as other:
        for text in AWKWARD:
            ledger.create_account(text, credit_limit=100)
            commits, labels = watch(ledger, text), {"user": text, "feature": text, "metadata": metadata}
            holds = [ledger.reserve(text, amount=9, idempotency_key=f"{text}{n}", **labels) for n in range(2)]
            assert commits[-1] == CACHED
            assert other.reserve(text, amount=9, idempotency_key=f"{text}0", **labels).id == holds[0].id
            for hold in holds:
                charge = other.settle(hold.id, amount=7, provider_request_id=text)
                assert (charge.account, charge.user, charge.feature, charge.metadata) == (text, text, text, metadata)
                assert ledger.get_charge(charge.id) == charge


def test_the_copy_of_the_facts_follows_every_kind_of_change(ledger, url, clock):
    def reopen_with_other_prices():
        Ledger(url, clock=clock, background=False, config={"pricing": {"markup_bps": 7}}).close()

    def copy():
        [copied] = run_sql(url, f"select {facts.COLUMNS} from {facts.TABLE}")
        assert [copied] == run_sql(url, f"select {SHARED_FACTS}")
        return copied

    before = copy()
    for number, change in enumerate(
        [
            reopen_with_other_prices,
            lambda: ledger.set_default_markup(100),
            lambda: ledger.set_budget("all", window="day", limit=1),
            lambda: ledger.delete_budget("all"),
            lambda: ledger.set_rate_limit("pace", requests_per_minute=1),
            lambda: ledger.set_rate_limit("pace", requests_per_minute=2),
            lambda: ledger.delete_rate_limit("pace"),
            lambda: ledger.set_plan("free", price=0, credit=0),
            lambda: ledger.set_plan("free", price=0, credit=5),
            lambda: ledger.set_listing(MINI, kind="model", owner="acme", markup_bps=100),
        ]
    ):
        clock.advance(seconds=1)
        change()
        assert before != (before := copy()), number
    ledger.end_listing(MINI)
    copy()
