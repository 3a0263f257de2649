"""What a batch must load before its commands can run. The database asks again until nothing new is needed."""

from collections.abc import Iterable, Sequence
from typing import Any

from tillbook.core.accounts.expiries import HOLDS_EXPIRING, HOLDS_PLACED_SINCE, NEXT_EXPIRY
from tillbook.core.batches.rules import credit_due
from tillbook.core.budgets.needs import of_ceilings
from tillbook.core.budgets.records import FIRST_BUDGETS
from tillbook.core.calls.needs import batch_calls, of_call, of_discounts, of_receipt
from tillbook.core.calls.records.calls import CHARGES, HOLDS, Charge
from tillbook.core.credit.needs import of_draws, of_earned_credit, of_purchases, of_subscription
from tillbook.core.credit.records import (
    DEBT,
    FIRST_FEW_GRANTS,
    FIRST_GRANTS,
    GRANTS,
    GRANTS_EXPIRING,
    LIVE_GRANTS,
    REPAYMENTS,
    REPAYMENTS_IN,
    WAITING_GRANTS,
)
from tillbook.core.credit.rules.debt import unpaid_stretch
from tillbook.core.earnings.records import ANY_SETBACK, EARNED_CREDITS, REVERSED_CREDITS, UNBOOKED_SETBACKS
from tillbook.core.earnings.rules import earned_credit, owners
from tillbook.core.outbox.records import OUTBOX
from tillbook.db.records import SERVICE
from tillbook.db.table import Table
from tillbook.engine import BatchContext, Command, LoadedAccount, Needs
from tillbook.engine.idempotency import receipt_key
from tillbook.engine.records import RECEIPTS
from tillbook.invoices.records import INVOICES_OF
from tillbook.money.currencies import USD
from tillbook.payments.records.payments import OWING_PAYMENTS, PAYMENTS, RATES, REVERSED_PAYMENTS, TOP_UPS
from tillbook.plans.records.plans import LATEST_REVISIONS
from tillbook.plans.records.subscriptions import SUBSCRIPTIONS
from tillbook.reconcile.records import VARIANCES, Variance
from tillbook.reviews.records import LATEST_INCIDENT, REVIEWS, ReviewKind

_OF_A_PLAIN_CALL: frozenset[Table[Any]] = frozenset((HOLDS, GRANTS))


def plan_needs(account: LoadedAccount, batch: Sequence[Command[Any]]) -> Needs:
    """Load the plans, if they have changed. This comes first, because they decide an account's limits."""
    yield LATEST_REVISIONS("")


def first_needs(account: LoadedAccount, batch: Sequence[Command[Any]]) -> Needs:
    """Load what the account's row and the commands call for. Most batches need nothing more."""
    is_due = account.is_due
    if is_due:
        for lookup in (HOLDS_EXPIRING, GRANTS_EXPIRING, NEXT_EXPIRY):
            yield lookup(account.id, account.context.sure_until)
    moves_money = is_due or account.state.waiting
    for command in batch:
        moves_money = moves_money or command.spec.moves_money
        if command.idempotency_key:
            yield RECEIPTS.by_key(*receipt_key(command))
        if account.state.invoicing and command.spec.adds_credit:
            yield INVOICES_OF(account.id)
        if command.spec.claws_back:
            # These cannot wait for a payment to be loaded, since one batch may book a payment and reverse it.
            yield LIVE_GRANTS(account.id)
            yield REVERSED_PAYMENTS(account.id)
            yield from of_subscription(account)
        if command.sends_cash:
            yield ANY_SETBACK(account.id)
        yield from command.needs(account)
    if account.state.ceilings:
        yield from of_ceilings(account, batch)
    if account.state.display:
        yield RATES.by_key(account.state.currency)
    if account.state.auto_refill and account.state.auto_refill.currency not in (None, USD):
        yield RATES.by_key(str(account.state.auto_refill.currency))
    if account.has_budgets:
        yield FIRST_BUDGETS(account.id, "")
        if account.context.has_service_budgets:
            yield FIRST_BUDGETS(SERVICE, "")
    if moves_money and account.context.has_locks:
        yield FIRST_FEW_GRANTS(account.id)
        if account.state.waiting:
            yield WAITING_GRANTS(account.id)
    if account.state.recovery_debt and account.context.has_locks:
        yield OWING_PAYMENTS(account.id)
    if (is_due or account.state.waiting or account.state.recovery_debt) and account.context.has_locks:
        yield from of_subscription(account)
    if account.state.has_earned_credit and account.context.has_locks:
        yield UNBOOKED_SETBACKS(account.id)
        yield REVERSED_CREDITS(account.id)


def further_needs(account: LoadedAccount, batch: Sequence[Command[Any]]) -> Needs:
    """Load what the records that are loaded so far point to."""
    state = account.state
    for command in batch:
        yield from command.further_needs(account)
        if command.idempotency_key:
            yield from of_receipt(account.id, account[RECEIPTS].get(receipt_key(command)))
    if state.held and account.is_due and (since := credit_due(account)) <= account.context.sure_until:
        yield HOLDS_PLACED_SINCE(account.id, since)
    if len(account.stored_grants) >= FIRST_GRANTS[0][0]:
        yield from of_draws(account)
    for hold in account.loaded(HOLDS):
        if hold.settling:
            yield OUTBOX.by_key(account.id, hold.settling)
        elif hold.expires_at <= account.context.now and hold.can_expire:
            yield LATEST_INCIDENT(ReviewKind.EXPIRED_CALLS)
    if not account.has_only(_OF_A_PLAIN_CALL):
        yield from _pointed_to(account, batch)
    if state.debt and _may_repay_debt(account, batch):
        yield unpaid_stretch(account)


def _pointed_to(account: LoadedAccount, batch: Sequence[Command[Any]]) -> Needs:
    state = account.state
    for message in account.loaded(OUTBOX):
        if message.review_id:
            yield REVIEWS.by_key(account.id, message.review_id)
        if message.charge:
            yield from of_call(account.id, message.charge.id)
    for review in account.loaded(REVIEWS):
        if review.charge_id:
            yield from of_call(account.id, review.charge_id)
    for variance in account.loaded(VARIANCES):
        if variance.review_id:
            yield REVIEWS.by_key(account.id, variance.review_id)
    billed: list[Charge | Variance] = [*account.loaded(CHARGES), *account.loaded(VARIANCES)]
    for record in billed:
        yield FIRST_FEW_GRANTS(account.id)
        for draw in record.draws:
            if draw.grant == DEBT:
                yield REPAYMENTS_IN(account.id, draw.start, draw.start + draw.amount)
            else:
                yield GRANTS.by_key(account.id, draw.grant)
    for stretch in state.reinstated if billed else ():
        yield REPAYMENTS_IN(account.id, stretch.start, stretch.start + stretch.amount)
    for repayment in account.loaded(REPAYMENTS):
        if repayment.grant != DEBT:
            yield GRANTS.by_key(account.id, repayment.grant)
    has_setbacks = state.has_earned_credit and bool(earned_credit.unbooked_setbacks(account))
    if has_setbacks:
        yield from of_earned_credit(account, has_setbacks=True)
    if account.has_any(EARNED_CREDITS, CHARGES, VARIANCES, OUTBOX, TOP_UPS, PAYMENTS):
        may_claw_back = has_setbacks or any(command.spec.claws_back for command in batch)
        yield from of_purchases(account, may_claw_back=may_claw_back)


def spend_needs(account: LoadedAccount, batch: Sequence[Command[Any]]) -> Needs:
    """Load the month's spend with providers that have volume discounts.

    This needs the price books to be loaded first. Commands that bill no call, such as reserves, are spared it.
    """
    if not (account.is_due or account.loaded(CHARGES) or any(command.spec.moves_money for command in batch)):
        return ()
    times = [at for _, at in batch_calls(account, batch)] + [charge.occurred_at for charge in account.loaded(CHARGES)]
    return of_discounts(account, times)


def priced_needs(account: LoadedAccount, batch: Sequence[Command[Any]]) -> Needs:
    """Load what depends on a model's name. This needs the price books to be loaded first."""
    corrects_calls = False
    for command in batch:
        yield from command.priced_needs(account)
        corrects_calls |= command.spec.corrects_calls
    if account.state.ceilings and account.has_budgets:  # The tallies are loaded by now.
        yield from of_ceilings(account, batch)
    if corrects_calls:
        yield from owners.of_every_call(account)


def price_books_needed(
    context: BatchContext, parts: Iterable[tuple[LoadedAccount, Sequence[Command[Any]]]]
) -> set[int]:
    numbers = {context.current_price_book}
    for account, batch in parts:
        for command in batch:
            numbers.update(command.price_books(context))
        for hold in account.loaded(HOLDS):
            numbers.add(hold.price_book)
        if account.has_only(_OF_A_PLAIN_CALL):
            continue
        numbers.update([variance.price_book for variance in account.loaded(VARIANCES)])
        numbers.update([charge.price_book for charge in account.loaded(CHARGES)])
        numbers.update([row.charge.price_book for row in account.loaded(OUTBOX) if row.charge])
        numbers.update([review.unbooked.price_book for review in account.loaded(REVIEWS) if review.unbooked])
    return numbers


def _may_repay_debt(account: LoadedAccount, batch: Sequence[Command[Any]]) -> bool:
    """Guess whether a grant will repay debt: a new grant, or a loaded one that gets credit back or rolls over."""
    if account.is_due and credit_due(account) <= account.context.sure_until:
        return True
    gives_back = account.has_any(CHARGES, VARIANCES) or not all(command.spec.for_calls for command in batch)
    return (gives_back and account.has_any(GRANTS, SUBSCRIPTIONS)) or any(command.spec.adds_credit for command in batch)
