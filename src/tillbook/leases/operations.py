"""A lease is a hold that many calls share. Each is billed as its own charge, and a release returns what is left."""

import re
from datetime import datetime, timedelta
from typing import Annotated, Any

from msgspec import Meta, convert
from msgspec.structs import asdict, replace

from tillbook.core.budgets.rules.limits import admit, room_for_a_lease
from tillbook.core.budgets.rules.matching import counters_of
from tillbook.core.budgets.rules.tallies import count_hold, hold_counters
from tillbook.core.calls.arguments import HoldCopy, NewCall, call_spec, labels_of, models_named
from tillbook.core.calls.needs import of_call
from tillbook.core.calls.operations.settling import Settle
from tillbook.core.calls.records.calls import CHARGES, DEFAULT_TTL, HOLDS, Charge, Hold, HoldState, Ttl, charge_id_of
from tillbook.core.calls.rules import claims
from tillbook.core.calls.rules.allowed_models import check_models
from tillbook.core.calls.rules.billing import is_capped_by_its_hold
from tillbook.core.calls.rules.holds import call_of, place
from tillbook.core.credit.records import GRANTS_EXPIRING
from tillbook.core.credit.rules.lapse import track_hold
from tillbook.core.credit.rules.loaded_grants import expiry
from tillbook.core.earnings.rules.payees import payees_of
from tillbook.core.rate_limits.rules.in_force import limits_on
from tillbook.db.records import SERVICE
from tillbook.engine import (
    GATEWAYS,
    Calls,
    CommandById,
    LoadedAccount,
    Needs,
    NotContent,
    QueueLimit,
    Read,
    Services,
    Spec,
)
from tillbook.engine.loaded import BudgetCounter
from tillbook.errors import InvalidRequest, NotFound
from tillbook.fields import Name, PositiveAmount
from tillbook.leases.queries import recalled_accounts
from tillbook.leases.records import Lease, Recalls
from tillbook.pricing.book import PriceBook
from tillbook.pricing.terms import markup_for

LEASE_SECONDS = 10
"""The longest that a lease admits calls, and so the longest that a pause, a revocation or a plan takes to reach it."""

_LEASE_ID = re.compile(r"hold_[0-9a-f]{24,}")


class OpenLease(NewCall[Lease | None], kw_only=True, tag="open_lease"):
    """Hold up to an amount for one gateway's calls to one model. The answer is null if calls need their own holds."""

    lease_id: Name
    """The gateway chooses the id, so that it can ask again, or return a lease whose answer was lost."""
    amount: PositiveAmount
    at_least: PositiveAmount = 1
    is_sent: NotContent[bool] = False
    """The lease's calls go to the provider at once, so a person is told if the gateway never returns it."""
    model: Annotated[tuple[Name, ...], Meta(max_length=1, description="a list of one model, or of none")] = ()

    spec = call_spec("POST /v1/leases", is_safe_to_repeat=True, queue_limit=QueueLimit.NEW_CALL)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not _LEASE_ID.fullmatch(self.lease_id):
            raise InvalidRequest("lease_id must be hold_ and at least 24 hexadecimal digits.", field="lease_id")
        if self.idempotency_key or self.run or self.byok or self.priority != "normal":
            raise InvalidRequest("A lease takes no idempotency key, run, byok or priority.")

    def needs(self, account: LoadedAccount) -> Needs:
        yield from super().needs(account)
        yield from of_call(account.id, self.lease_id)
        yield GRANTS_EXPIRING(account.id, account.context.now + timedelta(seconds=LEASE_SECONDS))

    def apply(self, account: LoadedAccount) -> Lease | None:
        """Place the lease's hold. A repeated request gets the same lease."""
        if self.lease_id in account[HOLDS] or charge_id_of(self.lease_id) in account[CHARGES]:
            hold = _lease(account, self.lease_id)
            return _with_terms(account, hold, self) if hold.state is HoldState.OPEN else None
        state, prices, now = account.state, account.context.prices, account.context.now
        model = prices.models.named(self.model[0]).name if self.model else None
        check_models(account, self.allowed_models, [model])
        counters, payees = counters_of(account, self, now, [model]), payees_of(account, self)
        most = room_for_a_lease(account, counters)
        amount = self.amount if most is None else min(self.amount, most)
        if state.paused or state.recovery_debt or amount < self.at_least or limits_on(account, self, [model]):
            return None

        ttl = LEASE_SECONDS + DEFAULT_TTL
        hold = Hold(
            id=self.lease_id,
            account=state.id,
            amount=amount,
            model=model,
            price_book=prices.number,
            markup_bps=markup_for(prices, state.markups_in_force, model),
            markups=state.markups_in_force,
            payees=payees,
            is_sent=self.is_sent,
            ttl=ttl,
            placed_at=now,
            expires_at=now + timedelta(seconds=ttl),
            admits_until=_end_of_admission(account, counters),
            **labels_of(replace(self, description="lease")),  # This is for people. Code asks `is_lease`.
        )
        return _with_terms(account, place(account, hold, counters), self)

    def models(self, prices: PriceBook) -> list[str]:
        return models_named(prices, self.model)


class DrawOnLease(Settle, kw_only=True, tag="draw"):
    """Settle a call that a lease admitted, and shrink the lease by what it is billed."""

    lease_id: Name
    released: bool = False
    """The gateway had released the call, so its usage is kept for review."""

    spec = call_spec(
        "POST /v1/leases/{lease_id}/draws", is_safe_to_repeat=True, queue_limit=QueueLimit.SERVED, can_run_unlocked=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.terms and self.account):
            raise InvalidRequest("A draw needs its account and its terms.", field="terms")

    def needs(self, account: LoadedAccount) -> Needs:
        yield from of_call(account.id, self.hold_id)
        yield HOLDS.by_key(account.id, self.lease_id)
        yield from super().needs(account)

    def apply(self, account: LoadedAccount) -> Any:
        """Book the call, even if its lease has gone. An overrun takes no other call's share."""
        assert self.terms
        is_new = self.hold_id not in account[HOLDS] and charge_id_of(self.hold_id) not in account[CHARGES]
        charge = super().apply(account)
        if is_new and isinstance(charge, Charge) and account.context.has_locks:
            _shrink(account, self.lease_id, min(charge.amount, self.terms.amount))
        return charge

    @property
    def claim(self) -> claims.Claim:
        assert self.terms
        return claims.Claim(self.hold_id, self.terms, self.lease_id, self.released)


class HoldFromLease(CommandById[Hold | None], kw_only=True, tag="hold_from_lease"):
    """Move a leased call's share into a hold of its own. The answer is null if the call has ended."""

    hold_id: Name
    lease_id: Name
    terms: NotContent[HoldCopy]
    ttl: Ttl = DEFAULT_TTL

    spec = call_spec("POST /v1/leases/{lease_id}/holds", is_safe_to_repeat=True)
    asks_for_room = True

    def __post_init__(self) -> None:
        self.terms.check(self.hold_id)
        if not self.account:
            raise InvalidRequest("account is required.", field="account")

    def needs(self, account: LoadedAccount) -> Needs:
        yield from of_call(account.id, self.hold_id)
        yield HOLDS.by_key(account.id, self.lease_id)

    def priced_needs(self, account: LoadedAccount) -> Needs:
        return claims.needs(account, self.claim)

    def calls(self, account: LoadedAccount) -> Calls:
        return claims.possible_calls(account, self.claim)

    def apply(self, account: LoadedAccount) -> Hold | None:
        """Admit the call again only if its lease has closed. A call whose settle is in the outbox needs a hold too."""
        known = account[HOLDS].get(self.hold_id)
        if known and known.state is HoldState.OPEN:
            return replace(known, replayed=True)
        if charge_id_of(self.hold_id) in account[CHARGES] or (known and not known.settling):
            return None
        lease = _lease(account, self.lease_id)
        claimed = convert(known, HoldCopy, from_attributes=True) if known else self.terms
        checked = claims.check_against_lease(account, claimed, lease)
        if checked.wrong:
            raise InvalidRequest(f"terms are not those of this lease: {', '.join(checked.wrong)}.", field="terms")
        terms = checked.terms
        expires_at = max(terms.placed_at + timedelta(seconds=self.ttl), account.context.now + timedelta(seconds=1))
        hold = known or Hold(
            id=self.hold_id, account=lease.account, ttl=self.ttl, expires_at=expires_at, **asdict(terms)
        )
        counters = hold_counters(account, hold)
        hold = replace(hold, state=HoldState.OPEN, closed_at=None, expires_at=expires_at)
        if lease.state is not HoldState.OPEN:
            admit(account, counters, hold.amount, byok=False)
        # The hold is placed before the lease shrinks, so that expired credit goes on waiting for the call.
        place(account, hold, counters)
        account.budgets_to_check += counters
        _shrink(account, lease.id, hold.amount)
        claims.report(account, checked, call_of(account, hold))
        return hold

    @property
    def claim(self) -> claims.Claim:
        return claims.Claim(self.hold_id, self.terms, self.lease_id)


class GetRecalls(Read[Recalls], kw_only=True, tag="recalls"):
    """List the accounts whose leases should be returned now, because a call is waiting for their credit."""

    spec = Spec("GET /v1/leases/recalls", roles=GATEWAYS, generates_method=False)

    async def perform(self, services: Services) -> Recalls:
        accounts = await recalled_accounts(services.database, services.now())
        return Recalls([account for account in accounts if account != SERVICE], every_account=SERVICE in accounts)


def _lease(account: LoadedAccount, id: str) -> Hold:
    if (lease := account[HOLDS].get(id)) is None or not lease.is_lease:
        raise NotFound(f"There is no lease {id!r}.")
    return lease


def _end_of_admission(account: LoadedAccount, counters: list[BudgetCounter]) -> datetime:
    """Return when a new lease ends, which is no later than any of its budgets' windows or the account's grants."""
    now = account.context.now
    ends = [counter.budget.window_at(now)[1] for counter in counters]
    latest = now + timedelta(seconds=LEASE_SECONDS)
    ends += [expiry(grant) for grant in account.found(GRANTS_EXPIRING, latest) if grant.live and expiry(grant) > now]
    return min([latest, *filter(None, ends)])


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
    """Take an amount off a lease. A closed lease shrinks too, since its amount bounds what late calls may claim."""
    assert amount >= 0, "A lease never grows."
    lease = account[HOLDS].get(id)
    if lease and lease.is_lease and (part := min(amount, lease.amount)):
        if lease.state is HoldState.OPEN:
            track_hold(account, lease, -part)
            count_hold(account, lease, hold_counters(account, lease), -part)
        account.put(replace(lease, amount=lease.amount - part))
