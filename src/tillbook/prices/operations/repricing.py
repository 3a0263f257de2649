"""Billing a call again, at corrected prices."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from tillbook.core.calls.records.calls import CHARGES, Charge
from tillbook.core.calls.rules.billing import apply_rates, bill, current_discount, with_model, with_payee_of
from tillbook.core.calls.rules.unpriced import flag_unpriced, is_guess
from tillbook.core.journal.records import EntryKind
from tillbook.engine import BatchContext, LoadedAccount, Needs, Spec
from tillbook.errors import UnknownModel
from tillbook.pricing.book import PriceBook
from tillbook.pricing.models import provider_of
from tillbook.pricing.price import Used, model_of
from tillbook.pricing.terms import EVERY_MODEL, markup_for
from tillbook.reconcile.records import Finding
from tillbook.reconcile.rules.corrections import CallCorrection, finding_of


class RepriceCall(CallCorrection, kw_only=True, tag="reprice_call"):
    price_book: int
    """The number of the bad price book."""
    mended: PriceBook | None = None
    """The bad book with one model's bad rates replaced. Without it, the call gets the rates and terms in force."""
    successors: tuple[int, ...] = ()
    """The stored books that a mended call may move to, starting with the one that replaced the bad rates."""

    spec = Spec(corrects_calls=True)

    def needs(self, account: LoadedAccount) -> Needs:
        yield CHARGES.by_key(account.id, self.charge_id)

    def price_books(self, context: BatchContext) -> Iterable[int]:
        return self.successors

    def apply(self, account: LoadedAccount) -> Finding | None:
        """Bill the call at the corrected prices. A price or a cost that did not come from the bad book stays."""
        before = account[CHARGES].find(self.charge_id)
        if before.price_book != self.price_book or not (before.usage and before.model):
            return None
        old = account.context.price_books[before.price_book]
        used = _as_billed(old, before, before.model)
        listed = apply_rates(old, before, used)
        if (before.lines, before.amount) != (listed.lines, listed.amount):
            return None

        if self.mended:
            model = model_of(self.mended, used, [before.model])
            call = apply_rates(self.mended, with_model(account, before, model), used)
            call = _with_old_markups(old, _successor(account, self.successors, call, used), call)
        else:
            new = account.context.prices
            call = apply_rates(new, _with_new_terms(account, old, before, model_of(new, used, [before.model])), used)
        call = replace(call, digest=before.digest, cost=call.cost if before.cost == listed.cost else before.cost)
        if not self.dry_run:
            flag_unpriced(account, call)
            # Even at the same price, or a later correction would use the bad book.
            reason = f"repriced from price book {old.number} to {call.price_book}"
            bill(account, call, self, reason, EntryKind.ADJUSTMENT)
        is_same = (call.amount, call.absorbed, call.cost) == (before.amount, before.absorbed, before.cost)
        return None if is_same else finding_of("price", before, call)


def _successor(account: LoadedAccount, numbers: Sequence[int], call: Charge, used: Used) -> PriceBook:
    """Choose the call's new book. Later corrections use it, so the best is one that gives the call its new price."""
    books = [account.context.price_books[number] for number in numbers]
    for book in books:
        with suppress(UnknownModel):
            if apply_rates(book, call, used).lines == call.lines:
                return book
    return books[0]


def _as_billed(old: PriceBook, call: Charge, model: str) -> Used:
    """Rebuild what the call used. It keeps the provider's name for the model, unless a correction overruled that."""
    of_provider = f"{provider_of(model)}: "
    used = Used(
        usage=call.usage,
        estimated=is_guess(call),
        served_model=call.served_model,
        reported_cost=call.reported_cost,
        other_models=call.other_models or (),
        unrated=tuple(mark.removeprefix(of_provider) for mark in call.unpriced or () if mark.startswith(of_provider)),
    )
    return used if model_of(old, used, [model]) == model else replace(used, served_model=None)


def _with_old_markups(old: PriceBook, new: PriceBook, before: Charge) -> Charge:
    """Move the call to the new book. If that has another markup, the call keeps the old book's markups."""
    own, model = before.markups, before.model
    if not before.byok and markup_for(old, own, model) == before.markup_bps != markup_for(new, own, model):
        own = {pattern: markup_for(old, own, pattern) for pattern in (EVERY_MODEL, *old.markups, *(own or ()))}
    return replace(before, price_book=new.number, markups=own)


def _with_new_terms(account: LoadedAccount, old: PriceBook, before: Charge, model: str | None) -> Charge:
    new = account.context.prices
    call = replace(before, price_book=new.number)
    if not before.byok and before.markup_bps == markup_for(old, before.markups, before.model):
        call = replace(call, markup_bps=markup_for(new, before.markups, model))
    if old.discounts.get(provider := provider_of(model)) != new.discounts.get(provider):
        call = replace(call, discount_bps=current_discount(account, call, model))
    return with_payee_of(account, call, model)
