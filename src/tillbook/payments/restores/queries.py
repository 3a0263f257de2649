"""What a ledger keeps in order to notice that it was restored, and how far it has caught up since."""

from datetime import datetime, timedelta
from typing import Literal, NamedTuple, cast

from msgspec import Struct

from tillbook.access.records.keys import KEYS, StoredKey
from tillbook.db.database import Database
from tillbook.db.table import Table
from tillbook.engine import Queries
from tillbook.errors import Unavailable

Cause = Literal["backup", "dump", "recovery", "failover", "worker", "upgrade", "rail", "revocation", "copy", "operator"]

MARK_AS_BACKUP = """
    insert into restore_watch (only_row, mark, seen_at) values (1, 'backup', ?1)
    on conflict (only_row) do update set mark = 'backup', seen_at = ?1
"""
TABLE_OID = "'restore_watch'::regclass::oid::text"
MAY_REFILL = """
    id not in (select account from doubted_consents) and not exists (
        select 1 from restore_watch where not is_over
            and not exists (select 1 from catch_ups where rail = 'stripe' and restore = number and is_done))
"""
"""An SQL condition on accounts. After a restore, a refill waits until Stripe's earlier refills have been booked."""

_CLUSTER = "(pg_control_system()).system_identifier::text"
# The control file's timeline changes only at the first checkpoint after a promotion.
_TIMELINE = "case when not pg_is_in_recovery() then left(pg_walfile_name(pg_current_wal_lsn()), 8) end"
_NOT_OFFERED = ("42", "0A", "55", "XX")
"""The classes of error with which a server withholds a function from a role, or lacks it."""
_NO_SUCH_TABLE = "42P01"
"""A restore or a shard's move can cause this for a moment."""

_REVERSIBLE_FOR = timedelta(days=180)
LONGEST_FAILOVER = timedelta(minutes=5)
"""A new timeline counts as a failover only if the ledger was seen this recently. Otherwise it is a recovery."""


class ServerIdentity(NamedTuple):
    """The server and table that hold a PostgreSQL ledger. A part is `None` if it cannot be read."""

    cluster: str | None = None
    timeline: str | None = None
    table_oid: str | None = None


class RestoreState(Struct, frozen=True, kw_only=True):
    """The single row that says where and when the ledger was last seen, and describes its latest restore."""

    mark: str | None
    """The cause that a backup or an upgrade has left, until the ledger is next opened."""
    cluster: str | None
    timeline: str | None
    table_oid: str | None
    seen_at: datetime
    number: int
    cause: str | None
    since: datetime | None
    noticed_at: datetime | None
    rails: str
    """The rails that the ledger had used, separated by spaces. A process may lack them in its configuration."""
    is_told: bool
    is_over: bool

    @property
    def server(self) -> ServerIdentity:
        return ServerIdentity(self.cluster, self.timeline, self.table_oid)

    def sign_of_restore(self, server: ServerIdentity, now: datetime) -> Cause | None:
        parts = zip(self.server, server, strict=True)
        cluster, timeline, table = (bool(old and new and old != new) for old, new in parts)
        if cluster or table:
            return "dump"
        if timeline:
            return "failover" if now - self.seen_at < LONGEST_FAILOVER else "recovery"
        return cast(Cause | None, self.mark)


class CatchUpResult(Struct, frozen=True):
    rail: str
    is_done: bool
    outcome: str


_STATE, _CATCH_UPS = Table("restore_watch", RestoreState, "number"), Table("catch_ups", CatchUpResult, "rail")


class RestoreQueries(Queries):
    """Every write names the number of its restore, so processes that notice the same restore record it once."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._withheld: set[str] = set()

    async def read(self, now: datetime) -> RestoreState:
        while not (rows := await self._select(_STATE, "")):
            first = "insert into restore_watch (only_row, seen_at) values (1, $1) on conflict do nothing"
            await self._database.execute(first, now)
        return rows[0]

    async def server(self) -> ServerIdentity:
        if not self._database.has_row_locks:
            return ServerIdentity()
        return ServerIdentity(*[await self._part(f"select {part}") for part in (_CLUSTER, _TIMELINE, TABLE_OID)])

    async def worker(self, home: str) -> ServerIdentity:
        """Citus runs a query about one home on its worker, functions included."""
        there = "select {}, count(*) from worker_beats where home = $1"
        return ServerIdentity(*[await self._part(there.format(part), home) for part in (_CLUSTER, _TIMELINE)])

    async def moving(self, now: datetime) -> str:
        """Return SQL for a copy of this ledger. Its new server is no sign of a restore, but any sign here stays."""
        signs = [state.sign_of_restore(await self.server(), now) for state in await self._select(_STATE, "")]
        mark = f"'{signs[0]}'" if any(signs) else "null"
        return f"update restore_watch set cluster = null, timeline = null, mark = {mark}"

    async def note_seen(self, state: RestoreState, server: ServerIdentity, at: datetime) -> None:
        known = ", ".join(f"{part} = coalesce(${n}, {part})" for n, part in enumerate(ServerIdentity._fields, 3))
        await self._update(state, f"seen_at = $2, {known}", at, *server)

    async def begin(
        self, state: RestoreState, server: ServerIdentity, cause: Cause, since: datetime, now: datetime
    ) -> bool:
        """Record a new restore. Return whether this process was the first to notice it."""
        rails = " ".join(await self.used_rails(since))
        changes = """number = number + 1, mark = null, is_told = false, is_over = false, cause = $2, since = $3,
            noticed_at = $4, seen_at = $4, rails = $5, cluster = $6, timeline = $7, table_oid = $8"""
        return await self._update(state, changes, cause, since, now, rails, *server)

    async def note_told(self, state: RestoreState) -> None:
        await self._update(state, "is_told = true")

    async def note_over(self, state: RestoreState) -> None:
        await self._update(state, "is_over = true")

    async def add_to_tally(self) -> None:
        await self._database.execute("update restore_watch set tally = tally + 1")

    async def tally(self) -> tuple[str, int]:
        """Return the ledger's id and its count of changes."""
        sql = "select id, coalesce((select tally from restore_watch), 0) from ledger_identity"
        [(ledger, count)] = await self._database.rows(sql)
        return ledger, count

    async def catch_ups(self, state: RestoreState) -> list[CatchUpResult]:
        return await self._select(_CATCH_UPS, "where restore = $1 order by rail", state.number)

    async def note_catch_up(self, state: RestoreState, catch_up: CatchUpResult) -> None:
        upsert = """
            insert into catch_ups values ($1, $2, $3, $4) on conflict (rail) do update
            set restore = $2, is_done = $3, outcome = $4
            where catch_ups.restore < $2 or (catch_ups.restore = $2 and not catch_ups.is_done)
        """
        await self._database.execute(upsert, catch_up.rail, state.number, catch_up.is_done, catch_up.outcome)

    async def unread(self, rail: str, since: datetime) -> None:
        sql = "update rail_marks set read_until = $2 where rail = $1 and read_until > $2"
        await self._database.execute(sql, rail, since)

    async def is_noted_as_lost(self, id: str) -> bool:
        return bool(await self._database.rows("select 1 from lost_records where id = $1", id))

    async def note_lost(self, state: RestoreState, rail: str, id: str) -> None:
        insert = "insert into lost_records values ($1, $2, $3) on conflict do nothing"
        await self._database.execute(insert, id, state.number, rail)

    async def lost(self, state: RestoreState) -> dict[str, int]:
        """Count, for each rail, the top-ups, refunds and payouts that it had and the ledger had lost."""
        sql = "select rail, count(*) from lost_records where restore = $1 group by rail"
        return dict(await self._database.rows(sql, state.number))

    async def lost_payouts(self, account: str, amount: int) -> list[str]:
        sql = """select id from payouts
            where account = $1 and amount = $2 and state <> 'canceled' and id in (select id from lost_records)"""
        return [id for (id,) in await self._database.rows(sql, account, amount)]

    async def doubt_consents(self) -> None:
        is_enabled = "cast(auto_refill ->> 'enabled' as text) in ('true', '1')"
        await self._database.execute(
            f"insert into doubted_consents select id from accounts where {is_enabled} on conflict do nothing"
        )

    async def doubted_consents(self) -> list[str]:
        [rows] = await self._database.snapshot(["select account from doubted_consents order by account"])
        return [account for (account,) in rows]

    async def is_doubted(self, account: str) -> bool:
        return bool(await self._database.rows("select 1 from doubted_consents where account = $1", account))

    async def trust_consent(self, account: str) -> None:
        await self._database.execute("delete from doubted_consents where account = $1", account)

    async def trust_all_consents(self) -> None:
        await self._database.execute("delete from doubted_consents")

    async def working_keys(self, made_by: datetime, now: datetime, after: str, limit: int) -> list[StoredKey]:
        works = "revoked_at is null and (expires_at is null or expires_at > $2)"
        clause = f"where created_at <= $1 and {works} and id > $3 order by id limit $4"
        return await self._select(KEYS, clause, made_by, now, after, limit)

    async def keys_among(self, ids: list[str]) -> list[StoredKey]:
        return await self._select(KEYS, f"where id in ({', '.join(f'${n + 1}' for n in range(len(ids)))})", *ids)

    async def used_rails(self, at: datetime) -> list[str]:
        """Return the rails on which money could still go out or be taken back at that time."""
        # A payment that was credited by hand may name a rail that was never set up, and so has never been read.
        was_set_up = "top_up is not null or rail in (select rail from rail_marks)"
        paid_by = f"select rail from payments where created_at > $1 and ({was_set_up})"
        payees = "select 'routable' from accounts where payee is not null"
        [rows] = await self._database.snapshot([f"{paid_by} union {payees} order by 1"], at - _REVERSIBLE_FOR)
        return [rail for (rail,) in rows]

    async def _update(self, state: RestoreState, changes: str, *parameters: object) -> bool:
        sql = f"update restore_watch set {changes} where number = $1"
        return bool(await self._database.execute(sql, state.number, *parameters))

    async def _part(self, sql: str, *parameters: object) -> str | None:
        if sql in self._withheld:
            return None
        try:
            part: str | None = (await self._database.rows(sql, *parameters))[0][0]
        except Unavailable as error:
            code = getattr(error.__cause__, "sqlstate", "")
            if code == _NO_SUCH_TABLE or not code.startswith(_NOT_OFFERED):
                raise
            self._withheld.add(sql)
            return None
        return part
