"""Ending an errand by hand. Money is given up on its rail's word or, where the rail cannot say, on a person's."""

from msgspec.structs import replace

from tillbook.core.outbox.records import Message, rail_of
from tillbook.creators.records import PAYOUTS, Payout
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import InvalidRequest
from tillbook.payments.records import facts
from tillbook.payments.records.errands import OwnRefund, RailAnswer, Subject
from tillbook.payments.records.payments import PAYMENTS, TOP_UPS, TopUp
from tillbook.payments.rules import clawbacks, top_ups
from tillbook.payments.rules.errands import check_has_landed, may_move_money
from tillbook.payments.rules.payouts import announce_change, store_payout
from tillbook.reviews.records import REVIEWS


def abandon(account: LoadedAccount, errand: Message, action: str, who: str, finding: RailAnswer | None) -> str | None:
    """End an errand's subject. Return a note of whose word decided it, if money depended on that.

    If the rail later says otherwise, the rail's word holds.
    """
    about, rail = errand.body["about"], str(rail_of(errand))
    finding = finding or RailAnswer(account.context.now, None, "It was not asked.")
    is_open = may_move_money(subject := _subject_of(account, errand))
    if not is_open or finding.has_it is not None or action == "drop":
        _check_may_drop(account, errand, action, finding, is_open)
        why = f"{who} gave it up, since {rail} has none." if is_open else "An operator gave it up."
    elif errand.lease and errand.due_at > account.context.now:
        raise InvalidRequest(f"{errand.id} is being tried at this moment. Try again in a minute.")
    elif isinstance(subject, Payout) and subject.reference and action == "not_made":
        raise InvalidRequest(f"Routable has accepted this payout as {subject.reference}. Cancel it there, and retry.")
    else:
        why = f"{who} said that it was {action.replace('_', ' ')}; {rail} could not say."
    _conclude(account, subject, why, was_made=action == "made")
    return f"{about}: {why}" if is_open else None


def _subject_of(account: LoadedAccount, errand: Message) -> Subject:
    about = errand.body["about"]
    if subject := account[TOP_UPS].get(about) or account[PAYOUTS].get(about):
        return subject
    payment = account[PAYMENTS][errand.body["grant"]]
    return OwnRefund(payment, payment.own_refund(about))


def _check_may_drop(account: LoadedAccount, errand: Message, action: str, finding: RailAnswer, is_open: bool) -> None:
    about, rail = errand.body["about"], str(rail_of(errand))
    if errand.review_id is None:
        raise InvalidRequest(f"{errand.id} may be moving money at its rail; only a dead errand can be dropped.")
    if action == "made":
        raise InvalidRequest(f"{rail} has no {about}." if is_open else f"{about} needs nobody's word; drop its errand.")
    if not is_open:
        return
    if finding.has_it is None:
        raise InvalidRequest(
            f"{rail} cannot say whether {about} was made, so it is kept. {finding.cause} "
            'Mend that and retry. If you know what happened, resolve the row as "made" or "not_made".'
        )
    check_has_landed(rail, account[REVIEWS][errand.review_id].created_at, finding)


def _conclude(account: LoadedAccount, subject: Subject, why: str, *, was_made: bool) -> None:
    if isinstance(subject, TopUp):
        if was_made:
            raise InvalidRequest('A refill needs its payment\'s id: record the payment, and say "not_made" here.')
        top_ups.failed(account, subject, facts.Failed(top_up=subject.id, reason=why))
    elif not may_move_money(subject):
        return
    elif isinstance(subject, OwnRefund):
        told = replace(facts.rejected(*subject), state="succeeded" if was_made else "rejected")
        clawbacks.refunded(account, subject.payment.rail, told)
    else:
        ended = replace(subject, state="paid" if was_made else "canceled", failure=why)
        announce_change(account, store_payout(account, ended))
