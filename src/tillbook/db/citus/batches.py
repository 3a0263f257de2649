"""Committing a batch on Citus: under its accounts' locks, or in one call that runs on their worker."""

from __future__ import annotations

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import asyncpg
import msgspec

from tillbook.core.accounts.records import ACCOUNTS
from tillbook.db.citus import facts, locks, setbacks, steps, views
from tillbook.db.citus.layout import EVERYWHERE
from tillbook.db.citus.outages import Work
from tillbook.db.citus.reach import owners_in
from tillbook.db.citus.steps import Step
from tillbook.db.columns import to_json
from tillbook.db.database import STALE, WORKER_DOWN, Assumptions, BatchWork, PartlyDown, Retry
from tillbook.db.postgres.batches import did_commit
from tillbook.db.postgres.failures import FAILURES, SILENCE, classified, describe, may_pass
from tillbook.db.postgres.pool import Seat
from tillbook.db.records import SERVICE
from tillbook.db.table import Changes, Found, Need

BRIEF = "0.25s"
"""A short wait for a lock."""

_read_rows = msgspec.json.Decoder(list[tuple[int, msgspec.Raw]]).decode


class Site(NamedTuple):
    """The worker that a batch is meant for."""

    home: str
    has: Callable[[str], bool]
    """The function says whether the worker has an account or a home."""
    patience: str
    """How long a statement waits for a lock."""
    work: Work
    need: Callable[[Iterable[str] | None], None]
    """The function is told of the accounts whose workers the batch is about to use, or `None` for all."""
    heed_warning: Callable[..., None]
    homes: Sequence[str]
    """The homes of all workers."""


async def write_if(seat: Seat, site: Site, assumed: Assumptions, changes: Changes) -> bool:
    """Commit in one call, outside a transaction, which Citus passes to the worker whole."""
    checks, writes = [*steps.checking(assumed)], [*steps.writing(changes, site.home)]
    is_local = all(step.statement.is_everywhere if step.owner is None else site.has(step.owner) for step in checks)
    if not (is_local and all(step.owner is not None and site.has(step.owner) for step in writes)):
        return False
    is_sent = False
    try:
        async with asyncio.timeout(SILENCE):
            connection = await seat.connect()
            seat.batches += 1
            noting = steps.noting(seat.name, seat.batches, site.home)
            arguments = arguments_of(site.home, [*checks, noting, *writes], site.patience)
            is_sent = True
            return await connection.fetchval("select tillbook_run_on_worker($1, $2, $3, $4)", *arguments) is not None
    except FAILURES as error:
        # The coordinator's own session outlives a worker's, so losing a worker does not show that nothing was stored.
        is_undone = not (may_pass(error) or isinstance(error, asyncpg.InternalServerError))
        if await _was_stored(seat, site, is_in_doubt=is_sent and not is_undone):
            return True
        raise classified(error) from error


async def transact(seat: Seat, site: Site, batch: BatchWork, wait: bool) -> PartlyDown | None:
    """Return the refusal if the batch needs a worker that is known to be down. Raising it would cost the connection."""
    transaction, is_committing = None, False
    try:
        async with asyncio.timeout(SILENCE) as site.work.limit:
            connection = await seat.connect()
            connection.add_log_listener(site.heed_warning)
            transaction = _Transaction(connection, site, batch)
            try:
                if not await transaction.lock(seat.begin, wait):
                    await connection.execute("rollback")
                    return None
                await transaction.load()
                seat.batches += 1
                is_committing = await transaction.write(steps.noting(seat.name, seat.batches, site.home))
            except PartlyDown as refusal:
                await connection.execute("rollback")
                return refusal
            await connection.execute("commit" if is_committing else "rollback")
    except Exception as error:
        if await _was_stored(seat, site, is_in_doubt=is_committing):
            return None
        if site.work.is_hopeless:
            raise PartlyDown(WORKER_DOWN) from error
        if transaction and transaction.needs_other_workers and isinstance(error, asyncpg.ConnectionFailureError):
            raise PartlyDown(f"A worker of the database failed: {describe(error)}. Retry shortly.") from error
        if isinstance(error, FAILURES):
            raise classified(error) from error
        raise
    if not is_committing:
        raise Retry(STALE)
    return None


async def _was_stored(seat: Seat, site: Site, *, is_in_doubt: bool) -> bool:
    """Say whether a batch that has met an error was stored all the same."""

    async def probe(connection: asyncpg.Connection, writer: str, batch: int) -> bool:
        # As a step, it is as durable as a batch, whatever the worker's own settings are.
        patience = BRIEF if site.work.is_hopeless else site.patience
        arguments = arguments_of(site.home, [steps.probing(writer, batch, site.home)], patience)
        answer = await connection.fetchval("select tillbook_run_for_account($1, $2, $3, $4)", *arguments)
        [(_, has_committed)] = msgspec.json.decode(answer, type=list[tuple[int, bool]])
        return has_committed

    try:
        return is_in_doubt and await did_commit(seat, probe, lambda: site.work.is_hopeless)
    finally:
        seat.name = secrets.token_hex(12)  # The old name's row may stay locked for as long as another node is down.


class _Transaction:
    """A batch under its locks. Inside a transaction, Citus passes on one account's steps at a time."""

    def __init__(self, connection: asyncpg.Connection, site: Site, batch: BatchWork) -> None:
        self._connection, self._site, self._batch = connection, site, batch
        self.needs_other_workers = False

    async def lock(self, begin: str, wait: bool) -> bool:
        """Lock the batch's accounts, and say whether any of them can be worked on."""
        batch = self._batch
        # A new budget counts earlier calls, and may wait to lock everything, so it is left to a side connection.
        busy = set() if wait or batch.budget_owner is None else {batch.budget_owner}
        read = steps.LOCK_ACCOUNT[wait] if batch.takes_locks else steps.READ_ACCOUNT
        if not (wanted := [id for id in batch.accounts if id not in busy]):
            await self._connection.execute(begin)
            return False
        asked = [Step(id, "find", statement, (id,)) for id in wanted for statement in (read, steps.ACCOUNT_EXISTS)]
        asked.append(Step(wanted[-1], "find", steps.READ_FACTS, (None,)))
        lock = locks.TO_LOCK_ACCOUNTS
        if wait and batch.locks_everything:
            self._need(None)  # Or all accounts would wait with it for a worker that is down.
            lock = locks.EVERYTHING
        try:
            await self._connection.execute(begin + lock if batch.takes_locks else begin)
            *found, [shared_facts] = await self._find(asked)
        except asyncpg.LockNotAvailableError:
            return False
        busy.update(id for id, rows, exists in zip(wanted, found[::2], found[1::2], strict=True) if exists and not rows)
        locked = [steps.record_of(ACCOUNTS, row) for rows in found[::2] for row in rows]
        batch.open(locked, steps.decoder(*facts.TYPES.values()).decode(shared_facts), busy)
        return len(busy) < len(batch.accounts)

    async def load(self) -> None:
        while needs := self._batch.needs():
            # Every process takes its locks in this order.
            lookups = sorted(needs, key=lambda lookup: (lookup.table.name, lookup.condition, lookup.top))
            if setbacks.LOOKUPS.intersection(lookups):
                self._need(None)
                await setbacks.freeze(self._connection)
            for lookup in lookups:
                if lookup.first:
                    self._need(None)
                    # Batches queue on the coordinator, because only there do the look-up's own time limits apply.
                    limits, _, lock = lookup.first.rpartition(";")
                    # The rules may yet store a setback, and its lock comes first.
                    in_order = locks.TO_STORE_SETBACKS + locks.TO_SEE_ALL_NODES
                    await self._connection.execute(f"{limits}; {in_order} {lock}")
                    await self._check_commits_are_whole()
            asked = await self._worth_asking([(lookup, key) for lookup in lookups for key in needs[lookup]])
            found: Found = []
            for need, rows in zip(asked, await self._find([steps.finding(*need) for need in asked]), strict=True):
                found += ((need, steps.record_of(need[0].table, row)) for row in rows)
            self._batch.load(found)

    async def write(self, noting: Step) -> bool:
        """Run the rules and write their changes. Return `False` if something from the cache has changed."""
        batch, site = self._batch, self._site
        changes = batch.run()
        writes, follow_ups = [noting, *steps.writing(changes, site.home)], batch.follow_ups()
        if setbacks.are_stored_by(changes):
            await self._connection.execute(locks.TO_STORE_SETBACKS)
            writes += setbacks.marking(changes)
        tables = {table.name for table, _ in changes}
        if tables.intersection(EVERYWHERE):
            self._need(None)
        for statement, parameters in follow_ups:
            self._need(owners_in(statement, parameters))
        # The service's tallies are read apart from the holds that they count, so they too change under that lock.
        is_on_one_node = all(step.owner and site.has(step.owner) for step in writes)
        if follow_ups or not (is_on_one_node and batch.has_only_calls):
            await self._connection.execute(locks.TO_SPAN_NODES)
        if await self._run([*steps.checking(batch.assumed), *writes]) is None:
            return False
        for statement, parameters in follow_ups:
            await self._connection.execute(steps.routed(statement), *parameters)
        has_services = SERVICE in batch.accounts and (follow_ups or tables & {"budgets", "rate_limits"})
        if has_services or tables.intersection(facts.SOURCES):
            self._need(None)
            await facts.refresh(self._connection)
        return True

    async def _check_commits_are_whole(self) -> None:
        """Refuse to add up all accounts' calls while a crash keeps a part of one from being seen."""
        if not await views.are_commits_whole(self._connection, self._site.homes):
            self._site.heed_warning()
            raise PartlyDown("A worker of the database has yet to finish a commit. Retry shortly.")

    def _need(self, owners: Iterable[str] | None) -> None:
        others = None if owners is None else [owner for owner in owners if not self._site.has(owner)]
        self.needs_other_workers |= others != []
        self._site.need(others)

    async def _worth_asking(self, needs: list[Need]) -> list[Need]:
        if not (doubtful := [need for need in needs if need[0].only_if]):
            return needs
        found = await self._find([steps.sounding(*need) for need in doubtful])
        hopeless = {need for need, rows in zip(doubtful, found, strict=True) if not rows}
        return [need for need in needs if need not in hopeless]

    async def _find(self, finds: Sequence[Step]) -> list[list[msgspec.Raw]]:
        found = await self._run(finds)
        assert found is not None
        return found

    async def _run(self, all_steps: Sequence[Step]) -> list[list[msgspec.Raw]] | None:
        """Return the rows that each step has found, or `None` if a check has failed."""
        places: dict[str | None, list[int]] = defaultdict(list)
        for place, step in enumerate(all_steps):
            places[step.owner].append(place)
        own = set(self._batch.accounts)
        # What other batches write too comes last, and in one order, so that it is locked briefly and cannot deadlock.
        owners = sorted((owner for owner in places if owner is not None), key=lambda owner: (owner not in own, owner))
        self._need(owners)
        patience = self._site.patience
        calls = [arguments_of(owner, (all_steps[place] for place in places[owner]), patience) for owner in owners]
        answers = await self._call("tillbook_run_for_account", calls)
        if here := places.get(None):
            if any(all_steps[place].statement.is_on_workers for place in here):
                self._need(None)
            call = arguments_of(SERVICE, (all_steps[place] for place in here), patience)
            answers += await self._call("tillbook_run_here", [call])
        found: list[list[msgspec.Raw]] = [[] for _ in all_steps]
        for owner, answer in zip([*owners, None], answers, strict=False):
            if answer is None:
                return None
            for number, row in _read_rows(answer):
                found[places[owner][number]].append(row)
        return found

    async def _call(self, function: str, calls: list[tuple[str, ...]]) -> list[str | None]:
        rows = await self._connection.fetchmany(f"select {function}($1, $2, $3, $4)", calls) if calls else ()
        return [row[0] for row in rows]


def arguments_of(owner: str, some_steps: Iterable[Step], patience: str) -> tuple[str, ...]:
    statements: dict[str, str] = {}
    rows: list[tuple[Any, ...]] = []
    for _, kind, statement, arguments in some_steps:
        statements[statement.name] = statement.sql
        rows.append((kind, statement.name, *arguments))
    return owner, to_json(statements), to_json(rows), patience
