"""Changing what a call was billed, after the fact."""

from typing import Any

from msgspec.structs import replace

from tillbook.core.calls.records.calls import CHARGES, HOLDS, WITHDRAWN, Charge, Hold, HoldState, hold_id_of
from tillbook.core.calls.rules.billing import bill, correction_key, priced, restate, usage_digest
from tillbook.core.calls.rules.holds import close, priced_call_of
from tillbook.core.calls.rules.settling import book_stored
from tillbook.core.calls.rules.unpriced import is_guess
from tillbook.core.credit.rules.grants import reissue_expired, undraw
from tillbook.core.journal.records import Entry, EntryKind, House
from tillbook.core.journal.rules import post
from tillbook.core.outbox.records import OUTBOX
from tillbook.core.review_items import check_open, mend
from tillbook.db.records import UNNAMED
from tillbook.engine.commands import Command, Correct, Refund
from tillbook.engine.loaded import LoadedAccount
from tillbook.engine.records import Receipt
from tillbook.errors import InvalidRequest
from tillbook.money.amounts import format_usd
from tillbook.pricing.price import Used, requested_model
from tillbook.reviews.records import MAYBE_OVERCHARGED, MAYBE_UNBILLED, REVIEWS, Review, ReviewKind


def refund(account: LoadedAccount, command: Refund) -> Entry:
    """Give back part or all of a charge, to the grants that paid for it."""
    charge = account[CHARGES].find(command.charge_id)
    if command.review_id:
        _check_asks_for_a_refund(account[REVIEWS].find(command.review_id), charge)
    refundable = charge.amount - charge.refunded
    amount = command.amount or refundable
    if not 0 < amount <= refundable:
        raise InvalidRequest(
            f"Charge {charge.id} has {format_usd(refundable)} left to refund, of {format_usd(charge.amount)}.",
            field="amount",
        )
    draws = tuple(undraw(account, charge.draws, amount))
    restate(account, replace(charge, refunded=charge.refunded + amount, draws=draws))
    entry = post(
        account,
        EntryKind.REFUND,
        House.REVENUE,
        charge_id=charge.id,
        corrects=charge.entry_id,
        reason=command.reason,
        actor=command.actor or UNNAMED,
        idempotency_key=command.idempotency_key,
    )
    reissue_expired(account, entry)
    mend(account, charge.id, *MAYBE_OVERCHARGED, by=command.actor)
    return entry


def _check_asks_for_a_refund(review: Review, charge: Charge) -> None:
    if review.kind not in MAYBE_OVERCHARGED or review.charge_id != charge.id:
        raise InvalidRequest(f"Review item {review.id} does not ask for a refund of {charge.id}.", field="review_id")
    check_open(review, "review_id")


def correct(account: LoadedAccount, command: Correct) -> Charge:
    """Bill a call for what it really used, on its original terms, even if it crashed before its settle."""
    hold = hold_after_its_settle(account, command.charge_id)
    if hold and command.charge_id not in account[CHARGES]:
        call = priced_call_of(account, hold, command.used)
    else:
        call = priced(account, before := account[CHARGES].find(command.charge_id), command.used)
        if command.used.model and call.model != before.model:
            # A person who names another model says that the call was not for the earlier one.
            prices = account.context.price_books[call.price_book]
            call = replace(call, requested_model=requested_model(prices, command.used, (), call.model))
        if command.used.usage is None and command.used.cost is None and not call.byok:
            call = replace(call, cost=before.cost, usage=before.usage)
            call = replace(call, reported_cost=before.reported_cost, other_models=before.other_models)
    charge = bill_correction(account, call, command.used, command, command.reason)
    if hold and hold.state in (HoldState.OPEN, HoldState.RELEASED):
        # Not settled: the caller's own settle may yet arrive, and it has the last word.
        close(account, hold, HoldState.EXPIRED)
    mend(account, charge.id, *MAYBE_OVERCHARGED, *MAYBE_UNBILLED, ReviewKind.LARGE_CORRECTION, by=command.actor)
    return charge


def bill_correction(
    account: LoadedAccount,
    call: Charge,
    used: Used,
    cause: Command[Any],
    reason: str,
    kind: EntryKind = EntryKind.CHARGE,
) -> Charge:
    """Both the first report and this one must be recognised if they are recorded again."""
    standing = account[CHARGES].get(call.id)
    if standing and standing.digest != WITHDRAWN and not remembers_a_guess(standing):
        first_id = standing.provider_request_id or call.provider_request_id
        call = replace(call, digest=standing.digest, provider_request_id=first_id)
    if used.provider_request_id and not used.estimated:
        key = correction_key(call.account, used)
        if not account.has_corrected(used.provider_request_id, key):
            account.put(Receipt(*key, digest=0, target=call.id))
    return bill(account, call, cause, reason, kind)


def hold_after_its_settle(account: LoadedAccount, charge_id: str) -> Hold | None:
    """A settle that waits in the outbox came first. Booked later, it would undo the correction."""
    id = hold_id_of(charge_id)
    if (hold := account[HOLDS].get(id)) and hold.settling:
        book_stored(account, account[OUTBOX][hold.settling])
    return account[HOLDS].get(id)


def remembers_a_guess(charge: Charge) -> bool:
    """Whether the digest is of a held call's estimated usage, which the real usage should replace."""
    is_estimate = is_guess(charge) and charge.held is not None and bool(charge.lines)
    return is_estimate and charge.digest == usage_digest(Used(usage=charge.usage))
