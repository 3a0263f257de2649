"""genai-prices: its list prices, compiled to integers.

The library takes over half a second to import, so nothing imports it before it is needed.
"""

from __future__ import annotations

import json
import re
from datetime import UTC, date, datetime, time
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from tillbook.errors import InvalidRequest
from tillbook.money.amounts import DOLLAR, MAX_AMOUNT
from tillbook.pricing.cards import PRICE_KEYS, Match, Rate, RateCard, Schedule
from tillbook.pricing.models import Provider
from tillbook.providers import corrections

if TYPE_CHECKING:
    from genai_prices import types

FEED_URL = "https://genai-prices.pydantic.dev/v1/prices"
MAX_LENGTH = 32 * 2**20

_GROQ_WHISPER_MINIMUM_SECONDS = 10
_CONDITIONS = {"type", "start_date", "start_time", "end_time"}
_LEAST_PRICE = Decimal("1e-30")


@cache
def installed() -> tuple[str, dict[str, Provider]]:
    from importlib.metadata import version

    from genai_prices.data import providers

    listed = {provider.id: _provider(provider) for provider in providers}
    return f"genai-prices {version('genai-prices')}", corrections.attached(listed)


def parse(text: str | bytes) -> dict[str, Provider]:
    """Parse a list of providers as genai-prices publishes it, bare or under `providers`."""
    from genai_prices.types import _providers_from_raw

    if len(text) > MAX_LENGTH:
        raise InvalidRequest("A catalog has at most 32 MiB.", field="catalog")
    try:
        data = json.loads(text, parse_float=Decimal)
        listed = data.get("providers") if isinstance(data, dict) else data
        if not (isinstance(listed, list) and all(isinstance(provider, dict) for provider in listed)):
            raise ValueError("it must be a list of providers")
        known = _providers_from_raw([_readable(provider | {"extractors": None}) for provider in listed])
        providers = {provider.id.lower(): _provider(provider) for provider in known}
    except (ValueError, TypeError, ArithmeticError, RecursionError, re.error) as error:
        message = f"That is not a catalog in the JSON of genai-prices: {_cause(error)}."
        raise InvalidRequest(message, field="catalog") from None
    if len(providers) < len(listed):
        raise InvalidRequest("The catalog lists a provider twice.", field="catalog")
    if not any(provider.decoded() for provider in providers.values()):
        raise InvalidRequest("The catalog has no models.", field="catalog")
    return providers


def _readable(value: Any) -> Any:
    """Turn each price or condition that this release does not know into a plain price, which the card then names.

    The library would refuse the whole catalog for some of them, and ignore others.
    """
    if isinstance(value, list):
        return list(map(_readable, value))
    if not isinstance(value, dict):
        return value
    value = value | {key: _readable(value[key]) for key in ("models", "prices", "price_variants") if key in value}
    if isinstance(prices := value.get("prices"), dict):
        value["prices"] = {key: price if key in PRICE_KEYS or not price else 1 for key, price in prices.items()}
        if isinstance(constraint := value.get("constraint"), dict) and (unknown := constraint.keys() - _CONDITIONS):
            value["prices"] |= {f"by {condition}": 1 for condition in unknown}
            if unknown == constraint.keys() - {"type"}:
                value["constraint"] = {"start_date": date.max}
    return value


def _cause(error: Exception) -> str:
    """Return the place and the reason of the first fault, out of pydantic's many lines."""
    if hasattr(error, "errors") and (faults := error.errors()):
        return f"{'.'.join(map(str, faults[0]['loc'])) or 'prices'}: {faults[0]['msg']}"[:300]
    return str(error)[:300]


def _provider(provider: types.Provider) -> Provider:
    cards: dict[str, RateCard] = {}
    for model in provider.models:
        try:
            if model.id.lower() in cards:
                raise ValueError("it is listed twice")
            cards[model.id.lower()] = _card(provider.id, model)
        except ValueError as error:
            raise ValueError(f"{provider.id}/{model.id}: {error}") from None
    return Provider(
        cards=msgspec.Raw(msgspec.json.encode(list(cards.values()))),
        aliases=_match(provider.provider_match) if provider.provider_match else None,
        makes=_match(provider.model_match) if provider.model_match else None,
        resells=tuple(provider.fallback_model_providers or ()),
    )


def _card(provider: str, model: types.ModelInfo) -> RateCard:
    options: list[Any] = model.prices if isinstance(model.prices, list) else [model]
    standard = [_schedule(option.prices, getattr(option, "constraint", None)) for option in options]
    if not standard:
        raise ValueError("it has no prices")
    variants = [_schedule(v.prices, v.constraint, "+".join(v.when.values())) for v in model.price_variants or ()]
    quoted = (item for option in (*options, *(model.price_variants or ())) for item in vars(option.prices).items())
    has_minimum = provider == "groq" and model.id.startswith("whisper-large-v3")
    return RateCard(
        id=model.id,
        standard=tuple(standard),
        variants=tuple(variant for variant in variants if variant.rates),
        match=_match(model.match),
        context_window=model.context_window,
        minimum_seconds=_GROQ_WHISPER_MINIMUM_SECONDS if has_minimum else 0,
        unknown_prices=tuple(sorted({key for key, price in quoted if price and key not in PRICE_KEYS})),
    )


def _schedule(prices: types.ModelPrice, constraint: Any, service_tier: str | None = None) -> Schedule:
    rates = {}
    for key, quoted in vars(prices).items():
        if quoted is not None and key in PRICE_KEYS:
            unit, per = PRICE_KEYS[key]
            tiers = [(tier.start, _dollars(key, tier.price)) for tier in getattr(quoted, "tiers", ())]
            rates[unit] = Rate.of(per, _dollars(key, getattr(quoted, "base", quoted)), tiers)
    is_daily = hasattr(constraint, "start_time")
    daily = (_in_utc(constraint.start_time), _in_utc(constraint.end_time)) if is_daily else None
    return Schedule(rates, getattr(constraint, "start_date", None), daily, service_tier)


def _dollars(key: str, price: Decimal) -> Fraction:
    """Return a price as a fraction. It is checked first, since an exponent of a billion would take hours to expand."""
    if price and not _LEAST_PRICE <= price <= MAX_AMOUNT // DOLLAR:
        raise ValueError(f"the price {key} is negative, or out of range")
    return Fraction(price) if price else Fraction()


def _in_utc(clock: time) -> time:
    return datetime.combine(date(2000, 1, 1), clock, clock.tzinfo or UTC).astimezone(UTC).time()


def _match(clause: object) -> Match:
    [(name, value)] = vars(clause).items()
    kind: Any = name.rstrip("_")
    if isinstance(value, list):
        return Match(kind, clauses=tuple(map(_match, value)))
    return Match(kind, re.compile(value).pattern if kind == "regex" else value.lower())
