"""Changing what a call was billed, after the fact."""

from typing import Self

from msgspec.structs import replace

from tillbook.core.calls.needs import of_call
from tillbook.core.calls.records.calls import CHARGES, Charge, HoldState, charge_id_of
from tillbook.core.calls.rules.billing import correction_key, reprice_call, restate
from tillbook.core.calls.rules.corrections import bill_correction, hold_after_its_settle
from tillbook.core.calls.rules.fingerprints import readings_for_call
from tillbook.core.calls.rules.holds import close, priced_call_of
from tillbook.core.credit.rules.grants import reissue_expired, undraw
from tillbook.core.journal.records import Entry, EntryKind, House
from tillbook.core.journal.rules import post
from tillbook.core.reviews.rules import check_open, mend
from tillbook.db.records import UNNAMED
from tillbook.engine import CommandById, LoadedAccount, Needs, Result, Services, Spec
from tillbook.engine.records import RECEIPTS
from tillbook.errors import InvalidRequest
from tillbook.fields import Name, PositiveAmount
from tillbook.money.amounts import format_usd
from tillbook.pricing.price import Used, requested_model
from tillbook.reviews.records import MAYBE_OVERCHARGED, MAYBE_UNBILLED, REVIEWS, REVIEWS_ABOUT, Review, ReviewKind


class ChargeCommand(CommandById[Result], kw_only=True):
    charge_id: Name

    async def find_account(self, services: Services) -> str:
        return (await services.queries.call(self.charge_id, "charge_id")).account


class Refund(ChargeCommand[Entry], kw_only=True, tag="refund"):
    """Return an amount, or all that is left of a charge, to the grants that paid it."""

    amount: PositiveAmount | None = None
    reason: Name
    review_id: Name | None = None
    """The review item that this refund answers. If the item is closed, nothing is refunded."""

    spec = Spec("POST /v1/charges/{charge_id}/refunds", positional=("charge_id", "amount"))

    def needs(self, account: LoadedAccount) -> Needs:
        yield CHARGES.by_key(account.id, self.charge_id)
        yield REVIEWS_ABOUT(account.id, self.charge_id)
        if self.review_id:
            yield REVIEWS.by_key(account.id, self.review_id)

    def apply(self, account: LoadedAccount) -> Entry:
        charge = account[CHARGES].find(self.charge_id)
        if self.review_id:
            _check_asks_for_a_refund(account[REVIEWS].find(self.review_id), charge)
        refundable = charge.amount - charge.refunded
        amount = self.amount or refundable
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
            reason=self.reason,
            actor=self.actor or UNNAMED,
            idempotency_key=self.idempotency_key,
        )
        assert entry.amount == amount
        reissue_expired(account, entry)
        mend(account, charge.id, *MAYBE_OVERCHARGED, by=self.actor)
        return entry


class _Undone(Exception):
    """Ends a dry run, whose changes are then undone like those of a refusal."""

    def __init__(self, charge: Charge) -> None:
        self.charge = charge


class Correct(ChargeCommand[Charge], kw_only=True, tag="correct"):
    """Bill a call for other usage or another total."""

    used: Used
    reason: Name
    dry_run: bool = False
    """Answer with the charge as it would be, and store nothing."""

    spec = Spec("POST /v1/charges/{charge_id}/corrections", corrects_calls=True, generates_method=False)

    def needs(self, account: LoadedAccount) -> Needs:
        yield REVIEWS_ABOUT(account.id, charge_id_of(self.charge_id))
        yield from of_call(account.id, self.charge_id)
        if self.used.provider_request_id:
            yield RECEIPTS.by_key(*correction_key(account.id, self.used))

    def apply(self, account: LoadedAccount) -> Charge:
        """Bill the call on its original terms, even if its process crashed before the settle."""
        if not self.dry_run:
            return self._book(account)
        try:
            account.all_or_nothing(self._book_and_undo)
        except _Undone as undone:
            return undone.charge
        raise AssertionError("A dry run was booked.")

    def receipt_target(self, result: Charge) -> str | None:
        return None if self.dry_run else result.id

    def _book_and_undo(self, account: LoadedAccount) -> None:
        raise _Undone(self._book(account))

    def _book(self, account: LoadedAccount) -> Charge:
        hold = hold_after_its_settle(account, self.charge_id)
        if hold and self.charge_id not in account[CHARGES]:
            call = priced_call_of(account, hold, self.used)
        else:
            before = account[CHARGES].find(self.charge_id)
            call = reprice_call(account, before, _with_other_models(self.used, before))
            if self.used.model and call.model != before.model:
                # A person who names another model says that the call was not for the earlier one.
                prices = account.context.price_books[call.price_book]
                call = replace(call, requested_model=requested_model(prices, self.used, (), call.model))
            if self.used.usage is None and self.used.cost is None and not call.byok:
                call = replace(call, cost=before.cost, usage=before.usage)
                call = replace(call, reported_cost=before.reported_cost, other_models=before.other_models)
        charge = bill_correction(account, call, self.used, self, self.reason)
        if hold and hold.state in (HoldState.OPEN, HoldState.RELEASED):
            # The hold only expires, because the caller's own settle may yet arrive and has the last word.
            close(account, hold, HoldState.EXPIRED)
        mend(account, charge.id, *MAYBE_OVERCHARGED, *MAYBE_UNBILLED, ReviewKind.LARGE_CORRECTION, by=self.actor)
        return charge

    def as_first_released(self, account: LoadedAccount) -> list[Self]:
        return [replace(self, used=used) for used in readings_for_call(account, self.charge_id, self.used)]


def _with_other_models(used: Used, call: Charge) -> Used:
    """Keep what other models used within the call. Only a response can speak of that, and counts alone cannot."""
    is_counts_alone = used.usage and not (used.served_model or used.other_models) and used.model in (None, call.model)
    return replace(used, other_models=call.other_models) if is_counts_alone and call.other_models else used


def _check_asks_for_a_refund(review: Review, charge: Charge) -> None:
    if review.kind not in MAYBE_OVERCHARGED or review.charge_id != charge.id:
        raise InvalidRequest(f"Review item {review.id} does not ask for a refund of {charge.id}.", field="review_id")
    check_open(review, "review_id")
