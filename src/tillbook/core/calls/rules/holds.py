"""The life of a hold once it is admitted: heartbeat, release and expiry."""

from datetime import timedelta
from typing import Any

from msgspec.structs import replace

from tillbook.core.budgets.rules.limits import REFUSALS, admit, capacity, is_for_leases
from tillbook.core.budgets.rules.tallies import count_hold, hold_gauges
from tillbook.core.calls.records.calls import CHARGES, HOLDS, WITHDRAWN, Charge, Hold, HoldState
from tillbook.core.calls.rules.billing import bill, first_priced, with_payee_of
from tillbook.core.calls.rules.incidents import join_incident, was_sent
from tillbook.core.calls.rules.unpriced import is_guess
from tillbook.core.credit.rules.lapse import track_hold
from tillbook.core.outbox.records import OUTBOX
from tillbook.core.review_items import flag
from tillbook.db.records import TILLBOOK
from tillbook.engine.commands import Command, Heartbeat, Release, labels_of
from tillbook.engine.loaded import Gauge, LoadedAccount
from tillbook.errors import HoldClosed
from tillbook.money.amounts import format_usd
from tillbook.pricing import guesses
from tillbook.pricing.price import Used, model_of, price
from tillbook.reviews.records import ReviewKind


def place(account: LoadedAccount, hold: Hold, gauges: list[Gauge]) -> Hold:
    track_hold(account, hold, hold.amount)
    count_hold(account, hold, gauges, hold.budgeted)
    account.due_by(hold.expires_at)
    return account.put(hold)


def heartbeat(account: LoadedAccount, command: Heartbeat) -> Hold:
    """Keep a hold alive and note its usage, which only rises. Refused growth does not undo either."""
    hold = account[HOLDS].find(command.hold_id)
    if not hold.can_expire:
        raise closed(hold.id, HoldState.SETTLED if hold.settling else hold.state, "Only an open hold takes heartbeats.")
    hold = replace(hold, expires_at=max(hold.expires_at, account.context.now + timedelta(seconds=hold.ttl)))
    if command.provider_request_id:
        hold = replace(hold, provider_request_id=command.provider_request_id)

    if command.usage_so_far is not None or command.amount_so_far is not None:
        prices = account.context.price_books[hold.price_book]
        so_far = Used(usage=command.usage_so_far, amount=command.amount_so_far)
        models = (hold.model,) if hold.model else ()
        amount = price(prices, hold.markup_bps, so_far, hold.placed_at, models, hold.service_tier, hold.payees).amount
        if amount >= (hold.amount_so_far or 0):
            hold = replace(hold, usage_so_far=so_far.usage, amount_so_far=amount)

    if command.grow_to and (growth := command.grow_to - hold.budgeted) > 0:
        gauges = hold_gauges(account, hold)
        try:
            # A hold with a ceiling grows into the room that was set aside for it.
            admit(account, gauges, growth, byok=hold.byok, heeds_ceilings=not hold.ceiling)
        except REFUSALS as refusal:
            may_go_on = _is_still_covered(account, hold, gauges)
            if is_for_leases(refusal) and not may_go_on:
                raise  # The heartbeat is tried again once the leases are back.
            return replace(account.put(hold), grow_refused=None if may_go_on else refusal.code)
        count_hold(account, hold, gauges, growth)
        if hold.byok:
            return account.put(replace(hold, byok_cost=command.grow_to))
        hold = replace(hold, amount=command.grow_to)
        track_hold(account, hold, growth)
    return account.put(hold)


def _is_still_covered(account: LoadedAccount, hold: Hold, gauges: list[Gauge]) -> bool:
    """Whether a call with a ceiling may go on without growing. Other calls' holds are no reason to cut its answer."""
    if hold.ceiling is None or account.state.paused or account.state.recovery_debt:
        return False
    return (capacity(account, gauges, byok=hold.byok) or 0) >= (hold.amount_so_far or 0)


def release(account: LoadedAccount, command: Release) -> Hold:
    """Free a hold whose call failed. If a charge got there first, even only into the outbox, the charge stands."""
    hold = account[HOLDS].find(command.hold_id)
    if hold.state is HoldState.RELEASED:
        return replace(hold, replayed=True)
    if hold.is_lease and hold.is_sent and hold.can_expire and command.actor == TILLBOOK:
        # The ledger takes this lease back from a gateway that has died, perhaps with calls in flight.
        return close(account, join_incident(account, hold), HoldState.EXPIRED)
    first = account[OUTBOX][hold.settling].charge if hold.settling else account[CHARGES].get(hold.charge_id)
    if first and (hold.settling or hold.state is HoldState.SETTLED or not is_guess(first)):
        message = f"A release arrived for a call that was billed {format_usd(first.amount)}."
        flag(account, ReviewKind.RELEASE_AFTER_CHARGE, first.id, message)
        return hold
    if command.unconfirmed:
        message = f"A call to {hold.model} was sent and never answered. It was free; the provider may yet bill it."
        flag(account, ReviewKind.UNCONFIRMED_CALL, hold.charge_id, message)
    return free(account, hold, command)


def free(account: LoadedAccount, hold: Hold, cause: Command[Any]) -> Hold:
    """Close a hold for nothing, taking back what its expiry billed."""
    if standing := account[CHARGES].get(hold.charge_id):
        nothing = replace(standing, amount=0, cost=0, absorbed=0, usage=None, lines=(), digest=WITHDRAWN)
        nothing = replace(nothing, estimated=False, unpriced=None, reported_cost=None, other_models=None)
        bill(account, nothing, cause, "released after its hold expired")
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
        bill(account, first_priced(account, call_of(account, hold), used, hold.markups), None, "hold expired")
    close(account, join_incident(account, hold) if was_sent(hold) else hold, HoldState.EXPIRED)


def close(account: LoadedAccount, hold: Hold, state: HoldState) -> Hold:
    if hold.state is HoldState.OPEN:
        track_hold(account, hold, -hold.amount)
        if account.has_budgets:
            count_hold(account, hold, hold_gauges(account, hold), -hold.budgeted)
    return account.put(replace(hold, state=state, settling=None, closed_at=account.moment))


def call_of(account: LoadedAccount, hold: Hold) -> Charge:
    """The hold's terms and labels, as a charge of nothing."""
    return Charge(
        id=hold.charge_id,
        account=hold.account,
        held=hold.amount,
        model=hold.model,
        service_tier=hold.service_tier,
        region=hold.region,
        price_book=hold.price_book,
        markup_bps=hold.markup_bps,
        payees=hold.payees,
        occurred_at=hold.placed_at,
        booked_at=account.context.now,
        **labels_of(hold),
    )


def priced_call_of(account: LoadedAccount, hold: Hold, used: Used) -> Charge:
    """The held call with this usage and its price. Nothing is booked."""
    call = call_of(account, hold)
    if account.context.has_listed_models and (model := other_model(account, hold, used)):
        call = with_payee_of(account, call, model)
    return first_priced(account, call, used, hold.markups, hold.alternatives)


def other_model(account: LoadedAccount, hold: Hold, used: Used) -> str | None:
    """The model that served a call, if its hold did not name it."""
    held = (hold.model, *(hold.alternatives or ())) if hold.model else ()
    model = model_of(account.context.price_books[hold.price_book], used, held)
    return None if model in held else model


def closed(hold_id: str, state: HoldState, advice: str) -> HoldClosed:
    return HoldClosed(f"Hold {hold_id} is {state}. {advice}", state=state.value)
