"""Storing the prices that are new in a process's release and in its configuration, when the process starts."""

import logging

from msgspec.structs import replace

from tillbook.db.database import Database
from tillbook.db.records import digest
from tillbook.engine import Services, price_books
from tillbook.engine.price_books import NEW_CORRECTIONS, NEW_SETTINGS, Cause
from tillbook.errors import InvalidRequest, UnknownModel
from tillbook.prices.jobs.updates import PriceUpdates
from tillbook.prices.records.files import PricingFile
from tillbook.prices.rules.changes import settings_changes
from tillbook.prices.rules.edits import with_news, with_whole_file
from tillbook.pricing.book import PriceBook, Settings
from tillbook.providers import catalog, corrections

_NAMED_IN_A_WARNING = 5

log = logging.getLogger("tillbook.prices")


async def open_prices(services: Services, file: PricingFile | None, *, stores: bool) -> PriceBook:
    """Return the price book in force. A new ledger gets its first book even if `stores` is false."""
    database, clock = services.database, services.clock
    if (book := await price_books.current(database)) is None:
        source, providers = catalog.installed()
        first = checked(PriceBook(0, clock(), source, file.settings if file else Settings(), providers))
        cause = Cause(file=file, corrections=digest(corrections.shipped()))
        book = await price_books.store_next(database, clock(), first, cause) or await price_books.read(database)
    while stores and (news := await _corrections(database, book, file) or await _settings(database, book, file)):
        if stored := await price_books.store_next(database, clock(), *news):
            await services[PriceUpdates].close_decided(book, stored)
        book = stored or await price_books.read(database)
    if file and (unapplied := await not_in_force(database, book, file.settings)):
        more = len(unapplied) - _NAMED_IN_A_WARNING
        log.warning(
            "The configuration's [pricing] is not what is in force. `tillbook prices apply` would change: %s.",
            "; ".join(unapplied[:_NAMED_IN_A_WARNING]) + (f"; and {more:,} more" if more > 0 else ""),
        )
    return book


async def _corrections(database: Database, book: PriceBook, file: PricingFile | None) -> tuple[PriceBook, Cause] | None:
    """Draft a book with this release's corrections, unless they were stored once and have been replaced."""
    if (providers := corrections.attached(book.providers)) == book.providers:
        return None
    ours, taken = digest(corrections.shipped()), await price_books.corrections_taken(database)
    if ours in taken and ours != taken[-1]:  # Dates alone cannot tell all releases apart.
        return None
    # Format 1 kept no file's origin, so the upgrade's book notes it. An edit back to earlier content needs it.
    if file and (await price_books.files_taken(database))[-1:] != [PricingFile(file.settings)]:
        file = None
    return replace(book, source=NEW_CORRECTIONS, providers=providers), Cause(corrections=ours, file=file)


async def _settings(database: Database, book: PriceBook, file: PricingFile | None) -> tuple[PriceBook, Cause] | None:
    """Draft a book for a new file, even if nothing changes. Otherwise the file would undo a later decision."""
    if file is None or not file.is_news(taken := await price_books.files_taken(database)):
        return None
    return checked(replace(book, source=NEW_SETTINGS, settings=with_news(book, file, taken))), Cause(file=file)


async def under_file(database: Database, book: PriceBook, file: Settings) -> PriceBook:
    """Return the book as it would be if the file were applied."""
    return checked(replace(book, settings=with_whole_file(book, file, await price_books.files_taken(database))))


async def not_in_force(database: Database, book: PriceBook, file: Settings) -> list[str]:
    """Describe each change that applying the file would make."""
    if file == book.settings:
        return []
    applied = with_whole_file(book, file, await price_books.files_taken(database))
    return [text for _, text in settings_changes(book.settings, applied)]


def checked(book: PriceBook) -> PriceBook:
    try:
        book.check_names()
    except UnknownModel as error:
        message = f"Configuration: a markup, a discount, an alias or a limit has a wrong name. {error}"
        raise InvalidRequest(message, field="config") from None
    return book
