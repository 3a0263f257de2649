"""A ledger's machinery in this process: its database, its engine and its background work."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, cast, get_args

from msgspec.structs import replace

from tillbook.access.keyring import Keyring, hash_of, new_secret
from tillbook.access.records.keys import Key
from tillbook.backends.arguments import Requested
from tillbook.backends.backend import Backend, Placed, no_call
from tillbook.backends.reads import GetBudget, Read
from tillbook.backends.schedule import Job, Schedule
from tillbook.backends.spool.places import Choice, address_of, state_folder
from tillbook.config import Config
from tillbook.config.pricing import file_of
from tillbook.core import admin_commands as admin
from tillbook.core.accounts.jobs import catch_up_accounts
from tillbook.core.accounts.records import AccountState
from tillbook.core.budgets.drafts import count_ahead
from tillbook.core.calls.records.calls import Hold, hold_id_of
from tillbook.creators import commands as earning_commands
from tillbook.creators.records import Listing
from tillbook.db.clock import Clock
from tillbook.db.database import database_at, sqlite_path
from tillbook.db.forks import abandon
from tillbook.db.identity import identity
from tillbook.db.lanes import CALLS, for_calls, read_for
from tillbook.engine import commands, price_books
from tillbook.engine.commands import CatchUp, Command, Operation, Result
from tillbook.engine.queue import Engine
from tillbook.errors import BudgetExceeded, InvalidRequest, NotFound, Throttled, UnknownModel
from tillbook.leases import commands as lease_commands
from tillbook.leases.commands import HoldFromLease
from tillbook.leases.recalling import Recaller
from tillbook.payments.commands import EndAutoRefill, ForgetCard
from tillbook.payments.desk import DeskCommand, PaymentDesk
from tillbook.payments.queries import PaymentQueries
from tillbook.payments.rails.registry import Rails
from tillbook.prices.jobs.start import PriceStart
from tillbook.pricing.book import PriceBook
from tillbook.reconcile.commands import Alert

_AT_THE_DESK = frozenset(get_args(DeskCommand))
_PARTS_OF_A_CALL = (
    commands.LabelledCommand,
    commands.Settle,
    commands.Heartbeat,
    commands.Release,
    lease_commands.HoldFromLease,
)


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
        self.queries = PaymentQueries(self.database)
        self.pricing_file = file_of(config.pricing) if config.pricing else None
        self._stores_prices = store_prices
        self._prices: PriceBook | None = None
        self._is_prepared = False
        self._running: tuple[Engine, Schedule, Keyring] | None = None
        is_in_memory = url.removeprefix("sqlite:///") == ":memory:"
        self._revoked_file = None if is_in_memory else _list_of_revoked_keys(url)
        super().__init__(url, clock, background, False if is_in_memory and spool is True else spool, config.leases)
        if self.spool and config.providers:
            self.spool.writes_first = True
        self.room.watch(self.database, sqlite_path(url), self._announce_full_disk)

    def now(self) -> datetime:
        return self.clock()

    async def authenticate(self, secret: str) -> Key:
        """The key or token that a secret belongs to, as of half a second ago."""
        await self.open()
        return await self._keyring.find(secret, self.now())

    async def account(self, id: str) -> AccountState:
        """As of now: whatever has fallen due is booked first."""
        account = await self.queries.account(id)
        if account.is_due(self.now()):
            await self._engine.submit(CatchUp(account=id))
            return await self.queries.account(id)
        return account

    async def hold(self, id: str) -> Hold:
        """As of now."""
        hold = await self.queries.hold(id)
        if hold.can_expire and hold.expires_at <= self.now():
            await self.account(hold.account)
            return await self.queries.hold(id)
        return hold

    async def catch_up_all(self) -> bool:
        """Whether anything was due."""
        return await catch_up_accounts(self._engine, self.queries, self.clock.sure_until() or self.now())

    @for_calls
    async def prices(self) -> PriceBook:
        self._prices = await price_books.current(self.database, self._prices)
        assert self._prices
        return self._prices

    async def run_due(self) -> None:
        await self._schedule.run_due()

    def after_fork_in_child(self) -> None:
        abandon(self._running)
        self._running = None
        super().after_fork_in_child()

    async def _connect(self) -> list[Job]:
        self._engine = Engine(self.database, self.clock)
        self._schedule = Schedule(self.database, self._engine, self.clock, self.config, self.rails, self._revoked_file)
        self.restores = self._schedule.restores
        self.cashier, self._desk = self._schedule.cashier, PaymentDesk(self._schedule)
        self.bookkeeper, self.rail_reconciler = self._schedule.bookkeeper, self._schedule.rail_reconciler
        self._recaller = Recaller(self.database, self._engine, self.now)
        self._keyring = Keyring(self.queries)
        if not self._is_prepared:
            try:
                self.now()  # A given clock that is unusable is refused before any file is made.
                await self.database.migrate()
                await self.clock.read()
                self._meet(await self._identify())
                start = PriceStart(self.database, self.bookkeeper.prices, self.now)
                self._prices = await start.open(self.pricing_file, stores=self._stores_prices)
                await self.restores.open()
            except BaseException:
                await self.database.close()
                raise
            self._is_prepared = True
        self._running = self._engine, self._schedule, self._keyring
        return self._schedule.jobs

    async def _identify(self) -> str:
        own = await identity(self.database)
        self.rails.stamp_with(own.stamp_key)
        return own.id

    async def _disconnect(self) -> None:
        if self._running:
            for rail in self.rails.incoming.values():
                await rail.finish()
            await self._schedule.settles.finish()
            await self._engine.finish()
        await self.database.close()

    async def _run(self, operation: Operation[Any]) -> Any:
        if isinstance(operation, _PARTS_OF_A_CALL):
            return await read_for(CALLS, self._perform(operation))
        caller: Key | None = getattr(operation, "caller", None)
        account = getattr(operation, "account", None) or (caller and caller.account)
        return await read_for(account, self._perform(operation))

    async def _perform(self, operation: Operation[Any]) -> Any:
        if isinstance(operation, Read):
            await self.clock.check()
            return await operation.answer(self)
        assert isinstance(operation, Command)
        if isinstance(operation, commands.NewCall):
            if operation.key:
                await self._keyring.present(operation, self.now())
            return await self._admit(operation)
        if type(operation) in _AT_THE_DESK:
            return await self._desk.run(cast(DeskCommand, operation))
        if not operation.account and isinstance(operation, commands.CommandById):
            operation.account = await self._owner(operation)
        if isinstance(operation, HoldFromLease) or (isinstance(operation, commands.Heartbeat) and operation.grow_to):
            return await self._recaller.submit(operation)
        if isinstance(operation, commands.ResolveReview) and operation.book:
            review = await self.queries.review(operation.review_id)
            if review.proposal and review.account == operation.account:
                return await self.bookkeeper.approve(review, operation)
        if isinstance(operation, admin.NewSecret) and not operation.secret_hash:
            secret = new_secret("tbk" if operation.account else "tbt")
            key = await self._engine.submit(replace(operation, secret_hash=hash_of(secret)))
            return key if key.replayed else replace(key, secret=secret)
        if isinstance(operation, admin.SetBudget):
            await count_ahead(self.database, self._engine, operation, self.now())
        result = await self._engine.submit(operation)
        match operation:
            case admin.RevokeKey():
                self._keyring.forget()
                await self.restores.revocations.keep(operation.id)
            case EndAutoRefill() | ForgetCard():
                await self.restores.count_a_change()
            case admin.SetBudget():
                with suppress(NotFound):
                    return replace(await GetBudget(id=operation.id).answer(self), replayed=result.replayed)
        return result

    async def _admit(self, command: Command[Result]) -> Result:
        try:
            return await self._recaller.submit(command)
        except (BudgetExceeded, Throttled) as refusal:
            # Other accounts' holds count in the service's budgets, and those past their time must not decide.
            if refusal.account is None and await self.catch_up_all():
                return await self._recaller.submit(command)
            raise

    async def _announce_full_disk(self, message: str) -> None:
        await self._engine.submit(Alert(type="disk.full", message=message, once=f"{self.now():%F %H}"))

    async def _owner(self, command: Command[Any]) -> str:
        match command:
            case commands.Settle() | commands.Heartbeat() | commands.Release():
                return (await self._find_call(command.hold_id, "hold_id")).account
            case commands.Refund() | commands.Correct():
                return (await self._find_call(command.charge_id, "charge_id")).account
            case commands.ResolveReview():
                return (await self.queries.review(command.review_id)).account
            case admin.DeleteBudget():
                return (await self.queries.budget(command.id)).account
            case earning_commands.EndListing():
                command.id = (listing := await self._listing(command.id)).id
                return listing.owner
            case admin.RevokeKey():
                return (await self.queries.key(command.id)).account
        assert isinstance(command, admin.MessageCommand)
        return (await self.queries.message(command.id)).account

    async def _listing(self, id: str) -> Listing:
        """A model is listed in the catalog's spelling, and found by any other."""
        with suppress(NotFound):
            return await self.queries.listing(id)
        with suppress(InvalidRequest, UnknownModel):
            id = (await self.prices()).models.named(id).name
        return await self.queries.listing(id)

    @for_calls
    async def _find_call(self, id: str, field: str) -> Placed:
        if id.startswith(("hold_", "chg_")):
            if placed := self._placed.get(hold_id_of(id)):
                return placed
            for find in (self.queries.hold, self.queries.charge):
                with suppress(NotFound):
                    call = await find(hold_id_of(id))
                    return Placed(call.account, Requested.of(call))
        raise no_call(id, field)


def _list_of_revoked_keys(url: str) -> Path | None:
    if path := sqlite_path(url):
        return path.with_name(f"{path.name}.revoked")
    folder = state_folder()
    return folder and folder / "revoked" / address_of(url)
