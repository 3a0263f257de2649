"""What differs between two catalogs, and how to take some of that and leave the rest."""

from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import UTC, date, datetime, time
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tillbook.money.amounts import format_usd
from tillbook.pricing.book import Settings
from tillbook.pricing.cards import MILLION, PRICE_KEYS, Rate, RateCard, Schedule
from tillbook.pricing.models import Provider

Providers = dict[str, Provider]

SETTINGS = "[pricing]"
"""Stands for a model where a change is to the operator's settings."""

_QUOTED = {unit: (key, per) for key, (unit, per) in PRICE_KEYS.items()}


class RateChange(Struct, frozen=True):
    when: str
    """Such as "batch, from 2027-01-01". Empty for the standard rate."""
    old: Rate | None
    new: Rate | None

    @property
    def is_drastic(self) -> bool:
        """It doubles, halves, or makes free what was not."""
        if self.old is None or self.new is None:
            return not (self.new and self.new.base) and bool(self.old is None or self.old.base)
        prompts = [0, *(start + 1 for start, _ in self.old.tiers + self.new.tiers)]
        pairs = [sorted((self.old.for_prompt(prompt), self.new.for_prompt(prompt))) for prompt in prompts]
        return any(high and high >= 2 * low for low, high in pairs)


class Change(Struct, frozen=True):
    """To one unit's rates on one model or, with no unit, a new model."""

    model: str
    unit: str | None
    rates: tuple[RateChange, ...]
    card: RateCard
    """As the new catalog has it."""

    @property
    def is_drastic(self) -> bool:
        return any(rate.is_drastic for rate in self.rates)

    def __str__(self) -> str:
        if self.unit is None:
            return "new model"
        key, per = _QUOTED[self.unit]
        steps = (
            f"{_quoted(rate.old, per)} → {_quoted(rate.new, per)}" + (f" ({rate.when})" if rate.when else "")
            for rate in self.rates
        )
        return f"{key} {'; '.join(steps)}"


class _Occasion(NamedTuple):
    """A stretch of time and a service tier in which neither of two cards changes its rates."""

    service_tier: str | None
    since: date | None
    daily: tuple[time, time] | None

    def rates(self, card: RateCard) -> dict[str, Rate]:
        at = datetime.combine(self.since or date(1970, 1, 1), self.daily[0] if self.daily else time(), UTC)
        return card.rates(at, self.service_tier)

    def __str__(self) -> str:
        hours = self.daily and f"{self.daily[0]:%H:%M} to {self.daily[1]:%H:%M} UTC"
        return ", ".join(filter(None, (self.service_tier, f"from {self.since}" if self.since else None, hours)))


def changes_between(old: Providers, new: Providers) -> Iterator[Change]:
    """A model that the new catalog lacks is no change: it keeps its prices."""
    for id, provider in new.items():
        if id not in old or old[id].cards != provider.cards:
            before = cards_of(old, id)
            for name, card in cards_of(new, id).items():
                yield from card_changes(f"{id}/{card.id}", before.get(name), card)


def card_changes(model: str, old: RateCard | None, new: RateCard) -> list[Change]:
    if old is None or old == new:
        return [] if old else [Change(model, None, (), new)]
    found: dict[str, dict[tuple[Rate | None, Rate | None], str]] = {}
    for occasion in _occasions(old, new):
        before, after = occasion.rates(old), occasion.rates(new)
        for unit in before | after:
            if (pair := (before.get(unit), after.get(unit)))[0] != pair[1]:
                found.setdefault(unit, {}).setdefault(pair, str(occasion))
    return [
        Change(model, unit, tuple(RateChange(when, *pair) for pair, when in pairs.items()), new)
        for unit, pairs in found.items()
    ]


def settings_changes(old: Settings, new: Settings) -> Iterator[tuple[str, str]]:
    """Each setting that differs, and how."""
    for name in Settings.__struct_fields__:
        before, after = getattr(old, name), getattr(new, name)
        if name == "models":
            for model, card in after.items():
                yield from ((name, f"{model}: {change}") for change in card_changes(model, before.get(model), card))
            yield from ((name, f"{model}: removed") for model in before.keys() - after.keys())
        elif before != after:
            yield name, f"{name} {msgspec.json.encode(before).decode()} → {msgspec.json.encode(after).decode()}"


def same_names(old: Providers, new: Providers) -> bool:
    """Whether they agree on all but rates, such as on the names that mean a model."""

    def facts(providers: Providers, id: str) -> object:
        cards = {name: replace(card, standard=(), variants=()) for name, card in cards_of(providers, id).items()}
        return id in providers and replace(providers[id], cards=msgspec.Raw()), cards

    return all(old.get(id) == new[id] or facts(old, id) == facts(new, id) for id in new)


def adopted(old: Providers, new: Providers, held: Iterable[Change]) -> Providers:
    """The new catalog without the held changes, and with the models that only the old one has."""
    kept: dict[str, set[str | None]] = {}
    for change in held:
        kept.setdefault(change.model, set()).add(change.unit)
    providers = old | new
    for id in new:
        if id not in old or old[id].cards != new[id].cards:
            before, cards = cards_of(old, id), cards_of(new, id)
            for name, card in list(cards.items()):
                if None in (units := kept.get(f"{id}/{card.id}", set())):
                    del cards[name]
                elif units:
                    cards[name] = blended(card, before[name], units)
            cards |= {name: card for name, card in before.items() if name not in cards}
            providers[id] = _with_cards(new[id], cards.values())
    return providers


def with_change(providers: Providers, change: Change) -> Providers | None:
    """`None` if the rates that it starts from no longer stand. One that is in force already changes nothing."""
    id, name = change.model.partition("/")[0], change.card.id.lower()
    cards = cards_of(providers, id)
    left = [other for other in card_changes(change.model, cards.get(name), change.card) if other.unit == change.unit]
    if not left:
        return providers if name in cards else None
    if {(rate.old, rate.new) for rate in left[0].rates} != {(rate.old, rate.new) for rate in change.rates}:
        return None
    cards[name] = blended(cards[name], change.card, [change.unit]) if change.unit else change.card
    return providers | {id: _with_cards(providers.get(id) or Provider(msgspec.Raw()), cards.values())}


def blended(card: RateCard, other: RateCard, units: Collection[str | None]) -> RateCard:
    """The card, with the other's rates for these units at every time and tier."""
    schedules = []
    for occasion in _occasions(card, other):
        rates = _only(occasion.rates(card), lambda unit: unit not in units)
        rates |= _only(occasion.rates(other), lambda unit: unit in units)
        schedules.append(Schedule(rates, occasion.since, occasion.daily, occasion.service_tier))
    standard = tuple(schedule for schedule in schedules if not schedule.service_tier)
    return replace(card, standard=standard, variants=tuple(reversed(schedules[len(standard) :])))


def cards_of(providers: Providers, id: str) -> dict[str, RateCard]:
    return providers[id].decoded() if id in providers else {}


def _occasions(*cards: RateCard) -> list[_Occasion]:
    """Standard rates first, and earlier dates first."""
    schedules = [schedule for card in cards for schedule in card.standard + card.variants]
    tiers = sorted({schedule.service_tier for schedule in schedules if schedule.service_tier})
    dates = sorted({schedule.since for schedule in schedules if schedule.since})
    edges = sorted({edge for schedule in schedules for edge in schedule.daily or ()})
    spans = list(zip(edges, edges[1:] + edges[:1], strict=True)) if len(edges) > 1 else [None]
    return [_Occasion(tier, since, span) for tier in (None, *tiers) for since in (None, *dates) for span in spans]


def _only(rates: dict[str, Rate], is_wanted: Callable[[str], bool]) -> dict[str, Rate]:
    return {unit: rate for unit, rate in rates.items() if is_wanted(unit)}


def _with_cards(provider: Provider, cards: Iterable[RateCard]) -> Provider:
    return replace(provider, cards=msgspec.Raw(msgspec.json.encode(list(cards))))


def _quoted(rate: Rate | None, per: int) -> str:
    if rate is None:
        return "none"
    tiers = (f", {format_usd(tier * per // MILLION)} above {start:,} tokens" for start, tier in rate.tiers)
    return format_usd(rate.base * per // MILLION) + "".join(tiers)
