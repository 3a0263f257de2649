"""What payments, calls and reversals must add up to. It knows nothing of single grants, and no rule of the ledger."""

from dataclasses import dataclass, field

CENT = 10_000


@dataclass
class Payment:
    amount: int
    refunds: dict = field(default_factory=dict)
    failed: set = field(default_factory=set)
    disputes: dict = field(default_factory=dict)

    @property
    def gone(self):
        if any("won" not in states and states & {"open", "lost"} for states in self.disputes.values()):
            return self.amount
        return min(self.amount, sum(amount for id, amount in self.refunds.items() if id not in self.failed))


@dataclass
class Call:
    has_app: bool
    billed: int
    refunded: int = 0

    @property
    def net(self):
        return self.billed - self.refunded


class Totals:
    """The order of events changes none of these, apart from what expires, which the caller supplies."""

    def __init__(self):
        self.payments, self.calls = {}, {}
        self.promoted = self.paid_out = 0

    @property
    def cash(self):
        """With earnings that went into credit."""
        return self.paid_out + sum(payment.amount - payment.gone for payment in self.payments.values())

    @property
    def balance_before_expiry(self):
        return self.promoted + self.cash - sum(call.net for call in self.calls.values())

    @property
    def most_earned(self):
        return sum(call.net * 35 // 100 for call in self.calls.values() if call.has_app)

    @property
    def most_owed(self):
        return sum(payment.gone for payment in self.payments.values())
