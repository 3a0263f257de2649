"""Bringing back the prices of an earlier price book."""

from typing import Any

from tillbook.engine.operation import Spec
from tillbook.engine.services import Services
from tillbook.fields import Name
from tillbook.prices.jobs.decisions import PriceDecisions
from tillbook.prices.operations.books import BookNumber
from tillbook.prices.operations.decisions import Decision
from tillbook.prices.records.results import PriceUpdate


class RollBackPrices(Decision, kw_only=True, tag="roll_back_prices"):
    """Bring back one model's earlier prices, or a whole book's. By default, those from before the last change."""

    model: Name | None = None
    to: BookNumber | None = None
    everything: bool = False
    """Undo later decisions too."""
    in_force: BookNumber | None = None
    """The book that a dry run started from. The rollback is refused if another is in force by now."""

    spec = Spec("POST /v1/prices/rollback", is_slow=True)

    async def perform(self, services: Services) -> PriceUpdate:
        terms: dict[str, Any] = {"everything": self.everything, "in_force": self.in_force, "dry_run": self.dry_run}
        return await services[PriceDecisions].roll_back(self.model, self.to, self.cause(), **terms)
