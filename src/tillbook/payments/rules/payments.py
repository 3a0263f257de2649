"""Money that has arrived. A payment credits once, whoever reports it and for whichever account."""

from typing import Any

from msgspec.structs import replace

from tillbook.core.credit.records import GRANTS
from tillbook.core.credit.rules.grants import new_grant
from tillbook.core.journal.records import Entry, EntryKind, House, cash
from tillbook.core.journal.rules import post, transfer
from tillbook.db.records import TILLBOOK, UNNAMED
from tillbook.engine.commands import Command
from tillbook.engine.loaded import LoadedAccount
from tillbook.engine.records import RECEIPTS, Receipt
from tillbook.errors import IdempotencyConflict, InvalidRequest
from tillbook.money.amounts import format_usd
from tillbook.money.currencies import NATIONAL, PAR, USD, format_local, to_usd
from tillbook.payments.commands import RecordPayment, RefundPayment
from tillbook.payments.records.payments import PAYMENTS, Offer, Payment, PaymentRefund, Priced
from tillbook.payments.rules import errands, references
from tillbook.payments.rules.clawbacks import claw_back
from tillbook.payments.rules.offers import quote

_CENT = to_usd(1, USD, PAR)


def payment_key(payment_id: str) -> tuple[str, str, str]:
    return "", "payment", payment_id


def is_credited(account: LoadedAccount, payment_id: str) -> bool:
    return payment_key(payment_id) in account.context[RECEIPTS]


def claim(account: LoadedAccount, payment_id: str) -> None:
    """Of two accounts that claim one id at once, the database lets one commit."""
    account.put(Receipt(*payment_key(payment_id), digest=0, target=account.id))


def conflict(payment_id: str) -> IdempotencyConflict:
    return IdempotencyConflict(f"Payment {payment_id!r} was credited with another amount or to another account.")


def in_dollars(amount: int) -> Priced:
    return Priced(amount=amount, currency=USD, rate=PAR, local_amount=max(1, amount // _CENT))


def credit(
    account: LoadedAccount,
    id: str,
    rail: str,
    price: Priced,
    reason: str,
    cause: Command[Any] | None,
    **grant_terms: object,
) -> Entry:
    """Only the principal becomes credit."""
    claim(account, id)
    new_grant(account, price.amount, "purchased", **grant_terms)
    entry = post(
        account,
        EntryKind.GRANT,
        cash(rail),
        paid=(price, price.local_amount),
        payment_id=id,
        reason=reason,
        actor=cause.actor if cause else TILLBOOK,
        idempotency_key=cause.idempotency_key if cause else None,
    )
    transfer(account, cash(rail), House.FEES, price.fee, id)
    where = {"account": entry.account, "grant": entry.sequence, "entry_id": entry.id, "created_at": entry.booked_at}
    account.put(Payment(id=id, rail=rail, **where, **price.terms()))  # type: ignore[arg-type]
    return entry


def record_payment(account: LoadedAccount, command: RecordPayment) -> Payment:
    if is_credited(account, command.payment_id):
        known = account.find_payment(command.payment_id)
        if known is None or command.currency not in (None, known.currency):
            raise conflict(command.payment_id)
        if command.amount != known.amount and command.local_amount not in (known.local_amount, known.local_total):
            raise conflict(command.payment_id)
        return replace(known, replayed=True)
    offer = Offer(decimals=NATIONAL | {"USDC": 6})
    price = quote(account, offer, command.currency, command.amount, command.local_amount)
    cause = replace(command, actor=command.actor or UNNAMED)
    return account[PAYMENTS][
        credit(account, command.payment_id, command.rail, price, f"paid by {command.rail}", cause).sequence
    ]


def refund_payment(account: LoadedAccount, command: RefundPayment) -> Payment:
    """The credit is taken before the rail is asked, so it cannot be spent meanwhile. It returns if the rail refuses."""
    payment, state = account.payment(command.payment_id), account.state
    if earlier := next((r for r in payment.refunds if command.reference and r.id == command.reference), None):
        if command.amount not in (None, earlier.amount):
            raise IdempotencyConflict(f"The refund {command.reference!r} was recorded with another amount.")
        return replace(payment, replayed=True)
    keyed = None if command.reference else references.keyed_refund_id(command)
    # The key has no receipt, so a restore has lost it, and this refund was booked from the rail.
    if earlier := next((r for r in payment.refunds if r.own_id and references.stem_of(r.own_id) == keyed), None):
        if command.amount not in (None, earlier.amount):
            raise IdempotencyConflict(f"The key {command.idempotency_key!r} was used for a refund of another amount.")
        return replace(payment, replayed=True)
    if payment.is_provisional and not command.reference:
        raise InvalidRequest(f"{payment.rail} has yet to confirm this payment by webhook; refund it there, or wait.")
    unclaimed = min(account[GRANTS][payment.grant].remaining, payment.amount - payment.clawed_back)
    unused = max(0, min(unclaimed, state.balance - state.held))
    local_amount = references.local_amount_for(payment, command.amount or unused)
    amount = command.amount or payment.amount * local_amount // payment.local_amount
    if amount > unused or not local_amount:
        least = format_local(payment.local_step, payment.currency)
        raise InvalidRequest(
            f"{format_usd(unused)} of payment {payment.id} is neither used nor held, and a refund is at least {least}.",
            field="amount",
        )
    if command.amount and payment.currency == USD and amount % _CENT and amount != payment.amount:
        raise InvalidRequest(f"{format_usd(amount)} is not a whole number of cents.", field="amount")
    refund = PaymentRefund(
        id=command.reference,
        own_id=references.with_credit(keyed or account.context.new_id("ref"), payment, local_amount, amount),
        amount=amount,
        local_amount=local_amount,
        state="succeeded" if command.reference else "requested",
    )
    if not command.reference:
        errands.start(account, payment.rail, str(refund.own_id), grant=payment.grant)
    return claw_back(account, replace(payment, refunds=(*payment.refunds, refund)), command.reason, command)
