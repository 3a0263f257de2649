"""An account's credit as docs/concepts.md tells it, one micro-dollar at a time. It shares no code with the rules."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

NEVER = datetime.max.replace(tzinfo=UTC)


@dataclass(eq=False)
class Grant:
    remaining: int
    kind: str = "promotional"
    expires_at: datetime = NEVER
    draw_order: int = 0
    from_allowance: bool = False
    stands_in_for: "Grant | None" = None


@dataclass(eq=False)
class Coin:
    """One micro-dollar that was billed. It is debt until a grant pays it."""

    paid_by: Grant | None = None


@dataclass
class Allowance:
    amount: int
    rollover_cap: int
    timezone: str
    renews_at: datetime
    renewed_at: datetime | None = None
    rolled_over: int = 0


@dataclass
class Wallet:
    grants: list[Grant] = field(default_factory=list)
    debt: list[Coin] = field(default_factory=list)
    allowance: Allowance | None = None

    @property
    def balance(self):
        return sum(grant.remaining for grant in self.grants) - len(self.debt)

    def spendable(self, as_of=None):
        """The sort is stable, so the oldest of equals comes first."""
        live = [grant for grant in self.grants if grant.remaining and (as_of is None or grant.expires_at > as_of)]
        return sorted(live, key=lambda grant: (grant.draw_order, grant.expires_at))

    def draw(self, amount, as_of):
        coins = [Coin() for _ in range(amount)]
        self.debt += self._pay(coins, as_of)
        return coins

    def undo(self, coins, amount, now):
        """What expired grants paid comes back as new grants, and each purchase keeps its own."""
        expired = []
        for _ in range(amount):
            coin = coins.pop()
            if not coin.paid_by:
                self.debt.remove(coin)
            elif coin.paid_by.expires_at <= now:
                expired.append(coin.paid_by)
            else:
                coin.paid_by.remaining += 1
        self.debt = self._pay(self.debt, now)
        expired.sort(key=lambda grant: (grant.draw_order, grant.expires_at, self.grants.index(grant)))
        purchases = Counter(grant if grant.kind == "purchased" else grant.stands_in_for for grant in expired)
        for purchase, returned in purchases.items():
            self.grants.append(Grant(returned, expires_at=now + timedelta(days=30), stands_in_for=purchase))

    def start_month(self, now):
        local = now.astimezone(ZoneInfo(self.allowance.timezone))
        year, month = divmod(local.year * 12 + local.month, 12)
        self.allowance.renews_at = datetime(year, month + 1, 1, tzinfo=local.tzinfo).astimezone(UTC)
        self.allowance.rolled_over = 0
        self._grant_for_month(self.allowance.amount)

    def tidy(self, now, open_holds):
        """Repay debt, and expire the credit that no open hold waits for. What rolls over repays debt too."""
        self.debt = self._pay(self.debt, now)
        unclaimed = {grant: grant.remaining for grant in self.spendable()}
        for hold in open_holds:
            wanted = hold.amount
            for grant in self.spendable(hold.placed_at):
                claim = min(wanted, unclaimed[grant])
                unclaimed[grant] -= claim
                wanted -= claim
        for grant, amount in unclaimed.items():
            if grant.expires_at <= now:
                grant.remaining -= amount
                self._roll_over(grant, amount)
        self.debt = self._pay(self.debt, now)

    def _pay(self, coins, as_of):
        """Answers with the coins that are left unpaid."""
        unpaid = list(coins)
        for grant in self.spendable(as_of):
            while unpaid and grant.remaining:
                unpaid.pop(0).paid_by = grant
                grant.remaining -= 1
        return unpaid

    def _roll_over(self, grant, unused):
        allowance = self.allowance
        if allowance and grant.from_allowance and grant.expires_at == allowance.renewed_at:
            carried = max(0, min(unused, allowance.rollover_cap - allowance.rolled_over))
            allowance.rolled_over += carried
            self._grant_for_month(carried)

    def _grant_for_month(self, amount):
        self.grants.append(Grant(amount, expires_at=self.allowance.renews_at, from_allowance=True))
