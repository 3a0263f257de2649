"""Advice on items about money that came in, went back or was paid out."""

import re

from tillbook.money.amounts import format_usd
from tillbook.money.currencies import format_local
from tillbook.payments.records.payments import Payment
from tillbook.reviews.advice.case import Case
from tillbook.reviews.records import Action, Advice, Step

_THEN_CLOSE = "Then mark this item as handled."
_UNKNOWN_AMOUNT = "The ledger has credited nothing for it, and only the rail knows the amount."


async def unmatched_payment(case: Case) -> Advice:
    if not (told := case.item.proposal):
        payment = await case.queries.find_payment(case.about)
        to_do = f"Compare the account's payments with the rail, and take back or move what is too much. {_THEN_CLOSE}"
        accounts = dict.fromkeys([payment.account if payment else "", case.item.account])
        adjustments = (Step(Action.ADJUST, account) for account in accounts if account)
        return case.advice(_credited(payment), to_do, *adjustments, case.close)
    amount, credit = format_local(told["local_amount"], told["currency"]), Step(Action.CREDIT_PAYMENT, case.item.id)
    happened = case.message.removesuffix(" No real money moved, so dismiss this item.")
    if not told.get("live", True):
        to_do = "Dismiss it, unless you are trying out a rail in test mode."
        return case.advice(f"None. The {amount} was test money.", to_do, case.dismiss, credit, happened=happened)
    return case.advice(
        f"You hold {amount} that bought no credit.",
        f"Find out at {told['rail']} who paid, and credit their account. Or refund it there, and dismiss this item.",
        credit,
        case.dismiss,
    )


async def unmatched_reversal(case: Case) -> Advice:
    payment = await case.queries.find_payment(case.about)
    if case.item.proposal:
        to_do = "Look at the account's statement. Dismiss this if its adjustments cover it, and approve it if not."
        steps = Step(Action.SHOW_STATEMENT, case.item.account), Step(Action.APPROVE, case.item.id), case.dismiss
        return case.advice(_credited(payment), to_do, *steps)
    to_do = f"See at the rail how much went back, and adjust the balance to agree. {_THEN_CLOSE}"
    return case.advice(_credited(payment), to_do, Step(Action.ADJUST, case.item.account), case.close)


async def payment_in_doubt(case: Case) -> Advice:
    read_again = Step(Action.RECONCILE_RAIL)
    if case.about.startswith("adyen-reports-"):
        money = "It is not known. Any payment, refund or dispute of those days whose webhook was lost is not booked."
        to_do = f"Download both reports for that time, and have the ledger read each. {_THEN_CLOSE}"
        return case.advice(money, to_do, Step(Action.RECONCILE_RAIL, "adyen"), case.close)
    if "paid for a plan of the account" in case.message:
        to_do = f"Create the account, and read the rail again from the day of that invoice. {_THEN_CLOSE}"
        return case.advice(_UNKNOWN_AMOUNT, to_do, Step(Action.CREATE_ACCOUNT), read_again, case.close)
    if payment := await case.queries.find_payment(case.about):
        to_do = f"Look the payment up at the rail. If its money differs, adjust the balance to agree. {_THEN_CLOSE}"
        return case.advice(_credited(payment), to_do, Step(Action.ADJUST, payment.account), case.close)
    waiting = await case.queries.top_ups_in_review(case.item.account)
    amounts = ", ".join(format_local(top_up.local_total, top_up.currency) for top_up in waiting)
    return case.advice(
        f"Nothing is credited yet. The account's top-ups that wait for you: {amounts}." if waiting else _UNKNOWN_AMOUNT,
        "Look the payment up at the rail. Credit it if the money came and was for credit, and otherwise dismiss it.",
        Step(Action.CREDIT_PAYMENT, case.item.id),
        read_again,
        case.dismiss,
    )


async def subscription_in_doubt(case: Case) -> Advice:
    account = await case.queries.account(case.item.account)
    grant, adjust = Step(Action.GRANT, account.id), Step(Action.ADJUST, account.id)
    if payment := await case.queries.find_payment(case.about):
        to_do = f"Refund the payment or adjust the balance, as the case needs. {_THEN_CLOSE}"
        return case.advice(_credited(payment), to_do, Step(Action.REFUND_PAYMENT, payment.id), adjust, case.close)
    money = "The account has no plan now, so only the rail knows the amount."
    if plan := account.on_plan:
        money = f"Its plan {plan.id} costs {format_usd(plan.price)}, and grants {format_usd(plan.credit)} a month."
    to_do = f"Undo or refund it at the rail, or make up the difference in credit. {_THEN_CLOSE}"
    return case.advice(money, to_do, grant, adjust, case.close)


async def dispute(case: Case) -> Advice:
    payment = await case.queries.payment_with(case.item.account, case.about)
    return case.advice(
        f"{_credited(payment)} You lose what is disputed unless you answer in time.",
        "Answer it at the rail. The account's statement shows what the customer used. "
        "The outcome is booked by itself, and closes this item.",
        Step(Action.SHOW_STATEMENT, case.item.account),
        case.close,
    )


async def refund_failed(case: Case) -> Advice:
    payment = await case.queries.payment_with(case.item.account, case.about)
    assert payment, "a payment keeps its refunds for good"
    amount = format_local(payment.own_refund(case.about).local_amount, payment.currency)
    if any(dispute.stands for dispute in payment.disputes):
        money = f"The refund of {amount} was held back, so as not to pay twice."
        return case.advice(money, "Refund it again only if you win the dispute.", case.close)
    return case.advice(
        f"The customer is still waiting for {amount}.",
        f"Find the cause at {payment.rail}, and refund it again. A refund of at least as much closes this item.",
        Step(Action.REFUND_PAYMENT, payment.id),
        case.dismiss,
    )


async def payout_failed(case: Case) -> Advice:
    named = re.search(r"\bpay_\w+", f"{case.about} {case.message}")
    payout = await case.queries.find_payout(named[0]) if named else None
    ask = Step(Action.RECONCILE_RAIL, "routable")
    if payout is None:
        money = "The ledger took no earnings for it, and only Routable knows the amount."
        return case.advice(money, f"Look the payable up at Routable. {_THEN_CLOSE}", ask, case.close)
    amount, follows = format_usd(payout.amount), "Tillbook follows by itself, or you can have it read Routable now."
    if case.about == payout.id:
        money, to_do = f"{payout.account} is still waiting for {amount}.", "Restart or cancel it at Routable."
    elif case.about.endswith(" uncovered"):
        money, to_do = f"The payout is of {amount}, and you lose what is not covered.", "Cancel it at Routable soon."
    elif case.about.endswith(" in doubt"):
        money = f"{amount} was taken from the earnings of {payout.account}."
        to_do = "Compare the payable at Routable with the creator's payouts, and cancel it there if it is wrong."
    else:
        money, to_do = f"{payout.account} may be paid {amount} twice.", "Cancel the extra payable at Routable."
    return case.advice(money, f"{to_do} {follows}", ask, Step(Action.SHOW_PAYOUTS, payout.account), case.close)


async def missed_earnings(case: Case) -> Advice:
    billed = re.findall(r"billed (\S+) in all", case.message)[-1]
    return case.advice(
        f"{case.item.account} may be owed their share of {billed}.",
        f"Agree on a sum with them, and grant it as credit or pay it yourself. {_THEN_CLOSE}",
        Step(Action.GRANT, case.item.account),
        case.close,
    )


def _credited(payment: Payment | None) -> str:
    if payment is None:
        return _UNKNOWN_AMOUNT
    back = format_usd(payment.clawed_back) if payment.clawed_back else "none"
    return f"{payment.account} was credited {format_usd(payment.amount)}, and {back} of it has been taken back."
