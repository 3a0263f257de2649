"""`tillbook topup …` and `tillbook payment …`"""

import re
from typing import Annotated, Any

import typer

from tillbook.cli.common import AccountId, Actor, Key, Reason, ReturnUrl, SomeDollars, local_units, positive_dollars
from tillbook.cli.output import Columns, print_facts, print_table, when
from tillbook.cli.shell import Shell, Verbs
from tillbook.money.amounts import format_usd
from tillbook.money.currencies import DECIMALS, USD, format_local, format_rate
from tillbook.payments.records.payments import Dispute, Payment, PaymentRefund, TopUp

top_ups = Verbs("topup", "Open and follow checkouts.")
payments = Verbs("payment", "Record, show and refund payments.")

Amount = Annotated[str, typer.Argument(help="The credit to buy: in dollars or, with --currency, in that.")]
Currency = Annotated[str | None, typer.Option(help="Of the amount and the payment, such as EUR.")]
TopUpId = Annotated[str, typer.Argument(help="As `tillbook topup list` shows it.")]
PaymentId = Annotated[str, typer.Argument(help="As `tillbook payment list` shows it.")]


@top_ups.verb(has_amount=True)
def create(
    shell: Shell,
    account: AccountId,
    amount: Amount,
    actor: Actor,
    rail: Annotated[str | None, typer.Option(help="Needed if several are set up.")] = None,
    method: Annotated[str | None, typer.Option(help="On Stripe: card or ach.")] = None,
    currency: Currency = None,
    return_url: ReturnUrl = None,
    key: Key = None,
) -> None:
    """Open a checkout, and print where the customer pays."""
    how = _principal(amount, currency)
    how |= {"rail": rail, "method": method and method.lower(), "return_url": return_url}
    shell.print_result(shell.ledger.top_up(account, **how, actor=actor, idempotency_key=key), _print_top_up)


@top_ups.verb()
def check(shell: Shell, id: TopUpId) -> None:
    """Ask the rail how a top-up stands, and credit it if it is paid."""
    shell.print_result(shell.ledger.check_top_up(id), _print_top_up)


@top_ups.verb("list")
def list_top_ups(shell: Shell, account: AccountId) -> None:
    """List an account's checkouts and refills."""
    columns: Columns[TopUp] = {
        "Top-up": lambda top_up: top_up.id,
        "Created": lambda top_up: when(top_up.created_at),
        "Rail": lambda top_up: top_up.rail,
        "Kind": lambda top_up: top_up.kind,
        ">Credit": lambda top_up: format_usd(top_up.amount) if top_up.amount else None,
        "State": lambda top_up: top_up.state,
        "Outcome": lambda top_up: top_up.payment_id or top_up.failure,
    }
    shell.print_list(shell.ledger.top_ups(account), columns, f"{account} has no top-ups.")


@payments.verb(has_amount=True)
def record(
    shell: Shell,
    account: AccountId,
    amount: Amount,
    payment_id: Annotated[str, typer.Option(help="The bank's or the rail's. It credits once.")],
    actor: Actor,
    rail: Annotated[str, typer.Option(help="The one that the money came by.")] = "bank",
    currency: Currency = None,
) -> None:
    """Credit a bank transfer, or a payment that matched no top-up."""
    what = _principal(amount, currency or "USD")
    payment = shell.ledger.record_payment(account, **what, payment_id=payment_id, rail=rail, actor=actor)
    done = f"Already credited on {when(payment.created_at)}:" if payment.replayed else "Credited"
    price = "" if payment.currency == USD else f" for {_paid(payment)}"
    shell.print_result(payment, f"{done} {format_usd(payment.amount)} to {account}{price}.")


@payments.verb(has_amount=True)
def refund(
    shell: Shell,
    payment_id: PaymentId,
    reason: Reason,
    actor: Actor,
    amount: SomeDollars = None,
    reference: Annotated[str | None, typer.Option(help="Of a transfer that you have made yourself.")] = None,
    key: Key = None,
) -> None:
    """Send a payment's unused credit back through its rail. Exits with 1 if the rail turns the refund down."""
    earlier = {refund.own_id for refund in shell.ledger.get_payment(payment_id).refunds}
    payment = shell.ledger.refund_payment(
        payment_id, amount, reason=reason, reference=reference, actor=actor, idempotency_key=key
    )
    made = [refund for refund in payment.refunds if refund.own_id and refund.own_id not in earlier]
    is_new = bool(made) and not payment.replayed
    if not shell.as_json:
        print(_outcome(made[-1], payment) if is_new else "Already asked for. Nothing changed.", end="\n\n")
    shell.print_result(payment, _print_payment)
    if is_new and not made[-1].stands:
        raise typer.Exit(1)


@payments.verb()
def show(shell: Shell, payment_id: PaymentId) -> None:
    """Show a payment, with its refunds and disputes."""
    shell.print_result(shell.ledger.get_payment(payment_id), _print_payment)


@payments.verb("list")
def list_payments(shell: Shell, account: AccountId) -> None:
    """List an account's payments."""
    columns: Columns[Payment] = {
        "Payment": lambda payment: payment.id,
        "Credited": lambda payment: when(payment.created_at),
        "Rail": lambda payment: payment.rail,
        ">Paid": lambda payment: format_local(payment.local_total, payment.currency),
        ">Credit": lambda payment: format_usd(payment.amount),
        ">Clawed back": lambda payment: format_usd(payment.clawed_back) if payment.clawed_back else None,
    }
    shell.print_list(shell.ledger.payments(account), columns, f"{account} has no payments.")


def _principal(typed: str, currency: str | None) -> dict[str, Any]:
    if currency is None or currency.upper() == USD:
        return {"amount": positive_dollars(typed), "currency": currency}
    # A sign would be passed over, and `$25` be taken for 25 euros.
    if not re.fullmatch(r"[0,.]*[1-9][0-9,.]*", typed.strip()):
        raise typer.BadParameter("With --currency, the amount is a bare number above zero, such as 25 or 1,000.50.")
    return {"local_amount": local_units(typed, currency), "currency": currency}


def _outcome(refund: PaymentRefund, payment: Payment) -> str:
    amount = format_local(refund.local_amount, payment.currency)
    if not refund.stands:
        return f"{payment.rail} turned down the refund of {amount}, so the credit is back in the balance."
    if refund.state == "requested":
        return f"The credit is taken, but {payment.rail} has yet to refund {amount}. A server or a worker asks again."
    return f"Refunded {amount}."


def _paid(price: TopUp | Payment) -> str:
    fee = f", including a fee of {format_local(price.local_fee, price.currency)}" if price.local_fee else ""
    rate = "" if price.currency.startswith("USD") else f", at {format_rate(price.rate)} to the dollar"
    return format_local(price.local_total, price.currency) + fee + rate


def _print_top_up(top_up: TopUp) -> None:
    is_card = top_up.kind == "card"
    print_facts(
        {
            "Top-up": top_up.id,
            "State": top_up.state + (f": {top_up.failure}" if top_up.failure else ""),
            **({} if is_card else {"Credit": format_usd(top_up.amount), "Price": _paid(top_up)}),
            "Payment": top_up.payment_id,
            "Save a card at" if is_card else "Pay at": top_up.url if top_up.state == "open" else None,
        }
    )


def _dispute(dispute: Dispute) -> str:
    if dispute.local_amount is None or dispute.currency not in DECIMALS:
        return dispute.state
    return f"{dispute.state}, for {format_local(dispute.local_amount, str(dispute.currency))}"


def _print_payment(payment: Payment) -> None:
    print_facts(
        {
            "Payment": f"{payment.id} ({payment.rail})",
            "Account": payment.account,
            "Paid": _paid(payment),
            "Credit": format_usd(payment.amount),
            "Clawed back": format_usd(payment.clawed_back) if payment.clawed_back else None,
            "Still owed": format_usd(payment.owed) if payment.owed else None,
            **{f"Dispute {dispute.id}": _dispute(dispute) for dispute in payment.disputes},
        }
    )
    if payment.refunds:
        print()
        print_table(
            payment.refunds,
            {
                "Refund": lambda refund: refund.id or refund.own_id,
                ">Amount": lambda refund: format_local(refund.local_amount, payment.currency),
                "State": lambda refund: refund.state,
            },
        )
