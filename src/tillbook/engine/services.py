"""What an operation or a job can use in a ledger that has its own database."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any, TypeVar, cast

from tillbook.config import Config
from tillbook.db.clock import Clock
from tillbook.db.database import Database
from tillbook.db.lanes import for_calls
from tillbook.db.time_zone import TimeZone
from tillbook.engine import price_books
from tillbook.engine.queries import Queries
from tillbook.engine.queue import Engine
from tillbook.prices.records.files import PricingFile
from tillbook.pricing.book import PriceBook

T = TypeVar("T")


class Services:
    """The parts of one open ledger. A domain's own service is made on first use, as in `services[FactRouter]`."""

    def __init__(self, config: Config, database: Database, clock: Clock, engine: Engine, zone: TimeZone) -> None:
        self.config, self.database, self.clock, self.engine = config, database, clock, engine
        self.zone = zone
        self.queries = Queries(database)
        self.submit: Callable[[Any], Awaitable[Any]] = engine.submit
        """Queue a command. One that recalls leases is answered once they are back."""
        self.pricing_file: PricingFile | None = None
        self.known_prices: PriceBook | None = None
        self._made: dict[object, Any] = {}

    def now(self) -> datetime:
        return self.clock()

    def sure_time(self) -> datetime:
        """Return the latest time that has surely come. It is before now while the clock may be wrong."""
        return self.clock.sure_until() or self.now()

    def __getitem__(self, kind: Callable[..., T]) -> T:
        if kind not in self._made:
            self._made[kind] = kind(self)
        return cast(T, self._made[kind])

    def provide(self, service: object) -> None:
        """Add a service that needs more than these parts to be made."""
        self._made[type(service)] = service

    @for_calls
    async def prices(self) -> PriceBook:
        """Return the price book that is in force."""
        self.known_prices = await price_books.current(self.database, self.known_prices)
        assert self.known_prices
        return self.known_prices
