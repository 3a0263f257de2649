"""What must be in a book before its commands can run. The store asks again until nothing new is needed."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from tillbook.core import admin_commands
from tillbook.core.budgets.operations import draft_id
from tillbook.core.budgets.records import Labels, scopes_of
from tillbook.core.budgets.rules.tallies import possible_gauges
from tillbook.core.calls.records.calls import HoldState, charge_id_of, hold_id_of
from tillbook.core.calls.rules import claims
from tillbook.core.calls.rules.billing import correction_key
from tillbook.core.calls.rules.fingerprints import digests_of
from tillbook.core.calls.rules.holds import other_model
from tillbook.core.credit.records import DEBT
from tillbook.core.earnings.rules import earned_credit, owners
from tillbook.core.idempotency import receipt_key
from tillbook.creators import commands as earning_commands
from tillbook.db.need import Need, Needs
from tillbook.db.records import SERVICE, TILLBOOK, Receipt
from tillbook.engine import commands
from tillbook.engine.commands import Command
from tillbook.engine.loaded import Book, World
from tillbook.errors import TillbookError
from tillbook.leases.commands import DrawOnLease, HoldFromLease, OpenLease
from tillbook.money.currencies import USD
from tillbook.payments import commands as payment_commands
from tillbook.payments import needs as payment_needs
from tillbook.reconcile import commands as bill_commands
from tillbook.reconcile import needs as bill_needs
from tillbook.reviews.records import ReviewKind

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


def first_needs(book: Book, batch: Sequence[Command[Any]]) -> Needs:
    """What the account's row and the commands call for. For most batches that is everything."""
    account = book.account.id
    is_due = book.is_due
    if is_due:
        yield Need.OPEN_HOLDS, (account,)
    moves_money = is_due or book.account.waiting
    for command in batch:
        moves_money = moves_money or not isinstance(command, _MOVE_NO_MONEY)
        if command.idempotency_key:
            yield Need.RECEIPT, receipt_key(command)
        if app := getattr(command, "app", None):
            yield Need.LISTING, (app,)
        match command:
            case commands.Reserve():
                pass
            case OpenLease():
                yield Need.HOLD, (account, command.lease_id)
            case DrawOnLease() | HoldFromLease():
                yield from _call(account, command.hold_id)
                yield Need.HOLD, (account, command.lease_id)
            case commands.Settle() | commands.Release() | commands.Heartbeat():
                yield Need.HOLD, (account, command.hold_id)
            case commands.RecordUsage(used=used) if used.provider_request_id:
                for digest in digests_of(used):
                    yield Need.REPORTED_CHARGE, (account, used.provider_request_id, digest)
                yield Need.SOLE_ESTIMATE, (account, used.provider_request_id)
                yield Need.RECEIPT, correction_key(account, used)
            case commands.Refund():
                yield Need.CHARGE, (account, command.charge_id)
                yield Need.REVIEWS_ABOUT, (account, command.charge_id)
                if command.review_id:
                    yield Need.REVIEW, (account, command.review_id)
            case commands.Correct():
                yield Need.REVIEWS_ABOUT, (account, charge_id_of(command.charge_id))
                yield from _call(account, command.charge_id)
                if command.used.provider_request_id:
                    yield Need.RECEIPT, correction_key(account, command.used)
            case commands.ResolveReview() | bill_commands.MendReview():
                yield Need.REVIEW, (account, command.review_id)
            case admin_commands.MessageCommand():
                yield Need.MESSAGE, (account, command.id)
            case admin_commands.RevokeKey():
                yield Need.KEY, (account, command.id)
            case admin_commands.SetBudget() | admin_commands.DeleteBudget():
                yield Need.BUDGET, (command.id,)
                if isinstance(command, admin_commands.SetBudget):
                    yield Need.BUDGET, (draft_id(command),)
                    if command.currency:
                        yield Need.RATE, (command.currency,)
                    if command.key:
                        yield Need.KEY, (account, command.key)
            case _:
                yield from payment_needs.of_command(book, command)
                yield from bill_needs.of_command(command)
    if book.account.has_ceilings and any(map(_asks_for_room, batch)):
        yield Need.EXCESSES, (account, book.world.now, int(book.has_budgets))
    if book.account.display:
        yield Need.RATE, (book.account.currency,)
    if book.account.auto_refill and book.account.auto_refill.currency not in (None, USD):
        yield Need.RATE, (str(book.account.auto_refill.currency),)
    if book.has_budgets:
        yield Need.BUDGETS, (account, "")
        if book.world.has_service_budgets:
            yield Need.BUDGETS, (SERVICE, "")
    if moves_money and book.world.has_locks:
        yield Need.LIVE_GRANTS, (account,)
    if book.account.recovery_debt and book.world.has_locks:
        yield Need.OWING_PAYMENTS, (account,)
    if book.account.has_earned_credit and book.world.has_locks:
        yield Need.SETBACKS, (account,)
        yield Need.REVERSED_CREDITS, (account,)


def further_needs(book: Book, batch: Sequence[Command[Any]]) -> Needs:
    """What the records loaded so far point to."""
    account = book.account
    for command in batch:
        if isinstance(command, commands.Release) and command.actor == TILLBOOK:
            yield Need.LATEST_INCIDENT, (ReviewKind.EXPIRED_CALLS,)
        if isinstance(command, _ON_A_HOLD):
            hold = book.holds.get(command.hold_id)
            if hold is None or hold.state is not HoldState.OPEN:
                yield Need.CHARGE, (account.id, charge_id_of(command.hold_id))
        if command.idempotency_key:
            yield from _target(account.id, book.world.receipts.get(receipt_key(command)))
        if isinstance(command, commands.RecordUsage) and command.used.provider_request_id:
            yield from _target(account.id, book.world.receipts.get(correction_key(account.id, command.used)))

    for hold in book.holds.loaded():
        if hold.settling:
            yield Need.MESSAGE, (account.id, hold.settling)
        elif hold.expires_at <= book.world.now and hold.can_expire:
            yield Need.LATEST_INCIDENT, (ReviewKind.EXPIRED_CALLS,)
    for message in book.messages.loaded():
        if message.review_id:
            yield Need.REVIEW, (account.id, message.review_id)
        if message.charge:
            yield from _call(account.id, message.charge.id)
    for review in book.reviews.loaded():
        if review.charge_id:
            yield from _call(account.id, review.charge_id)
    if book.reviews.loaded() or book.variances.loaded():
        yield from bill_needs.of_records(book)
    for draws in [drawn.draws for drawn in book.charges.loaded()] + [drawn.draws for drawn in book.variances.loaded()]:
        yield Need.LIVE_GRANTS, (account.id,)
        for draw in draws:
            if draw.grant == DEBT:
                yield Need.REPAYMENTS, (account.id, draw.start, draw.start + draw.amount)
            else:
                yield Need.GRANT, (account.id, draw.grant)
    for repayment in book.repayments.loaded():
        if repayment.grant != DEBT:
            yield Need.GRANT, (account.id, repayment.grant)
    has_setbacks = account.has_earned_credit and bool(earned_credit.unbooked_setbacks(book))
    if has_setbacks or any(isinstance(c, earning_commands.PayOut) and c.method == "credit" for c in batch):
        yield from payment_needs.of_earned_credit(book, has_setbacks=has_setbacks)
    if (
        book.earned_credits.loaded()
        or book.charges.loaded()
        or book.variances.loaded()
        or book.messages.loaded()
        or book.top_ups.loaded()
        or book.payments.loaded()
    ):
        may_claw_back = has_setbacks or any(isinstance(command, _CLAWBACKS) for command in batch)
        yield from payment_needs.of_records(book, may_claw_back=may_claw_back)
    if account.debt and _may_repay_debt(book, batch):
        yield Need.REPAYMENTS, (account.id, account.repaid, account.borrowed)


def budget_needs(book: Book, batch: Sequence[Command[Any]]) -> Needs:
    """Once every call that the batch can touch is loaded."""
    for labels in {(call.user, call.key_id, call.run) for call, _ in _calls(book, batch)}:
        for scope in scopes_of(*labels):
            yield Need.BUDGETS, (book.account.id, scope)


def tally_needs(book: Book, batch: Sequence[Command[Any]]) -> Needs:
    """Load what the budgets have counted. This needs the budgets to be loaded first."""
    if book.world.has_service_budgets and any(map(_asks_for_room, batch)):
        yield Need.SERVICE_EXCESSES, (book.world.now,)
    for call, at in _calls(book, batch):
        possible_gauges(book, call, at)
    for gauges in book.gauges.values():
        for gauge in gauges:
            yield Need.TALLY, gauge.tally


def spend_needs(book: Book, batch: Sequence[Command[Any]]) -> Needs:
    """Once the price books are, if any has volume discounts."""
    times = [at for _, at in _calls(book, batch)] + [charge.occurred_at for charge in book.charges.loaded()]
    return bill_needs.of_discounts(book, times)


def owner_needs(book: Book, batch: Sequence[Command[Any]]) -> Needs:
    """Load who owned the models that calls may move to. A settle whose hold is loaded names just one."""
    settles = [(book.holds.get(c.hold_id), c.used) for c in batch if isinstance(c, commands.Settle)]
    for hold, used in settles:
        with suppress(TillbookError):  # A model that is not known is for the settle's own rule to refuse.
            if hold and (model := other_model(book, hold, used)):
                yield from owners.of_model(model, hold.placed_at)
    may_be_any_model = _may_change_a_model(book, batch) or any(hold is None for hold, _ in settles)
    if may_be_any_model and (calls := _calls(book, batch)):
        yield from owners.of_every_model(min(at for _, at in calls))


def price_books_needed(world: World, books: Iterable[Book], batch: Sequence[Command[Any]]) -> set[int]:
    numbers = {world.current_price_book}
    for claimed in {c.terms.price_book for c in batch if isinstance(c, commands.Settle) and c.terms}:
        if claimed < world.current_price_book:
            numbers.update((claimed, claimed + 1))  # The next book says until when the claimed one stood.
    numbers.update([c.price_book for c in batch if isinstance(c, bill_commands.ReconcileTotal)])
    numbers.update([number for c in batch if isinstance(c, bill_commands.RepriceCall) for number in c.successors])
    for book in books:
        numbers.update([variance.price_book for variance in book.variances.loaded()])
        numbers.update([hold.price_book for hold in book.holds.loaded()])
        numbers.update([charge.price_book for charge in book.charges.loaded()])
        numbers.update([row.charge.price_book for row in book.messages.loaded() if row.charge])
        numbers.update([review.unbooked.price_book for review in book.reviews.loaded() if review.unbooked])
    return numbers


def _calls(book: Book, batch: Sequence[Command[Any]]) -> list[tuple[Labels, datetime]]:
    now = book.world.now
    charges = [*book.charges.loaded(), *(review.unbooked for review in book.reviews.loaded() if review.unbooked)]
    calls: list[tuple[Labels, datetime]] = [(hold, min(hold.placed_at, now)) for hold in book.holds.loaded()]
    calls += [(hold, hold.placed_at) for hold in book.holds.loaded() if hold.placed_at > now]
    calls += [(charge, charge.counted_at) for charge in charges]
    for command in batch:
        if isinstance(command, commands.NewCall):
            calls.append((command, now))
        elif isinstance(command, commands.RecordUsage):
            calls.append((command, min(command.occurred_at(now), now)))
    return [*calls, *claims.possible_calls(book, batch)]


def _may_change_a_model(book: Book, batch: Sequence[Command[Any]]) -> bool:
    """A recorded response corrects a call only if that call was billed by estimate for the response's id."""
    has_a_response = any(isinstance(c, commands.RecordUsage) and c.used.provider_request_id for c in batch)
    may_replace_a_guess = has_a_response and bool(book.charges.loaded() or book.holds.loaded())
    return may_replace_a_guess or any(isinstance(command, _CORRECTIONS) for command in batch)


def _asks_for_room(command: Command[Any]) -> bool:
    is_growth = isinstance(command, commands.Heartbeat) and bool(command.grow_to)
    return is_growth or isinstance(command, commands.NewCall | HoldFromLease)


def _may_repay_debt(book: Book, batch: Sequence[Command[Any]]) -> bool:
    """Only a grant repays debt: a new one, or a loaded one that gets credit back or rolls over."""
    allowance = book.account.allowance
    renews = allowance is not None and allowance.renews_at <= book.world.now
    return renews or bool(book.grants.loaded()) or any(isinstance(command, _ADD_CREDIT) for command in batch)


def _call(account: str, id: str) -> Needs:
    yield Need.HOLD, (account, hold_id_of(id))
    yield Need.CHARGE, (account, charge_id_of(id))


def _target(account: str, receipt: Receipt | None) -> Needs:
    if receipt is None:
        return
    if receipt.target.isdigit():
        yield Need.ENTRY, (account, int(receipt.target))
    elif receipt.target.startswith("hold_"):
        yield from _call(account, receipt.target)
    elif receipt.target.startswith("chg_"):
        yield Need.CHARGE, (account, receipt.target)
