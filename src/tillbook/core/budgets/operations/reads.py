"""Reading budgets, with their use."""

from tillbook.core.accounts.catching_up import catch_up_with
from tillbook.core.budgets.records import Budget, StoredBudget, scopes_of
from tillbook.core.budgets.rules.figures import with_figures
from tillbook.core.budgets.rules.tallies import replaces
from tillbook.db.records import SERVICE
from tillbook.engine import TOKENS, Page, Paged, Read, Services, Spec
from tillbook.fields import Name


class GetBudget(Read[Budget], kw_only=True, tag="get_budget"):
    """Return a budget, with its use in the present window."""

    id: Name

    spec = Spec("GET /v1/budgets/{id}", roles=TOKENS, positional=("id",))

    async def perform(self, services: Services) -> Budget:
        budget = await services.queries.budget(self.id)
        await catch_up_with(services, budget.account)
        return await _in_use(services, budget, None)


class ListBudgets(Paged[Page[Budget]], kw_only=True, tag="budgets"):
    """List an account's budgets or the whole service's. Give a user, key or run to see its own limits and use."""

    account: Name = SERVICE
    user: Name | None = None
    key: Name | None = None
    run: Name | None = None

    spec = Spec("GET /v1/budgets", roles=TOKENS, generates_method=False)

    async def perform(self, services: Services) -> Page[Budget]:
        await catch_up_with(services, self.account)
        labels = {"user": self.user, "key": self.key, "run": self.run}
        if not any(labels.values()):
            budgets = await services.queries.budgets(self.account, self.cursor, self.limit)
            return self.page([await _in_use(services, budget, None) for budget in budgets])
        scopes = scopes_of(*labels.values())
        found = [
            b for scope in scopes for b in await services.queries.budgets_in(self.account, scope) if b.covers(labels)
        ]
        kept = sorted((b for b in found if not any(replaces(other, b) for other in found)), key=lambda b: b.id)
        return Page([await _in_use(services, budget, budget.per and labels[budget.per]) for budget in kept])


async def _in_use(services: Services, budget: StoredBudget, subject: str | None) -> Budget:
    tallies = await services.queries.tallies(budget, now := services.now(), subject)
    spent, held = sum(tally.spent for tally in tallies), sum(tally.held for tally in tallies)
    return with_figures(budget, now, spent, held, of_one=subject is not None)
