"""A lease is a hold that many calls share. Each is billed as its own charge, and a release returns what is left."""

from datetime import datetime, timedelta

from msgspec import convert
from msgspec.structs import asdict, replace

from tillbook.access.operations.keys import check_models
from tillbook.core.budgets.rules.limits import admit, room_for_a_lease
from tillbook.core.budgets.rules.tallies import count_hold, gauges_of, hold_gauges
from tillbook.core.calls.records.calls import CHARGES, HOLDS, Charge, Hold, HoldState, charge_id_of
from tillbook.core.calls.rules import claims
from tillbook.core.calls.rules.billing import is_capped_by_its_hold
from tillbook.core.calls.rules.holds import call_of, place
from tillbook.core.calls.rules.settling import settle
from tillbook.core.credit.rules.grants import expiry, live_grants
from tillbook.core.credit.rules.lapse import track_hold
from tillbook.core.earnings.rules.payees import payees_of
from tillbook.engine.commands import DEFAULT_TTL, HoldCopy, labels_of
from tillbook.engine.loaded import Gauge, LoadedAccount
from tillbook.errors import HoldClosed, InvalidRequest, NotFound
from tillbook.leases.commands import LEASE_SECONDS, DrawOnLease, HoldFromLease, Lease, OpenLease
from tillbook.pricing.terms import markup_for


def open_lease(account: LoadedAccount, command: OpenLease) -> Lease | None:
    """Asked again, it answers with the same lease."""
    if command.lease_id in account[HOLDS]:
        hold = _lease(account, command.lease_id)
        return _with_terms(account, hold, command) if hold.state is HoldState.OPEN else None
    state, prices, now = account.state, account.context.prices, account.context.now
    model = prices.models.named(command.model[0]).name if command.model else None
    check_models(prices.models, command.allowed_models, [model])
    gauges, payees = gauges_of(account, command, now, [model]), payees_of(account, command)
    most = room_for_a_lease(account, gauges)
    amount = command.amount if most is None else min(command.amount, most)
    if state.paused or state.recovery_debt or amount < command.at_least:
        return None

    ttl = LEASE_SECONDS + DEFAULT_TTL
    hold = Hold(
        id=command.lease_id,
        account=state.id,
        amount=amount,
        model=model,
        price_book=prices.number,
        markup_bps=markup_for(prices, state.markups, model),
        markups=state.markups,
        payees=payees,
        is_sent=command.is_sent,
        ttl=ttl,
        placed_at=now,
        expires_at=now + timedelta(seconds=ttl),
        admits_until=_end_of_admission(account, gauges),
        **labels_of(replace(command, description="lease")),
    )
    return _with_terms(account, place(account, hold, gauges), command)


def draw(account: LoadedAccount, command: DrawOnLease) -> Charge | HoldClosed:
    """It is a settle in every way, so it books even if its lease has gone. An overrun takes no other call's share."""
    assert command.terms
    is_new = command.hold_id not in account[HOLDS] and charge_id_of(command.hold_id) not in account[CHARGES]
    charge = settle(account, command, is_released=command.released)
    if is_new and isinstance(charge, Charge) and account.context.has_locks:
        _shrink(account, command.lease_id, min(charge.amount, command.terms.amount))
    return charge


def hold_from_lease(account: LoadedAccount, command: HoldFromLease) -> Hold | None:
    """The call is admitted again only if its lease has closed. A draw that waits in the outbox needs a hold too."""
    known = account[HOLDS].get(command.hold_id)
    if known and known.state is HoldState.OPEN:
        return replace(known, replayed=True)
    if charge_id_of(command.hold_id) in account[CHARGES] or (known and not known.settling):
        return None
    lease = _lease(account, command.lease_id)
    claimed = convert(known, HoldCopy, from_attributes=True) if known else command.terms
    checked = claims.check_against_lease(account, claimed, lease)
    if checked.wrong:
        raise InvalidRequest(f"terms are not those of this lease: {', '.join(checked.wrong)}.", field="terms")
    terms = checked.terms
    expires_at = max(terms.placed_at + timedelta(seconds=command.ttl), account.context.now + timedelta(seconds=1))
    hold = known or Hold(
        id=command.hold_id, account=lease.account, ttl=command.ttl, expires_at=expires_at, **asdict(terms)
    )
    hold, gauges = (
        replace(hold, state=HoldState.OPEN, closed_at=None, expires_at=expires_at),
        hold_gauges(account, hold),
    )
    if lease.state is not HoldState.OPEN:
        admit(account, gauges, hold.amount, byok=False)
    # In this order, so that expired credit goes on waiting for the call.
    place(account, hold, gauges)
    account.risen += gauges
    _shrink(account, lease.id, hold.amount)
    claims.report(account, checked, call_of(account, hold))
    return hold


def _lease(account: LoadedAccount, id: str) -> Hold:
    if (lease := account[HOLDS].get(id)) is None or not lease.is_lease:
        raise NotFound(f"There is no lease {id!r}.")
    return lease


def _end_of_admission(account: LoadedAccount, gauges: list[Gauge]) -> datetime:
    """A lease ends before any window that it counts in, and before any credit that it could draw on."""
    now = account.context.now
    ends = [gauge.budget.window_at(now)[1] for gauge in gauges]
    ends += [expiry(grant) for grant in live_grants(account) if expiry(grant) > now]
    return min([now + timedelta(seconds=LEASE_SECONDS), *filter(None, ends)])


def _with_terms(account: LoadedAccount, hold: Hold, command: OpenLease) -> Lease:
    assert hold.admits_until
    prices = account.context.price_books[hold.price_book]
    # The caller's spelling can mean other limits than the catalog's name for the model does.
    model = command.model[0] if hold.model and command.model else hold.model
    return Lease(
        hold=hold,
        expires_at=hold.admits_until,
        card=replace(prices.models.named(model).card, match=None) if model else None,
        floor=prices.settings.floor,
        default_max_output_tokens=prices.settings.default_max_output_tokens,
        chose_usual_output=prices.settings.chose_usual_output,
        is_capped=is_capped_by_its_hold(prices, hold.payees),
    )


def _shrink(account: LoadedAccount, id: str, amount: int) -> None:
    """A closed lease holds nothing. It shrinks too, since its amount bounds what late calls may claim of it."""
    lease = account[HOLDS].get(id)
    if lease and lease.is_lease and (part := min(amount, lease.amount)):
        if lease.state is HoldState.OPEN:
            track_hold(account, lease, -part)
            count_hold(account, lease, hold_gauges(account, lease), -part)
        account.put(replace(lease, amount=lease.amount - part))
