"""Reading the cost that an answer reports."""

from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from tillbook.money.amounts import DOLLAR, MAX_AMOUNT
from tillbook.pricing.models import provider_of
from tillbook.pricing.reported_costs import MISSING_COST, REPORTED_COSTS, UNTRUSTED_COST
from tillbook.providers.answers.accounting import fields
from tillbook.providers.wire import Json, part

_FIGURES = ("cost", "cost_in_usd_ticks", "estimated_cost")

COST_FIELDS = fields(
    priced=" ".join((*_FIGURES, "is_byok")),
    parts="cost_details cost_in_nano_usd pydantic_ai_gateway",
)
"""The fields that restate a call's counts as money. Any format's usage may carry them."""


def read_cost(body: Json, provider: str | None) -> tuple[int | None, tuple[str, ...]]:
    """Return the provider's own figure in micro-dollars, or else a mark if the figure is missing or cannot be used."""
    report = REPORTED_COSTS.get(provider or "")
    if report and (figure := _at(body, report.path)) is not None:
        figures = [figure]
        if report.upstream_path and part(body, "usage").get("is_byok") is True:
            figures.append(_at(body, report.upstream_path))
        cost = _micro_dollars(figures, report.units_per_dollar)
        return cost, ("a reported cost that cannot be read",) if cost is None else ()
    if report and not report.has_true_rates:
        return None, (MISSING_COST,)
    usage = part(body, "usage")
    return None, (UNTRUSTED_COST,) if any(map(usage.get, _FIGURES)) else ()


def is_openrouters(body: Json) -> bool:
    """Return whether the answer has OpenRouter's own fields beside its cost."""
    return {"cost", "is_byok"} <= part(body, "usage").keys()


def answering_model(body: Json, models: Sequence[str]) -> str:
    """Return the candidate that gave this answer, as far as the answer's model and its reported cost show."""
    served = str(body.get("model")).lower()
    named = [model for model in models if served.startswith(model.lower().partition("/")[2])] or models
    for model in named:
        if (report := REPORTED_COSTS.get(provider_of(model))) and _at(body, report.path) is not None:
            return model
    return named[0]


def _at(body: Json, path: str) -> Any:
    *outer, last = path.split(".")
    for name in outer:
        body = part(body, name)
    return body.get(last)


def _micro_dollars(figures: list[Any], units_per_dollar: int) -> int | None:
    """Add up figures in micro-dollars. Each is read from its shortest spelling, which has the digits that were sent."""
    try:
        exact = [Decimal(str(figure)) for figure in figures]
        cost = sum(exact, Decimal()) * DOLLAR / units_per_dollar
        if min(exact) < 0 or cost > MAX_AMOUNT:
            return None
    except ArithmeticError:
        return None
    return int(cost.to_integral_value(ROUND_HALF_UP)) or int(cost > 0)
