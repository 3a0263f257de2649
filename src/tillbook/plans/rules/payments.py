"""A plan's money. A payment is first held as prepaid, then buys months, and each month grants its credit once."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from tillbook.core.credit.rules import plan_credit
from tillbook.core.credit.rules.grants import change
from tillbook.core.credit.rules.loaded_grants import live_grants
from tillbook.core.credit.rules.plan_credit import months, plan_payments
from tillbook.core.credit.rules.purchases import CENT, claim, in_dollars, store_payment
from tillbook.core.journal.records import EntryKind, House, cash
from tillbook.core.journal.rules import post, transfer
from tillbook.core.outbox.rules import announce
from tillbook.db.records import TILLBOOK
from tillbook.engine.loaded import LoadedAccount
from tillbook.money.amounts import format_usd, split
from tillbook.payments.records.payments import Payment
from tillbook.plans.records.subscriptions import PLAN_MONTHS, PlanMonth
from tillbook.plans.rules.calendar import Span, share_left


def receive(
    account: LoadedAccount, id: str, rail: str, plan: str, amount: int, tax: int = 0, actor: str | None = TILLBOOK
) -> Payment:
    """Book the cash. The entry moves no credit, and only puts the payment on the account's statement."""
    claim(account, id)
    reason = f"paid {format_usd(amount + tax)} for plan {plan}"
    entry = post(account, EntryKind.PLAN_PAYMENT, cash(rail), payment_id=id, reason=reason, actor=actor)
    transfer(account, cash(rail), House.PREPAID_PLANS, amount, id)
    transfer(account, cash(rail), House.TAX, tax, id)
    message = f"Account {account.id!r} {reason}."
    announce(account, "payment.received", message, once=id, payment=id, amount=amount, rail=rail, plan=plan)
    price = replace(in_dollars(amount), fee=tax, local_fee=tax // CENT)
    return store_payment(account, entry, rail, price, plan=plan)


def prepaid(account: LoadedAccount) -> int:
    return sum(payment.prepaid for payment in plan_payments(account))


def buy_months(
    account: LoadedAccount, plan: str, credits: dict[Span, int], price: int, payment: Payment | None
) -> None:
    """Spend a new payment, and as much of what is prepaid as the price still needs, on these months of credit.

    Each payment gets months of its own, so that its reversal finds exactly the credit that it bought.
    """
    funds = {payment.grant: payment.amount} if payment else {}
    for earlier in plan_payments(account):
        if earlier.grant not in funds and (part := min(earlier.prepaid, price - sum(funds.values()))) > 0:
            funds[earlier.grant] = part
    funds = funds or {0: 0}
    shares = zip(*(split(credit, list(funds.values())) for credit in credits.values()), strict=True)
    for (funder, amount), own in zip(funds.items(), shares, strict=True):
        for (start, end), credit, cost in zip(credits, own, split(amount, list(credits.values())), strict=True):
            month = {"starts_at": start, "ends_at": end, "price": cost, "credit": credit}
            id = account.context.new_id("mon")
            account.put(PlanMonth(id=id, account=account.id, plan=plan, payment=funder, **month))
    _rebalance(account, list(funds))


def grant_due_months(account: LoadedAccount) -> None:
    """Grant the months that have begun, less what was spent ahead from the same payment.

    Another payment cannot make up for it, because that one may be refunded.
    """
    for month in months(account):
        if not month.has_begun and month.starts_at <= account.moment:
            credit, paid = month.credit, month.price
            for cut in months(account):
                if cut.payment == month.payment and (cut.spent_ahead or cut.paid_ahead):
                    less_credit, less_paid = min(credit, cut.spent_ahead), min(paid, cut.paid_ahead)
                    credit, paid = credit - less_credit, paid - less_paid
                    account.put(
                        replace(cut, spent_ahead=cut.spent_ahead - less_credit, paid_ahead=cut.paid_ahead - less_paid)
                    )
            begun = replace(month, has_begun=True, credit=credit, forgone=month.credit - credit)
            plan_credit.grant(account, begun, paid)


def unused_value(account: LoadedAccount, at: datetime) -> int:
    """Return what would be prepaid if the paid time ended at this moment."""
    return sum(_unused(account, at).values())


def cut_short(account: LoadedAccount, at: datetime, *, keeps_the_month: bool = False) -> None:
    """End the paid time at a moment. The price of the rest is prepaid again, and its credit is withdrawn.

    A month runs on if reversals have taken more of its payment than is unused, as nothing of it could count.
    """
    counting = {} if keeps_the_month else _unused(account, at)
    cut = [month for month in months(account) if month.ends_at > at and (month.price or not month.has_begun)]
    running = [month for month in cut if month.has_begun and month.payment in counting]
    for month in cut:
        if not month.has_begun:
            account.put(replace(month, price=0, credit=0, has_begun=True))
    for month in running:
        account.put(replace(month, price=month.price - _price_after(month, at), ends_at=max(at, month.starts_at)))
    # Reversals now fall on what is prepaid, and give back the credit that they took, before any is withdrawn.
    _rebalance(account, [month.payment for month in cut])
    for month in running:
        _withdraw(account, month, at)
    # They must not fall on money whose credit turns out to have been spent.
    _rebalance(account, [month.payment for month in running])


def forfeit_prepaid(account: LoadedAccount, rail: str) -> None:
    """Spend what is prepaid through a rail on a moment that grants nothing, so that it can pay for nothing else."""
    moment = {"starts_at": account.moment - datetime.resolution, "ends_at": account.moment}
    for payment in plan_payments(account):
        if payment.rail == rail and payment.prepaid:
            spent = {"plan": payment.plan, "payment": payment.grant, "price": payment.prepaid, "credit": 0}
            id = account.context.new_id("mon")
            account.put(PlanMonth(id=id, account=account.id, has_begun=True, **spent, **moment))  # type: ignore[arg-type]
            _rebalance(account, [payment.grant])


def _unused(account: LoadedAccount, at: datetime) -> dict[int, int]:
    """Return the unused value of each payment that has any, by the payment's `grant`."""
    unused = {
        payment.grant: payment.amount - payment.clawed_back - payment.allocated for payment in plan_payments(account)
    }
    for month in months(account):
        if month.price:
            unused[month.payment] += _price_after(month, at)
    return {payment: value for payment, value in unused.items() if value > 0}


def _price_after(month: PlanMonth, at: datetime) -> int:
    return share_left(month.price, (month.starts_at, month.ends_at), at)


def _withdraw(account: LoadedAccount, whole: PlanMonth, at: datetime) -> None:
    """Withdraw the credit of a month's unused time. What was spent of it already comes out of later months."""
    month = account[PLAN_MONTHS][whole.id]
    credit = share_left(whole.credit + whole.forgone, (whole.starts_at, whole.ends_at), at)
    withdrawn = worth = 0
    for grant in live_grants(account):
        if grant.number == month.grant and (withdrawn := min(credit, grant.remaining)):
            worth = grant.worth(withdrawn)
            change(account, grant, -withdrawn)
            reason = f"unused time of plan {month.plan}"
            post(account, EntryKind.ADJUSTMENT, House.PLAN_DIFFERENCE, reason=reason, actor=TILLBOOK)
    spent = max(0, credit - withdrawn - month.expired)  # A rail may report the change after the month has ended.
    paid_ahead = max(0, whole.price - month.price - worth) if spent else 0
    account.put(replace(month, credit=month.credit - withdrawn, spent_ahead=spent, paid_ahead=paid_ahead))


def _rebalance(account: LoadedAccount, funders: Sequence[int]) -> None:
    for payment in plan_payments(account):
        if payment.grant in funders:
            plan_credit.rebalance(account, payment, "plan changed")
