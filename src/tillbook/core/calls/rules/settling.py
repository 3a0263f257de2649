"""Billing a held call: at once or, when its account is not locked, by way of the outbox."""

from datetime import timedelta

from msgspec.structs import asdict, replace

from tillbook.core.calls.records.calls import CHARGES, HOLDS, Charge, Hold, HoldState, charge_id_of, hold_id_of
from tillbook.core.calls.records.stored_objects import StoredObject
from tillbook.core.calls.rules import claims
from tillbook.core.calls.rules.billing import bill, usage_digest
from tillbook.core.calls.rules.holds import close, closed, priced_call_of
from tillbook.core.calls.rules.unpriced import is_guess
from tillbook.core.outbox.records import OUTBOX, SETTLES, Message
from tillbook.core.review_items import close_review, flag
from tillbook.db.records import TILLBOOK
from tillbook.engine.commands import DEFAULT_TTL, Command, HoldCopy, Settle
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import HoldClosed
from tillbook.money.amounts import format_usd
from tillbook.reviews.records import Resolution, ReviewKind


def settle(account: LoadedAccount, command: Settle, *, is_released: bool = False) -> Charge | HoldClosed:
    """Bill what was served, whatever the state of the account. `is_released` is said of a call that has no hold."""
    hold, standing = account[HOLDS].get(command.hold_id), account[CHARGES].get(charge_id_of(command.hold_id))
    checked = None
    if hold is None and command.terms and (standing is None or _is_other_estimate(standing, command)):
        checked = claims.check(account, command, standing)
        hold = _restored(account, command, checked.terms, is_released=is_released and standing is None)
    if standing and (hold is None or hold.state is HoldState.SETTLED):
        return _settle_again(standing, command)
    hold = hold or account[HOLDS].find(command.hold_id)
    if hold.settling:
        waiting = account[OUTBOX][hold.settling]
        again = _settle_again(waiting.pending_charge(), command)
        return replace(book_stored(account, waiting), replayed=True) if account.context.has_locks else again

    call = priced_call_of(account, hold, command.used)
    if checked:
        claims.report(account, checked, call)
    if hold.state is HoldState.RELEASED:
        message = f"Usage worth {format_usd(call.amount)} arrived after its hold was released."
        # A call that was billed and released again is a new cause, whatever became of an earlier item.
        cause = f"{call.id} {hold.closed_at}" if standing else None
        about = call.provider_request_id
        review = flag(account, ReviewKind.SETTLE_AFTER_RELEASE, call.id, message, call, about=about, cause=cause)
        # Returned, not raised: the refusal must leave its review item behind.
        return closed(hold.id, hold.state, f"The usage is kept; `tillbook review book {review.id}` bills it.")
    if stored := command.stored:
        for id, tokens in stored.ids.items():
            account.put(StoredObject(hold.account, stored.provider, id, tokens))
    if command.abandoned:
        billed = "its whole hold" if call.amount else "nothing"
        message = f"A metered call ended without usage that could be priced, so {billed} was billed."
        flag(account, ReviewKind.NEVER_SETTLED, call.id, message)
    return _book(account, hold, call, command) if account.context.has_locks else _store(account, hold, call, command)


def book_stored(account: LoadedAccount, stored: Message) -> Charge:
    """Bill the price that was frozen when the settle was accepted."""
    assert stored.charge
    finish(account, stored, "booked")
    return _book(account, account[HOLDS].find(hold_id_of(stored.charge.id)), stored.charge, Command(**stored.body))


def finish(account: LoadedAccount, message: Message, resolution: Resolution) -> Message:
    close_review(account, message.review_id, resolution, TILLBOOK)
    return account.put(replace(message, state="done", lease=None, due_at=account.context.now))


def _book(account: LoadedAccount, hold: Hold, call: Charge, cause: Command[Charge]) -> Charge:
    charge = bill(account, call, cause, "settled after its hold expired" if call.id in account[CHARGES] else None)
    close(account, hold, HoldState.SETTLED)
    return charge


def _store(account: LoadedAccount, hold: Hold, call: Charge, command: Settle) -> Charge:
    """This changes only the hold, whose row is locked, so a release or an expiry cannot slip past it."""
    now = account.context.now
    cause = {"account": command.account, "actor": command.actor, "idempotency_key": command.idempotency_key}
    stored = Message(
        id=account.context.new_id("msg"),
        account=hold.account,
        destination=SETTLES,
        body=cause,
        charge=call,
        created_at=now,
        due_at=now,
    )
    account.put(replace(hold, settling=stored.id))
    return account.put(stored).pending_charge()


def _restored(account: LoadedAccount, command: Settle, terms: HoldCopy, *, is_released: bool) -> Hold:
    """Store a hold in place of one that was purged, lost or never stored. It holds nothing any more."""
    hold = Hold(
        id=command.hold_id,
        account=command.account,
        state=HoldState.RELEASED if is_released else HoldState.EXPIRED,
        ttl=DEFAULT_TTL,
        expires_at=terms.placed_at + timedelta(seconds=DEFAULT_TTL),
        closed_at=account.context.now,
        **asdict(terms),
    )
    return account.put(hold)


def _is_other_estimate(charge: Charge, command: Settle) -> bool:
    return charge.held is not None and is_guess(charge) and charge.digest != usage_digest(command.used)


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
