"""Calls that are billed without a hold."""

from datetime import datetime

from msgspec.structs import replace

from tillbook.access.operations.keys import allows, check_models
from tillbook.core.budgets.rules.limits import admit
from tillbook.core.budgets.rules.tallies import gauges_of
from tillbook.core.calls.records.calls import CHARGES, Charge
from tillbook.core.calls.rules.billing import bill, correction_key, first_priced, priced, usage_digest
from tillbook.core.calls.rules.corrections import bill_correction, remembers_a_guess
from tillbook.core.calls.rules.fingerprints import digests_of
from tillbook.core.earnings.rules.payees import payees_of
from tillbook.engine.commands import ChargeNow, RecordUsage, labels_of
from tillbook.engine.loaded import LoadedAccount
from tillbook.engine.records import RECEIPTS
from tillbook.pricing import guesses
from tillbook.pricing.price import Used


def charge(account: LoadedAccount, command: ChargeNow) -> Charge:
    """Reserve and settle at once."""
    call = _new_call(account, command, account.context.now)
    known, allowed = account.context.prices.models, command.allowed_models
    if not (call.requested_model and allows(known, allowed, call.requested_model)):
        check_models(known, allowed, [call.model])
    gauges = gauges_of(account, call, call.occurred_at, [call.model, call.requested_model])
    free = call.usage is not None and not call.budgeted
    admit(account, gauges, call.budgeted, byok=call.byok, free=free, priority=command.priority)
    return bill(account, call, command)


def record(account: LoadedAccount, command: RecordUsage) -> Charge:
    """Bill usage that was already served, unless this very response has been billed before."""
    if response_id := command.used.provider_request_id:
        if billed := _charge_for_response(account, response_id, command.used):
            return replace(billed, replayed=True)
        if guess := _guess_at_response(account, response_id, command):
            return _replace_guess(account, guess, command)
    return bill(account, _new_call(account, command, command.occurred_at(account.context.now)), command)


def _charge_for_response(account: LoadedAccount, response_id: str, used: Used) -> Charge | None:
    if receipt := account.context[RECEIPTS].get(correction_key(account.id, used)):
        return account[CHARGES][receipt.target]
    for digest in digests_of(used):
        billed = account.charge_reported_as(response_id, digest)
        # An earlier command of this batch may have billed that call for other usage.
        if billed and billed.digest == digest:
            return billed
    return None


def _guess_at_response(account: LoadedAccount, response_id: str, command: RecordUsage) -> Charge | None:
    """Find the held call that was billed a guess for this response. An id that several charges have names no call."""
    call = account.sole_charge_for(response_id)
    if not (call and command.used.usage and remembers_a_guess(call) and call.byok == command.byok):
        return None
    labels = ((call.request_id, command.request_id), (call.user, command.user))
    return None if any(held and given and held != given for held, given in labels) else call


def _replace_guess(account: LoadedAccount, guess: Charge, command: RecordUsage) -> Charge:
    """The charge takes this response's digest, so that it stands in for no second response with the same id."""
    used = command.used
    if guesses.ZERO_COUNT in used.unrated and used.usage and guess.usage and not used.usage.input_tokens:
        # Only the held call knew the size of its prompt.
        used = replace(used, usage=replace(used.usage, input_tokens=guess.usage.input_tokens))
    call = replace(priced(account, guess, used), digest=usage_digest(command.used))
    charge = bill_correction(account, call, command.used, command, "recorded after it was billed by estimate")
    return replace(charge, replayed=call.usage == guess.usage and call.amount == guess.amount)


def _new_call(account: LoadedAccount, command: ChargeNow | RecordUsage, at: datetime) -> Charge:
    prices = account.context.prices
    call = Charge(
        id=account.context.new_id("chg"),
        account=command.account,
        price_book=prices.number,
        markup_bps=0 if command.byok else prices.settings.markup_bps,
        payees=payees_of(account, command),
        occurred_at=at,
        booked_at=account.context.now,
        **labels_of(command),
    )
    return first_priced(account, call, command.used, account.state.markups)
