"""Bringing earlier prices back. A rollback changes rates, and never leaves a model without a price."""

import re
from collections.abc import Collection

from msgspec.structs import replace

from tillbook.errors import InvalidRequest
from tillbook.prices.rules.adoption import blended, encoded_cards, with_change
from tillbook.prices.rules.changes import Change, Providers, cards_of
from tillbook.prices.rules.edits import Setting, own_price, with_settings
from tillbook.pricing.book import PriceBook
from tillbook.pricing.cards import RateCard
from tillbook.pricing.models import provider_of

MODEL_ROLLBACK = "rollback of "
BOOK_ROLLBACK = "rollback to "


def rolled_back_to(source: str) -> int | None:
    """Return the book whose prices came back, if this is the source of a rollback."""
    found = re.fullmatch(rf"(?:{BOOK_ROLLBACK}|{MODEL_ROLLBACK}.+ to )(\d+)", source)
    return int(found[1]) if found else None


def whole_book(book: PriceBook, earlier: PriceBook) -> tuple[PriceBook, list[str]]:
    """Return the book with the earlier one's rates and settings, and the models that stay because that lacks them."""
    providers, kept = dict(book.providers), []
    for id, provider in book.providers.items():
        if id not in earlier.providers or earlier.providers[id].cards != provider.cards:
            before = cards_of(earlier.providers, id)
            kept += [f"{id}/{card.id}" for name, card in provider.decoded().items() if name not in before]
            providers = _with_rates(providers, id, before)
    restored = replace(book, providers=providers, settings=earlier.settings)
    # Own prices come first, since an alias that is kept may stand for one of them.
    for name in (*book.settings.models, *book.settings.aliases):
        if not restored.models.find(name) and (own := own_price(book.settings, name)):
            limits = Setting("limits", name, book.settings.limits.get(name))
            restored = replace(restored, settings=with_settings(restored, own, limits))
            kept.append(name)
    return restored, kept


def one_model(book: PriceBook, earlier: PriceBook, model: str) -> PriceBook:
    """Return the book, with the prices that this model had in the earlier one. Markups and limits stay."""
    was, own = own_price(earlier.settings, model), own_price(book.settings, model)
    change = was or (own and own._replace(value=None))
    restored = replace(book, settings=with_settings(book, change)) if change else book
    source = priced_by(restored, model)
    if source is None or priced_by(earlier, model) is None:
        raise _no_earlier_price(model, earlier)
    if was or own_price(restored.settings, source):
        # The rates of an alias's target are rolled back under the target's own name.
        return restored
    provider, _, name = source.partition("/")
    if (card := cards_of(earlier.providers, provider).get(name)) is None:
        if name in cards_of(book.providers, provider):
            raise _no_earlier_price(model, earlier)
        return restored
    return replace(restored, providers=_with_rates(book.providers, provider, {name: card}))


def mended(book: PriceBook, later: PriceBook, model: str, units: Collection[str | None]) -> PriceBook:
    """Return the book as it should have been, with the later book's rates for these units of one model."""
    was, own = own_price(book.settings, model), own_price(later.settings, model)
    card = card_of(book, model)
    if own and own.field == "aliases" and own == was:
        return mended(book, later, later.models.named(own.value).name, units)
    if own and own.field == "models" and card:
        own = own._replace(value=blended(card, own.value, units))
    if change := own or (was and was._replace(value=None)):
        book = replace(book, settings=with_settings(book, change))
    else:
        provider, _, name = (priced_by(later, model) or model).partition("/")
        old, new = cards_of(book.providers, provider).get(name), cards_of(later.providers, provider).get(name)
        if old and new:
            book = replace(book, providers=_with_rates(book.providers, provider, {name: blended(old, new, units)}))
        elif new:  # Another model's card stood in for this one.
            added = with_change(book.providers, Change(f"{provider}/{name}", None, (), new))
            book = replace(book, providers=added or book.providers)
    if book.models.find(model):
        return book
    # The right prices are those of a model that only the later book knows.
    return replace(later, settings=replace(later.settings, floor=book.settings.floor, overrun=book.settings.overrun))


def with_corrections_of(book: PriceBook, later: PriceBook) -> PriceBook:
    providers = {
        id: replace(one, corrections=later.providers.get(id, one).corrections) for id, one in book.providers.items()
    }
    return replace(book, providers=providers)


def priced_by(book: PriceBook, model: str) -> str | None:
    """Return the lower-case name under which a model's rates are kept: its own, its alias's target or its maker's."""
    if (found := book.models.find(model)) is None:
        return None
    if found.is_alias and (alias := own_price(book.settings, found.name)):
        return priced_by(book, alias.value)
    provider, name = provider_of(found.name), found.card.id.lower()
    if not (found.is_own or found.is_alias):
        for source in (provider, *book.providers[provider].resells):
            if name in cards_of(book.providers, source):
                return f"{source}/{name}"
    return found.name.lower()


def card_of(book: PriceBook, model: str) -> RateCard | None:
    found = book.models.find(model)
    return found.card if found else None


def _with_rates(providers: Providers, id: str, earlier: dict[str, RateCard]) -> Providers:
    """Give a provider's cards their earlier rates. Each keeps its names and limits, so that no name loses its price."""
    cards = [
        replace(card, standard=old.standard, variants=old.variants, unknown_prices=old.unknown_prices)
        if (old := earlier.get(name))
        else card
        for name, card in providers[id].decoded().items()
    ]
    if cards == list(providers[id].decoded().values()):
        return providers
    return providers | {id: replace(providers[id], cards=encoded_cards(cards))}


def _no_earlier_price(model: str, earlier: PriceBook) -> InvalidRequest:
    return InvalidRequest(
        f"Price book {earlier.number} has no price for {model}, and a rollback removes no model. "
        "Give it the right price with `tillbook prices set`.",
        field="model",
    )
