"""Billing a call. Settle, expiry and every correction end in `bill`, so corrections never stack."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from tillbook.core.budgets.rules.tallies import count_charge
from tillbook.core.calls.records.calls import CHARGES, Charge, entry_id_of
from tillbook.core.calls.records.folding import with_hold_of
from tillbook.core.calls.records.rollups import PROVIDER_SPEND, ProviderSpend
from tillbook.core.calls.rules.unpriced import flag_unpriced, marks
from tillbook.core.credit.rules.grants import draw, reissue_expired, undraw
from tillbook.core.earnings.rules.earnings import accrue
from tillbook.core.earnings.rules.owners import owner_of
from tillbook.core.journal.records import EntryKind, House
from tillbook.core.journal.rules import booking_time, post, transfer
from tillbook.db.records import TILLBOOK, UNNAMED, digest
from tillbook.engine.command import Command
from tillbook.engine.loaded import LoadedAccount
from tillbook.pricing.book import PriceBook
from tillbook.pricing.models import provider_of
from tillbook.pricing.payees import Payee
from tillbook.pricing.price import (
    Price,
    Used,
    model_of,
    price,
    region_of,
    requested_model,
    trusted_cost,
    with_trace_ids,
)
from tillbook.pricing.terms import discount_for, discounted, markup_for


def usage_digest(used: Used) -> int:
    return digest((used.usage, used.amount, used.cost))


def correction_key(account: str, used: Used) -> tuple[str, str, str]:
    """Return the key of the receipt for a response that a correction billed. A charge remembers only one report."""
    return account, "corrected_response", f"{used.provider_request_id}\n{usage_digest(used)}"


def price_new_call(
    account: LoadedAccount,
    call: Charge,
    used: Used,
    markups: Mapping[str, int] | None,
    alternatives: Sequence[str] | None = None,
) -> Charge:
    """Price a call whose model has only now become known. Nothing is booked."""
    return price_and_flag(account, with_terms(account, call, used, markups, alternatives), used, alternatives)


def with_terms(
    account: LoadedAccount,
    call: Charge,
    used: Used,
    markups: Mapping[str, int] | None,
    alternatives: Sequence[str] | None,
) -> Charge:
    """Return the call with the markup and the discount of the model that served it."""
    prices = account.context.price_books[call.price_book]
    if call.byok or not (markups or prices.settings.markups or prices.settings.discounts):
        return call
    model = model_of(prices, used, _requested(call, alternatives))
    discount = current_discount(account, call, model) if used.usage else None
    own = dict(markups) if markups else None
    return replace(call, markup_bps=markup_for(prices, own, model), markups=own, discount_bps=discount)


def with_model(account: LoadedAccount, call: Charge, model: str | None) -> Charge:
    """Return a billed call with the markup and the payee that it would have had if this model had served it."""
    if call.byok or model == call.model:
        return call
    prices = account.context.price_books[call.price_book]
    # Release 0.1.0 did not keep a call's markups. If those that it has now do not explain its markup, that stays.
    if markup_for(prices, call.markups, call.model) == call.markup_bps:
        call = replace(call, markup_bps=markup_for(prices, call.markups, model))
    return with_payee_of(account, call, model)


def with_payee_of(account: LoadedAccount, call: Charge, model: str | None) -> Charge:
    """Add the model's owner in place of one that was added before. The call's first payees stay frozen."""
    if call.byok or model == call.model:
        return call
    payees = tuple(payee for payee in call.payees or () if payee.listing != call.added_payee)
    is_new = all(payee.listing != model for payee in payees)
    if model and is_new and (owner := owner_of(account.context, model, call.terms_at)):
        return replace(call, payees=(*payees, owner), added_payee=model)
    return replace(call, payees=payees or None, added_payee=None)


def current_discount(account: LoadedAccount, call: Charge, model: str | None) -> int | None:
    if call.byok:
        return None
    prices = account.context.price_books[call.price_book]
    spend = account.context[PROVIDER_SPEND].get(spend_key(prices, model, call.occurred_at))
    return discount_for(prices, model, spend.cost if spend else 0)


def with_current_tier(account: LoadedAccount, call: Charge) -> Charge:
    """Give a call that was priced earlier the volume discount that its month has reached by now."""
    prices = account.context.price_books[call.price_book]
    if not (call.usage and spend_key(prices, call.model, call.occurred_at)):
        return call
    if (discount := current_discount(account, call, call.model)) == call.discount_bps:
        return call
    call = replace(call, discount_bps=discount)
    used = Used(usage=call.usage, reported_cost=call.reported_cost, other_models=call.other_models or ())
    priced = apply_rates(prices, call, used) if call.lines else call
    return replace(call, cost=priced.cost, lines=priced.lines)


def spend_key(prices: PriceBook, model: str | None, at: datetime) -> tuple[str, str] | None:
    """Return the month and the provider whose spend sets a call's discount, or `None` if the provider has no tiers."""
    provider = provider_of(model)
    return (f"{at:%Y-%m}", provider) if provider in prices.tiered_providers else None


def reprice_call(account: LoadedAccount, call: Charge, used: Used) -> Charge:
    """Price a billed call for other usage, on its own terms. Nothing is booked."""
    prices = account.context.price_books[call.price_book]
    if used.usage and used.usage == call.usage:
        # The same counts say nothing against the rest of what the provider reported for this model.
        cost = call.reported_cost if used.reported_cost is None else used.reported_cost
        whole = replace(used, reported_cost=cost, other_models=used.other_models or call.other_models or ())
        if model_of(prices, whole, _requested(call, None)) == call.model:
            used = whole
    model = model_of(prices, used, _requested(call, None))
    if used.usage and (call.usage is None or provider_of(model) != provider_of(call.model)):
        call = replace(call, discount_bps=current_discount(account, call, model))
    return price_and_flag(account, with_model(account, call, model), used, None)


def price_and_flag(account: LoadedAccount, call: Charge, used: Used, alternatives: Sequence[str] | None) -> Charge:
    call = apply_rates(account.context.price_books[call.price_book], call, used, alternatives)
    if call.unpriced:
        flag_unpriced(account, call)
    return call


def apply_rates(prices: PriceBook, call: Charge, used: Used, alternatives: Sequence[str] | None = None) -> Charge:
    """Return the call with this usage and its price, and marked with whatever could not be priced."""
    requested = _requested(call, alternatives)
    if (region := region_of(used, call.region)) != used.region:
        used = replace(used, region=region)
    if call.unpriced and not used.service_tier:
        # The mark may be for a tier that the provider reported, and a correction must not lose it.
        used = replace(used, service_tier=call.service_tier)
    quote = price(prices, call.markup_bps, used, call.occurred_at, requested, call.service_tier, call.payees)
    if call.byok:
        quote = _at_cost(quote)
    elif call.discount_bps:
        quote = discounted(quote, call.discount_bps)
    asked = (call.requested_model,) if call.requested_model else requested
    reported_cost = trusted_cost(used, quote.model, call.payees)
    absorbed = 0
    if call.held is not None and is_capped_by_its_hold(prices, call.payees):
        absorbed = max(0, quote.amount - call.held)
    return replace(
        call,
        amount=quote.amount - absorbed,
        absorbed=absorbed,
        cost=quote.cost,
        lines=quote.lines,
        model=quote.model,
        requested_model=requested_model(prices, used, asked, quote.model),
        usage=used.usage,
        other_models=used.other_models or None,
        reported_cost=reported_cost,
        estimated=used.estimated or bool(quote.unpriced),
        unpriced=marks(quote, used) if quote.unpriced else None,
        region=used.region,
        served_model=used.served_model or call.served_model,
        service_tier=used.service_tier or call.service_tier,
        provider_request_id=used.provider_request_id or call.provider_request_id,
        trace_ids=with_trace_ids(call.trace_ids or (), used.trace_ids) if used.trace_ids else call.trace_ids,
        digest=usage_digest(used),
    )


def is_capped_by_its_hold(prices: PriceBook, payees: Sequence[Payee] | None) -> bool:
    """Return whether a call is billed at most its hold.

    A hosted model always is. Its host reports both the usage and the model, so only the hold protects the customer.
    """
    return prices.settings.overrun == "absorb" or (payees is not None and any(payee.hosted for payee in payees))


def bill(
    account: LoadedAccount,
    call: Charge,
    cause: Command[Any] | None,
    reason: str | None = None,
    kind: EntryKind = EntryKind.CHARGE,
) -> Charge:
    """Bill this call a total of `call.amount`, by booking the difference from what stands."""
    standing = account[CHARGES].get(call.id)
    if standing:
        refunded = min(standing.all_refunds, call.amount)
        call = replace(call, refund_surplus=standing.all_refunds - refunded or None, held=standing.held)
        entry_number = standing.entry_number
        difference = (call.amount - refunded) - (standing.amount - standing.refunded)
        entry_id, draws, absorbed = standing.entry_id, standing.draws, standing.absorbed
    else:
        refunded, difference, entry_id, entry_number, draws, absorbed = 0, call.amount, None, None, (), 0

    if difference > 0:
        draws = (*draws, *draw(account, difference, account.moment if call.held is None else call.occurred_at))
    elif difference < 0:
        draws = tuple(undraw(account, draws, -difference))
    if difference:
        actor = cause.actor if cause else TILLBOOK
        actor = actor or (UNNAMED if reason else None)
        entry = post(
            account,
            EntryKind.ADJUSTMENT if entry_id else kind,
            House.REVENUE,
            call.occurred_at,
            id=None if standing else entry_id_of(call.id),
            charge_id=call.id,
            corrects=entry_id,
            reason=reason,
            actor=actor,
            idempotency_key=cause.idempotency_key if cause else None,
        )
        assert entry.amount == -difference
        entry_id, entry_number = entry_id or entry.id, entry_number if standing else entry.sequence
        if difference < 0:
            reissue_expired(account, entry)
    if call.absorbed != absorbed:
        transfer(account, House.LOSSES, House.REVENUE, call.absorbed - absorbed, call.id, call.occurred_at)
    booked_at = standing.booked_at if standing else booking_time(account)
    call = replace(
        call, refunded=refunded, draws=draws, entry_id=entry_id, entry_number=entry_number, booked_at=booked_at
    )
    return _store(account, standing, call)


def restate(account: LoadedAccount, charge: Charge) -> Charge:
    """Store a call's record, and move its budgets and its creators' earnings with it."""
    return _store(account, account[CHARGES].get(charge.id), charge)


def _store(account: LoadedAccount, standing: Charge | None, charge: Charge) -> Charge:
    assert 0 <= charge.refunded <= charge.amount
    if charge.payees or (standing and standing.earnings):
        charge = accrue(account, charge)
    if account.has_budgets:
        if standing:
            count_charge(account, standing, -1)
        count_charge(account, charge, +1)
    if account.context.has_tiers and not charge.byok:
        if standing:
            _count_spend(account, standing, -1)
        _count_spend(account, charge, +1)
    if standing:
        charge = with_hold_of(standing, charge)
        if not charge.byok:
            _book_change_of_cost(account, standing, charge)
    return account.put(charge)


def _book_change_of_cost(account: LoadedAccount, before: Charge, after: Charge) -> None:
    """Note when a call's cost changed, so that the period in which the call was booked keeps its first cost."""
    changes = Counter({provider_of(after.model): after.cost})
    changes[provider_of(before.model)] -= before.cost
    for provider, change in changes.items():
        transfer(account, f"{House.PROVIDER_COST}:{provider}", House.PROVIDERS, change, after.id, before.booked_at)


def _count_spend(account: LoadedAccount, charge: Charge, sign: int) -> None:
    """Count a call's cost for the later calls of this batch. Later batches read it from the month's costs."""
    keys = (spend_key(prices, charge.model, charge.occurred_at) for prices in account.context.price_books.values())
    if key := next(filter(None, keys), None):
        spend = account.context[PROVIDER_SPEND].get(key) or ProviderSpend(*key, 0)
        account.put(replace(spend, cost=spend.cost + sign * charge.cost))


def _requested(call: Charge, alternatives: Sequence[str] | None) -> tuple[str, ...]:
    if not call.model:
        return ()
    return (call.model, *alternatives) if alternatives else (call.model,)


def _at_cost(quote: Price) -> Price:
    """Return the price of a call on the customer's own key.

    The customer pays the provider, and is billed nothing here.
    """
    lines = tuple(replace(line, rate=0, amount=0) for line in quote.lines)
    return replace(quote, amount=0, cost=quote.cost if lines else quote.cost or quote.amount, lines=lines)
