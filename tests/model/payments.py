"""What payments, calls and reversals must add up to. It knows nothing of single grants, and no rule of the ledger."""

from collections import defaultdict
from dataclasses import dataclass, field


@dataclass
class Payment:
    amount: int
    local_total: int
    currency: str = "USD"
    asked_here: dict = field(default_factory=dict)
    """Micro-dollars, by refund."""
    at_the_rail: dict = field(default_factory=dict)
    """Minor units, by refund."""
    failed: set = field(default_factory=set)
    disputes: dict = field(default_factory=lambda: defaultdict(set))
    """Every state that was ever reported of each."""

    @property
    def gone(self):
        if any("won" not in states and states & {"open", "lost"} for states in self.disputes.values()):
            return self.amount
        here, there = (
            sum(amount for id, amount in refunds.items() if id not in self.failed)
            for refunds in (self.asked_here, self.at_the_rail)
        )
        return min(self.amount, here + self.amount * there // self.local_total)


@dataclass
class Call:
    app: str | None
    billed: int
    refunded: int = 0

    @property
    def net(self):
        return max(0, self.billed - self.refunded)


class Totals:
    """The order of events changes none of these."""

    def __init__(self):
        self.payments, self.calls = {}, {}
        self.promoted = self.paid_out = 0
        self.taken_back = 0
        """Of the earnings that went into credit."""

    @property
    def gone(self):
        return sum(payment.gone for payment in self.payments.values())

    @property
    def cash(self):
        """With earnings that went into credit."""
        return self.paid_out - self.taken_back + sum(payment.amount for payment in self.payments.values()) - self.gone

    @property
    def balance_before_expiry(self):
        return self.promoted + self.cash - sum(call.net for call in self.calls.values())

    def most_earned(self, app):
        """Each app doubles the price, and its owner gets 70% of that."""
        return sum(call.net * 35 // 100 for call in self.calls.values() if call.app == app)
