"""Money that goes back. A payment's refunds and disputes give a total to claw back, and the difference is booked."""

from itertools import groupby
from typing import Any

from msgspec.structs import replace

from tillbook.core.credit.rules import plan_credit
from tillbook.core.credit.rules.grants import reissue_expired, restore, take
from tillbook.core.credit.rules.sources import named_payment
from tillbook.core.earnings.rules.earnings import charge_back
from tillbook.core.journal.records import EntryKind, House, cash
from tillbook.core.journal.rules import post, transfer
from tillbook.core.outbox.rules import announce
from tillbook.core.reviews.rules import flag, flag_again, mend
from tillbook.db.records import TILLBOOK, UNNAMED
from tillbook.engine.command import Command
from tillbook.engine.loaded import LoadedAccount
from tillbook.money.amounts import format_usd
from tillbook.money.currencies import DECIMALS, format_local
from tillbook.payments.records.facts import Disputed, Refunded, Reversal
from tillbook.payments.records.payments import (
    DISPUTE_ORDER,
    MANUAL,
    PAYMENTS,
    REFUND_ORDER,
    Dispute,
    Payment,
    PaymentRefund,
    RefundNews,
)
from tillbook.payments.rules.references import credit_taken_by
from tillbook.payments.rules.refills import switch_off
from tillbook.reviews.records import ReviewKind


def refunded(account: LoadedAccount, rail: str, fact: Refunded) -> None:
    payment = named_payment(account, fact.payment_id)
    if payment.rail not in (rail, MANUAL) or fact.currency != payment.currency:
        _flag_misfit(account, payment, f"A refund in {fact.currency} from {rail}", fact.id)
        return
    own = next((refund for refund in payment.refunds if fact.own_id and refund.own_id == fact.own_id), None)
    if own and own.id and fact.id and own.id != fact.id:
        own = None  # Another refund under the same reference: that money has gone too.
    same = [refund for refund in payment.refunds if refund is own or (fact.id and refund.id == fact.id)]
    merged = _merged_refund(same, fact)
    if own := next((refund for refund in same if refund.own_id), None):
        merged = replace(own, id=own.id or fact.id, state=merged.state, news=merged.news)
        if own.stands and not merged.stands:
            is_disputed = any(dispute.stands for dispute in payment.disputes)
            outcome = "and the payment has been charged back" if is_disputed else "so its credit was restored"
            message = f"The refund {own.own_id} of payment {payment.id} was not made, {outcome}."
            flag_again(account, ReviewKind.REFUND_FAILED, str(own.own_id), message)
        elif merged.stands and not own.stands:
            mend(account, str(own.own_id), ReviewKind.REFUND_FAILED)
    elif not same and (amount := credit_taken_by(fact.own_id, payment, fact.local_amount)):
        merged = replace(merged, own_id=fact.own_id, amount=amount)  # A restore has lost it.
    refunds = (*(refund for refund in payment.refunds if refund not in same), merged)
    if same != [merged]:
        claw_back(account, replace(payment, refunds=refunds), "payment refunded" if merged.stands else "refund failed")


def disputed(account: LoadedAccount, rail: str, fact: Disputed) -> None:
    payment = named_payment(account, fact.payment_id)
    if payment.rail not in (rail, MANUAL):
        _flag_misfit(account, payment, f"A dispute from {rail}", fact.id)
        return
    disputes = {dispute.id: dispute for dispute in payment.disputes}
    before = disputes.get(fact.id)
    dispute = _merged(payment, before, fact)
    if dispute == before:
        return
    attend_to(account, rail, payment, before, dispute)
    if dispute.stands and dispute.currency not in (None, payment.currency):
        message = (
            f"Dispute {fact.id} is for {_size(dispute)}, but payment {payment.id} was made in {payment.currency}, so "
            f"all of its credit was taken back. If {rail} took only a part, grant the rest again as purchased credit."
        )
        flag(account, ReviewKind.UNMATCHED_REVERSAL, None, message, about=payment.id, version=fact.id)
    after = replace(payment, disputes=tuple((disputes | {fact.id: dispute}).values()))
    has_shrunk = after.local_taken_by_rail < payment.local_taken_by_rail
    reason = "dispute won" if not dispute.stands else "dispute reduced" if has_shrunk else "payment disputed"
    claw_back(account, after, reason)


def attend_to(account: LoadedAccount, rail: str, payment: Payment, before: Dispute | None, dispute: Dispute) -> None:
    """Do what a dispute's turn needs apart from the money: ask for an answer to it, and stop the refills."""
    if dispute.state in ("lost", "won"):
        mend(account, dispute.id, ReviewKind.DISPUTE)
    elif before is None or before.state != dispute.state:
        message = f"{_subject(payment, dispute)} is questioned; answer {dispute.id} at {rail}."
        flag_again(account, ReviewKind.DISPUTE, dispute.id, message)
    if dispute.state != "inquiry" and (before is None or before.state == "inquiry"):  # "Won" may come first.
        switch_off(account, f"payment {payment.id} is disputed")


def as_reported(payment: Payment, *reported: Reversal) -> Payment:
    """Return the payment with these disputes and refunds made at the rail, without booking them."""
    disputes, refunds = {dispute.id: dispute for dispute in payment.disputes}, list(payment.refunds)
    for fact in reported:
        if isinstance(fact, Disputed):
            disputes[fact.id] = _merged(payment, disputes.get(fact.id), fact)
        elif same := [refund for refund in refunds if refund.id == fact.id]:
            refunds[refunds.index(same[0])] = _merged_refund(same, fact)
        else:
            refunds.append(_merged_refund([], fact))
    return replace(payment, disputes=tuple(disputes.values()), refunds=tuple(refunds))


def local_change(payment: Payment, *reported: Reversal) -> int:
    """Return how much more of the payment will have gone back once these facts are booked. It may be negative."""
    after = as_reported(payment, *reported)
    return min(after.local_gone, payment.local_total) - min(payment.local_gone, payment.local_total)


def claw_back(account: LoadedAccount, payment: Payment, reason: str, cause: Command[Any] | None = None) -> Payment:
    """Store the payment with its refunds and disputes, and make the credit agree with them."""
    total, fee = _due(payment)
    assert 0 <= total <= payment.amount, "no more is clawed back than was bought"
    assert 0 <= fee <= payment.fee, "no more of the fee is returned than was paid"
    difference, before = total - payment.clawed_back, account[PAYMENTS][payment.grant]
    transfer(
        account,
        House.TAX if payment.is_taxed else House.FEES,
        cash(payment.rail),
        fee - payment.fee_returned,
        payment.id,
    )
    payment = account.put(replace(payment, clawed_back=total, fee_returned=fee))
    if not difference:
        return payment
    if difference > 0:
        _mend_failed_refunds(account, payment, difference, cause.actor if cause else TILLBOOK)
    by = {"actor": cause.actor or UNNAMED, "idempotency_key": cause.idempotency_key} if cause else {"actor": TILLBOOK}
    balance = account.state.balance
    if payment.plan:
        transfer(account, House.PREPAID_PLANS, cash(payment.rail), difference, payment.id)
        plan_credit.rebalance(account, payment, reason, None, **by)
    else:
        _move_credit(account, before, payment, reason, by)
    change = account.state.balance - balance
    message = f"The credit of {account.id!r} changed by {format_usd(change)}: {reason}."
    figures = {"payment": payment.id, "amount": change, "recovery_debt": account.state.recovery_debt}
    announce(account, "payment.reversed", message, once=account.context.new_id(""), **figures)
    return account[PAYMENTS][payment.grant]


def _move_credit(account: LoadedAccount, before: Payment, payment: Payment, reason: str, by: dict[str, Any]) -> None:
    if (difference := payment.clawed_back - before.clawed_back) > 0:
        take(account, payment, difference)
    else:
        restore(account, payment, -difference)
    entry = post(
        account,
        EntryKind.CLAWBACK if difference > 0 else EntryKind.RESTORATION,
        cash(payment.rail),
        paid=(payment, before.local_clawed_back - payment.local_clawed_back),
        payment_id=payment.id,
        corrects=payment.entry_id,
        reason=reason,
        **by,
    )
    reissue_expired(account, entry)
    charge_back(account, account[PAYMENTS][payment.grant])


def _due(payment: Payment) -> tuple[int, int]:
    """Return how much of the principal has gone back, and how much of the fee."""
    asked_here = sum(refund.amount or 0 for refund in payment.refunds if refund.stands)
    if payment.untaxed:
        principal = min(payment.amount, max(asked_here, payment.principal_in(payment.local_gone)))
        return principal, max(0, min(payment.fee, int(payment.money_in(payment.local_gone)) - principal))
    elsewhere = payment.local_taken_by_rail
    principal = min(payment.amount, asked_here + payment.amount * elsewhere // payment.local_total)
    if payment.is_taxed:  # Tax always goes back with its share of the price.
        return principal, payment.fee * principal // payment.amount
    in_all = asked_here + (payment.amount + payment.fee) * elsewhere // payment.local_total
    return principal, min(payment.fee, in_all - principal)


def _merged_refund(same: list[PaymentRefund], fact: Refunded) -> PaymentRefund:
    told = PaymentRefund(id=fact.id, local_amount=fact.local_amount, state=fact.state)
    merged = max([*same, told], key=lambda refund: (REFUND_ORDER.index(refund.state), refund.local_amount))
    return _with_news(merged, {news for refund in same for news in refund.news} | {*filter(None, [fact.news])})


def _with_news(refund: PaymentRefund, news: set[RefundNews]) -> PaymentRefund:
    """Set a refund's state from the reports on it. A source may miss a change, so the one that saw most is right."""
    refund, turns = replace(refund, news=tuple(sorted(news))), 0
    for _, told in groupby(refund.news, key=lambda each: each.source):
        turns = max(turns, len(list(groupby([False, *(each.has_failed for each in told)]))) - 1)
    return replace(refund, state="failed" if turns % 2 else "succeeded") if turns else refund


def _mend_failed_refunds(account: LoadedAccount, payment: Payment, amount: int, actor: str | None) -> None:
    """Close the review items of the failed refunds that this clawback makes up for."""
    for refund in payment.refunds:
        is_covered = not refund.stands and (refund.amount or 0) <= amount
        if is_covered and refund.own_id and mend(account, refund.own_id, ReviewKind.REFUND_FAILED, by=actor):
            amount -= refund.amount or 0


def _merged(payment: Payment, before: Dispute | None, fact: Disputed) -> Dispute:
    """Merge a fact into a dispute. The latest state and the latest amount may come from different facts."""
    told = Dispute(fact.id, fact.state, fact.step, may_be_refund=fact.may_be_refund)
    if fact.local_amount is not None:
        size = {"local_amount": abs(fact.local_amount), "currency": fact.currency or payment.currency}
        told = replace(told, amount_as_of=_progress(told), **size)
    both = (before or told, told)
    latest = max(both, key=_progress)
    sized = max(
        both,
        key=lambda d: (d.amount_as_of or (), d.currency == payment.currency, d.local_amount or 0, d.currency or ""),
    )
    return replace(sized, state=latest.state, step=latest.step, may_be_refund=any(d.may_be_refund for d in both))


def _subject(payment: Payment, dispute: Dispute) -> str:
    if dispute.local_amount in (None, payment.local_total):
        return f"Payment {payment.id} of {format_usd(payment.amount)}"
    return f"{_size(dispute)} of payment {payment.id}"


def _size(dispute: Dispute) -> str:
    amount, currency = dispute.local_amount or 0, str(dispute.currency)
    return format_local(amount, currency) if currency in DECIMALS else f"an amount in {currency}"


def _progress(dispute: Dispute) -> tuple[int, int]:
    return dispute.step, DISPUTE_ORDER.index(dispute.state)


def _flag_misfit(account: LoadedAccount, payment: Payment, what: str, reversal: str | None) -> None:
    message = f"{what} names payment {payment.id}, which came by {payment.rail} in {payment.currency}. Nothing moved."
    flag(account, ReviewKind.UNMATCHED_REVERSAL, None, message, about=payment.id, version=reversal)
