"""Reading how much of a budget is used."""

from tillbook.core.budgets.records import Budget, StoredBudget
from tillbook.core.budgets.rules.figures import with_figures
from tillbook.engine import Services


async def in_use(services: Services, budget: StoredBudget, subject: str | None) -> Budget:
    tallies = await services.queries.tallies(budget, now := services.now(), subject)
    spent, held = sum(tally.spent for tally in tallies), sum(tally.held for tally in tallies)
    return with_figures(budget, now, spent, held, of_one=subject is not None)
