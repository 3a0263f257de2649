"""Billing a held call: at once or, when its account is locked, by way of the outbox."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any, Self

from msgspec.structs import asdict, replace

from tillbook.core.calls.arguments import HoldCommand, HoldCopy, call_spec
from tillbook.core.calls.queries.proxied import names_another_call
from tillbook.core.calls.records.calls import CHARGES, DEFAULT_TTL, HOLDS, Charge, Hold, HoldState, charge_id_of
from tillbook.core.calls.records.stored_objects import Stored
from tillbook.core.calls.rules import claims, proxied
from tillbook.core.calls.rules.billing import usage_digest
from tillbook.core.calls.rules.fingerprints import digests_of, readings_for_call
from tillbook.core.calls.rules.holds import book_call, book_stored, closed, other_model, priced_call_of
from tillbook.core.calls.rules.unpriced import is_guess
from tillbook.core.earnings.rules import owners
from tillbook.core.outbox.operations import MessageCommand
from tillbook.core.outbox.records import OUTBOX, SETTLES, Message
from tillbook.core.reviews.rules import flag
from tillbook.engine import BatchContext, Calls, LoadedAccount, Needs, NotContent, QueueLimit, Services
from tillbook.errors import TillbookError
from tillbook.fields import Name
from tillbook.money.amounts import format_usd
from tillbook.pricing.price import Used
from tillbook.reviews.records import ReviewKind


class Settle(HoldCommand[Charge], kw_only=True, tag="settle"):
    """Bill what a call really used, and free its hold."""

    used: Used
    abandoned: bool = False
    """The caller could not say what was used, so a person should check the charge."""
    defer: NotContent[bool] = False
    """The settle answers once its price is stored in the outbox, without waiting for the account."""
    with_available: NotContent[bool] = False
    may_be_proxied: NotContent[bool] = False
    """The call is billed nothing if this ledger's proxy bills the account for the same answer."""
    may_be_batched: NotContent[bool] = False
    """The tier was read from a response without knowing the hold, so a hold for the tier `batch` overrides it."""
    proxy_id: NotContent[Name | None] = None
    """The answer's `x-tillbook-charge-id`, or else its `x-request-id`. An id of this ledger's proxy bills nothing."""
    terms: NotContent[HoldCopy | None] = None
    """A copy of the hold's terms. Together with `account`, it is enough to bill the call if the hold is gone."""
    stored: NotContent[Stored | None] = None
    """The objects that the provider kept of the call. The proxy lets only this account name them."""

    spec = call_spec(
        "POST /v1/holds/{hold_id}/settle", is_safe_to_repeat=True, queue_limit=QueueLimit.SERVED, can_run_unlocked=True
    )

    def __post_init__(self) -> None:
        if self.terms:
            self.terms.check(self.hold_id)

    async def unless_proxied(self, services: Services) -> Self:
        """Bill nothing for an answer of the proxy. This is no rule, because the proxy may bill another account."""
        if not await names_another_call(services, str(self.proxy_id), self.hold_id, self.used):
            return self
        return replace(self, used=replace(proxied.NOTHING_MORE, trace_ids=self.used.trace_ids), abandoned=False)

    def needs(self, account: LoadedAccount) -> Needs:
        own = super().needs(account)
        return [*own, *proxied.needs(account, self.used)] if self.may_be_proxied else own

    def priced_needs(self, account: LoadedAccount) -> Needs:
        return self._terms_and_owners(account) if self.terms or account.context.has_listed_models else ()

    def _terms_and_owners(self, account: LoadedAccount) -> Needs:
        if claim := self.claim:
            yield from claims.needs(account, claim)
        if not account.context.has_listed_models:
            return
        if (hold := account[HOLDS].get(self.hold_id)) is None:
            yield from owners.of_every_call(account, self.calls(account))
            return
        with suppress(TillbookError):  # A model that is not known is for the rule to refuse.
            if model := other_model(account, hold, self.used):
                yield from owners.of_model(model, hold.placed_at)

    def price_books(self, context: BatchContext) -> Iterable[int]:
        """Name the claimed price book and its successor, which says until when the claimed one stood."""
        is_earlier = self.terms and self.terms.price_book < context.current_price_book
        return (self.terms.price_book, self.terms.price_book + 1) if self.terms and is_earlier else ()

    def calls(self, account: LoadedAccount) -> Calls:
        return claims.possible_calls(account, claim) if (claim := self.claim) else ()

    def apply(self, account: LoadedAccount) -> Any:
        """Bill what was served, whatever the state of the account."""
        hold, standing = account[HOLDS].get(self.hold_id), account[CHARGES].get(charge_id_of(self.hold_id))
        checked = None
        if hold is None and (claim := self.claim) and (standing is None or _is_other_estimate(standing, self)):
            checked = claims.check(account, claim, standing)
            hold = _restored(account, self, checked.terms, is_released=claim.is_released and standing is None)
        if standing and (hold is None or hold.state is HoldState.SETTLED):
            return _settle_again(standing, self)
        hold = hold or account[HOLDS].find(self.hold_id)
        if hold.settling:
            waiting = account[OUTBOX][hold.settling]
            again = _settle_again(waiting.pending_charge(), self)
            return replace(book_stored(account, waiting), replayed=True) if account.context.has_locks else again

        is_proxied = self.may_be_proxied and proxied.is_billed_by_the_proxy(account, hold, self.used)
        call = priced_call_of(account, hold, proxied.NOTHING_MORE if is_proxied else self.used_by(hold))
        if checked:
            claims.report(account, checked, call)
        if hold.state is HoldState.RELEASED:
            message = f"Usage worth {format_usd(call.amount)} arrived after its hold was released."
            # A call that was billed and released again is a new cause, whatever became of an earlier item.
            cause = f"{call.id} {hold.closed_at}" if standing else None
            about = call.provider_request_id
            review = flag(account, ReviewKind.SETTLE_AFTER_RELEASE, call.id, message, call, about=about, cause=cause)
            # The refusal is returned and not raised, so that its review item is kept.
            return closed(hold.id, hold.state, f"The usage is kept; `tillbook review book {review.id}` bills it.")
        if stored := self.stored:
            for one in stored.objects(hold.account, account.context.now):
                account.put(one)
        if self.abandoned and not is_proxied:
            billed = "its whole hold" if call.amount else "nothing"
            message = f"A metered call ended without usage that could be priced, so {billed} was billed."
            flag(account, ReviewKind.NEVER_SETTLED, call.id, message)
        return book_call(account, hold, call, self) if account.context.has_locks else _store(account, hold, call, self)

    def used_by(self, call: Hold | Charge) -> Used:
        is_batched = self.may_be_batched and str(call.service_tier).strip().lower() == "batch"
        return replace(self.used, service_tier="batch") if is_batched else self.used

    def as_first_released(self, account: LoadedAccount) -> list[Self]:
        return [replace(self, used=used) for used in readings_for_call(account, self.hold_id, self.used)]

    def completed(self, account: LoadedAccount, result: Charge) -> Charge:
        is_wanted = self.with_available and account.context.has_locks
        return replace(result, available=account.state.available) if is_wanted else result

    def earlier_result(self, account: LoadedAccount, target: str) -> Charge | None:
        """Return the earlier charge.

        A settle that waits in the outbox runs again, because the rule handles that case.
        """
        charge, hold = account[CHARGES].get(target), account[HOLDS].get(self.hold_id)
        return None if hold and hold.settling else charge

    @property
    def claim(self) -> claims.Claim | None:
        return claims.Claim(self.hold_id, self.terms) if self.terms else None

    @property
    def is_deferred(self) -> bool:
        return self.defer


class BookStoredSettle(MessageCommand, kw_only=True, tag="book_stored_settle"):
    def apply(self, account: LoadedAccount) -> Message:
        """Book the stored settle. The account's lock ensures that only one of several workers finds the row pending."""
        if (stored := account[OUTBOX].find(self.id)).state == "pending":
            book_stored(account, stored)
        return account[OUTBOX][self.id]


def _store(account: LoadedAccount, hold: Hold, call: Charge, command: Settle) -> Charge:
    """Put a settle into the outbox. The hold's row is locked meanwhile, so no release or expiry can slip past."""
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
    is_unsettled = charge.held is not None and charge.hold is None
    return is_unsettled and is_guess(charge) and charge.digest != usage_digest(command.used)


def _settle_again(charge: Charge, command: Settle) -> Charge:
    was_proxied = command.may_be_proxied and charge.digest == usage_digest(proxied.NOTHING_MORE)
    used = proxied.NOTHING_MORE if was_proxied else command.used_by(charge)
    if not (
        charge.digest in digests_of(used)
        and used.provider_request_id in (None, charge.provider_request_id)
        and used.served_model in (None, charge.served_model)
        and used.service_tier in (None, charge.service_tier)
    ):
        advice = "It was billed for other usage. Bill another call with `record`, or change this one with `correct`."
        raise closed(command.hold_id, HoldState.SETTLED, advice)
    return replace(charge, replayed=True)
