"""Finding what differs between two catalogs, and which of the differences look like mistakes."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tillbook.money.amounts import format_usd
from tillbook.pricing.book import Settings
from tillbook.pricing.cards import MILLION, PRICE_KEYS, Match, Rate, RateCard, Schedule
from tillbook.pricing.models import Models, Provider
from tillbook.pricing.usage import TOTALS_OF, TRAITS

Providers = dict[str, Provider]
_QUOTED = {unit: (key, per) for key, (unit, per) in PRICE_KEYS.items()}


class RateChange(Struct, frozen=True):
    when: str
    """The occasion in words, such as "batch, from 2027-01-01". It is empty for the standard rate."""
    old: Rate | None
    new: Rate | None


class Change(Struct, frozen=True):
    """A change to one unit's rates on one model. With no unit, it is a new model."""

    model: str
    unit: str | None
    rates: tuple[RateChange, ...]
    card: RateCard
    """The model's card as the new catalog has it."""
    is_drastic: bool = False
    instead_of: str | None = None
    """The model that has priced a new model's name until now, at far other rates."""

    def __str__(self) -> str:
        if self.unit is None:
            until_now = f" (priced as {self.instead_of} until now)" if self.instead_of else ""
            return f"new model: {_all_quoted(self.card)}{until_now}"
        steps = (
            f"{_quoted(self.unit, rate.old)} → {_quoted(self.unit, rate.new)}"
            + (f" ({rate.when})" if rate.when else "")
            for rate in self.rates
        )
        return f"{_QUOTED[self.unit][0]} {'; '.join(steps)}"


class Occasion(NamedTuple):
    """A stretch of time and a service tier in which no rate changes."""

    service_tier: str | None
    since: date | None
    daily: tuple[time, time] | None

    def rates(self, card: RateCard) -> dict[str, Rate]:
        at = datetime.combine(self.since or date(1970, 1, 1), self.daily[0] if self.daily else time(), UTC)
        return card.rates(at, self.service_tier)

    def __str__(self) -> str:
        hours = self.daily and f"{self.daily[0]:%H:%M} to {self.daily[1]:%H:%M} UTC"
        return ", ".join(filter(None, (self.service_tier, f"from {self.since}" if self.since else None, hours)))


def occasions(schedules: tuple[Schedule, ...]) -> list[Occasion]:
    """Return every occasion that the schedules tell apart, with standard rates first and earlier dates first."""
    tiers = sorted({schedule.service_tier for schedule in schedules if schedule.service_tier})
    dates = sorted({schedule.since for schedule in schedules if schedule.since})
    edges = sorted({edge for schedule in schedules for edge in schedule.daily or ()})
    spans = list(zip(edges, edges[1:] + edges[:1], strict=True)) if len(edges) > 1 else [None]
    return [Occasion(tier, since, span) for tier in (None, *tiers) for since in (None, *dates) for span in spans]


def cards_of(providers: Providers, id: str) -> dict[str, RateCard]:
    return providers[id].decoded() if id in providers else {}


def changes_between(old: Providers, new: Providers) -> Iterator[Change]:
    """Yield the changes between two catalogs. A model that the new one lacks is no change, and keeps its prices."""
    known = Models(old, {})
    for id, provider in new.items():
        if id not in old or old[id].cards != provider.cards:
            before = cards_of(old, id)
            for name, card in provider.decoded().items():
                change = Change(f"{id}/{card.id}", None, (), card)
                if name in before:
                    yield from card_changes(change.model, before[name], card)
                else:
                    yield _against_its_names(change, id, known) if id in old else change


def card_changes(model: str, old: RateCard, new: RateCard) -> list[Change]:
    if old == new:
        return []
    found: dict[str, dict[tuple[Rate | None, Rate | None], str]] = {}
    drastic = set()
    for occasion in occasions(old.standard + old.variants + new.standard + new.variants):
        before, after = occasion.rates(old), occasion.rates(new)
        for unit in before | after:
            if (pair := (before.get(unit), after.get(unit)))[0] != pair[1]:
                found.setdefault(unit, {}).setdefault(pair, str(occasion))
                if _is_drastic(unit, before, after):
                    drastic.add(unit)
        # With only some of the new units, or with the old ones beside them, the same usage could be billed twice.
        if not drastic.isdisjoint(before.keys() ^ after.keys()):
            drastic |= after.keys() - before.keys()
    return [
        Change(model, unit, tuple(RateChange(when, *pair) for pair, when in pairs.items()), new, unit in drastic)
        for unit, pairs in found.items()
    ]


def settings_changes(old: Settings, new: Settings) -> Iterator[tuple[str, str]]:
    """Yield each setting that differs, and how it differs, in the configuration's words."""
    before, after = _as_configured(old), _as_configured(new)
    for name in before | after:
        if before.get(name) != after.get(name):
            yield name, f"{name} {before.get(name, 'none')} → {after.get(name, 'none')}"
    for model in old.models | new.models:
        if model not in new.models:
            yield "models", f"{model} own prices removed"
        elif model not in old.models:
            yield "models", f"{model} {Change(model, None, (), new.models[model])}"
        else:
            yield from (("models", f"{model} {c}") for c in card_changes(model, old.models[model], new.models[model]))


def settings_in_words(settings: Settings) -> dict[str, str]:
    """Return each setting with its value, in the configuration's words."""
    named = {name: str(value) for name, value in _as_configured(settings).items() if name != "chose_usual_output"}
    return named | {f'models."{model}"': _all_quoted(card) for model, card in settings.models.items()}


def _all_quoted(card: RateCard) -> str:
    rates = card.standard[-1].rates
    return ", ".join(f"{_QUOTED[unit][0]} {_quoted(unit, rate)}" for unit, rate in rates.items()) or "free"


def _as_configured(settings: Settings) -> dict[str, object]:
    named = msgspec.structs.asdict(settings)
    del named["models"]
    named["floor_per_mtok"] = format_usd(named.pop("floor"))
    named |= {f'model_markup_bps."{model}"': bps for model, bps in named.pop("markups").items()}
    named |= {f'aliases."{name}"': model for name, model in named.pop("aliases").items()}
    for model, limits in named.pop("limits").items():
        named |= {f'models."{model}".{limit}': tokens for limit, tokens in msgspec.to_builtins(limits).items()}
    for provider, tiers in named.pop("discounts").items():
        steps = (f"{bps} from {format_usd(start)}" if start else str(bps) for start, bps in tiers)
        named[f"discount_bps.{provider}"] = ", ".join(steps)
    return named


def _is_drastic(unit: str, before: dict[str, Rate], after: dict[str, Rate]) -> bool:
    """Return whether a rate doubles, halves, drops to zero or disappears. A new unit is compared with its total."""
    if unit not in after:
        return before[unit] != Rate(0) or any(total in after for total in TOTALS_OF[unit])
    billed_as = [other for other in (unit, *TOTALS_OF[unit]) if other in before]
    if not billed_as:
        return False
    old, new = before[max(billed_as, key=lambda other: len(TRAITS[other]))], after[unit]
    prompts = [0, *(start + 1 for start, _ in old.tiers + new.tiers)]
    pairs = [sorted((old.for_prompt(prompt), new.for_prompt(prompt))) for prompt in prompts]
    return any(high and high >= 2 * low for low, high in pairs)


def _against_its_names(new: Change, provider: str, known: Models) -> Change:
    """Mark a new model as drastic if it takes over a name at far other rates, as a dated or renamed model may."""
    for name in (new.card.id, *_names_in(new.card.match)):
        old = known.find(f"{provider}/{name}")
        if old and any(change.is_drastic for change in card_changes(new.model, old.card, new.card)):
            return replace(new, is_drastic=True, instead_of=old.name)
    return new


def _names_in(match: Match | None) -> list[str]:
    if match is None or match.kind == "regex":
        return []
    return [match.text] if match.text else [name for clause in match.clauses for name in _names_in(clause)]


def _quoted(unit: str, rate: Rate | None) -> str:
    if rate is None:
        return "none"
    per = _QUOTED[unit][1]
    tiers = (f", {format_usd(tier * per // MILLION)} above {start:,} tokens" for start, tier in rate.tiers)
    return format_usd(rate.base * per // MILLION) + "".join(tiers)
