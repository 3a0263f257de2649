"""What must be loaded for credit to be drawn, taken back or restored."""

from tillbook.core.calls.records.calls import CHARGES, HOLDS
from tillbook.core.credit.records import FIRST_FEW_GRANTS, GRANTS, LIVE_GRANTS
from tillbook.core.credit.rules.loaded_grants import draw_order, end_of_load, expiry
from tillbook.core.credit.rules.sources import Source, source_of
from tillbook.core.earnings.records import (
    ALL_EARNED_CREDITS,
    EARNED_CREDITS,
    EARNINGS_BY_GENERATION,
    EARNINGS_FROM_GRANT,
)
from tillbook.core.earnings.rules import earned_credit
from tillbook.core.journal.records import ENTRIES
from tillbook.engine import LoadedAccount, Needs
from tillbook.payments.records.payments import (
    PAYMENT_BY_ID,
    PAYMENTS,
    PLAN_PAYMENTS,
    REVERSED_PAYMENTS,
    TOP_UPS,
    Payment,
)
from tillbook.plans.records.subscriptions import MONTHS_OF, PLAN_MONTHS, SUBSCRIPTION_OF
from tillbook.reconcile.records import VARIANCES
from tillbook.reviews.records import REVIEWS_ABOUT


def of_draws(account: LoadedAccount) -> Needs:
    """Load further grants while those so far do not cover the loaded holds. This is a guess that spares a rerun."""
    if (account.id,) not in account.looked_up.keys[FIRST_FEW_GRANTS] or not (end := end_of_load(account)):
        return
    (last, deeper), now = end, account.context.now
    usable = awaited = 0
    for grant in account.stored_grants.values():
        if draw_order(grant) > last:
            awaited = max(awaited, grant.awaited)
        elif expiry(grant) > now:
            usable += grant.remaining
    if usable <= awaited + sum([hold.amount for hold in account.loaded(HOLDS) if not hold.admits_until]):
        yield deeper(account.id)


def of_subscription(account: LoadedAccount) -> Needs:
    if account.state.subscribed:
        yield SUBSCRIPTION_OF(account.id)
        yield MONTHS_OF(account.id)
        yield PLAN_PAYMENTS(account.id)


def of_purchases(account: LoadedAccount, *, may_claw_back: bool) -> Needs:
    # The turn of a subscription can change what a reversed payment has bought, and so what it takes back.
    may_claw_back = may_claw_back or any(payment.plan and payment.clawed_back for payment in account.loaded(PAYMENTS))
    for top_up in account.loaded(TOP_UPS):
        if top_up.payment_id:
            yield PAYMENT_BY_ID(account.id, top_up.payment_id)
    for grant in account.loaded(GRANTS):
        if grant.kind == "purchased" and not grant.live:  # Only then can its payment have a shortfall.
            yield PAYMENTS.by_key(account.id, grant.number)
            yield from of_subscription(account) if grant.plan else ()
        elif grant.origin:
            yield GRANTS.by_key(account.id, grant.origin)
    if may_claw_back and account.loaded(PAYMENTS):
        yield REVERSED_PAYMENTS(account.id)
        yield from of_subscription(account)
    payments = [payment for payment in account.loaded(PAYMENTS) if not payment.plan or _may_change(account, payment)]
    for payment in payments:
        yield ENTRIES.by_key(account.id, payment.grant)
        for refund in payment.refunds if may_claw_back else ():
            if refund.own_id:
                yield REVIEWS_ABOUT(account.id, refund.own_id)
    may_give_back = may_claw_back or account.has_any(CHARGES, VARIANCES)
    reversed_credits = [earned for earned in account.loaded(EARNED_CREDITS) if earned.clawed_back]
    sources: list[Source] = [payment for payment in payments if not payment.plan]
    sources += [earned for earned in reversed_credits if may_give_back or earned.owed]
    numbers = {payment.grant for payment in payments}
    sources += [month for month in account.loaded(PLAN_MONTHS) if month.grant and month.payment in numbers]
    for source in sources:
        yield from _grants_of(source)
        if may_claw_back or source.owed or (source.shortfall and may_give_back):
            yield EARNINGS_FROM_GRANT(account.id, source.grant)


def of_earned_credit(account: LoadedAccount, *, has_setbacks: bool) -> Needs:
    """Load an owner's earned credit.

    The sums are read after the setbacks and mature earnings, so they include those.
    """
    has_sums = (account.id,) in account.looked_up.keys[EARNINGS_BY_GENERATION]
    yield ALL_EARNED_CREDITS(account.id)
    yield EARNINGS_BY_GENERATION(account.id)
    if not has_setbacks:
        return
    yield LIVE_GRANTS(account.id)
    yield REVERSED_PAYMENTS(account.id)
    yield from of_subscription(account)
    for grant in earned_credit.changes(account) if has_sums else ():
        yield from _grants_of(source_of(account, grant))
        yield EARNINGS_FROM_GRANT(account.id, grant)


def _may_change(account: LoadedAccount, payment: Payment) -> bool:
    """Return whether a plan's payment was asked for or has been reversed. Its others are loaded only for their sums."""
    return payment.clawed_back > 0 or (account.id, payment.id) in account.looked_up.keys[PAYMENT_BY_ID]


def _grants_of(source: Source) -> Needs:
    for number in (source.grant, *(draw.grant for draw in source.taken)):
        yield GRANTS.by_key(source.account, number)
