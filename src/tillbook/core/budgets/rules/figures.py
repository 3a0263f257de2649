"""A budget as callers see it."""

from datetime import datetime
from typing import Any

from tillbook.core.budgets.records import Budget, BudgetTerms, StoredBudget


def with_figures(budget: StoredBudget, now: datetime, spent: int = 0, held: int = 0, *, of_one: bool = False) -> Budget:
    """Return a budget with its use. `of_one` says that the figures are those of one user, key or run."""
    return Budget(
        **terms_of(budget),
        account=budget.account or None,
        spent=spent,
        held=held,
        remaining=max(0, budget.limit - spent - held) if of_one or not budget.per else None,
        resets_at=budget.window_at(now)[1],
    )


def terms_of(source: object) -> dict[str, Any]:
    return {name: getattr(source, name) for name in BudgetTerms.__struct_fields__}
