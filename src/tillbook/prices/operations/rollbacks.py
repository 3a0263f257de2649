"""Bringing back the prices of an earlier price book."""

import asyncio
from functools import partial

from msgspec.structs import replace

from tillbook.db.database import Database
from tillbook.engine import Services, Spec, price_books
from tillbook.engine.price_books import NEW_SETTINGS, BookHeading
from tillbook.errors import InvalidRequest
from tillbook.fields import Name
from tillbook.prices.jobs.updates import APPROVAL
from tillbook.prices.operations.books import BookNumber
from tillbook.prices.operations.decisions import Decision, Draft, with_known_names
from tillbook.prices.records.results import PriceUpdate
from tillbook.prices.rules import rollback
from tillbook.prices.rules.changes import card_changes
from tillbook.prices.rules.edits import own_price
from tillbook.prices.rules.rollback import BOOK_ROLLBACK, MODEL_ROLLBACK, rolled_back_to
from tillbook.prices.rules.updates import differences, undone_by
from tillbook.pricing.book import PriceBook


class RollBackPrices(Decision, kw_only=True, tag="roll_back_prices"):
    """Bring back one model's earlier prices, or a whole book's. The default is the prices before the last change."""

    model: Name | None = None
    to: BookNumber | None = None
    everything: bool = False
    """Undo later decisions too."""
    in_force: BookNumber | None = None
    """The book that a dry run started from. The rollback is refused if another is in force by now."""

    spec = Spec("POST /v1/prices/rollback", is_slow=True)

    async def perform(self, services: Services) -> PriceUpdate:
        return await self.decide(services, partial(self._draft, services.database), self.cause())

    async def _draft(self, database: Database, book: PriceBook) -> Draft:
        model, to = self.model, self.to
        if self.in_force not in (None, book.number):
            raise InvalidRequest(f"Price book {book.number} was stored meanwhile. Look at the rollback again.")
        if book.number == 1:
            raise InvalidRequest("There is only one price book, so there is nothing to roll back.")
        if (to or 0) >= book.number:
            raise InvalidRequest(f"Price book {book.number} is in force, and only an earlier one can come back.")
        found = await (_one_model(database, book, model, to) if model else _whole_book(database, book, to))
        if len(await asyncio.to_thread(differences, book, found.book)) <= 1:
            found = found._replace(later_decisions=())  # A single change can only be the one that is meant.
        if found.later_decisions and not (self.everything or self.dry_run):
            books = ", ".join(f"{later.number} ({later.source})" for later in found.later_decisions[-5:])
            raise InvalidRequest(
                f"This would also undo what was decided later, as in price book {books}. Roll back less, "
                "such as one `model`, or look at a dry run and ask for `everything`.",
                field="to",
            )
        return found._replace(book=replace(found.book, undone=undone_by(book, found.book)))


async def _one_model(database: Database, book: PriceBook, model: str, to: int | None) -> Draft:
    name, decisions = book.models.named(model).name, []
    if to is None:
        later = book
        for number in range(book.number - 1, 0, -1):
            if _prices_differ(earlier := await price_books.read(database, number), later, name):
                break
            later = earlier
        else:
            raise InvalidRequest(f"The prices of {name} have never changed, so there is nothing to roll back.")
        if rolled_back_to(later.source):  # Repeating a rollback must not undo it.
            return Draft(replace(book, source=later.source))
        if own_price(book.settings, name):  # The list prices beneath the operator's own are not at fault.
            earlier = replace(earlier, providers=book.providers)
    else:
        earlier = await price_books.read(database, to)
        for decided in await _decided_after(database, to):
            old, new = [await price_books.read(database, decided.number - back) for back in (1, 0)]
            if _prices_differ(old, new, name):
                decisions.append(decided)
    restored = with_known_names(rollback.one_model(book, earlier, name))
    return Draft(replace(restored, source=f"{MODEL_ROLLBACK}{name} to {earlier.number}"), (), decisions)


async def _whole_book(database: Database, book: PriceBook, to: int | None) -> Draft:
    if to is None and rolled_back_to(book.source):
        return Draft(book)
    earlier = await price_books.read(database, to or book.number - 1)
    restored, kept = await asyncio.to_thread(rollback.whole_book, book, earlier)
    later = await _decided_after(database, earlier.number)
    return Draft(replace(restored, source=f"{BOOK_ROLLBACK}{earlier.number}"), kept, later)


async def _decided_after(database: Database, good: int) -> list[BookHeading]:
    """Return the books that people decided on after the bad one, which follows `good`. They may well be right."""
    later = (await price_books.history(database))[good + 1 :]
    # Format 1 kept no actor, so there the source must tell.
    return [book for book in later if book.actor or book.source.startswith((APPROVAL, NEW_SETTINGS, BOOK_ROLLBACK))]


def _prices_differ(earlier: PriceBook, later: PriceBook, model: str) -> bool:
    """Return whether the model's prices differ. New corrections do not count, because a rollback keeps them."""
    if own_price(earlier.settings, model) != own_price(later.settings, model):
        return True
    if own_price(later.settings, model):
        return False
    old, new = rollback.card_of(earlier, model), rollback.card_of(later, model)
    return later.source != price_books.NEW_CORRECTIONS and not (old and new and not card_changes(model, old, new))
