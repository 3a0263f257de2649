"""Setting and ending a monthly allowance."""

from msgspec.structs import replace

from tillbook.core.accounts.records import Allowance
from tillbook.core.credit.rules.allowances import grant_month, next_month
from tillbook.engine import Command, LoadedAccount, Services, Spec
from tillbook.errors import NotFound
from tillbook.fields import Amount, Name, PositiveAmount, check_timezone


class SetAllowance(Command[Allowance], kw_only=True, tag="set_allowance"):
    """Grant an amount now and at the start of each month."""

    amount: PositiveAmount
    rollover_cap: Amount = 0
    timezone: Name | None = None

    spec = Spec("PUT /v1/accounts/{account}/allowance", positional=("account", "amount"), adds_credit=True)

    def __post_init__(self) -> None:
        check_timezone(self.timezone or "UTC")

    async def perform(self, services: Services) -> Allowance:
        await services.zone.read()
        return await self.submit(services)

    def as_first_released(self, account: LoadedAccount) -> "list[SetAllowance]":
        return [replace(self, timezone=None)] if self.timezone == "UTC" else []

    def apply(self, account: LoadedAccount) -> Allowance:
        """Grant the first month at once. A changed amount applies from the next renewal."""
        timezone = self.timezone or account.context.zone.key
        if current := account.state.allowance:
            allowance = account.state.allowance = replace(
                current, amount=self.amount, rollover_cap=self.rollover_cap, timezone=timezone
            )
            return allowance
        allowance = account.state.allowance = Allowance(
            account=self.account,
            amount=self.amount,
            rollover_cap=self.rollover_cap,
            timezone=timezone,
            period_start=account.moment,
            renews_at=next_month(account.moment, timezone),
        )
        grant_month(account, allowance, self.actor)
        return allowance


class EndAllowance(Command[Allowance], kw_only=True, tag="end_allowance"):
    """Stop the monthly grant."""

    spec = Spec("DELETE /v1/accounts/{account}/allowance", positional=("account",))

    def apply(self, account: LoadedAccount) -> Allowance:
        """End the allowance. This month's credit lasts until the month ends, and does not roll over."""
        allowance, account.state.allowance = account.state.allowance, None
        if allowance is None:
            raise NotFound(f"Account {self.account!r} has no allowance.")
        return allowance
