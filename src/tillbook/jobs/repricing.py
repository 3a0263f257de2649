"""Correcting the charges that were made at a bad rate, or under bad price books."""

from collections.abc import Callable
from functools import cache

from msgspec import Struct

from tillbook.errors import InvalidRequest, NotFound
from tillbook.jobs.findings import Findings, FindingSum
from tillbook.jobs.price_decisions import MODEL_ROLLBACK
from tillbook.pricing.book import PriceBook
from tillbook.pricing.edits import own_price
from tillbook.pricing.models import provider_of
from tillbook.pricing.rollback import other_rates, priced_by
from tillbook.rules.bill_commands import RepriceCall
from tillbook.rules.bill_records import Finding
from tillbook.store import price_books
from tillbook.store.bill_queries import BillQueries, Priced
from tillbook.store.database import Database
from tillbook.store.engine import Engine

_Concerns = Callable[[str | None], bool]
"""Tells whether a book billed a model at the bad prices."""


class Repricing(Struct, frozen=True, kw_only=True):
    price_book: int
    """The first of the bad books."""
    price_books: list[int] = []
    model: str | None = None
    to: int
    dry_run: bool
    calls: int
    """The calls that stand at the bad prices, whether or not they change."""
    open_holds: int
    """These holds will still settle at the bad prices."""
    sums: list[FindingSum]
    findings: list[Finding]


async def reprice(
    database: Database,
    engine: Engine,
    number: int | None,
    through: int | None,
    model: str | None,
    *,
    dry_run: bool,
    actor: str,
) -> Repricing:
    current = await price_books.read(database)
    for given in filter(None, (number, through)):
        if given > current.number:
            raise NotFound(f"There is no price book {given}.")
        if given == current.number:
            raise InvalidRequest(f"Price book {given} is in force. Roll back or update first, or apply your file.")
    if through and (not number or through < number):
        raise InvalidRequest("through is the last of the bad books. Give the first one too.", field="through")
    model = model and current.models.named(model).name
    if model and number and through:
        bad = {one: _same_rates_as(await price_books.read(database, one), model) for one in range(number, through + 1)}
    elif model:
        bad = await _holding_the_rate(database, current, model, number)
    elif not number:
        raise InvalidRequest("Give the model that had a bad rate, or a bad price book.", field="price_book")
    elif current.source.startswith(MODEL_ROLLBACK) and not through:
        raise InvalidRequest(
            f"Price book {current.number} is a {current.source}, and other models' later prices would reach back. "
            f"Give that `model`, or `through` {number} to reprice all of the book.",
            field="model",
        )
    else:
        bad = dict.fromkeys(range(number, (through or number) + 1), _any_model)

    queries, findings, calls = BillQueries(database), Findings(engine, dry_run=dry_run, actor=actor), 0
    holds = await queries.open_under_books(min(bad), max(bad))
    async for page in queries.under_books(min(bad), max(bad)):
        corrections = [
            RepriceCall(account=call.account, charge_id=call.id, price_book=call.price_book, keeps_terms=bool(model))
            for call in page
            if call.price_book in bad and any(map(bad[call.price_book], _models_in(call)))
        ]
        await findings.run(corrections)
        calls += len(corrections)
    return Repricing(
        price_book=min(bad),
        price_books=sorted(bad),
        model=model,
        to=current.number,
        dry_run=dry_run,
        sums=findings.sums(),
        findings=findings.largest(),
        calls=calls,
        open_holds=sum(count for book, name, count in holds if book in bad and bad[book](name)),
    )


async def _holding_the_rate(
    database: Database, current: PriceBook, model: str, number: int | None
) -> dict[int, _Concerns]:
    """The books from the one that brought the bad rate onward. By default, that is the last rate that was replaced."""
    for candidate in [number] if number else range(current.number - 1, 0, -1):
        if rates := other_rates(book := await price_books.read(database, candidate), current, model):
            break
    else:
        where = f"Price book {number} has no" if number else "No earlier price book has"
        raise InvalidRequest(f"{where} other rates for {model} than those in force. Roll back or update first.")
    found = {book.number: _same_rates_as(book, model)}
    for earlier in range(book.number - 1, 0, -1):
        # If only some of the rates are older, then the bad ones are those that came last.
        if not rates <= other_rates(before := await price_books.read(database, earlier), current, model):
            rates -= other_rates(before, current, model)
            break
        found[earlier] = _same_rates_as(before, model)
    for later in range(book.number + 1, current.number):
        if rates & other_rates(after := await price_books.read(database, later), current, model):
            found[later] = _same_rates_as(after, model)
    return found


def _same_rates_as(book: PriceBook, model: str) -> _Concerns:
    """A model's rates also bill its aliases, and its calls through resellers."""
    own = own_price(book.settings, model)
    source = None if own and own.field == "aliases" else priced_by(book, model)
    return cache(lambda name: name == model or bool(name and source and priced_by(book, name) == source))


def _any_model(name: str | None) -> bool:
    return True


def _models_in(call: Priced) -> list[str]:
    others = [other.model for other in call.other_models or ()]
    return [call.model, *others, *(f"{provider_of(call.model)}/{name}" for name in others)]
