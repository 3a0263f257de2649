"""Credit that an operator adds or takes away."""

from msgspec.structs import replace

from tillbook.core.credit.rules.grants import draw, new_grant
from tillbook.core.journal.records import ENTRIES, Entry, EntryKind, House, cash
from tillbook.core.journal.rules import post
from tillbook.db.records import UNNAMED
from tillbook.engine.commands import Adjust, GrantCredit
from tillbook.engine.loaded import LoadedAccount
from tillbook.engine.records import RECEIPTS, Receipt
from tillbook.errors import IdempotencyConflict, InvalidRequest
from tillbook.money.amounts import format_usd
from tillbook.payments.records.payments import MANUAL
from tillbook.payments.rules.payments import conflict, credit, in_dollars, is_credited
from tillbook.reconcile.commands import OpenBalance, Opening


def grant(account: LoadedAccount, command: GrantCredit) -> Entry:
    """Add credit. A payment credits once, whichever account it is presented for."""
    if command.payment_id and is_credited(account, command.payment_id):
        payment = account.find_payment(command.payment_id)
        if payment is None or payment.amount != command.amount:
            raise conflict(command.payment_id)
        return replace(account[ENTRIES][payment.grant], replayed=True)
    if command.expires_at and command.expires_at <= account.moment:
        raise InvalidRequest("expires_at must be in the future.", field="expires_at")
    terms = {"expires_at": command.expires_at, "draw_order": command.draw_order}
    if command.payment_id:
        return credit(account, command.payment_id, MANUAL, in_dollars(command.amount), command.reason, command, **terms)
    new_grant(account, command.amount, command.kind, **terms)
    return post(
        account,
        EntryKind.GRANT,
        cash(MANUAL) if command.kind == "purchased" else House.PROMOTIONS,
        reason=command.reason,
        actor=command.actor,
        idempotency_key=command.idempotency_key,
    )


def adjust(account: LoadedAccount, command: Adjust) -> Entry:
    """Added credit is promotional, so it never becomes cash. Credit taken away may leave a debt."""
    if command.amount > 0:
        new_grant(account, command.amount)
    else:
        draw(account, -command.amount, account.moment)
    return post(
        account,
        EntryKind.ADJUSTMENT,
        House.ADJUSTMENTS,
        reason=command.reason,
        actor=command.actor,
        idempotency_key=command.idempotency_key,
    )


def open_balance(account: LoadedAccount, command: OpenBalance) -> Opening:
    """It creates the account if need be."""
    terms = {"account": command.account, "amount": command.amount, "kind": command.kind}
    opening = Opening(**terms, expires_at=command.expires_at, is_new_account=not account.exists)  # type: ignore[arg-type]
    if receipt := account.context[RECEIPTS].get(command.receipt):
        if receipt.digest != command.amount:
            was = f"{command.account!r} was opened with {format_usd(receipt.digest)} of that credit"
            raise IdempotencyConflict(f"{was}; adjust the account to change it.")
        return replace(opening, replayed=True)
    if command.expires_at and command.expires_at <= account.moment:
        raise InvalidRequest("expires_at must be in the future.", field="expires_at")
    if command.dry_run:
        return opening
    account.exists = True
    account.put(Receipt(*command.receipt, digest=command.amount, target=""))
    if command.amount > 0:
        new_grant(account, command.amount, command.kind, expires_at=command.expires_at)
    else:
        draw(account, -command.amount, account.moment)
    if command.amount:
        kind = EntryKind.GRANT if command.amount > 0 else EntryKind.ADJUSTMENT
        post(account, kind, House.OPENING, reason="opening balance", actor=command.actor or UNNAMED)
    return opening
