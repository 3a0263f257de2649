"""Bringing earlier prices back. A rollback changes rates, and never leaves a model without a price."""

from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from tillbook.errors import InvalidRequest, UnknownModel
from tillbook.pricing.book import PriceBook
from tillbook.pricing.cards import Rate, RateCard
from tillbook.pricing.changes import Providers, card_changes, cards_of
from tillbook.pricing.edits import Setting, own_price, with_settings
from tillbook.pricing.models import Model, provider_of


class Restored(NamedTuple):
    book: PriceBook
    kept: list[str]
    """The models that keep their prices, because the earlier book has none for them."""


def whole_book(book: PriceBook, earlier: PriceBook) -> Restored:
    """The book, with the earlier one's rates and settings."""
    providers, kept = dict(book.providers), []
    for id, provider in book.providers.items():
        if id not in earlier.providers or earlier.providers[id].cards != provider.cards:
            before = cards_of(earlier.providers, id)
            kept += [f"{id}/{card.id}" for name, card in provider.decoded().items() if name not in before]
            providers = _with_rates(providers, id, before)
    restored = replace(book, providers=providers, settings=earlier.settings)
    # Own prices come first, since an alias that is kept may stand for one of them.
    for name in (*book.settings.models, *book.settings.aliases):
        if not _find(restored, name) and (own := own_price(book.settings, name)):
            limits = Setting("limits", name, book.settings.limits.get(name))
            restored = replace(restored, settings=with_settings(restored, own, limits))
            kept.append(name)
    return Restored(restored, kept)


def one_model(book: PriceBook, earlier: PriceBook, model: str) -> PriceBook:
    """The book, with the prices that this model had in the earlier one. Markups and limits stay."""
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


def priced_by(book: PriceBook, model: str) -> str | None:
    """The lower-case name under which a model's rates are kept: its own, its alias's target or its maker's."""
    if (found := _find(book, model)) is None:
        return None
    if found.is_alias and (alias := own_price(book.settings, found.name)):
        return priced_by(book, alias.value)
    provider, name = provider_of(found.name), found.card.id.lower()
    if not (found.is_own or found.is_alias):
        for source in (provider, *book.providers[provider].resells):
            if name in cards_of(book.providers, source):
                return f"{source}/{name}"
    return found.name.lower()


def other_rates(book: PriceBook, than: PriceBook, model: str) -> set[tuple[str | None, Rate | None]]:
    """Each unit and rate that a model has in the first book, and not in the second."""
    ours, theirs = _find(book, model), _find(than, model)
    if not (ours and theirs):
        return set()
    return {(change.unit, rate.new) for change in card_changes(model, theirs.card, ours.card) for rate in change.rates}


def _with_rates(providers: Providers, id: str, earlier: dict[str, RateCard]) -> Providers:
    """A card keeps its names and limits, so that every name which has a price still has one."""
    cards = [
        replace(card, standard=old.standard, variants=old.variants, unknown_prices=old.unknown_prices)
        if (old := earlier.get(name))
        else card
        for name, card in providers[id].decoded().items()
    ]
    if cards == list(providers[id].decoded().values()):
        return providers
    return providers | {id: replace(providers[id], cards=msgspec.Raw(msgspec.json.encode(cards)))}


def _find(book: PriceBook, model: str) -> Model | None:
    with suppress(UnknownModel):
        return book.models.named(model)
    return None


def _no_earlier_price(model: str, earlier: PriceBook) -> InvalidRequest:
    return InvalidRequest(
        f"Price book {earlier.number} has no price for {model}, and a rollback removes no model. "
        "Give it the right price with `tillbook prices set`.",
        field="model",
    )
