"""The prices in force, the changes that are held, and the books before."""

from contextlib import suppress

from starlette.responses import Response

from tillbook.errors import NotFound, UnknownModel
from tillbook.ledger import book_reads
from tillbook.pricing.book import PriceBook
from tillbook.pricing.cards import is_free
from tillbook.pricing.price import Markup
from tillbook.pricing.terms import markup_for
from tillbook.rules.records import SERVICE
from tillbook.rules.review_records import ReviewKind
from tillbook.server.console import ROOT
from tillbook.server.pages.formats import link
from tillbook.server.pages.forms import Form
from tillbook.server.pages.rendering import go_to
from tillbook.server.pages.site import Site
from tillbook.server.pages.visit import Visit
from tillbook.store import price_books
from tillbook.store.page_queries import ROWS

_PRICES = link(ROOT, "prices")


def add_to(site: Site) -> None:
    site.page("/prices", _prices)
    site.page("/prices/{id}", _changes)
    site.action("/prices/{id}/restore", _restore, _restore_form)


async def _prices(visit: Visit) -> Response:
    prices, queries, wanted = await visit.ledger.prices(), visit.queries, visit.query("model")
    names = [wanted] if wanted else [spend.name for spend in await queries.spend_by("model", SERVICE, visit.days[0])]
    return visit.page(
        "prices.html",
        prices=prices,
        models=[row for name in names if (row := _rates(visit, prices, name))],
        held=await queries.reviews(False, "", ROWS, ReviewKind.PRICE_CHANGE),
        books=(await price_books.history(visit.ledger.database))[::-1][:ROWS],
        updates=await queries.runs("prices", "", 1),
    )


def _rates(visit: Visit, prices: PriceBook, name: str) -> tuple[str, int, list[tuple[int, int] | None]] | None:
    """A model, its markup, and the list rate and the customer's for input and for output."""
    with suppress(UnknownModel):
        model = prices.models.named(name)
        rates, bps = model.card.rates(visit.now, None), markup_for(prices, None, model.name)
        markup = Markup(bps, 0 if is_free(rates) else prices.settings.floor)
        units = ("input_tokens", "output_tokens")
        return model.name, bps, [(rates[u].base, markup.rate(u, rates[u].base)) if u in rates else None for u in units]
    return None


async def _changes(visit: Visit) -> Response:
    number = _number(visit)
    changes = (await visit.ledger.call(book_reads.DiffPrices, price_book=number)).data
    books = await price_books.history(visit.ledger.database)
    return visit.page("price_book.html", book=books[number - 1], is_current=number == len(books), changes=changes)


async def _restore_form(visit: Visit) -> Form:
    about = "Its prices and settings become a new book, for new calls. Charges that were made stay as they are."
    return Form(f"Roll back to price book {_number(visit)}?", about, [], "Roll back", _PRICES)


async def _restore(visit: Visit) -> Response:
    await visit.ledger.call(book_reads.RollBackPrices, to=_number(visit))
    return go_to(link(_PRICES, done="saved"))


def _number(visit: Visit) -> int:
    if not (visit.id().isdecimal() and len(visit.id()) < 10):
        raise NotFound("There is no such price book.")
    return int(visit.id())
