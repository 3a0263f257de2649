"""What must be in a book before its commands can run. The store asks again until nothing new is needed."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from tillbook.access.records.keys import KEYS
from tillbook.core import admin_commands
from tillbook.core.budgets.operations import draft_id
from tillbook.core.budgets.records import BUDGETS, BUDGETS_IN_SCOPE, TALLIES, Labels, scopes_of
from tillbook.core.budgets.rules.tallies import possible_gauges
from tillbook.core.calls.records.calls import (
    CHARGES,
    EXCESSES_OF_ACCOUNT,
    EXCESSES_OF_SERVICE,
    HOLDS,
    OPEN_HOLDS,
    REPORTED_CHARGE,
    SOLE_ESTIMATE,
    HoldState,
    charge_id_of,
    hold_id_of,
)
from tillbook.core.calls.rules import claims
from tillbook.core.calls.rules.billing import correction_key
from tillbook.core.calls.rules.fingerprints import digests_of
from tillbook.core.calls.rules.holds import other_model
from tillbook.core.credit.records import DEBT, GRANTS, LIVE_GRANTS, REPAYMENTS, REPAYMENTS_IN
from tillbook.core.earnings.rules import earned_credit, owners
from tillbook.core.idempotency import receipt_key
from tillbook.core.journal.records import ENTRIES
from tillbook.core.outbox.records import OUTBOX
from tillbook.creators import commands as earning_commands
from tillbook.creators.records import EARNED_CREDITS, LISTINGS, REVERSED_CREDITS, UNBOOKED_SETBACKS
from tillbook.db.records import SERVICE, TILLBOOK
from tillbook.db.table import Needs
from tillbook.engine import commands
from tillbook.engine.commands import Command
from tillbook.engine.loaded import BatchContext, LoadedAccount
from tillbook.engine.records import RECEIPTS, Receipt
from tillbook.errors import TillbookError
from tillbook.leases.commands import DrawOnLease, HoldFromLease, OpenLease
from tillbook.money.currencies import USD
from tillbook.payments import commands as payment_commands
from tillbook.payments import needs as payment_needs
from tillbook.payments.records.payments import OWING_PAYMENTS, PAYMENTS, RATES, TOP_UPS
from tillbook.reconcile import commands as bill_commands
from tillbook.reconcile import needs as bill_needs
from tillbook.reconcile.records import VARIANCES
from tillbook.reviews.records import LATEST_INCIDENT, REVIEWS, REVIEWS_ABOUT, ReviewKind

_ON_A_HOLD = (commands.Settle, commands.Release, commands.Heartbeat)
_MOVE_NO_MONEY = (commands.Reserve, commands.Heartbeat, commands.Release)
_ADD_CREDIT = (
    commands.GrantCredit,
    commands.Adjust,
    commands.SetAllowance,
    payment_commands.RecordPayment,
    payment_commands.Observe,
    earning_commands.PayOut,
    bill_commands.OpenBalance,
    bill_commands.ReconcileTotal,
    commands.ResolveReview,
)
_CORRECTIONS = (commands.Correct, bill_commands.CallCorrection, commands.ResolveReview)
_CLAWBACKS = (payment_commands.Observe, payment_commands.RefundPayment, admin_commands.ResolveMessage)


def first_needs(account: LoadedAccount, batch: Sequence[Command[Any]]) -> Needs:
    """What the account's row and the commands call for. For most batches that is everything."""
    account_id = account.id
    is_due = account.is_due
    if is_due:
        yield OPEN_HOLDS(account_id)
    moves_money = is_due or account.state.waiting
    for command in batch:
        moves_money = moves_money or not isinstance(command, _MOVE_NO_MONEY)
        if command.idempotency_key:
            yield RECEIPTS.by_key(*receipt_key(command))
        if app := getattr(command, "app", None):
            yield LISTINGS.by_key(app)
        match command:
            case commands.Reserve():
                pass
            case OpenLease():
                yield HOLDS.by_key(account_id, command.lease_id)
            case DrawOnLease() | HoldFromLease():
                yield from _call(account_id, command.hold_id)
                yield HOLDS.by_key(account_id, command.lease_id)
            case commands.Settle() | commands.Release() | commands.Heartbeat():
                yield HOLDS.by_key(account_id, command.hold_id)
            case commands.RecordUsage(used=used) if used.provider_request_id:
                for digest in digests_of(used):
                    yield REPORTED_CHARGE(account_id, used.provider_request_id, digest)
                yield SOLE_ESTIMATE(account_id, used.provider_request_id)
                yield RECEIPTS.by_key(*correction_key(account_id, used))
            case commands.Refund():
                yield CHARGES.by_key(account_id, command.charge_id)
                yield REVIEWS_ABOUT(account_id, command.charge_id)
                if command.review_id:
                    yield REVIEWS.by_key(account_id, command.review_id)
            case commands.Correct():
                yield REVIEWS_ABOUT(account_id, charge_id_of(command.charge_id))
                yield from _call(account_id, command.charge_id)
                if command.used.provider_request_id:
                    yield RECEIPTS.by_key(*correction_key(account_id, command.used))
            case commands.ResolveReview() | bill_commands.MendReview():
                yield REVIEWS.by_key(account_id, command.review_id)
            case admin_commands.MessageCommand():
                yield OUTBOX.by_key(account_id, command.id)
            case admin_commands.RevokeKey():
                yield KEYS.by_key(account_id, command.id)
            case admin_commands.SetBudget() | admin_commands.DeleteBudget():
                yield BUDGETS.by_key(command.id)
                if isinstance(command, admin_commands.SetBudget):
                    yield BUDGETS.by_key(draft_id(command))
                    if command.currency:
                        yield RATES.by_key(command.currency)
                    if command.key:
                        yield KEYS.by_key(account_id, command.key)
            case _:
                yield from payment_needs.of_command(account, command)
                yield from bill_needs.of_command(command)
    if account.state.has_ceilings and any(map(_asks_for_room, batch)):
        yield EXCESSES_OF_ACCOUNT(account_id, account.context.now, int(account.has_budgets))
    if account.state.display:
        yield RATES.by_key(account.state.currency)
    if account.state.auto_refill and account.state.auto_refill.currency not in (None, USD):
        yield RATES.by_key(str(account.state.auto_refill.currency))
    if account.has_budgets:
        yield BUDGETS_IN_SCOPE(account_id, "")
        if account.context.has_service_budgets:
            yield BUDGETS_IN_SCOPE(SERVICE, "")
    if moves_money and account.context.has_locks:
        yield LIVE_GRANTS(account_id)
    if account.state.recovery_debt and account.context.has_locks:
        yield OWING_PAYMENTS(account_id)
    if account.state.has_earned_credit and account.context.has_locks:
        yield UNBOOKED_SETBACKS(account_id)
        yield REVERSED_CREDITS(account_id)


def further_needs(account: LoadedAccount, batch: Sequence[Command[Any]]) -> Needs:
    """What the records loaded so far point to."""
    state = account.state
    for command in batch:
        if isinstance(command, commands.Release) and command.actor == TILLBOOK:
            yield LATEST_INCIDENT(ReviewKind.EXPIRED_CALLS)
        if isinstance(command, _ON_A_HOLD):
            hold = account[HOLDS].get(command.hold_id)
            if hold is None or hold.state is not HoldState.OPEN:
                yield CHARGES.by_key(state.id, charge_id_of(command.hold_id))
        if command.idempotency_key:
            yield from _target(state.id, account.context[RECEIPTS].get(receipt_key(command)))
        if isinstance(command, commands.RecordUsage) and command.used.provider_request_id:
            yield from _target(state.id, account.context[RECEIPTS].get(correction_key(state.id, command.used)))

    for hold in account.loaded(HOLDS):
        if hold.settling:
            yield OUTBOX.by_key(state.id, hold.settling)
        elif hold.expires_at <= account.context.now and hold.can_expire:
            yield LATEST_INCIDENT(ReviewKind.EXPIRED_CALLS)
    for message in account.loaded(OUTBOX):
        if message.review_id:
            yield REVIEWS.by_key(state.id, message.review_id)
        if message.charge:
            yield from _call(state.id, message.charge.id)
    for review in account.loaded(REVIEWS):
        if review.charge_id:
            yield from _call(state.id, review.charge_id)
    if account.loaded(REVIEWS) or account.loaded(VARIANCES):
        yield from bill_needs.of_records(account)
    for draws in [drawn.draws for drawn in account.loaded(CHARGES)] + [
        drawn.draws for drawn in account.loaded(VARIANCES)
    ]:
        yield LIVE_GRANTS(state.id)
        for draw in draws:
            if draw.grant == DEBT:
                yield REPAYMENTS_IN(state.id, draw.start, draw.start + draw.amount)
            else:
                yield GRANTS.by_key(state.id, draw.grant)
    for repayment in account.loaded(REPAYMENTS):
        if repayment.grant != DEBT:
            yield GRANTS.by_key(state.id, repayment.grant)
    has_setbacks = state.has_earned_credit and bool(earned_credit.unbooked_setbacks(account))
    if has_setbacks or any(isinstance(c, earning_commands.PayOut) and c.method == "credit" for c in batch):
        yield from payment_needs.of_earned_credit(account, has_setbacks=has_setbacks)
    if (
        account.loaded(EARNED_CREDITS)
        or account.loaded(CHARGES)
        or account.loaded(VARIANCES)
        or account.loaded(OUTBOX)
        or account.loaded(TOP_UPS)
        or account.loaded(PAYMENTS)
    ):
        may_claw_back = has_setbacks or any(isinstance(command, _CLAWBACKS) for command in batch)
        yield from payment_needs.of_records(account, may_claw_back=may_claw_back)
    if state.debt and _may_repay_debt(account, batch):
        yield REPAYMENTS_IN(state.id, state.repaid, state.borrowed)


def budget_needs(account: LoadedAccount, batch: Sequence[Command[Any]]) -> Needs:
    """Once every call that the batch can touch is loaded."""
    for labels in {(call.user, call.key_id, call.run) for call, _ in _calls(account, batch)}:
        for scope in scopes_of(*labels):
            yield BUDGETS_IN_SCOPE(account.id, scope)


def tally_needs(account: LoadedAccount, batch: Sequence[Command[Any]]) -> Needs:
    """Load what the budgets have counted. This needs the budgets to be loaded first."""
    if account.context.has_service_budgets and any(map(_asks_for_room, batch)):
        yield EXCESSES_OF_SERVICE(account.context.now)
    for call, at in _calls(account, batch):
        possible_gauges(account, call, at)
    for gauges in account.gauges.values():
        for gauge in gauges:
            yield TALLIES.by_key(*gauge.tally)


def spend_needs(account: LoadedAccount, batch: Sequence[Command[Any]]) -> Needs:
    """Once the price books are, if any has volume discounts."""
    times = [at for _, at in _calls(account, batch)] + [charge.occurred_at for charge in account.loaded(CHARGES)]
    return bill_needs.of_discounts(account, times)


def owner_needs(account: LoadedAccount, batch: Sequence[Command[Any]]) -> Needs:
    """Load who owned the models that calls may move to. A settle whose hold is loaded names just one."""
    settles = [(account[HOLDS].get(c.hold_id), c.used) for c in batch if isinstance(c, commands.Settle)]
    for hold, used in settles:
        with suppress(TillbookError):  # A model that is not known is for the settle's own rule to refuse.
            if hold and (model := other_model(account, hold, used)):
                yield from owners.of_model(model, hold.placed_at)
    may_be_any_model = _may_change_a_model(account, batch) or any(hold is None for hold, _ in settles)
    if may_be_any_model and (calls := _calls(account, batch)):
        yield from owners.of_every_model(min(at for _, at in calls))


def price_books_needed(
    context: BatchContext, accounts: Iterable[LoadedAccount], batch: Sequence[Command[Any]]
) -> set[int]:
    numbers = {context.current_price_book}
    for claimed in {c.terms.price_book for c in batch if isinstance(c, commands.Settle) and c.terms}:
        if claimed < context.current_price_book:
            numbers.update((claimed, claimed + 1))  # The next book says until when the claimed one stood.
    numbers.update([c.price_book for c in batch if isinstance(c, bill_commands.ReconcileTotal)])
    numbers.update([number for c in batch if isinstance(c, bill_commands.RepriceCall) for number in c.successors])
    for account in accounts:
        numbers.update([variance.price_book for variance in account.loaded(VARIANCES)])
        numbers.update([hold.price_book for hold in account.loaded(HOLDS)])
        numbers.update([charge.price_book for charge in account.loaded(CHARGES)])
        numbers.update([row.charge.price_book for row in account.loaded(OUTBOX) if row.charge])
        numbers.update([review.unbooked.price_book for review in account.loaded(REVIEWS) if review.unbooked])
    return numbers


def _calls(account: LoadedAccount, batch: Sequence[Command[Any]]) -> list[tuple[Labels, datetime]]:
    now = account.context.now
    charges = [*account.loaded(CHARGES), *(review.unbooked for review in account.loaded(REVIEWS) if review.unbooked)]
    calls: list[tuple[Labels, datetime]] = [(hold, min(hold.placed_at, now)) for hold in account.loaded(HOLDS)]
    calls += [(hold, hold.placed_at) for hold in account.loaded(HOLDS) if hold.placed_at > now]
    calls += [(charge, charge.counted_at) for charge in charges]
    for command in batch:
        if isinstance(command, commands.NewCall):
            calls.append((command, now))
        elif isinstance(command, commands.RecordUsage):
            calls.append((command, min(command.occurred_at(now), now)))
    return [*calls, *claims.possible_calls(account, batch)]


def _may_change_a_model(account: LoadedAccount, batch: Sequence[Command[Any]]) -> bool:
    """A recorded response corrects a call only if that call was billed by estimate for the response's id."""
    has_a_response = any(isinstance(c, commands.RecordUsage) and c.used.provider_request_id for c in batch)
    may_replace_a_guess = has_a_response and bool(account.loaded(CHARGES) or account.loaded(HOLDS))
    return may_replace_a_guess or any(isinstance(command, _CORRECTIONS) for command in batch)


def _asks_for_room(command: Command[Any]) -> bool:
    is_growth = isinstance(command, commands.Heartbeat) and bool(command.grow_to)
    return is_growth or isinstance(command, commands.NewCall | HoldFromLease)


def _may_repay_debt(account: LoadedAccount, batch: Sequence[Command[Any]]) -> bool:
    """Only a grant repays debt: a new one, or a loaded one that gets credit back or rolls over."""
    allowance = account.state.allowance
    renews = allowance is not None and allowance.renews_at <= account.context.now
    return renews or bool(account.loaded(GRANTS)) or any(isinstance(command, _ADD_CREDIT) for command in batch)


def _call(account: str, id: str) -> Needs:
    yield HOLDS.by_key(account, hold_id_of(id))
    yield CHARGES.by_key(account, charge_id_of(id))


def _target(account: str, receipt: Receipt | None) -> Needs:
    if receipt is None:
        return
    if receipt.target.isdigit():
        yield ENTRIES.by_key(account, int(receipt.target))
    elif receipt.target.startswith("hold_"):
        yield from _call(account, receipt.target)
    elif receipt.target.startswith("chg_"):
        yield CHARGES.by_key(account, receipt.target)
