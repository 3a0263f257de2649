"""What PayPal says of a dispute, and how much of a payment that takes."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated

from msgspec import Meta, Struct

from tillbook.payments.rails.paypal.objects import Money, Refund
from tillbook.payments.records.facts import Disputed, Doubt, Fact
from tillbook.payments.records.payments import DisputeState

_OPEN = ("OPEN", "WAITING_FOR_BUYER_RESPONSE", "WAITING_FOR_SELLER_RESPONSE", "UNDER_REVIEW")
_OUTCOMES: dict[str, DisputeState] = {
    "RESOLVED_SELLER_FAVOUR": "won",
    "CANCELED_BY_BUYER": "won",
    "DENIED": "won",
    "RESOLVED_BUYER_FAVOUR": "lost",
    "ACCEPTED": "lost",
}
_PAID_OUT_WITHIN = timedelta(days=1)
"""A refund of a lost dispute's very amount, this soon after its end, is taken to be that dispute's."""


class _Item(Struct):
    dispute_amount: Money | None = None


class _Transaction(Struct):
    seller_transaction_id: str
    gross_amount: Money | None = None
    items: tuple[_Item, ...] = ()


class _Outcome(Struct, frozen=True):
    outcome_code: str = "NONE"
    amount_refunded: Money | None = None


class _Movement(Struct):
    affected_party: str = ""
    type: str = ""
    reason: str = ""
    amount: Money | None = None


class _OfferEvent(Struct):
    event_type: str = ""
    offer_type: str = ""
    offer_amount: Money | None = None


class _Offer(Struct, frozen=True):
    seller_offered_amount: Money | None = None
    offer_type: str = ""
    history: tuple[_OfferEvent, ...] = ()


class Dispute(Struct):
    dispute_id: str
    status: str
    create_time: datetime
    update_time: datetime
    disputed_transactions: Annotated[list[_Transaction], Meta(min_length=1)]
    dispute_amount: Money | None = None
    dispute_life_cycle_stage: str = ""
    dispute_outcome: _Outcome = _Outcome()
    money_movements: tuple[_Movement, ...] = ()
    offer: _Offer = _Offer()

    @property
    def captures(self) -> list[str]:
        return [transaction.seller_transaction_id for transaction in self.disputed_transactions]

    @property
    def state(self) -> DisputeState:
        outcome = _OUTCOMES.get(self.dispute_outcome.outcome_code) if self.status == "RESOLVED" else None
        return outcome or ("inquiry" if self.dispute_life_cycle_stage == "INQUIRY" else "open")

    def facts_about(self, capture: str, refunds: list[Refund], has_unlisted_refunds: bool) -> list[Fact]:
        """Return the dispute's facts for one capture. `refunds` are its standing refunds, without its reversals."""
        part, is_estimate = self.part_of(capture)
        own = [refund for refund in refunds if self._may_be_paid_by(refund, part)]
        fact = Disputed(
            payment_id=capture,
            id=self.dispute_id,
            state=self.state,
            step=int(self.update_time.timestamp()),  # An appeal opens a resolved dispute again.
            local_amount=part.local_amount if part else None,
            currency=part.currency_code if part else None,
            may_be_refund=bool(own) or has_unlisted_refunds,
        )
        unclear = []
        if self.status == "RESOLVED" and self.state not in ("won", "lost"):
            unclear.append(f"was closed as {self.dispute_outcome.outcome_code}, which does not say who keeps the money")
        elif self.status not in (*_OPEN, "RESOLVED"):
            unclear.append(f"is {self.status}, which does not say how it stands")
        if self.state == "lost" and is_estimate:
            unclear.append("is about parts of several payments, so it was shared among them by their size")
        if self.state == "lost" and part and own and own != refunds and sum(r.amount.value for r in own) < part.value:
            unclear.append("was refunded in part, and the payment's other refunds were counted towards the rest")
        if own and self.state == "won" and self.settled("CREDIT"):
            unclear.append(f"was won and money came back, but refund {own[0].id} still counts against the payment")
        if not unclear:
            return [fact]
        message = f"PayPal's dispute {self.dispute_id} {'; it '.join(unclear)}."
        return [fact, Doubt(payment_id=capture, message=message, reversal=self.dispute_id)]

    def part_of(self, capture: str) -> tuple[Money | None, bool]:
        """Return how much of a capture is disputed or lost, and whether that is an estimate. `None` is all of it."""
        total = (self._lost() if self.state == "lost" else None) or self.dispute_amount
        if total is None or len(self.disputed_transactions) == 1:
            return total, False
        mine = self.captures.index(capture)
        named = [_sum(total, [item.dispute_amount for item in each.items]) for each in self.disputed_transactions]
        if sum(named) == total.local_amount:
            return Money.of(named[mine], total.currency_code), False
        gross = [_sum(total, [each.gross_amount]) for each in self.disputed_transactions]
        if not all(gross) or total.local_amount >= sum(gross):
            return None, not all(gross)
        return Money.of(total.local_amount * gross[mine] // sum(gross), total.currency_code), True

    def settled(self, direction: str) -> list[Money]:
        """Return what left the merchant's balance or came back to it, apart from PayPal's fees."""
        wanted = ("SELLER", direction, "DISPUTE_SETTLEMENT")
        return [m.amount for m in self.money_movements if m.amount and (m.affected_party, m.type, m.reason) == wanted]

    def _lost(self) -> Money | None:
        """Return what was lost. The merchant's own loss comes first, since PayPal may pay a part itself."""
        debits, credits = self.settled("DEBIT"), self.settled("CREDIT")
        if debits and len({money.currency_code for money in debits + credits}) == 1:
            net = sum(abs(money.value) for money in debits) - sum(abs(money.value) for money in credits)
            if net > 0 and (not self.dispute_amount or debits[0].currency_code == self.dispute_amount.currency_code):
                return Money(debits[0].currency_code, Decimal(net))
        return self.dispute_outcome.amount_refunded or self._accepted_offer()

    def _accepted_offer(self) -> Money | None:
        for event in self.offer.history:
            if event.event_type == "ACCEPTED":
                if (event.offer_type or self.offer.offer_type) == "REPLACEMENT_WITHOUT_REFUND" and self.dispute_amount:
                    return Money.of(0, self.dispute_amount.currency_code)
                return event.offer_amount or self.offer.seller_offered_amount
        return None

    def _may_be_paid_by(self, refund: Refund, part: Money | None) -> bool:
        """Return whether a refund may have paid this dispute. PayPal does not link them, so their times must tell."""
        if refund.create_time < self.create_time:
            return False
        if self.status != "RESOLVED" or refund.create_time <= self.update_time:
            return True
        is_soon = refund.create_time <= self.update_time + _PAID_OUT_WITHIN
        return self.state == "lost" and is_soon and part is not None and refund.amount.local_amount == part.local_amount


def reversed_in_all(capture: str, reversals: list[Refund], disputes: list[Dispute]) -> list[Fact]:
    """Report a payment's reversals as one dispute, less what was won back, because a reversal names no dispute."""
    if not reversals and not any(dispute.state == "won" for dispute in disputes):
        return []
    standing = [reversal for reversal in reversals if reversal.stands]
    left = sum(reversal.amount.local_amount for reversal in standing)
    for dispute in disputes:
        earlier = sum(each.amount.local_amount for each in standing if each.create_time <= dispute.update_time)
        given_back = sum(money.local_amount for money in dispute.settled("CREDIT"))
        if dispute.state == "won":
            part, _ = dispute.part_of(capture)
            given_back = max(given_back, part.local_amount if part else earlier)
        left -= min(earlier, given_back)
    times = [*(reversal.create_time for reversal in reversals), *(dispute.update_time for dispute in disputes)]
    fact = Disputed(
        payment_id=capture,
        id=f"reversal-{capture}",
        state="lost" if left > 0 else "won",
        step=int(max(times).timestamp()),
        local_amount=left if left > 0 else None,
        currency=standing[0].amount.currency_code if left > 0 else None,
    )
    return [fact]


def _sum(like: Money, amounts: list[Money | None]) -> int:
    return sum(money.local_amount for money in amounts if money and money.currency_code == like.currency_code)
