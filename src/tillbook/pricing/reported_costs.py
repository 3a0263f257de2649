"""The providers that say in an answer what it cost. No other provider's figure is trusted."""

from typing import NamedTuple

UNTRUSTED_COST = "a reported cost in a call that does not name its provider"
MISSING_COST = "an answer without its reported cost"

CATALOG_DOUBTS = frozenset({UNTRUSTED_COST, MISSING_COST})
"""The marks that say that the catalog's rates may not be what was paid. They do not concern an operator's price."""


class ReportedCost(NamedTuple):
    path: str
    """The path of the figure in a whole answer, in each format that the provider speaks."""
    units_per_dollar: int = 1
    upstream_path: str | None = None
    """The path of what the model's own provider bills. With `usage.is_byok`, the first figure is only a fee."""
    has_true_rates: bool = True
    """The catalog's rates give the cost too. A router's do not, since its cost depends on the host that it chose."""


REPORTED_COSTS = {
    "openrouter": ReportedCost(
        "usage.cost", upstream_path="usage.cost_details.upstream_inference_cost", has_true_rates=False
    ),
    "x-ai": ReportedCost("usage.cost_in_usd_ticks", units_per_dollar=10**10),
    "perplexity": ReportedCost("usage.cost.total_cost"),
    "deepinfra": ReportedCost("usage.estimated_cost"),
    "quicksilverpro": ReportedCost("usage.cost"),
    "github-copilot": ReportedCost("copilot_usage.total_nano_aiu", units_per_dollar=10**11),
    "cursor": ReportedCost("chargedCents", units_per_dollar=100),
}
