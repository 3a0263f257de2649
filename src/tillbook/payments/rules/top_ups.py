"""A top-up's life, from the row that is stored before its checkout opens to the payment that credits it."""

from msgspec.structs import replace

from tillbook.core.accounts.records import Advice, Card
from tillbook.core.credit.rules.purchases import claim, credit, is_credited
from tillbook.core.credit.rules.sources import find_payment, named_payment
from tillbook.core.journal.records import House, cash
from tillbook.core.journal.rules import transfer
from tillbook.core.outbox.rules import announce
from tillbook.core.reviews.rules import flag
from tillbook.db.records import SERVICE, time_of
from tillbook.engine.loaded import LoadedAccount
from tillbook.engine.records import RECEIPTS, Receipt
from tillbook.errors import IdempotencyConflict
from tillbook.money.amounts import format_usd
from tillbook.money.currencies import format_local
from tillbook.payments.records import facts
from tillbook.payments.records.payments import PAYMENTS, Payment, TopUp
from tillbook.payments.rules import refills
from tillbook.payments.rules.clawbacks import claw_back
from tillbook.reviews.records import ReviewKind

MOST_DECLINES = 5


def authorization_key(payment_id: str) -> tuple[str, str, str]:
    return "", "authorization", payment_id


def opened(account: LoadedAccount, top_up: TopUp, fact: facts.Opened) -> TopUp:
    """Store the checkout's address. If two were opened at once, the first to be stored is handed out."""
    if top_up.url:
        return top_up
    state = "open" if top_up.state == "new" else top_up.state
    return account.put(replace(top_up, state=state, url=fact.url, reference=top_up.reference or fact.reference))


def authorized(account: LoadedAccount, top_up: TopUp, fact: facts.Authorized) -> TopUp:
    key = authorization_key(fact.payment_id)
    if (receipt := account.context[RECEIPTS].get(key)) and receipt.target == top_up.id:
        return replace(top_up, replayed=True)
    if receipt:
        raise IdempotencyConflict("This authorization was made for another top-up; sign a new one.")
    if top_up.state != "open":
        raise IdempotencyConflict(f"This top-up is {top_up.state}, and takes no other payment.")
    account.put(Receipt(*key, digest=0, target=top_up.id))
    return account.put(replace(top_up, state="pending", reference=fact.reference))


def noted(account: LoadedAccount, top_up: TopUp, fact: facts.Noted) -> TopUp:
    """Replace the reference. If two processes read the same one, the later one's result is marked `replayed`."""
    if top_up.state != "pending" or top_up.reference != fact.replaces:
        return replace(top_up, replayed=True)
    return account.put(replace(top_up, reference=fact.reference))


def pending(account: LoadedAccount, top_up: TopUp, fact: facts.Pending) -> TopUp:
    if top_up.is_finished:
        return top_up
    return account.put(replace(top_up, state="pending", reference=top_up.reference or fact.reference, failure=None))


def failed(account: LoadedAccount, top_up: TopUp, fact: facts.Failed) -> TopUp:
    if top_up.is_finished:
        return top_up
    if top_up.state == "pending":
        message = f"The payment of {format_usd(top_up.amount)} for {top_up.account!r} failed: {fact.reason}"
        announce(account, "payment.failed", message, once=top_up.id, top_up=top_up.id, amount=top_up.amount)
    return finish(account, replace(top_up, state="failed", failure=fact.reason), fact.advice)


def sent_back(account: LoadedAccount, top_up: TopUp, fact: facts.SentBack) -> TopUp:
    if top_up.state != "open" or fact.declines <= top_up.declines:
        return top_up
    top_up = replace(top_up, url=fact.url or top_up.url, failure=fact.reason, declines=fact.declines)
    return finish(account, replace(top_up, state="failed")) if top_up.declines >= MOST_DECLINES else account.put(top_up)


def tried_again(account: LoadedAccount, top_up: TopUp, fact: facts.Nudge) -> TopUp:
    return account.put(replace(top_up, failure=None)) if top_up.is_sent_back else top_up


def card_saved(account: LoadedAccount, top_up: TopUp, fact: facts.CardSaved) -> TopUp:
    """Save the card, unless one that was asked for later is saved already."""
    if top_up.kind != "card" or top_up.state == "saved" or fact.live != top_up.live:
        return top_up
    if account.state.card is None or account.state.card.top_up < top_up.id:
        terms = {"customer": fact.customer, "method": fact.method, "description": fact.description}
        refills.use_card(account, Card(rail=top_up.rail, top_up=top_up.id, fingerprint=fact.fingerprint, **terms))
    return finish(account, replace(top_up, state="saved", failure=None))


def paid(account: LoadedAccount, top_up: TopUp, fact: facts.Paid) -> TopUp:
    """Credit a payment, or show it to a person. Money that has arrived counts whatever the top-up's state."""
    if top_up.payment_id == fact.payment_id or (fact.is_provisional and top_up.state in ("paid", "review")):
        return top_up
    if (fact.local_amount, fact.currency, fact.live) != (top_up.local_total, top_up.currency, top_up.live):
        asked = format_local(top_up.local_total, top_up.currency) + ("" if top_up.live else " in test mode")
        unmatched(account, top_up.rail, fact, f"top-up {top_up.id} is for {asked}")
        return top_up if top_up.state == "paid" else finish(account, replace(top_up, state="review"))
    if top_up.payment_id:
        return _paid_again(account, top_up, named_payment(account, top_up.payment_id), fact)

    if not is_credited(account, fact.payment_id):
        reason = f"{'refill' if top_up.kind == 'refill' else 'top-up'} by {top_up.rail}"
        payment = account[PAYMENTS][credit(account, fact.payment_id, top_up.rail, top_up, reason, None).sequence]
        account.put(replace(payment, top_up=top_up.id, is_provisional=fact.is_provisional))
        message = f"Account {top_up.account!r} has bought {format_usd(top_up.amount)} of credit."
        figures = {"top_up": top_up.id, "payment": payment.id, "amount": payment.amount}
        announce(account, "payment.received", message, once=top_up.id, **figures)
    elif (recorded := find_payment(account, fact.payment_id)) and _is_backfill(recorded, top_up):
        _adopt(account, recorded, top_up)
    else:
        message = f"Payment {fact.payment_id} is for top-up {top_up.id}, but was credited to another account or amount."
        flag(account, ReviewKind.UNMATCHED_PAYMENT, None, message, about=fact.payment_id, version="credited elsewhere")
        return finish(account, replace(top_up, state="review"))
    if top_up.kind == "refill" and top_up.state == "failed":
        refills.paid_after_all(account, top_up)
    return finish(account, replace(top_up, state="paid", payment_id=fact.payment_id, failure=None))


def paid_though_lost(account: LoadedAccount, rail: str, lost: facts.LostTopUp, fact: facts.Paid) -> TopUp | None:
    """Rebuild a lost top-up and credit it. It starts as failed, so that a refill counts towards its month's cap."""
    assert fact.top_up
    if account.id == SERVICE:
        why = (
            f"this ledger asked for it, to buy {format_usd(lost.amount)} of credit, but no longer has "
            f"top-up {fact.top_up} or its account, as after a restore"
        )
        unmatched(account, rail, fact, why)
        return None
    top_up = TopUp(
        id=fact.top_up,
        account=account.id,
        rail=rail,
        kind="refill" if lost.is_refill else "checkout",
        live=lost.live,
        state="failed",
        created_at=time_of(fact.top_up),
        expires_at=account.context.now,
        **lost.terms(),
    )
    return paid(account, account.put(top_up), fact)


def unmatched(account: LoadedAccount, rail: str, fact: facts.Paid, why: str) -> None:
    if not is_credited(account, fact.payment_id):
        amount = format_local(fact.local_amount, fact.currency) + ("" if fact.live else " in test mode")
        advice = f"Refund it there, or credit it with `tillbook payment record --rail {rail}`."
        if not fact.live:
            advice = "No real money moved, so dismiss this item."
        message = f"Payment {fact.payment_id} of {amount} came by {rail} and was not credited: {why}. {advice}"
        payment = {"rail": rail, "local_amount": fact.local_amount, "currency": fact.currency, "live": fact.live}
        flag(account, ReviewKind.UNMATCHED_PAYMENT, None, message, about=fact.payment_id, proposal=payment)


def finish(account: LoadedAccount, top_up: TopUp, advice: Advice | None = None) -> TopUp:
    refills.attempt_ended(account, top_up, advice)
    return account.put(top_up)


def _paid_again(account: LoadedAccount, top_up: TopUp, payment: Payment, fact: facts.Paid) -> TopUp:
    if not payment.is_provisional:
        unmatched(account, top_up.rail, fact, f"top-up {top_up.id} was paid already, by {payment.id}")
    elif is_credited(account, fact.payment_id):
        message = f"Payment {fact.payment_id} was recorded by hand, and also credited as {payment.id}. Take one back."
        flag(account, ReviewKind.UNMATCHED_PAYMENT, None, message, about=fact.payment_id, version="credited twice")
    else:
        claim(account, fact.payment_id)
        account.put(replace(payment, id=fact.payment_id, is_provisional=False))
        return account.put(replace(top_up, payment_id=fact.payment_id))
    return top_up


def _is_backfill(payment: Payment, top_up: TopUp) -> bool:
    return payment.top_up is None and payment.amount == top_up.amount


def _adopt(account: LoadedAccount, payment: Payment, top_up: TopUp) -> None:
    """Give a payment that an operator recorded first its rail, currency and fee. Nothing more is credited."""
    if payment.rail != top_up.rail:
        transfer(account, cash(top_up.rail), cash(payment.rail), payment.amount - payment.clawed_back, payment.id)
    transfer(account, cash(top_up.rail), House.FEES, top_up.fee, payment.id)
    claw_back(account, replace(payment, rail=top_up.rail, top_up=top_up.id, **top_up.terms()), "payment refunded")
