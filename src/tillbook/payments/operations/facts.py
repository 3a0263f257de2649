"""The commands that take a rail's facts. One hands each to its rule, and the other holds a reversal for a person."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from tillbook.core.credit.rules.purchases import of_payment
from tillbook.core.earnings.records import MATURE_EARNINGS_AT
from tillbook.core.reviews.rules import flag
from tillbook.creators.records import PAYOUTS
from tillbook.engine import Command, LoadedAccount, Needs, Spec
from tillbook.engine.records import RECEIPTS
from tillbook.payments.records import facts
from tillbook.payments.records.payments import TOP_UPS, TopUp
from tillbook.payments.rules import clawbacks, held_reversals, payout_facts, top_ups
from tillbook.reviews.records import REVIEWS_ABOUT, ReviewKind

_ON_A_TOP_UP: dict[type, Callable[[LoadedAccount, TopUp, Any], TopUp]] = {
    facts.Opened: top_ups.opened,
    facts.Authorized: top_ups.authorized,
    facts.Noted: top_ups.noted,
    facts.Pending: top_ups.pending,
    facts.Paid: top_ups.paid,
    facts.Failed: top_ups.failed,
    facts.SentBack: top_ups.sent_back,
    facts.Nudge: top_ups.tried_again,
    facts.CardSaved: top_ups.card_saved,
}


class Observe(Command[TopUp | None], kw_only=True, tag="observe"):
    """Book a fact that a rail has reported. The result is the fact's top-up, if it has one."""

    rail: str
    fact: facts.Fact
    lost: facts.LostTopUp | None = None
    """The terms of a payment's lost top-up. The account is the stamp's, or the service if that is lost too."""

    spec = Spec(adds_credit=True, claws_back=True)

    def needs(self, account: LoadedAccount) -> Needs:
        fact = self.fact
        if top_up := getattr(fact, "top_up", None):
            yield TOP_UPS.by_key(account.id, top_up)
        if isinstance(fact, facts.Paid):
            yield from of_payment(account.id, fact.payment_id)
        elif isinstance(fact, facts.Reversal):
            yield from of_reversal(account.id, fact)
        elif isinstance(fact, facts.Authorized):
            yield RECEIPTS.by_key(*top_ups.authorization_key(fact.payment_id))
        elif isinstance(fact, facts.PayoutSeen):
            yield PAYOUTS.by_key(account.id, fact.payout)
            yield MATURE_EARNINGS_AT(account.id, account.context.sure_until)
            for subject in payout_facts.subjects(fact):
                yield REVIEWS_ABOUT(account.id, subject)

    def apply(self, account: LoadedAccount) -> TopUp | None:
        """Run the fact's rule. A rail can change only its own top-ups."""
        rail, fact = self.rail, self.fact
        top_up = account[TOP_UPS].get(getattr(fact, "top_up", None) or None)
        if self.lost and top_up is None and isinstance(fact, facts.Paid):
            return top_ups.paid_though_lost(account, rail, self.lost, fact)
        top_up = top_up if top_up and top_up.rail == rail else None
        match fact:
            case facts.Refunded() | facts.Disputed() if held_reversals.keep_out(account, fact):
                pass
            case facts.Refunded():
                clawbacks.refunded(account, rail, fact)
            case facts.Disputed():
                clawbacks.disputed(account, rail, fact)
            case facts.PayoutSeen():
                payout_facts.seen(account, fact)
            case facts.Doubt():
                return _doubt(account, top_up, fact)
            case facts.Paid() if top_up is None or top_up.kind == "card":
                top_ups.unmatched(account, rail, fact, "it matches no top-up")
            case _ if top_up:
                return _ON_A_TOP_UP[type(fact)](account, top_up, fact)
        return top_up


class HoldReversal(Command[None], kw_only=True, tag="hold_reversal"):
    """Keep a refund or dispute in a review item, in place of booking it."""

    rail: str
    fact: facts.Reversal
    why: str

    def needs(self, account: LoadedAccount) -> Needs:
        yield from of_reversal(account.id, self.fact)

    def apply(self, account: LoadedAccount) -> None:
        held_reversals.hold(account, self.rail, self.fact, self.why)


def of_reversal(account: str, fact: facts.Reversal) -> Needs:
    yield from of_payment(account, fact.payment_id)
    yield REVIEWS_ABOUT(account, fact.payment_id)
    if isinstance(fact, facts.Disputed):
        yield REVIEWS_ABOUT(account, fact.id)
    elif fact.own_id:  # This batch may be the one that books it.
        yield REVIEWS_ABOUT(account, fact.own_id)


def _doubt(account: LoadedAccount, top_up: TopUp | None, fact: facts.Doubt) -> TopUp | None:
    if top_up and top_up.payment_id == fact.payment_id:
        return top_up
    flag(account, ReviewKind.PAYMENT_IN_DOUBT, None, fact.message, about=fact.payment_id, version=fact.reversal)
    return top_ups.finish(account, replace(top_up, state="review")) if top_up and not top_up.is_finished else top_up
