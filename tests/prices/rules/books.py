"""Small price books. The provider `shop` resells the models of `p`."""

from msgspec.structs import replace

from tests.in_memory.till import provider, rates
from tests.support import NOON
from tillbook.pricing.book import PriceBook, Settings
from tillbook.pricing.cards import MILLION, RateCard, Schedule


def flat(id, input, output=9, **more):
    return RateCard(id, (Schedule(rates(input_tokens=input, output_tokens=output)),), **more)


def book(*cards, **settings):
    providers = {"p": provider(*cards), "shop": provider(flat("Home", 1), resells=("p",))}
    return PriceBook(4, NOON, "tests", Settings(**settings), providers)


def with_provider(book, id, *cards, **more):
    return replace(book, providers=book.providers | {id: provider(*cards, **more)})


def rates_of(book, model):
    """In µ$ for a token, input first."""
    found = book.models.named(model).card.rates(NOON, None)
    return found["input_tokens"].base // MILLION, found["output_tokens"].base // MILLION
