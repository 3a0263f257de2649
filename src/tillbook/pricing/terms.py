"""The markup that a model is sold with, and the discount that it is bought with."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from tillbook.fields import Name
from tillbook.money.amounts import divide_up
from tillbook.pricing.book import PriceBook
from tillbook.pricing.models import provider_of
from tillbook.pricing.price import REPORTED_COST, Price, line_total

MAX_MARKUPS = 50
EVERY_MODEL = "*"

MarkupBps = Annotated[int, Meta(ge=0, le=1_000_000, description="basis points from 0 to 1,000,000")]
Markups = Annotated[dict[Name, MarkupBps], Meta(max_length=MAX_MARKUPS + 1)]
"""Markups by a model's name, by `provider/*` or by `*`. A plan's markup is one more than the account's own."""


def markup_for(prices: PriceBook, own: Mapping[str, int] | None, model: str | None) -> int:
    """Return the model's markup. An account's own come before the price book's, and the narrowest name wins."""
    if own or prices.settings.markups:
        for markups in (own or {}, prices.markups):
            for name in (model or EVERY_MODEL, f"{provider_of(model)}/*", EVERY_MODEL):
                if name in markups:
                    return markups[name]
    return prices.settings.markup_bps


def with_plans_markup(own: dict[str, int] | None, of_plan: int | None) -> dict[str, int] | None:
    return own if of_plan is None else {EVERY_MODEL: of_plan} | (own or {})


def discount_for(prices: PriceBook, model: str | None, spent: int) -> int | None:
    """Return the discount of the highest tier that the month's spend with the provider has reached."""
    tiers = prices.discounts.get(provider_of(model), ())
    return next((bps for start, bps in reversed(tiers) if max(spent, 0) >= start), None) or None


def discounted(quote: Price, bps: int | None) -> Price:
    """Take a discount off the cost. A cost that the caller gave or the provider reported is final, and stays."""
    if not (bps and quote.lines) or quote.lines[-1].unit == REPORTED_COST:
        return quote
    lines = []
    for line in quote.lines:
        rate = divide_up(line.cost_rate * (10_000 - bps), 10_000)
        lines.append(replace(line, cost_rate=rate, cost=line_total(line.quantity, rate)))
    cost = sum(line.cost for line in lines) or int(any(line.cost_rate for line in lines))
    return replace(quote, cost=cost, lines=tuple(lines))
