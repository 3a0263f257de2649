"""A ledger's machinery in this process: its database, its engine and its background work."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from tillbook.access.keyring import Keyring
from tillbook.access.records.keys import Key
from tillbook.access.revocations import RevokedList
from tillbook.backends.backend import Backend
from tillbook.backends.refusals import MAY_GIVE_WAY, make_way
from tillbook.backends.schedule import Schedule
from tillbook.backends.spool.places import Choice, address_of, state_folder
from tillbook.backends.staging import safe_for_staging
from tillbook.config import Config
from tillbook.config.pricing import file_of
from tillbook.core.batches.batch import Batch
from tillbook.core.batches.cache import Cache
from tillbook.core.calls.arguments import NewCall
from tillbook.core.calls.operations.settling import Settle
from tillbook.core.calls.queries.proxied import is_tillbooks
from tillbook.core.calls.records.calls import Charge, Hold, hold_id_of
from tillbook.core.calls.rollups.summing import sum_neglected, sum_own
from tillbook.core.changes.records import CHANGES
from tillbook.core.changes.rules import change_of, is_change
from tillbook.core.earnings.jobs.setbacks import Setbacks
from tillbook.core.outbox.queries import Outbox
from tillbook.db.clock import Clock
from tillbook.db.connect import database_at
from tillbook.db.database import NoRoom, Writer
from tillbook.db.forks import abandon
from tillbook.db.identity import identity, is_staging
from tillbook.db.lanes import CALLS, read_for
from tillbook.db.records import id_stem
from tillbook.db.time_zone import TimeZone
from tillbook.db.urls import sqlite_path
from tillbook.engine import Command, CommandById, Operation, Result, Services
from tillbook.engine.by_worker import EngineByWorker
from tillbook.engine.jobs import Job
from tillbook.engine.queue import CommandQueue
from tillbook.engine.reads import Task, Unqueued
from tillbook.errors import InvalidRequest, Outage, Refusal, Unavailable
from tillbook.leases.jobs import Recaller
from tillbook.leases.operations import OpenLease
from tillbook.outside import connections_kept
from tillbook.payments.queries import PaymentQueries
from tillbook.payments.rails.registry import Rails
from tillbook.payments.restores.catching_up import Restores
from tillbook.prices.jobs.start import open_prices
from tillbook.pricing.book import PriceBook
from tillbook.upkeep.model_names import mend_data


class Embedded(Backend):
    def __init__(
        self,
        url: str,
        config: Config,
        clock: Callable[[], datetime] | None = None,
        background: bool = True,
        spool: Choice = False,
        *,
        store_prices: bool = True,
    ) -> None:
        self.config = config
        self.rails = Rails(config)
        self.database = database_at(url)
        self.clock = Clock(self.database, super().now if clock else None)
        self.zone = TimeZone(self.database, config.timezone)
        self.queries = PaymentQueries(self.database)
        self.pricing_file = file_of(config.pricing) if config.pricing else None
        self._stores_prices = store_prices
        self._is_prepared = False
        self.jobs_at_providers: list[Job] = []
        """The jobs that a server or a worker adds for the proxy."""
        self._running: Services | None = None
        self._connections = AsyncExitStack()
        is_in_memory = url.removeprefix("sqlite:///") == ":memory:"
        self._revoked_file = None if is_in_memory else _list_of_revoked_keys(url)
        super().__init__(url, clock, background, False if is_in_memory and spool is True else spool, config.leases)
        if self.spool and config.providers:
            self.spool.writes_first = True
        self.room.watch(self.database, sqlite_path(url), self._announce_full_disk)

    def now(self) -> datetime:
        return self.clock()

    async def authenticate(self, secret: str) -> Key:
        """Return the key or token that a secret belongs to, as of half a second ago."""
        if self._is_closed or self._loop is None:
            await self.open()
        return await self.services[Keyring].find(secret)

    async def prices(self) -> PriceBook:
        return await self.services.prices()

    def after_fork_in_child(self) -> None:
        abandon(self._running, self._connections)
        self._running, self._connections = None, AsyncExitStack()
        super().after_fork_in_child()

    async def _connect(self) -> list[Job]:
        if self._is_prepared:
            services = self._make_services()
        else:
            try:
                self.now()  # A given clock that is unusable is refused before any file is made.
                await self.database.migrate(mend_data)
                await self.clock.read()
                await self.zone.open(replaces=self._stores_prices)
                if is_staging((await identity(self.database)).id):
                    self.config = safe_for_staging(self.config, self.rails)
                    self.rails = Rails(self.config)
                services = self._make_services()
                self._meet(await self._identify())
                services.known_prices = await open_prices(services, self.pricing_file, stores=self._stores_prices)
                await services[Restores].open()
                await sum_neglected(self.database, self.now(), self.zone())
            except BaseException:
                await self.database.close()
                raise
            self._is_prepared = True
        self._running = services
        await self._connections.enter_async_context(connections_kept())
        services[Schedule].add(self.jobs_at_providers)
        return services[Schedule].jobs

    def _make_services(self) -> Services:
        self._caches: list[Cache] = []
        cluster = self.database.cluster
        engine = EngineByWorker(cluster, self._new_queue) if cluster else self._new_queue(self.database)
        self.services = services = Services(self.config, self.database, self.clock, engine, self.zone)
        services.pricing_file, services.submit = self.pricing_file, self._submit
        services.provide(self.rails)
        services.provide(RevokedList(self._revoked_file))
        services.provide(Schedule(services))  # Making the jobs also tells each service of the others.
        return services

    def _new_queue(self, writer: Writer) -> CommandQueue:
        cluster = self.database.cluster
        self._caches.append(cache := Cache(self.zone, cluster.tag_of if cluster else None))
        return CommandQueue(writer, self.clock, partial(Batch, cache=cache))

    async def _identify(self) -> str:
        own = await identity(self.database)
        self.rails.stamp_with(own.stamp_key)
        return own.id

    async def _disconnect(self) -> None:
        if self._running:
            for rail in self.rails.incoming.values():
                await rail.finish()
            await self.services[Schedule].settles.finish()
            await self.services.engine.finish()
            if not self._wants_background:
                rows = sum(cache.unsummed_rows for cache in self._caches)
                await sum_own(self.database, self.now(), self.zone(), rows)
        await self._connections.aclose()
        await self.database.close()

    async def _run(self, operation: Operation[Any]) -> Any:
        """Run an operation. A step of a call goes straight to the queue, so its `perform` is never asked."""
        try:
            if not (operation.spec.for_calls and isinstance(operation, Command)):
                return await read_for(_reader_of(operation), self._perform(operation))
            if getattr(operation, "key", None) and isinstance(operation, NewCall):
                await self.services[Keyring].present(operation)
            elif not operation.account:
                await read_for(CALLS, self._find_account(operation))
            if isinstance(operation, Settle) and operation.proxy_id and is_tillbooks(operation.proxy_id):
                operation = await read_for(CALLS, operation.unless_proxied(self.services))
            if type(operation) is OpenLease:
                operation = await read_for(CALLS, self.services[Recaller].unless_recalled(operation))
            try:
                return await self.services.engine.submit(operation)
            except MAY_GIVE_WAY as refusal:
                if not operation.asks_for_room:
                    raise
                return await make_way(self.services, operation, refusal)
        except NoRoom as failure:
            self.room.note(failure)
            raise

    async def _find_account(self, command: Command[Any]) -> None:
        if isinstance(command, NewCall) and command.key:
            await self.services[Keyring].present(command)
        elif not command.account and isinstance(command, CommandById):
            command.account = await command.find_account(self.services)

    async def _perform(self, operation: Operation[Any]) -> Any:
        services = self.services
        if isinstance(operation, Command):
            await self._find_account(operation)
            if operation.sends_cash:
                await services[Setbacks].clear_the_way()
        else:
            assert isinstance(operation, Unqueued)
            await self.clock.check()
        try:
            result = await operation.perform(services)
        except Outage as outage:
            raise Unavailable(f"{outage} Retry shortly.") from None
        except Refusal as refusal:
            raise InvalidRequest(str(refusal)) from None
        if operation.spec.is_logged and isinstance(operation, Task):
            await self.log_change(operation, result)
        return result

    async def log_change(self, task: Task[Any], result: object) -> None:
        """Write a task's line of the change log. A command's is written by its own commit."""
        if is_change(task, result):
            id = f"log_{id_stem(now := self.now())}{secrets.token_hex(6)}"
            await self.database.insert(CHANGES, change_of(task, result, id, now))

    def _submit(self, command: Command[Result]) -> Awaitable[Result]:
        if command.recalls_leases:
            return self.services[Recaller].submit_and_recall(command)
        return self.services.engine.submit(command)

    async def _announce_full_disk(self, message: str) -> None:
        await Outbox(self.database).alert(now := self.now(), "disk.full", message, once=f"{now:%F %H}")

    async def _find_call(self, id: str, field: str) -> Hold | Charge:
        known = self._holds.get(hold_id_of(id)) if id.startswith("chg_") else None
        return known or await self.queries.call(id, field)


def _reader_of(operation: Operation[Any]) -> object:
    caller: Key | None = getattr(operation, "caller", None)
    return CALLS if operation.spec.for_calls else getattr(operation, "account", None) or (caller and caller.account)


def _list_of_revoked_keys(url: str) -> Path | None:
    if path := sqlite_path(url):
        return path.with_name(f"{path.name}.revoked")
    folder = state_folder()
    return folder and folder / "revoked" / address_of(url)
