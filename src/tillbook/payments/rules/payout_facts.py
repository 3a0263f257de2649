"""Booking what Routable says about a payout."""

from msgspec.structs import replace

from tillbook.core.reviews.rules import flag, flag_again, mend
from tillbook.creators.records import PAYOUTS, Payout
from tillbook.db.records import SERVICE, TILLBOOK
from tillbook.engine.loaded import LoadedAccount
from tillbook.money.amounts import format_usd
from tillbook.payments.records.facts import PayoutSeen
from tillbook.payments.rules import errands
from tillbook.payments.rules.payouts import announce_change, available_earnings, named, store_payout
from tillbook.reviews.records import ReviewKind

_FAILED = ReviewKind.PAYOUT_FAILED
_UNCOVERED = "Earnings that it pays have been taken back."


def seen(account: LoadedAccount, fact: PayoutSeen) -> None:
    """Book Routable's answer. The latest holds, but word that a transfer exists beats word that none was made."""
    payout = account[PAYOUTS].get(fact.payout) or _rebuild(account, fact)
    if payout is None or payout.method != "routable" or _is_overtaken(payout, fact):
        return
    if payout.reference and payout.reference != fact.reference:
        message = f"Payout {payout.id} is {payout.reference} at Routable, which also has {fact.reference} for it."
        if not (fact.state == "canceled" and mend(account, str(fact.reference), _FAILED)):
            flag(account, _FAILED, None, message, about=fact.reference)
        return
    told = {"state": fact.state, "reference": fact.reference, "failure": fact.reason}
    after = store_payout(account, replace(payout, checked_at=fact.asked_at or payout.checked_at, **told))
    if after.state != payout.state:
        announce_change(account, after)
    _watch_failure(account, payout, after)
    _watch_cover(account, payout, after, fact)
    for doubt in filter(None, (fact.doubt, _difference(payout, fact))):
        message = f"{named(payout)} is in doubt. {doubt}"
        flag(account, _FAILED, None, message, about=f"{payout.id} in doubt", version=doubt)


def subjects(fact: PayoutSeen) -> list[str]:
    """Return the `about` of each review item that this fact can close or raise again."""
    return [*filter(None, (fact.payout, fact.reference)), f"{fact.payout} revived", f"{fact.payout} uncovered"]


def _is_overtaken(payout: Payout, fact: PayoutSeen) -> bool:
    if not fact.reference:
        return bool(payout.reference or (payout.sent_at and fact.asked_at and fact.asked_at < payout.sent_at))
    return bool(payout.reference and payout.checked_at and fact.asked_at and fact.asked_at < payout.checked_at)


def _rebuild(account: LoadedAccount, fact: PayoutSeen) -> Payout | None:
    """Rebuild a payout that a restore has lost. The money is gone, so the earnings may fall below zero."""
    owner = account.state
    what = f"Routable has the payable {fact.reference} to the vendor {fact.payee}, for the unknown payout {fact.payout}"
    if owner.id == SERVICE or owner.payee != fact.payee or not fact.amount:
        if fact.state != "canceled":
            advice = "If it is this ledger's, onboard its creator again and reconcile with Routable from before it."
            if not fact.is_ours:  # Its vendor has no mark either, so onboarding again would make another.
                advice = "If it is this ledger's, record it as a manual payout before its creator is paid again."
            flag(account, _FAILED, None, f"{what}. It fits no account. {advice}", about=fact.reference)
        return None
    payout = Payout(
        id=fact.payout,
        account=owner.id,
        method="routable",
        amount=fact.amount,
        state="canceled" if fact.state == "canceled" else "pending",
        payee=fact.payee,
        actor=TILLBOOK,
        created_at=fact.created_at or account.context.now,
    )
    if payout.taken:
        errands.start(account, "routable", payout.id)
        announce_change(account, payout, "The ledger lacked it, and has booked it from Routable's record.")
        if not fact.is_ours:
            message = f"{what}. It names no ledger, and was taken from the earnings of {owner.id!r}."
            flag(account, _FAILED, None, message, about=f"{payout.id} in doubt")
    return store_payout(account, payout)


def _watch_failure(account: LoadedAccount, before: Payout, after: Payout) -> None:
    """Raise or close the items about a failure. Its text has its time, so a second failure raises the item again."""
    if after.state != "stalled":
        mend(account, after.id, _FAILED)
    elif before.state != "stalled" or (after.failure or "") not in (before.failure or ""):
        message = f"{named(after)} has failed. Its earnings stay held until it is restarted or canceled at Routable."
        flag_again(account, _FAILED, after.id, message)
    if after.state == "canceled":
        mend(account, f"{after.id} revived", _FAILED)
    elif before.state == "canceled":
        message = f"{named(after)} was canceled, yet Routable has it as {after.state}. Its earnings are taken again."
        flag_again(account, _FAILED, f"{after.id} revived", message)


def _watch_cover(account: LoadedAccount, before: Payout, after: Payout, fact: PayoutSeen) -> None:
    about = f"{after.id} uncovered"
    if not fact.can_be_canceled or (left := available_earnings(account)) >= 0:
        mend(account, about, _FAILED)
        return
    account.put(replace(after, failure=" ".join(filter(None, (after.failure, _UNCOVERED)))))
    if _UNCOVERED not in (before.failure or ""):
        message = (
            f"{named(after)} is {format_usd(-left)} more than the earnings now cover. "
            f"It has not left Routable yet: have {after.reference} canceled there to keep the money."
        )
        flag_again(account, _FAILED, about, message)


def _difference(payout: Payout, fact: PayoutSeen) -> str | None:
    amount, payee = fact.amount or payout.amount, fact.payee or payout.payee
    if fact.state == "canceled" or (amount, payee) == (payout.amount, payout.payee):
        return None
    return (
        f"It is for the vendor {payout.payee}, but {fact.reference} at Routable pays {format_usd(amount)} to {payee}."
    )
