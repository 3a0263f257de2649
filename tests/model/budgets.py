"""Budgets as docs/budgets.md tells them. Nothing is tallied: every figure is added up from the calls."""

from dataclasses import dataclass, field
from datetime import date
from zoneinfo import ZoneInfo


@dataclass
class Budget:
    """Two are equal if they count the same calls."""

    accounts: list = field(compare=False)
    limit: int = field(compare=False)
    window: str
    timezone: str
    include_byok: bool
    alert_only: bool = field(compare=False)
    user: str | None = None
    per: str | None = None
    first_window: date = field(default=date.min, compare=False)

    def window_of(self, time):
        return time.astimezone(ZoneInfo(self.timezone)).date() if self.window == "day" else date.min

    def counts(self, call):
        is_for_user = call.user is not None if self.per else self.user in (None, call.user)
        is_in_time = self.window_of(call.placed_at) >= self.first_window
        return is_for_user and is_in_time and (self.include_byok or not call.byok)

    def use(self, time, user=None):
        """What is spent and what is held in the window of that time. With `per`, by one user or else by all."""
        calls = [
            call
            for account in self.accounts
            for call in account.calls
            if self.counts(call) and self.window_of(call.placed_at) == self.window_of(time)
            if not self.per or user in (None, call.user)
        ]
        spent = sum(call.cost if call.byok else len(call.coins) for call in calls)
        return spent, sum(call.reserved for call in calls if call.state == "open")


def limiting(budgets, account, call):
    """Those that can refuse this call."""
    matching = [budget for budget in budgets if account in budget.accounts]
    named = {budget.window for budget in matching if budget.user and budget.user == call.user}
    return [b for b in matching if b.counts(call) and not b.alert_only and not (b.per and b.window in named)]
