"""Checking the terms that a caller claims for a call whose hold the ledger does not have.

The ledger's own records decide: the call's earlier charge, or else its lease, or else the price books, markups and
listings as they stood when the call was made. A claim that they contradict is replaced, and a person is told.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import asdict, replace

from tillbook.core.calls.arguments import HoldCopy, labels_of
from tillbook.core.calls.records.calls import DEFAULT_TTL, HOLDS, Charge, Hold
from tillbook.core.calls.rules.former_terms import LEEWAY, History, history_needs, standing_markups
from tillbook.core.earnings.records import ALL_PLANS, account_subject, listing_subject
from tillbook.core.reviews.rules import flag
from tillbook.creators.records import LISTINGS
from tillbook.db.table import Needs
from tillbook.engine.command import Calls
from tillbook.engine.loaded import LoadedAccount
from tillbook.money.amounts import format_usd
from tillbook.pricing.book import PriceBook
from tillbook.pricing.payees import Payee, paid_for
from tillbook.pricing.terms import EVERY_MODEL, markup_for
from tillbook.reviews.records import ReviewKind

_LATE = timedelta(seconds=DEFAULT_TTL)
"""A call that is older than this would have outlived an ordinary hold."""

_FROM_THE_LEASE = (
    *("model", "alternatives", "price_book", "markup_bps", "markups", "payees"),
    *("user", "feature", "run", "app", "key_id", "byok", "byok_cost"),
)


class Claim(NamedTuple):
    hold_id: str
    terms: HoldCopy
    lease_id: str | None = None
    is_released: bool = False
    """The gateway had released the call."""


class Checked(NamedTuple):
    terms: HoldCopy
    """The terms to bill the call on."""
    wrong: list[str]
    """The names of the fields that the ledger's records contradict."""
    is_amount_checked: bool = True
    former_payees: Sequence[Payee] = ()
    """The payees of a late call whose listings have since ended or changed."""


def check(account: LoadedAccount, claim: Claim, standing: Charge | None) -> Checked:
    if standing:
        return Checked(_as_billed(account, claim.terms, standing), [])
    if lease := _lease_of(account, claim):
        # The share of a released call has gone to other calls, so the lease may no longer cover it.
        return check_against_lease(account, claim.terms, lease, has_share=not claim.is_released)
    return _check_against_history(account, claim.terms)


def check_against_lease(account: LoadedAccount, claimed: HoldCopy, lease: Hold, *, has_share: bool = True) -> Checked:
    """Check claimed terms against their lease. What a claim leaves out is taken from the lease without complaint."""
    assert lease.admits_until
    models = account.context.price_books[lease.price_book].models
    claimed = replace(claimed, model=claimed.model and models.name_of(claimed.model))
    right = {name: getattr(lease, name) for name in _FROM_THE_LEASE}
    wrong = [name for name, value in right.items() if getattr(claimed, name) and getattr(claimed, name) != value]
    right["model"] = lease.model or claimed.model  # Usage cannot be priced without one.
    at, amount = claimed.placed_at, claimed.amount
    if not lease.placed_at <= at < lease.admits_until:
        at = lease.placed_at
        wrong.append("placed_at")
    if has_share and amount > lease.amount:
        amount = lease.amount
        wrong.append("amount")
    terms = replace(claimed, amount=amount, placed_at=min(at, account.context.now), **right)
    return Checked(terms, wrong, former_payees=_former_payees(account, lease))


def report(account: LoadedAccount, checked: Checked, call: Charge) -> None:
    """Tell a person of a claim that was wrong, or that gives money away on its caller's word alone."""
    problems = []
    if checked.wrong:
        problems.append(
            f"Its caller's terms differ from the ledger's records in {', '.join(checked.wrong)}, "
            f"so it was priced at {format_usd(call.amount)} on the ledger's terms."
        )
    if call.absorbed and not checked.is_amount_checked:
        problems.append(
            f"Only its caller says that it held {format_usd(checked.terms.amount)}, "
            f"and {format_usd(call.absorbed)} above that was absorbed."
        )
    problems += [
        f"Only its caller says that it was made at {call.occurred_at:%Y-%m-%dT%H:%MZ}. It pays {payee.owner!r} "
        f"for the listing {payee.listing!r}, which has ended or changed since then."
        for payee in paid_for(checked.former_payees, call.model)
    ]
    if problems:
        message = " ".join(["A call arrived without its hold.", *problems])
        flag(account, ReviewKind.DOUBTFUL_TERMS, call.id, message)


def needs(account: LoadedAccount, claim: Claim) -> Needs:
    """Load the history that a claim is checked against. This needs the holds and price books to be loaded first."""
    if lease := _lease_of(account, claim):
        for payee in _payees_if_late(account, lease):
            yield LISTINGS.by_key(payee.listing)
    elif claim.hold_id not in account[HOLDS]:
        claimed = claim.terms
        at = _believed_time(account, claimed)
        yield from history_needs(at, account_subject(account.id), ALL_PLANS)
        for id in filter(None, (claimed.app, *_models(_prices_at(account, claimed, at), claimed))):
            yield LISTINGS.by_key(id)
            yield from history_needs(at, listing_subject(id))


def possible_calls(account: LoadedAccount, claim: Claim) -> Calls:
    """Return the labels and times under which a claimed call may count, besides those of its loaded lease."""
    now = account.context.now
    if claim.hold_id in account[HOLDS]:
        return ()
    if lease := _lease_of(account, claim):
        return [(lease, min(max(claim.terms.placed_at, lease.placed_at), now)), (lease, now)]
    return [(claim.terms, _believed_time(account, claim.terms))]


def _lease_of(account: LoadedAccount, claim: Claim) -> Hold | None:
    hold = account[HOLDS].get(claim.lease_id)
    return hold if hold and hold.is_lease else None


def _as_billed(account: LoadedAccount, claimed: HoldCopy, charge: Charge) -> HoldCopy:
    """Return the terms that a charge kept of its hold. A charge from release 0.1.0 has only the markup that applied."""
    assert charge.held is not None
    markups = charge.markups
    prices = account.context.price_books[charge.price_book]
    if not charge.byok and markup_for(prices, markups, charge.model) != charge.markup_bps:
        markups = {EVERY_MODEL: charge.markup_bps}
    return HoldCopy(
        amount=charge.held,
        model=charge.requested_model or charge.model,
        alternatives=claimed.alternatives,
        service_tier=charge.service_tier,
        region=charge.region,
        price_book=charge.price_book,
        markup_bps=charge.markup_bps,
        markups=markups,
        payees=charge.payees,
        placed_at=charge.occurred_at,
        **labels_of(charge),
    )


def _check_against_history(account: LoadedAccount, claimed: HoldCopy) -> Checked:
    at = _believed_time(account, claimed)
    prices = _prices_at(account, claimed, at)
    models = _models(prices, claimed)
    model = models[0] if claimed.model else None
    claimed = replace(claimed, model=model, alternatives=tuple(models[bool(model) :]) or None)

    markups = standing_markups(account, claimed.markups or None, at)
    listing = account.context[LISTINGS].get(claimed.app)
    app = claimed.app if listing and listing.kind == "app" else None
    listed = [] if claimed.byok else [("app", app), *(("model", name) for name in models)]
    payees = [payee for kind, id in listed if id and (payee := _payee(account, kind, id, claimed, at))]
    is_as_claimed = len(payees) == len(claimed.payees or ()) and set(payees) == set(claimed.payees or ())
    right = replace(
        claimed,
        price_book=prices.number,
        markup_bps=0 if claimed.byok else markup_for(prices, markups, model),
        markups=markups,
        payees=(claimed.payees if is_as_claimed else tuple(payees)) or None,
        app=app,
    )
    wrong = [name for name, value in asdict(right).items() if (value or None) != (getattr(claimed, name) or None)]
    if abs(at - claimed.placed_at) > LEEWAY:
        wrong.append("placed_at")
    right = replace(right, placed_at=at)
    return Checked(right, wrong, is_amount_checked=False, former_payees=_former_payees(account, right))


def _payees_if_late(account: LoadedAccount, call: Hold | HoldCopy) -> Sequence[Payee]:
    return call.payees if call.payees and call.placed_at < account.context.now - _LATE else ()


def _former_payees(account: LoadedAccount, call: Hold | HoldCopy) -> list[Payee]:
    listed = [(payee, account.context[LISTINGS].get(payee.listing)) for payee in _payees_if_late(account, call)]
    return [payee for payee, listing in listed if not (listing and listing.active and listing.as_payee() == payee)]


def _believed_time(account: LoadedAccount, claimed: HoldCopy) -> datetime:
    """Return the claimed time, or now if the claim lies in the future or before the account existed."""
    now = account.context.now
    return claimed.placed_at if account.state.created_at - LEEWAY <= claimed.placed_at <= now else now


def _prices_at(account: LoadedAccount, claimed: HoldCopy, at: datetime) -> PriceBook:
    """Return the claimed price book if it stood at that time, and otherwise the current one."""
    books = account.context.price_books
    prices, successor = books.get(claimed.price_book), books.get(claimed.price_book + 1)
    if prices and prices.created_at <= at + LEEWAY and (successor is None or successor.created_at >= at - LEEWAY):
        return prices
    return account.context.prices


def _models(prices: PriceBook, claimed: HoldCopy) -> list[str]:
    names = filter(None, (claimed.model, *(claimed.alternatives or ())))
    return list(dict.fromkeys(map(prices.models.name_of, names)))


def _payee(account: LoadedAccount, kind: str, id: str, claimed: HoldCopy, at: datetime) -> Payee | None:
    listing = account.context[LISTINGS].get(id)
    if listing is None or listing.kind != kind:
        return None
    as_claimed = next((payee for payee in claimed.payees or () if payee.listing == id), None)
    current = listing.as_payee() if listing.active else None
    history = History(account, listing_subject(id), at, lambda terms: terms.payee, current)
    return as_claimed if as_claimed in history.near else history.then
