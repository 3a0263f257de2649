"""Keeping subscribers' copies of their plans' budgets current: before a call, before a read, and in the background."""

import asyncio
from contextlib import suppress

from tillbook.core.accounts.catching_up import catch_up_all, current_account
from tillbook.core.budgets.operations.changes import CopyPlanBudgets, SetBudget
from tillbook.core.budgets.rules.from_plans import copies_for
from tillbook.db.parameters import Parameters
from tillbook.db.records import SERVICE
from tillbook.engine import PAGE, Services
from tillbook.errors import UnknownModel

_QUEUED_RENEWALS = 16
"""Each renewal takes a commit of its own, so other accounts' calls must not queue behind all of them."""


class PlanBudgets:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._renewals: dict[str, asyncio.Task[None]] = {}
        self._room_in_queue = asyncio.Semaphore(_QUEUED_RENEWALS)

    async def renew(self, account: str) -> None:
        """Copy the plan's budgets to the account. Calls that wait for the same account share the work."""
        if (task := self._renewals.get(account)) is None:
            task = self._renewals[account] = asyncio.create_task(self._renew(account))
            task.add_done_callback(lambda _: self._renewals.pop(account))
        await asyncio.shield(task)

    async def catch_up(self, account: str) -> None:
        """Bring an account's budgets up to date, or the whole service's, so that they can be read."""
        if account == SERVICE:
            await catch_up_all(self._services)
            return
        state = await current_account(self._services, account)
        if state.plan_budgets != (state.on_plan.budgets_digest if state.on_plan else 0):
            await self.renew(account)

    async def sweep(self) -> None:
        """Renew some accounts, the latest to be active first. One that only records usage needs this for its alerts."""
        if not (digests := (await self._services.queries.plans()).budgets_digests):
            return
        given = Parameters()
        of_plans = " ".join(f"when {given.place(plan)} then {digest}" for plan, digest in digests.items())
        sql = f"""select id from accounts where plan_budgets <> case plan {of_plans} else 0 end
                  order by coalesce(booked_at, created_at) desc limit {PAGE}"""
        for (account,) in await self._services.database.rows(sql, *given):
            await self._renew(account)

    async def _renew(self, account: str) -> None:
        services = self._services
        for copy in copies_for(await services.queries.account(account)):
            # A model that has lost its price gets no draft, and its calls are counted in the commit.
            with suppress(UnknownModel):
                await SetBudget(**copy).count_beforehand(services)
        async with self._room_in_queue:
            await services.engine.submit(CopyPlanBudgets(account=account))
