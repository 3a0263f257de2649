"""A lease is a hold that many calls share. Each is billed as its own charge, and a release returns what is left."""

from datetime import timedelta

from msgspec.structs import asdict, replace

from tillbook.errors import HoldClosed, InvalidRequest, NotFound
from tillbook.pricing.terms import markup_for
from tillbook.rules.book import Book
from tillbook.rules.commands import DEFAULT_TTL, labels_of
from tillbook.rules.credit import expiry, live_grants
from tillbook.rules.holds import place
from tillbook.rules.keys import check_models
from tillbook.rules.lapse import track_hold
from tillbook.rules.lease_commands import LEASE_SECONDS, DrawOnLease, HoldFromLease, Lease, OpenLease
from tillbook.rules.limits import room
from tillbook.rules.listings import payees_of
from tillbook.rules.records import Charge, Hold, HoldState, charge_id_of
from tillbook.rules.settling import settle
from tillbook.rules.tallies import count_hold, gauges_of, hold_gauges

SHARE = 4
"""A lease takes at most a quarter of what is left, so the last credit goes to ordinary holds."""

_LEASE = "lease"


def open_lease(book: Book, command: OpenLease) -> Lease | None:
    """It ends before any window that it counts in, and before any credit that it could draw on."""
    account, prices, now = book.account, book.world.prices, book.world.now
    model = prices.models.named(command.model[0]) if command.model else None
    name = model.name if model else None
    check_models(command.allowed_models, [name])
    gauges, payees = gauges_of(book, command, now, [name]), payees_of(book, command)
    most = room(book, gauges, byok=False)
    amount = command.amount if most is None else min(command.amount, most // SHARE)
    if account.paused or account.recovery_debt or amount < command.at_least:
        return None

    ends = [now + timedelta(seconds=LEASE_SECONDS), *(gauge.budget.window_at(now)[1] for gauge in gauges)]
    ends += [expiry(grant) for grant in live_grants(book) if expiry(grant) > now]
    ttl = LEASE_SECONDS + DEFAULT_TTL
    hold = Hold(
        id=book.world.new_id("hold"),
        account=account.id,
        amount=amount,
        model=name,
        price_book=prices.number,
        markup_bps=markup_for(prices, account.markups, name),
        markups=account.markups,
        payees=payees,
        ttl=ttl,
        placed_at=now,
        expires_at=now + timedelta(seconds=ttl),
        **labels_of(replace(command, description=_LEASE)),
    )
    return Lease(
        hold=place(book, hold, gauges),
        expires_at=min(filter(None, ends)),
        card=model.card if model else None,
        floor=prices.settings.floor,
        default_max_output_tokens=prices.settings.default_max_output_tokens,
    )


def draw(book: Book, command: DrawOnLease) -> Charge | HoldClosed:
    """It is a settle in every way, so it books even if its lease has gone."""
    is_new = command.hold_id not in book.holds and charge_id_of(command.hold_id) not in book.charges
    charge = settle(book, command)
    if is_new and isinstance(charge, Charge) and book.world.has_locks:
        _shrink(book, command.lease_id, charge.amount)
    return charge


def hold_from_lease(book: Book, command: HoldFromLease) -> Hold | None:
    """The call is under way, so it is not admitted again."""
    if hold := book.holds.get(command.hold_id):
        return replace(hold, replayed=True) if hold.state is HoldState.OPEN else None
    if charge_id_of(command.hold_id) in book.charges:
        return None
    if (lease := book.holds.get(command.lease_id)) is None or lease.description != _LEASE:
        raise NotFound(f"There is no lease {command.lease_id!r}.")
    terms = command.terms
    if terms.byok or terms.byok_cost or terms.price_book != lease.price_book or terms.placed_at < lease.placed_at:
        raise InvalidRequest("terms are not those of this lease.", field="terms")
    expires_at = max(terms.placed_at + timedelta(seconds=command.ttl), book.world.now + timedelta(seconds=1))
    hold = Hold(id=command.hold_id, account=command.account, ttl=command.ttl, expires_at=expires_at, **asdict(terms))
    # In this order, so that expired credit goes on waiting for the call.
    place(book, hold, hold_gauges(book, hold))
    _shrink(book, lease.id, hold.amount)
    return hold


def _shrink(book: Book, id: str, amount: int) -> None:
    lease = book.holds.get(id)
    if lease and lease.state is HoldState.OPEN and lease.description == _LEASE and (part := min(amount, lease.amount)):
        track_hold(book, lease, -part)
        count_hold(book, hold_gauges(book, lease), -part)
        book.put(replace(lease, amount=lease.amount - part))
