"""A person's changes to the prices in force: single settings, a whole file, and rollbacks."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tillbook.db.records import RETRY_KEY
from tillbook.engine import price_books
from tillbook.engine.price_books import EARLIER_SETTINGS, NEW_SETTINGS, BookHeading, Cause
from tillbook.engine.services import Services
from tillbook.errors import IdempotencyConflict, InvalidRequest, UnknownModel
from tillbook.prices.jobs.start import checked
from tillbook.prices.jobs.updates import APPROVAL, PriceUpdates, differences, undone_by
from tillbook.prices.records.files import PricingFile
from tillbook.prices.records.results import PriceUpdate
from tillbook.prices.rules import rollback
from tillbook.prices.rules.changes import card_changes, changes_between
from tillbook.prices.rules.edits import Setting, own_price, with_settings, with_whole_file
from tillbook.prices.rules.rollback import BOOK_ROLLBACK, MODEL_ROLLBACK, rolled_back_to
from tillbook.pricing.book import PriceBook


class _Draft(NamedTuple):
    book: PriceBook
    kept: Sequence[str] = ()
    later_decisions: Sequence[BookHeading] = ()
    must_be_stored: bool = False


class PriceDecisions:
    def __init__(self, services: Services) -> None:
        self._database, self._updates, self._clock = services.database, services[PriceUpdates], services.clock

    async def change(self, source: str, settings: Sequence[Setting], cause: Cause, *, dry_run: bool) -> PriceUpdate:
        async def draft(book: PriceBook) -> _Draft:
            spelled = [_as_calls_are_named(book, setting) for setting in settings]
            return _Draft(_with_known_names(replace(book, source=source, settings=with_settings(book, *spelled))))

        return await self._decide(draft, cause, dry_run)

    async def apply(self, file: PricingFile, cause: Cause, *, dry_run: bool) -> PriceUpdate:
        async def draft(book: PriceBook) -> _Draft:
            taken = await price_books.files_taken(self._database)
            source = NEW_SETTINGS if file.is_news(taken) else EARLIER_SETTINGS
            new = checked(replace(book, source=source, settings=with_whole_file(book, file.settings, taken)))
            # The next file is compared with this one, so the ledger must remember it even if no price changes.
            return _Draft(new, must_be_stored=not taken or taken[-1].settings != file.settings)

        return await self._decide(draft, replace(cause, file=file), dry_run)

    async def roll_back(
        self, model: str | None, to: int | None, cause: Cause, *, everything: bool, in_force: int | None, dry_run: bool
    ) -> PriceUpdate:
        async def draft(book: PriceBook) -> _Draft:
            if in_force not in (None, book.number):
                raise InvalidRequest(f"Price book {book.number} was stored meanwhile. Look at the rollback again.")
            if book.number == 1:
                raise InvalidRequest("There is only one price book, so there is nothing to roll back.")
            if (to or 0) >= book.number:
                raise InvalidRequest(f"Price book {book.number} is in force, and only an earlier one can come back.")
            found = await (self._one_model(book, model, to) if model else self._whole_book(book, to))
            if len(await asyncio.to_thread(differences, book, found.book)) <= 1:
                found = found._replace(later_decisions=())  # A single change can only be the one that is meant.
            if found.later_decisions and not (everything or dry_run):
                raise _undoes_too_much(found.later_decisions)
            return found._replace(book=replace(found.book, undone=undone_by(book, found.book)))

        return await self._decide(draft, cause, dry_run)

    async def _one_model(self, book: PriceBook, model: str, to: int | None) -> _Draft:
        name, decisions = book.models.named(model).name, []
        if to is None:
            later = book
            for number in range(book.number - 1, 0, -1):
                if _prices_differ(earlier := await price_books.read(self._database, number), later, name):
                    break
                later = earlier
            else:
                raise InvalidRequest(f"The prices of {name} have never changed, so there is nothing to roll back.")
            if rolled_back_to(later.source):  # Repeating a rollback must not undo it.
                return _Draft(replace(book, source=later.source))
            if own_price(book.settings, name):  # The list prices beneath the operator's own are not at fault.
                earlier = replace(earlier, providers=book.providers)
        else:
            earlier = await price_books.read(self._database, to)
            for decided in await self._decided_after(to):
                old, new = [await price_books.read(self._database, decided.number - back) for back in (1, 0)]
                if _prices_differ(old, new, name):
                    decisions.append(decided)
        restored = _with_known_names(rollback.one_model(book, earlier, name))
        return _Draft(replace(restored, source=f"{MODEL_ROLLBACK}{name} to {earlier.number}"), (), decisions)

    async def _whole_book(self, book: PriceBook, to: int | None) -> _Draft:
        if to is None and rolled_back_to(book.source):
            return _Draft(book)
        earlier = await price_books.read(self._database, to or book.number - 1)
        restored, kept = await asyncio.to_thread(rollback.whole_book, book, earlier)
        later = await self._decided_after(earlier.number)
        return _Draft(replace(restored, source=f"{BOOK_ROLLBACK}{earlier.number}"), kept, later)

    async def _decided_after(self, good: int) -> list[BookHeading]:
        """The book right after the good one is the bad one. What people decided since then may well be right."""
        return [book for book in (await price_books.history(self._database))[good + 1 :] if _was_decided(book)]

    async def _decide(
        self, draft: Callable[[PriceBook], Awaitable[_Draft]], cause: Cause, dry_run: bool
    ) -> PriceUpdate:
        """The book is read before the key is looked up, so that of two requests with one key only one is stored."""
        while True:
            book = await price_books.read(self._database)
            if replay := await self._replay(cause):
                return replay
            new, kept, later, must_be_stored = await draft(book)
            changes, changed = await asyncio.to_thread(differences, book, new), _differ(book, new)
            result = PriceUpdate(book.number, new.source, changed, changes, kept=[*kept], later_decisions=[*later])
            if dry_run:
                rates = await self._updates.with_impacts(book, list(changes_between(book.providers, new.providers)))
                return replace(result, changes=[*rates, *changes[len(rates) :]])
            # A caller's key is used up even if nothing changes, or a late retry could undo a later decision.
            if not (changed or must_be_stored or _is_the_callers(cause.idempotency_key)):
                return result
            if stored := await price_books.store_next(self._database, self._clock(), new, cause):
                await self._updates.close_decided(book, stored, cause.actor)
                return replace(result, price_book=stored.number)

    async def _replay(self, cause: Cause) -> PriceUpdate | None:
        if not (
            cause.idempotency_key and (found := await price_books.under_key(self._database, cause.idempotency_key))
        ):
            return None
        if found.digest != cause.digest:
            operation, _, key = cause.idempotency_key.partition(" ")
            raise IdempotencyConflict(f"The idempotency key {key!r} was used for another {operation}; use a new key.")
        old, new = [await price_books.read(self._database, number) for number in (found.number - 1, found.number)]
        changes = await asyncio.to_thread(differences, old, new)
        return PriceUpdate(new.number, new.source, _differ(old, new), changes, replayed=True)


def _as_calls_are_named(book: PriceBook, setting: Setting) -> Setting:
    """A price for `gemini/…` must reach the calls that are billed as `google/…`."""
    if setting.field == "markups":
        # A markup whose model has lost its price can still be removed.
        is_stored = setting.name in book.settings.markups
        return setting if is_stored else setting._replace(name=book.models.pattern(setting.name))
    provider, _, model = setting.name.partition("/")
    try:
        return setting._replace(name=f"{book.models.provider(provider)}/{model}") if model else setting
    except UnknownModel:
        return setting


def _with_known_names(book: PriceBook) -> PriceBook:
    try:
        book.check_names()
    except UnknownModel as error:
        raise UnknownModel(f"An alias, a markup or a limit would name a model that has no price. {error}") from None
    return book


def _differ(old: PriceBook, new: PriceBook) -> bool:
    return (old.settings, old.providers) != (new.settings, new.providers)


def _prices_differ(earlier: PriceBook, later: PriceBook, model: str) -> bool:
    """New corrections do not count, because a rollback keeps them."""
    if own_price(earlier.settings, model) != own_price(later.settings, model):
        return True
    if own_price(later.settings, model):
        return False
    old, new = rollback.card_of(earlier, model), rollback.card_of(later, model)
    return later.source != price_books.NEW_CORRECTIONS and not (old and new and not card_changes(model, old, new))


def _was_decided(book: BookHeading) -> bool:
    """Format 1 kept no actor."""
    return bool(book.actor) or book.source.startswith((APPROVAL, NEW_SETTINGS, BOOK_ROLLBACK))


def _is_the_callers(key: str | None) -> bool:
    return key is not None and not key.partition(" ")[2].startswith(RETRY_KEY)


def _undoes_too_much(later: Sequence[BookHeading]) -> InvalidRequest:
    books = ", ".join(f"{book.number} ({book.source})" for book in later[-5:])
    return InvalidRequest(
        f"This would also undo what was decided later, as in price book {books}. Roll back less, "
        "such as one `model`, or look at a dry run and ask for `everything`.",
        field="to",
    )
