"""Placing a hold, closing it by a settle, a release or expiry, and making its charge."""

from typing import Any

from msgspec.structs import replace

from tillbook.core.budgets.rules.tallies import count_hold, hold_counters
from tillbook.core.calls.arguments import with_labels
from tillbook.core.calls.records.calls import (
    CHARGES,
    HOLDS,
    WITHDRAWN,
    Charge,
    Hold,
    HoldState,
    charge_id_of,
    hold_id_of,
)
from tillbook.core.calls.records.folding import can_fold, folded
from tillbook.core.calls.rules.billing import bill, price_new_call, with_current_tier, with_payee_of
from tillbook.core.calls.rules.incidents import join_incident, was_sent
from tillbook.core.credit.rules.lapse import track_hold
from tillbook.core.outbox.records import Message
from tillbook.core.rate_limits.rules.counting import end_call
from tillbook.core.reviews.rules import close_review
from tillbook.db.records import TILLBOOK
from tillbook.engine.command import Command
from tillbook.engine.loaded import BudgetCounter, LoadedAccount
from tillbook.errors import HoldClosed
from tillbook.pricing import guesses
from tillbook.pricing.price import Used, model_of
from tillbook.reviews.records import Resolution


def place(account: LoadedAccount, hold: Hold, counters: list[BudgetCounter]) -> Hold:
    track_hold(account, hold, hold.amount)
    count_hold(account, hold, counters, hold.budgeted)
    account.state.open_calls += not hold.is_lease
    account.state.ceilings += hold.ceiling or 0
    account.due_by(hold.expires_at)
    return account.put(hold)


def book_stored(account: LoadedAccount, stored: Message) -> Charge:
    """Bill the price that was frozen when the settle was accepted. Only the provider's discount may be newer."""
    assert stored.charge
    finish(account, stored, "booked")
    hold = account[HOLDS].find(hold_id_of(stored.charge.id))
    call = with_current_tier(account, stored.charge)
    return _give_way(account, hold) or book_call(account, hold, call, Command(**stored.body))


def release_stored(account: LoadedAccount, call: Charge, cause: Command[Any]) -> None:
    """Free the hold of a stored settle that will not be billed."""
    hold = account[HOLDS].find(hold_id_of(call.id))
    if not _give_way(account, hold):
        free(account, hold, cause)


def _give_way(account: LoadedAccount, hold: Hold) -> Charge | None:
    """Delete a hold that a settle restored without a lock while another booked the call. Return that one's charge."""
    if (standing := account[CHARGES].get(hold.charge_id)) and standing.hold:
        account.delete(hold)
        return standing
    return None


def finish(account: LoadedAccount, message: Message, resolution: Resolution) -> Message:
    close_review(account, message.review_id, resolution, TILLBOOK)
    return account.put(replace(message, state="done", lease=None, due_at=account.context.now))


def book_call(account: LoadedAccount, hold: Hold, call: Charge, cause: Command[Charge]) -> Charge:
    """Bill a call and settle its hold, which is usually folded into the charge."""
    was_billed = call.id in account[CHARGES]
    if not (was_billed or call.estimated) and can_fold(hold):
        call = replace(call, hold=folded(hold, call))
    charge = bill(account, call, cause, "settled after its hold expired" if was_billed else None)
    end_call(account, hold, call)
    if call.hold:
        _stop_counting(account, hold)
        account.delete(hold)
    else:
        close(account, hold, HoldState.SETTLED)
    return charge


def free(account: LoadedAccount, hold: Hold, cause: Command[Any]) -> Hold:
    """Release a hold, and take back what its expiry billed."""
    if standing := account[CHARGES].get(hold.charge_id):
        nothing = replace(standing, amount=0, cost=0, absorbed=0, usage=None, lines=(), digest=WITHDRAWN)
        nothing = replace(nothing, estimated=False, unpriced=None, reported_cost=None, other_models=None)
        bill(account, nothing, cause, "released after its hold expired")
    end_call(account, hold, None)
    return close(account, hold, HoldState.RELEASED)


def expire(account: LoadedAccount, hold: Hold) -> None:
    """Bill the last heartbeat's usage, or nothing. If the call was sent, tell a person."""
    if hold.amount_so_far:
        amount = None if hold.usage_so_far else hold.amount_so_far
        used = Used(
            usage=hold.usage_so_far,
            amount=amount,
            provider_request_id=hold.provider_request_id,
            estimated=True,
            unrated=(guesses.EXPIRED,),
        )
        bill(account, price_new_call(account, call_of(account, hold), used, hold.markups), None, "hold expired")
    close(account, join_incident(account, hold) if was_sent(hold) else hold, HoldState.EXPIRED)


def close(account: LoadedAccount, hold: Hold, state: HoldState) -> Hold:
    _stop_counting(account, hold)
    return account.put(replace(hold, state=state, settling=None, closed_at=account.moment))


def _stop_counting(account: LoadedAccount, hold: Hold) -> None:
    if hold.state is HoldState.OPEN:
        track_hold(account, hold, -hold.amount)
        account.state.open_calls -= not hold.is_lease
        account.state.ceilings -= hold.ceiling or 0
        if account.has_budgets:
            count_hold(account, hold, hold_counters(account, hold), -hold.budgeted)


def call_of(account: LoadedAccount, hold: Hold) -> Charge:
    """Return a charge of nothing that has the hold's terms and labels."""
    call = Charge(
        id=charge_id_of(hold.id),
        account=hold.account,
        held=hold.amount,
        model=hold.model,
        service_tier=hold.service_tier,
        region=hold.region,
        price_book=hold.price_book,
        markup_bps=hold.markup_bps,
        payees=hold.payees,
        trace_ids=hold.trace_ids,
        occurred_at=hold.placed_at,
        booked_at=account.context.now,
    )
    return with_labels(call, hold)


def priced_call_of(account: LoadedAccount, hold: Hold, used: Used) -> Charge:
    """Return the held call with this usage and its price. Nothing is booked."""
    call = call_of(account, hold)
    if account.context.has_listed_models and (model := other_model(account, hold, used)):
        call = with_payee_of(account, call, model)
    return price_new_call(account, call, used, hold.markups, hold.alternatives)


def other_model(account: LoadedAccount, hold: Hold, used: Used) -> str | None:
    """Return the model that served a call, if its hold did not name it."""
    model = model_of(account.context.price_books[hold.price_book], used, hold.models)
    return None if model in hold.models else model


def closed(hold_id: str, state: HoldState, advice: str) -> HoldClosed:
    return HoldClosed(f"Hold {hold_id} is {state}. {advice}", state=state.value)
