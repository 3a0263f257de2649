"""Storing price books. A change of prices or settings is a new book; the highest number is current."""

from collections.abc import Callable
from datetime import datetime

import msgspec

from tillbook.pricing.book import PriceBook, Settings
from tillbook.pricing.models import Provider
from tillbook.store.database import Database
from tillbook.store.tables import PRICE_BOOKS, Table

Catalog = tuple[str, dict[str, Provider]]
"""Where list prices come from, and the prices."""


class _Number(msgspec.Struct):
    number: int


_NUMBERS = Table(PRICE_BOOKS.name, _Number, "number")


async def current(database: Database, known: PriceBook | None = None) -> PriceBook | None:
    """A book is large, so it is read only if it is newer than the one known."""
    newer = await database.select(
        PRICE_BOOKS, "where number > $1 order by number desc limit 1", known.number if known else 0
    )
    return newer[0] if newer else known


async def exists(database: Database) -> bool:
    return bool(await database.select(_NUMBERS, "limit 1"))


async def revise(
    database: Database,
    now: datetime,
    catalog: Callable[[], Catalog],
    *,
    settings: Settings | None = None,
    new_catalog: bool = False,
) -> tuple[PriceBook, bool]:
    """Store a book with these settings, or the catalog's prices, unless that changes nothing.

    Answers with the current book, and whether it is new.
    """
    while True:
        stored = await current(database)
        source, providers = (stored.source, stored.providers) if stored and not new_catalog else catalog()
        wanted = settings or (stored.settings if stored else Settings())
        if stored and stored.settings == wanted and _same(stored.providers, providers):
            return stored, False
        book = PriceBook(stored.number + 1 if stored else 1, now, source, wanted, providers)
        if await database.insert(PRICE_BOOKS, book):
            return book, True


def _same(one: dict[str, Provider], other: dict[str, Provider]) -> bool:
    return one is other or msgspec.json.encode(one) == msgspec.json.encode(other)
