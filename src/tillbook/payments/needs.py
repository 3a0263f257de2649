"""What must be in a book for the rules about payments, currencies and earnings."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tillbook.core.earnings.rules import earned_credit
from tillbook.core.earnings.rules.payees import listing_id, models_of
from tillbook.creators import commands as earning_commands
from tillbook.db.need import Need, Needs
from tillbook.engine.commands import CatchUp, Command, GrantCredit, LabelledCommand
from tillbook.engine.loaded import Book, Source
from tillbook.errors import UnknownModel
from tillbook.payments import commands as payment_commands
from tillbook.payments import sending_commands
from tillbook.payments.records import facts
from tillbook.payments.restores import commands as restores
from tillbook.payments.rules import errands, payout_facts, references
from tillbook.payments.rules.offers import usual_currency
from tillbook.payments.rules.open_top_ups import first_id_that_counts
from tillbook.payments.rules.payments import payment_key
from tillbook.payments.rules.top_ups import authorization_key

_NAME_A_CURRENCY = (payment_commands.Purchase, payment_commands.SetCurrency, payment_commands.SetAutoRefill)


def sends_cash(command: Command[Any]) -> bool:
    if isinstance(command, earning_commands.PayOut):
        return command.method != "credit"
    return isinstance(
        command, payment_commands.RefundPayment | sending_commands.SendPayout | sending_commands.SendRefund
    )


def of_command(book: Book, command: Command[Any]) -> Needs:
    account = book.account.id
    if sends_cash(command):
        yield Need.SETBACK_BACKLOG, (account,)
    match command:
        case GrantCredit() | payment_commands.RecordPayment() | payment_commands.RefundPayment() if command.payment_id:
            yield from _payment(account, command.payment_id)
        case payment_commands.Observe(fact=fact):
            if top_up := getattr(fact, "top_up", None):
                yield Need.TOP_UP, (account, top_up)
            if isinstance(fact, facts.Paid | facts.Refunded | facts.Disputed):
                yield from _payment(account, fact.payment_id)
                if isinstance(fact, facts.Disputed):
                    yield Need.REVIEWS_ABOUT, (account, fact.id)
                elif isinstance(fact, facts.Refunded) and fact.own_id:  # This batch may be the one that books it.
                    yield Need.REVIEWS_ABOUT, (account, fact.own_id)
            elif isinstance(fact, facts.Authorized):
                yield Need.RECEIPT, authorization_key(fact.payment_id)
            elif isinstance(fact, facts.PayoutSeen):
                yield Need.PAYOUT, (account, fact.payout)
                yield Need.MATURE_EARNINGS, (account, book.world.sure_until)
                for subject in payout_facts.subjects(fact):
                    yield Need.REVIEWS_ABOUT, (account, subject)
        case payment_commands.OpenTopUp() | payment_commands.SaveCard():
            yield Need.UNPAID_TOP_UPS, (account, first_id_that_counts(book.world.now))
        case earning_commands.EndListing():
            yield Need.LISTING, (command.id,)
        case earning_commands.PayOut():
            yield Need.MATURE_EARNINGS, (account, book.world.sure_until)
            if keyed := references.keyed_payout_id(book.account, command):
                yield Need.PAYOUT, (account, keyed)
            if command.reference:
                yield Need.MANUAL_PAYOUT, (account, command.reference)
        case CatchUp():
            yield Need.SETBACKS, (account,)
        case earning_commands.CancelPayout():
            yield Need.PAYOUT, (account, command.id)
        case sending_commands.SendPayout():
            yield Need.PAYOUT, (account, command.id)
            yield Need.MATURE_EARNINGS, (account, book.world.sure_until)
        case sending_commands.SendRefund():
            yield Need.PAYMENT_OF_GRANT, (account, command.grant)
        case restores.NoteRestore():
            yield Need.REVIEW, (account, command.review_id)
        case restores.WithdrawRefill():
            yield Need.TOP_UP, (account, command.top_up)
        case earning_commands.Accrue():
            yield Need.CHARGE, (account, command.charge_id)
    if isinstance(command, _NAME_A_CURRENCY) and command.currency:
        yield Need.RATE, (command.currency,)
    elif offer := getattr(command, "offer", None):
        yield Need.RATE, (usual_currency(book, offer),)


def of_records(book: Book, *, may_claw_back: bool) -> Needs:
    account = book.account.id
    for errand in filter(errands.rail_of, book.messages.loaded()):
        yield Need.TOP_UP, (account, errand.body["about"])
        yield Need.PAYOUT, (account, errand.body["about"])
        yield Need.PAYMENT_OF_GRANT, (account, errand.body["grant"] or 0)
    for top_up in book.top_ups.loaded():
        if top_up.payment_id:
            yield Need.PAYMENT, (account, top_up.payment_id)
    for grant in book.grants.loaded():
        if grant.kind == "purchased" and not grant.live:  # Only then can its payment have a shortfall.
            yield Need.PAYMENT_OF_GRANT, (account, grant.number)
        elif grant.origin:
            yield Need.GRANT, (account, grant.origin)
    if may_claw_back and book.payments.loaded():
        yield Need.REVERSED_PAYMENTS, (account,)
    for payment in book.payments.loaded():
        yield Need.ENTRY, (account, payment.grant)
        for refund in payment.refunds if may_claw_back else ():
            if refund.own_id:
                yield Need.REVIEWS_ABOUT, (account, refund.own_id)
    may_give_back = may_claw_back or book.charges.loaded() or book.variances.loaded()
    reversed_credits = [earned for earned in book.earned_credits.loaded() if earned.clawed_back]
    sources: list[Source] = [*book.payments.loaded(), *(e for e in reversed_credits if may_give_back or e.owed)]
    for source in sources:
        yield from _grants_of(source)
        if may_claw_back or source.owed or (source.shortfall and may_give_back):
            yield Need.GRANT_EARNINGS, (account, source.grant)


def of_earned_credit(book: Book, *, has_setbacks: bool) -> Needs:
    """The sums are read after the setbacks and the mature earnings, so they have all that those tell of."""
    account = book.account.id
    has_sums = (account,) in book.world.asked.keys[Need.GENERATION_EARNINGS]
    yield Need.EARNED_CREDITS, (account,)
    yield Need.GENERATION_EARNINGS, (account,)
    if not has_setbacks:
        return
    yield Need.LIVE_GRANTS, (account,)
    yield Need.REVERSED_PAYMENTS, (account,)
    for grant in earned_credit.changes(book) if has_sums else ():
        yield from _grants_of(book.source(grant))
        yield Need.GRANT_EARNINGS, (account, grant)


def listing_needs(book: Book, batch: Sequence[Command[Any]]) -> Needs:
    """Once the prices are loaded, which say how a model's name is spelled."""
    world = book.world
    for command in batch:
        if isinstance(command, LabelledCommand):
            if world.has_listed_models:
                for name in models_of(world.prices, command):
                    yield Need.LISTING, (name,)
        elif isinstance(command, earning_commands.SetListing):
            with suppress(UnknownModel):
                yield Need.LISTING, (listing_id(world.prices, command),)


def _grants_of(source: Source) -> Needs:
    for number in (source.grant, *(draw.grant for draw in source.taken)):
        yield Need.GRANT, (source.account, number)


def _payment(account: str, id: str) -> Needs:
    yield Need.RECEIPT, payment_key(id)
    yield Need.PAYMENT, (account, id)
