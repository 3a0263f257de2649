"""New list prices. Those that look like a mistake wait for a person, and the rest go ahead."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tillbook.errors import InvalidRequest
from tillbook.money.amounts import format_usd
from tillbook.pricing.book import PriceBook
from tillbook.pricing.changes import (
    SETTINGS,
    Change,
    adopted,
    changes_between,
    same_names,
    settings_changes,
    with_change,
)
from tillbook.pricing.price import Used, price
from tillbook.pricing.terms import discounted
from tillbook.rules.bill_commands import Alert, ProposePrice
from tillbook.rules.book import digest
from tillbook.rules.commands import ResolveReview
from tillbook.rules.notices import price_review_id
from tillbook.rules.records import TILLBOOK, Review, ReviewKind
from tillbook.store import price_books
from tillbook.store.bill_queries import BillQueries
from tillbook.store.database import Database
from tillbook.store.engine import Engine
from tillbook.store.price_books import Catalog
from tillbook.store.tables import PRICE_BOOKS, REVIEWS

_WEEK = timedelta(days=7)


class Impact(Struct):
    """What a change would have added to the last seven days."""

    calls: int = 0
    cost: int = 0
    amount: int = 0

    def __str__(self) -> str:
        if not self.calls:
            return "no calls"
        return f"{self.calls:,} calls, cost {_signed(self.cost)}, billed {_signed(self.amount)}"


class PriceChange(Struct, frozen=True, kw_only=True, omit_defaults=True):
    model: str
    unit: str | None
    change: str
    review_id: str | None = None
    """Of one that is held: `resolve_review(review_id, book=True)` approves it."""
    last_week: Impact | None = None


class PriceUpdate(Struct, frozen=True):
    price_book: int
    source: str
    changed: bool
    changes: list[PriceChange] = []
    held: list[PriceChange] = []


class PriceUpdates:
    def __init__(self, database: Database, engine: Engine, clock: Callable[[], datetime]) -> None:
        self._database, self._engine, self._clock = database, engine, clock
        self._queries = BillQueries(database)

    async def update(self, catalog: Catalog, *, dry_run: bool = False) -> PriceUpdate:
        source, providers = catalog
        while True:
            stored = await price_books.read(self._database)
            changes = await asyncio.to_thread(list, changes_between(stored.providers, providers))
            held = [change for change in changes if change.is_drastic or _id(change) in stored.undone]
            ahead = [change for change in changes if not (change.is_drastic or _id(change) in stored.undone)]
            new = replace(
                stored, source=source, providers=await asyncio.to_thread(adopted, stored.providers, providers, held)
            )
            is_new = bool(ahead) or not same_names(stored.providers, new.providers)
            if dry_run or not is_new or (new := await self._stored(new)).number > stored.number:
                break

        waiting = await self._described(new, held, with_impact=True, are_held=True)
        going = await self._described(stored, ahead, with_impact=dry_run)
        if not dry_run:
            await self._propose(new, held, waiting, set(providers))
            if ahead:
                message = f"Price book {new.number} has {len(ahead):,} change(s) from {source}."
                await self._engine.submit(Alert(type="prices.changed", message=message, once=str(new.number)))
        return PriceUpdate(new.number, source, is_new, going, waiting)

    async def held(self) -> list[PriceChange]:
        reviews = await self._open_reviews()
        changes = [msgspec.convert(review.proposal, Change) for review in reviews]
        described = await self._described(await price_books.read(self._database), changes, with_impact=True)
        return [replace(change, review_id=review.id) for change, review in zip(described, reviews, strict=True)]

    async def approve(self, review: Review) -> None:
        """Safe to repeat, so the item is closed only afterwards."""
        change = msgspec.convert(review.proposal, Change)
        while True:
            stored = await price_books.read(self._database)
            if (providers := with_change(stored.providers, change)) is None:
                raise InvalidRequest(f"The rates of {change.model} have changed since; dismiss this, and update again.")
            new = replace(stored, source=f"approval of {review.id}", providers=providers)
            if providers is stored.providers or (await self._stored(new)).number > stored.number:
                return

    async def roll_back(self, to: int | None) -> PriceUpdate:
        """A new book with an earlier one's prices and settings. Updates hold the changes that it undoes."""
        stored = await price_books.read(self._database)
        if stored.number == 1 or (to or 0) >= stored.number:
            raise InvalidRequest(f"Price book {stored.number} is in force, and only an earlier one can come back.")
        earlier = await price_books.read(self._database, to or stored.number - 1)
        undone = dict.fromkeys(map(_id, changes_between(earlier.providers, stored.providers)), stored.number + 1)
        source = f"rollback to {earlier.number}"
        new = await self._stored(replace(earlier, number=stored.number, source=source, undone=stored.undone | undone))
        if new.number == stored.number:
            raise InvalidRequest("Another price book was stored meanwhile. Look at it, and try again.")
        return PriceUpdate(new.number, source, True, differences(stored, new))

    async def _stored(self, book: PriceBook) -> PriceBook:
        """Under the next number or, if another process has taken that, as it was."""
        numbered = replace(book, number=book.number + 1, created_at=self._clock())
        return numbered if await self._database.insert(PRICE_BOOKS, numbered) else book

    async def _propose(self, book: PriceBook, held: list[Change], waiting: list[PriceChange], named: set[str]) -> None:
        """An item closes by itself once the catalog no longer asks for its change."""
        proposals = [
            ProposePrice(
                change_id=_version(book, change),
                model=change.model,
                message=f"{change.model}: {change}. In the week before: {described.last_week}.",
                change=msgspec.to_builtins(change),
            )
            for change, described in zip(held, waiting, strict=True)
        ]
        await asyncio.gather(*map(self._engine.submit, proposals))
        wanted = {change.review_id for change in waiting}
        for review in await self._open_reviews():
            if review.id not in wanted and (review.about or "").partition("/")[0] in named:
                await self._engine.submit(ResolveReview(review_id=review.id, actor=TILLBOOK))

    async def _open_reviews(self) -> list[Review]:
        clause = f"where resolution is null and kind = '{ReviewKind.PRICE_CHANGE}' order by created_at, about, id"
        return await self._database.select(REVIEWS, clause)

    async def _described(
        self, book: PriceBook, changes: Sequence[Change], *, with_impact: bool, are_held: bool = False
    ) -> list[PriceChange]:
        impacts = await self._impacts(book, changes) if with_impact else [None] * len(changes)
        return [
            PriceChange(
                model=change.model,
                unit=change.unit,
                change=str(change),
                review_id=price_review_id(change.model, _version(book, change)) if are_held else None,
                last_week=impact,
            )
            for change, impact in zip(changes, impacts, strict=True)
        ]

    async def _impacts(self, book: PriceBook, changes: Sequence[Change]) -> Sequence[Impact]:
        """Each call is priced again with and without the change, on its own markup, tier and discount."""
        since = self._clock() - _WEEK
        used, impacts = await self._queries.models_used(since.date()), [Impact() for _ in changes]
        trials = defaultdict(list)
        for change, impact in zip(changes, impacts, strict=True):
            if change.unit and change.model in used and (providers := with_change(book.providers, change)):
                trials[change.model].append((replace(book, providers=providers), impact))
        if trials:
            async for page in self._queries.priced(trials, since):
                for call in page:
                    terms = call.markup_bps, Used(usage=call.usage), call.occurred_at, [call.model], call.service_tier
                    before = discounted(price(book, *terms, call.payees), call.discount_bps)
                    for changed, impact in trials[call.model]:
                        after = discounted(price(changed, *terms, call.payees), call.discount_bps)
                        impact.calls += after != before
                        impact.cost += after.cost - before.cost
                        impact.amount += after.amount - before.amount
        return impacts


def differences(old: PriceBook, new: PriceBook) -> list[PriceChange]:
    changes = [
        PriceChange(model=c.model, unit=c.unit, change=str(c)) for c in changes_between(old.providers, new.providers)
    ]
    gone = [change.model for change in changes_between(new.providers, old.providers) if change.unit is None]
    changes += [PriceChange(model=model, unit=None, change="no longer priced") for model in gone]
    return changes + [
        PriceChange(model=SETTINGS, unit=name, change=text)
        for name, text in settings_changes(old.settings, new.settings)
    ]


def _id(change: Change) -> str:
    rates = sorted(msgspec.json.encode((rate.old, rate.new)).decode() for rate in change.rates)
    return f"{digest((change.model, change.unit, rates)) % 2**64:016x}"


def _version(book: PriceBook, change: Change) -> str:
    """A change that was approved and then rolled back is a new question."""
    return f"{_id(change)} {book.undone.get(_id(change), 0)}"


def _signed(amount: int) -> str:
    return ("+" if amount > 0 else "") + format_usd(amount)
