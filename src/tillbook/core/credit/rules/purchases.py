"""Money that has arrived. A payment credits once, whoever reports it and for whichever account."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from tillbook.core.credit.rules.grants import new_grant
from tillbook.core.journal.records import Entry, EntryKind, House, cash
from tillbook.core.journal.rules import post, transfer
from tillbook.db.records import TILLBOOK
from tillbook.db.table import Needs
from tillbook.engine.command import Command
from tillbook.engine.loaded import LoadedAccount
from tillbook.engine.records import RECEIPTS, Receipt
from tillbook.errors import IdempotencyConflict
from tillbook.invoices.records import TaxedPart
from tillbook.invoices.rules.settling import take_payment, taxed_parts
from tillbook.money.currencies import PAR, USD, nearest_local, to_usd
from tillbook.payments.records.payments import BANK, PAYMENT_BY_ID, Payment, Priced

CENT = to_usd(1, USD, PAR)


def payment_key(payment_id: str) -> tuple[str, str, str]:
    return "", "payment", payment_id


def is_credited(account: LoadedAccount, payment_id: str) -> bool:
    return payment_key(payment_id) in account.context[RECEIPTS]


def claim(account: LoadedAccount, payment_id: str) -> None:
    """Reserve a payment's id for this account.

    If two accounts claim one id at once, the database lets only one commit.
    """
    account.put(Receipt(*payment_key(payment_id), digest=0, target=account.id))


def conflict(payment_id: str) -> IdempotencyConflict:
    return IdempotencyConflict(
        f"Payment {payment_id!r} was credited with another amount, for another plan or to another account."
    )


def in_dollars(amount: int) -> Priced:
    return Priced(amount=amount, currency=USD, rate=PAR, local_amount=max(1, amount // CENT))


def credit(
    account: LoadedAccount,
    /,
    id: str,
    rail: str,
    price: Priced,
    reason: str,
    cause: Command[Any] | None = None,
    *,
    actor: str | None = TILLBOOK,
    invoice: str | None = None,
    taxed: Sequence[TaxedPart] = (),
    **grant_terms: object,
) -> Entry:
    """Book a payment. The principal becomes credit, and the fee goes to the house.

    A payment that names no `invoice` settles the oldest open ones. A bank transfer is the sum that the customer was
    asked for, so it includes their tax. The tax of the `taxed` parts comes out of the price, and is the fee.
    """
    claim(account, id)
    if rail == BANK and not invoice:
        taxed = taxed_parts(account, price.amount)
    month, untaxed = invoice or (taxed[0].month if taxed else None), 0
    if tax := sum(part.tax for part in taxed):
        local = min(price.local_amount, nearest_local(price.amount - tax, price.currency, price.rate))
        price = replace(
            price, amount=price.amount - tax, fee=tax, local_amount=local, local_fee=price.local_amount - local
        )
        untaxed = price.amount - sum(part.net for part in taxed)
    new_grant(account, price.amount, "purchased", **grant_terms)
    entry = post(
        account,
        EntryKind.GRANT,
        cash(rail),
        paid=(price, price.local_amount),
        payment_id=id,
        reason=reason,
        actor=cause.actor if cause else actor,
        idempotency_key=cause.idempotency_key if cause else None,
    )
    assert entry.amount == price.amount
    transfer(account, cash(rail), House.TAX if month else House.FEES, price.fee, id)
    store_payment(account, entry, rail, price, invoice=month, untaxed=untaxed)
    if not invoice:
        take_payment(account, entry, price.amount, taxed)
    return entry


def store_payment(account: LoadedAccount, entry: Entry, rail: str, price: Priced, **details: Any) -> Payment:
    """Store the payment that an entry has just booked."""
    assert entry.payment_id
    details |= {"grant": entry.sequence, "entry_id": entry.id, "created_at": entry.booked_at}
    return account.put(Payment(id=entry.payment_id, account=entry.account, rail=rail, **price.terms(), **details))


def of_payment(account: str, payment_id: str) -> Needs:
    yield RECEIPTS.by_key(*payment_key(payment_id))
    yield PAYMENT_BY_ID(account, payment_id)
