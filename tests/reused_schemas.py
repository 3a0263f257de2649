"""A migrated schema that tests use in turn, because its tables take longer to make than most tests."""

import asyncio
from itertools import count

import asyncpg

from tillbook.db.citus import facts, layout
from tillbook.upkeep.direct import migrate, postgres_transaction

_names = count()

_EMPTY_THE_TABLES = """
    do $$ declare name text; begin
        set local session_replication_role = replica;  -- Or the journal would refuse.
        for name in select relname from pg_class where relnamespace = '{0}'::regnamespace and relkind = 'r'
            and relname not like 'tillbook\\_versions%' {1}
        loop
            execute format(
                case when name like 'tillbook\\_facts%' then $sql$ {2} $sql$ else 'delete from {0}.%I' end, name
            );
        end loop;
    end $$
"""
_NO_FACTS = "update {0}.%I set ({1}) = (format, null, null, false, false, null, 0, null)"
# Each node empties its own shards, which is quicker than through the coordinator.
_ONLY_SHARDS = "and oid not in (select logicalrelid from pg_dist_partition)"
_SEEING_SHARDS = {"citus.show_shards_for_app_name_prefixes": "*", "citus.enable_manual_changes_to_shards": "on"}
_DEFINITIONS = """
    select c.oid, c.xmin::text, t.xmin::text from pg_class c left join pg_trigger t on tgrelid = c.oid
    where relnamespace = '{0}'::regnamespace
    union all select version, null, null from {0}.tillbook_versions order by 1, 2, 3
"""


async def shard_on_one_server(url):
    """Give a new ledger the tables and functions that it would have on Citus."""
    await migrate(url)
    async with postgres_transaction(url) as connection:
        if not await layout.is_sharded(connection):
            await layout.shard(connection)
        await connection.execute("commit")


class ReusedSchema:
    """It is replaced when a test has changed its definitions."""

    def __init__(self, server, workers=(), is_sharded=False):
        self._server, self._workers, self._name, self._as_migrated = server, workers, None, None
        self._make_tables = shard_on_one_server if is_sharded else migrate
        self._loop, self._connections = asyncio.new_event_loop(), {}

    def emptied(self):
        if self._name and self._definitions() == self._as_migrated:
            no_facts = _NO_FACTS.format(self._name, facts.COLUMNS)
            for node in (self._server, *self._workers):
                self._run(node, _EMPTY_THE_TABLES.format(self._name, _ONLY_SHARDS if self._workers else "", no_facts))
        else:
            self._name = f"reused_{next(_names)}"
            self._run(self._server, f"create schema {self._name}")
            asyncio.run(self._make_tables(self._url))
            self._as_migrated = self._definitions()
        return self._url

    def close(self):
        for connection in self._connections.values():
            connection.terminate()
        self._loop.run_until_complete(asyncio.sleep(0))
        self._loop.close()

    @property
    def _url(self):
        return f"{self._server.url}&search_path={self._name}"

    def _definitions(self):
        return self._run(self._server, _DEFINITIONS.format(self._name))

    def _run(self, node, sql):
        return self._loop.run_until_complete(self._fetch(node, sql))

    async def _fetch(self, node, sql):
        # A new connection must first load the catalog, so one serves until a test restarts the server.
        if node.pid not in self._connections:
            self._connections[node.pid] = await asyncpg.connect(node.url, server_settings=_SEEING_SHARDS)
        return await self._connections[node.pid].fetch(sql)
