"""Taking some of a new catalog's changes, and leaving the rest."""

from collections.abc import Collection, Iterable

import msgspec
from msgspec.structs import replace

from tillbook.prices.rules.changes import Change, Providers, card_changes, cards_of, occasions
from tillbook.pricing.cards import Rate, RateCard, Schedule
from tillbook.pricing.models import Provider


def adopted(old: Providers, new: Providers, held: Collection[Change]) -> Providers:
    """Return the new catalog without the held changes, and with whatever only the old one has."""
    providers = old | new
    for id, provider in new.items():
        if old.get(id) != provider:
            before = old.get(id, provider)
            providers[id] = Provider(
                cards=encoded_cards(_adopted_cards(id, cards_of(old, id), provider.decoded(), held)),
                aliases=provider.aliases or before.aliases,
                makes=provider.makes or before.makes,
                resells=tuple(maker for maker in provider.resells or before.resells if maker in providers),
                corrections=before.corrections,
            )
    return providers


def with_change(providers: Providers, change: Change) -> Providers | None:
    """Return the catalog with one change, or `None` if its old rates no longer stand. Repeating it changes nothing."""
    id, name = change.model.partition("/")[0], change.card.id.lower()
    cards = cards_of(providers, id)
    if name not in cards:
        if change.unit:
            return None
        cards = {name: change.card} | cards  # The new card goes first, or its stand-in would keep its names.
    else:
        left = [c for c in card_changes(change.model, cards[name], change.card) if change.unit in (None, c.unit)]
        if not left:
            return providers
        if {(rate.old, rate.new) for rate in left[0].rates} != {(rate.old, rate.new) for rate in change.rates}:
            return None
        cards[name] = blended(cards[name], change.card, [change.unit])
    encoded = encoded_cards(cards.values())
    return providers | {id: replace(providers[id], cards=encoded) if id in providers else Provider(encoded)}


def blended(card: RateCard, other: RateCard, units: Collection[str | None]) -> RateCard:
    """Return the card, with the other's rates for these units at every time and tier."""

    def blend(ours: dict[str, Rate], theirs: dict[str, Rate]) -> dict[str, Rate]:
        kept = {unit: rate for unit, rate in ours.items() if unit not in units}
        return kept | {unit: rate for unit, rate in theirs.items() if unit in units}

    standard = tuple(
        Schedule(blend(occasion.rates(card), occasion.rates(other)), occasion.since, occasion.daily)
        for occasion in occasions(card.standard + other.standard)
    )
    variants = [replace(variant, rates=blend(variant.rates, {})) for variant in card.variants]
    variants += [replace(variant, rates=blend({}, variant.rates)) for variant in other.variants]
    return replace(card, standard=standard, variants=tuple(variant for variant in variants if variant.rates))


def same_names(old: Providers, new: Providers) -> bool:
    """Return whether two catalogs agree on all but rates. Order counts, as the first model to match a name has it."""

    def facts(provider: Provider) -> object:
        cards = [replace(card, standard=(), variants=()) for card in provider.decoded().values()]
        return replace(provider, cards=msgspec.Raw(), corrections=()), cards

    return all(id in old and (old[id] == new[id] or facts(old[id]) == facts(new[id])) for id in new)


def _adopted_cards(
    provider: str, old: dict[str, RateCard], new: dict[str, RateCard], held: Collection[Change]
) -> Iterable[RateCard]:
    standing_in = {(change.instead_of or "").lower() for change in held}
    held_units: dict[str, set[str | None]] = {}
    for change in held:
        held_units.setdefault(change.model, set()).add(change.unit)
    cards = {}
    for name, card in new.items():
        units = held_units.get(f"{provider}/{card.id}", set())
        if name in old and f"{provider}/{name}" in standing_in:
            card = replace(card, match=old[name].match)
        if None not in units:
            cards[name] = blended(card, old[name], units) if units else card
    return [*cards.values(), *(card for name, card in old.items() if name not in cards)]


def encoded_cards(cards: Iterable[RateCard]) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(list(cards)))
