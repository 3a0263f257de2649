"""The life of a hold once it is placed: heartbeat, settle, release and expiry."""

from datetime import timedelta

from msgspec.structs import replace

from tillbook.errors import AccountPaused, HoldClosed, InsufficientCredit
from tillbook.money.amounts import format_usd
from tillbook.pricing.price import Used, price
from tillbook.rules.accounts import admit
from tillbook.rules.billing import bill, priced, usage_digest
from tillbook.rules.book import Book
from tillbook.rules.commands import Heartbeat, Release, Settle, labels_of
from tillbook.rules.lapse import track_hold
from tillbook.rules.records import WITHDRAWN, Charge, Hold, HoldState, ReviewKind, charge_id_of
from tillbook.rules.reviews import flag


def heartbeat(book: Book, command: Heartbeat) -> Hold:
    """Keep a hold alive and note its usage, which only rises. Refused growth does not undo either."""
    hold = book.hold(command.hold_id)
    if hold.state is not HoldState.OPEN:
        raise closed(hold.id, hold.state, "Only an open hold takes heartbeats.")
    hold = replace(hold, expires_at=max(hold.expires_at, book.world.now + timedelta(seconds=hold.ttl)))

    if so_far := command.so_far:
        prices = book.world.price_books[hold.price_book]
        models = (hold.model,) if hold.model else ()
        amount = price(prices, hold.markup_bps, so_far, hold.placed_at, models, hold.service_tier).amount
        if amount >= (hold.amount_so_far or 0):
            hold = replace(hold, usage_so_far=so_far.usage, amount_so_far=amount)

    if command.grow_to and (growth := command.grow_to - hold.amount) > 0:
        try:
            admit(book.account, growth)
        except (InsufficientCredit, AccountPaused) as refusal:
            return replace(book.put(hold), grow_refused=refusal.code)
        hold = replace(hold, amount=command.grow_to)
        track_hold(book, hold, growth)
    return book.put(hold)


def settle(book: Book, command: Settle) -> Charge | HoldClosed:
    """Bill what was served, whatever the state of the account."""
    standing = book.charges.get(charge_id_of(command.hold_id))
    if standing and command.hold_id not in book.holds:
        return _settle_again(standing, command)
    hold = book.hold(command.hold_id)
    if standing and hold.state is HoldState.SETTLED:
        return _settle_again(standing, command)

    call = priced(book, call_of(book, hold), command.used, hold.alternatives)
    if hold.state is HoldState.RELEASED:
        message = f"Usage worth {format_usd(call.amount)} arrived after its hold was released."
        review = flag(book, ReviewKind.SETTLE_AFTER_RELEASE, call.id, message, unbooked=call)
        # Returned, not raised: the refusal must leave its review item behind.
        return closed(hold.id, hold.state, f"The usage is kept; `tillbook review book {review.id}` bills it.")
    if command.abandoned:
        message = "A metered call ended without a settle or a release, so its whole hold was billed."
        flag(book, ReviewKind.NEVER_SETTLED, call.id, message)
    charge = bill(book, call, command, "settled after its hold expired" if standing else None)
    close(book, hold, HoldState.SETTLED)
    return charge


def release(book: Book, command: Release) -> Hold:
    """Free a hold whose call failed. If a charge got there first, the charge stands."""
    hold = book.hold(command.hold_id)
    standing = book.charges.get(hold.charge_id)
    if hold.state is HoldState.RELEASED:
        return replace(hold, replayed=True)
    if standing and (hold.state is HoldState.SETTLED or not standing.estimated):
        message = f"A release arrived for a call that was billed {format_usd(standing.amount)}."
        flag(book, ReviewKind.RELEASE_AFTER_CHARGE, standing.id, message)
        return hold
    if standing:
        nothing = replace(
            standing, amount=0, cost=0, absorbed=0, usage=None, lines=(), estimated=False, digest=WITHDRAWN
        )
        bill(book, nothing, command, "released after its hold expired")
    return close(book, hold, HoldState.RELEASED)


def expire(book: Book, hold: Hold) -> None:
    """Bill the last heartbeat's usage, or nothing."""
    if hold.amount_so_far:
        amount = None if hold.usage_so_far else hold.amount_so_far
        used = Used(usage=hold.usage_so_far, amount=amount, estimated=True)
        bill(book, priced(book, call_of(book, hold), used), None, "hold expired")
    close(book, hold, HoldState.EXPIRED)


def close(book: Book, hold: Hold, state: HoldState) -> Hold:
    if hold.state is HoldState.OPEN:
        track_hold(book, hold, -hold.amount)
    return book.put(replace(hold, state=state, closed_at=book.moment))


def call_of(book: Book, hold: Hold) -> Charge:
    """The hold's terms and labels, as a charge of nothing."""
    return Charge(
        id=hold.charge_id,
        account=hold.account,
        held=hold.amount,
        model=hold.model,
        service_tier=hold.service_tier,
        price_book=hold.price_book,
        markup_bps=hold.markup_bps,
        occurred_at=hold.placed_at,
        booked_at=book.world.now,
        **labels_of(hold),
    )


def closed(hold_id: str, state: HoldState, advice: str) -> HoldClosed:
    return HoldClosed(f"Hold {hold_id} is {state}. {advice}", state=state.value)


def _settle_again(charge: Charge, command: Settle) -> Charge:
    used = command.used
    if not (
        usage_digest(used) == charge.digest
        and used.provider_request_id in (None, charge.provider_request_id)
        and used.served_model in (None, charge.served_model)
        and used.service_tier in (None, charge.service_tier)
    ):
        advice = "It was billed for other usage. Bill another call with `record`, or change this one with `correct`."
        raise closed(command.hold_id, HoldState.SETTLED, advice)
    return replace(charge, replayed=True)
