"""What must be in a book for the rules about payments, currencies and earnings."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tillbook.core.calls.records.calls import CHARGES
from tillbook.core.credit.records import GRANTS, LIVE_GRANTS
from tillbook.core.earnings.rules import earned_credit
from tillbook.core.earnings.rules.payees import listing_id, models_of
from tillbook.core.journal.records import ENTRIES
from tillbook.core.outbox.records import OUTBOX
from tillbook.creators import commands as earning_commands
from tillbook.creators.records import (
    ALL_EARNED_CREDITS,
    ANY_SETBACK,
    EARNED_CREDITS,
    EARNINGS_BY_GENERATION,
    EARNINGS_FROM_GRANT,
    LISTINGS,
    MANUAL_PAYOUT,
    MATURE_EARNINGS_AT,
    PAYOUTS,
    UNBOOKED_SETBACKS,
)
from tillbook.db.table import Needs
from tillbook.engine.commands import CatchUp, Command, GrantCredit, LabelledCommand
from tillbook.engine.loaded import LoadedAccount, Source
from tillbook.engine.records import RECEIPTS
from tillbook.errors import UnknownModel
from tillbook.payments import commands as payment_commands
from tillbook.payments import sending_commands
from tillbook.payments.records import facts
from tillbook.payments.records.payments import (
    PAYMENT_BY_ID,
    PAYMENTS,
    RATES,
    REVERSED_PAYMENTS,
    TOP_UPS,
    UNPAID_TOP_UPS,
)
from tillbook.payments.restores import commands as restores
from tillbook.payments.rules import errands, payout_facts, references
from tillbook.payments.rules.offers import usual_currency
from tillbook.payments.rules.open_top_ups import first_id_that_counts
from tillbook.payments.rules.payments import payment_key
from tillbook.payments.rules.top_ups import authorization_key
from tillbook.reconcile.records import VARIANCES
from tillbook.reviews.records import REVIEWS, REVIEWS_ABOUT

_NAME_A_CURRENCY = (payment_commands.Purchase, payment_commands.SetCurrency, payment_commands.SetAutoRefill)


def sends_cash(command: Command[Any]) -> bool:
    if isinstance(command, earning_commands.PayOut):
        return command.method != "credit"
    return isinstance(
        command, payment_commands.RefundPayment | sending_commands.SendPayout | sending_commands.SendRefund
    )


def of_command(account: LoadedAccount, command: Command[Any]) -> Needs:
    account_id = account.id
    if sends_cash(command):
        yield ANY_SETBACK(account_id)
    match command:
        case GrantCredit() | payment_commands.RecordPayment() | payment_commands.RefundPayment() if command.payment_id:
            yield from _payment(account_id, command.payment_id)
        case payment_commands.Observe(fact=fact):
            if top_up := getattr(fact, "top_up", None):
                yield TOP_UPS.by_key(account_id, top_up)
            if isinstance(fact, facts.Paid | facts.Refunded | facts.Disputed):
                yield from _payment(account_id, fact.payment_id)
                if isinstance(fact, facts.Disputed):
                    yield REVIEWS_ABOUT(account_id, fact.id)
                elif isinstance(fact, facts.Refunded) and fact.own_id:  # This batch may be the one that books it.
                    yield REVIEWS_ABOUT(account_id, fact.own_id)
            elif isinstance(fact, facts.Authorized):
                yield RECEIPTS.by_key(*authorization_key(fact.payment_id))
            elif isinstance(fact, facts.PayoutSeen):
                yield PAYOUTS.by_key(account_id, fact.payout)
                yield MATURE_EARNINGS_AT(account_id, account.context.sure_until)
                for subject in payout_facts.subjects(fact):
                    yield REVIEWS_ABOUT(account_id, subject)
        case payment_commands.OpenTopUp() | payment_commands.SaveCard():
            yield UNPAID_TOP_UPS(account_id, first_id_that_counts(account.context.now))
        case earning_commands.EndListing():
            yield LISTINGS.by_key(command.id)
        case earning_commands.PayOut():
            yield MATURE_EARNINGS_AT(account_id, account.context.sure_until)
            if keyed := references.keyed_payout_id(account.state, command):
                yield PAYOUTS.by_key(account_id, keyed)
            if command.reference:
                yield MANUAL_PAYOUT(account_id, command.reference)
        case CatchUp():
            yield UNBOOKED_SETBACKS(account_id)
        case earning_commands.CancelPayout():
            yield PAYOUTS.by_key(account_id, command.id)
        case sending_commands.SendPayout():
            yield PAYOUTS.by_key(account_id, command.id)
            yield MATURE_EARNINGS_AT(account_id, account.context.sure_until)
        case sending_commands.SendRefund():
            yield PAYMENTS.by_key(account_id, command.grant)
        case restores.NoteRestore():
            yield REVIEWS.by_key(account_id, command.review_id)
        case restores.WithdrawRefill():
            yield TOP_UPS.by_key(account_id, command.top_up)
        case earning_commands.Accrue():
            yield CHARGES.by_key(account_id, command.charge_id)
    if isinstance(command, _NAME_A_CURRENCY) and command.currency:
        yield RATES.by_key(command.currency)
    elif offer := getattr(command, "offer", None):
        yield RATES.by_key(usual_currency(account, offer))


def of_records(account: LoadedAccount, *, may_claw_back: bool) -> Needs:
    account_id = account.id
    for errand in filter(errands.rail_of, account.loaded(OUTBOX)):
        yield TOP_UPS.by_key(account_id, errand.body["about"])
        yield PAYOUTS.by_key(account_id, errand.body["about"])
        yield PAYMENTS.by_key(account_id, errand.body["grant"] or 0)
    for top_up in account.loaded(TOP_UPS):
        if top_up.payment_id:
            yield PAYMENT_BY_ID(account_id, top_up.payment_id)
    for grant in account.loaded(GRANTS):
        if grant.kind == "purchased" and not grant.live:  # Only then can its payment have a shortfall.
            yield PAYMENTS.by_key(account_id, grant.number)
        elif grant.origin:
            yield GRANTS.by_key(account_id, grant.origin)
    if may_claw_back and account.loaded(PAYMENTS):
        yield REVERSED_PAYMENTS(account_id)
    for payment in account.loaded(PAYMENTS):
        yield ENTRIES.by_key(account_id, payment.grant)
        for refund in payment.refunds if may_claw_back else ():
            if refund.own_id:
                yield REVIEWS_ABOUT(account_id, refund.own_id)
    may_give_back = may_claw_back or account.loaded(CHARGES) or account.loaded(VARIANCES)
    reversed_credits = [earned for earned in account.loaded(EARNED_CREDITS) if earned.clawed_back]
    sources: list[Source] = [*account.loaded(PAYMENTS), *(e for e in reversed_credits if may_give_back or e.owed)]
    for source in sources:
        yield from _grants_of(source)
        if may_claw_back or source.owed or (source.shortfall and may_give_back):
            yield EARNINGS_FROM_GRANT(account_id, source.grant)


def of_earned_credit(account: LoadedAccount, *, has_setbacks: bool) -> Needs:
    """The sums are read after the setbacks and the mature earnings, so they have all that those tell of."""
    account_id = account.id
    has_sums = (account_id,) in account.asked.keys[EARNINGS_BY_GENERATION]
    yield ALL_EARNED_CREDITS(account_id)
    yield EARNINGS_BY_GENERATION(account_id)
    if not has_setbacks:
        return
    yield LIVE_GRANTS(account_id)
    yield REVERSED_PAYMENTS(account_id)
    for grant in earned_credit.changes(account) if has_sums else ():
        yield from _grants_of(account.source(grant))
        yield EARNINGS_FROM_GRANT(account_id, grant)


def listing_needs(account: LoadedAccount, batch: Sequence[Command[Any]]) -> Needs:
    """Once the prices are loaded, which say how a model's name is spelled."""
    context = account.context
    for command in batch:
        if isinstance(command, LabelledCommand):
            if context.has_listed_models:
                for name in models_of(context.prices, command):
                    yield LISTINGS.by_key(name)
        elif isinstance(command, earning_commands.SetListing):
            with suppress(UnknownModel):
                yield LISTINGS.by_key(listing_id(context.prices, command))


def _grants_of(source: Source) -> Needs:
    for number in (source.grant, *(draw.grant for draw in source.taken)):
        yield GRANTS.by_key(source.account, number)


def _payment(account: str, id: str) -> Needs:
    yield RECEIPTS.by_key(*payment_key(id))
    yield PAYMENT_BY_ID(account, id)
