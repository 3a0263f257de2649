"""An upper bound on the price of a call that has not been made yet."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from tillbook.errors import InvalidRequest
from tillbook.money.amounts import divide_up
from tillbook.pricing.book import PriceBook
from tillbook.pricing.cards import MILLION, is_free
from tillbook.pricing.fields import Name
from tillbook.pricing.payees import Payee, creators_markup
from tillbook.pricing.price import Markup
from tillbook.pricing.usage import TRAITS, Count

Trait = Literal["1h", "audio", "video", "image"]

TOKENS_PER_TOOL_CALL = 10_000

_TOKEN_SIDE = {
    unit: "input" if "input" in traits else "output" for unit, traits in TRAITS.items() if "tokens" in traits
}


class Demand(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The most that a request can use, reduced to counts."""

    input_tokens: Count | None = None
    max_output_tokens: Count | None = None
    choices: Annotated[int, Meta(ge=1, le=1024, description="an integer from 1 to 1024")] = 1
    tool_calls: Count = 0
    """Calls of tools that the provider runs itself, such as searches."""
    service_tier: Name | None = None
    without: tuple[Trait, ...] = ()
    """What the prompt is known not to contain, so that those rates do not apply."""
    measured_in_bytes: bool = False
    """`input_tokens` is a bound taken from the request's size, so the context window may lower it."""


class Estimate(Struct, frozen=True):
    model: str
    fixed: int
    output_rate: int
    """For a million tokens of the output limit, over all choices."""
    free: bool = False

    def amount(self, max_output_tokens: int) -> int:
        return self.fixed + divide_up(max_output_tokens * self.output_rate, MILLION)

    def affordable_output(self, available: int) -> int:
        """The highest output limit that fits, or 0 if none does."""
        if available < self.fixed:
            return 0
        return (available - self.fixed) * MILLION // self.output_rate if self.output_rate else 10**12


def estimate(
    prices: PriceBook, markup_bps: int, name: str, demand: Demand, at: datetime, payees: Sequence[Payee] | None = None
) -> Estimate:
    model = prices.models.named(name)
    rate_sets = [model.card.rates(at, demand.service_tier)]
    if demand.service_tier not in (None, "batch"):
        # A provider may serve another tier than was asked for.
        rate_sets.append(model.card.rates(at, None))
    if all(map(is_free, rate_sets)):
        return Estimate(model.name, 0, 0, free=True)
    if "input_tokens" not in rate_sets[0] and "output_tokens" not in rate_sets[0]:
        raise InvalidRequest(f"{model.name} is not priced by tokens; pass the amount to hold.", field="amount")

    prompt = demand.input_tokens or 0
    # An embedding request holds many inputs, and the window limits only each of them.
    if demand.measured_in_bytes and model.card.context_window and "output_tokens" in rate_sets[0]:
        prompt = min(prompt, model.card.context_window)
    prompt += demand.tool_calls * TOKENS_PER_TOOL_CALL

    dearest = {"input": 0, "output": 0, "web_searches": 0, "storage_searches": 0, "requests": 0}
    for rates in rate_sets:
        for unit, rate in rates.items():
            side = _TOKEN_SIDE.get(unit, unit)
            if side in dearest and (side != "input" or TRAITS[unit].isdisjoint(demand.without)):
                dearest[side] = max(dearest[side], rate.highest_up_to(prompt) if rate.tiers else rate.base)

    markup = Markup(markup_bps, prices.settings.floor, creators_markup(payees, model.name))
    input_rate, output_rate = (
        markup.rate(unit, dearest[side]) if unit in rate_sets[0] else 0
        for side, unit in (("input", "input_tokens"), ("output", "output_tokens"))
    )
    tool_rate = markup.on(max(dearest["web_searches"], dearest["storage_searches"]))
    fixed = (
        divide_up(prompt * input_rate, MILLION)
        + divide_up(demand.tool_calls * tool_rate, MILLION)
        + divide_up(markup.on(dearest["requests"]), MILLION)
    )
    return Estimate(model.name, fixed, output_rate * demand.choices)
