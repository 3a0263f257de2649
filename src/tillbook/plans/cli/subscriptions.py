"""`tillbook subscription …`"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

import typer

from tillbook.cli.common import AccountId, Actor, Key, ReturnUrl, dollars
from tillbook.cli.output import print_facts, when
from tillbook.cli.shell import Shell, Verbs
from tillbook.money.amounts import format_usd
from tillbook.plans.cli.plans import PlanId, credit_in_words, price_in_words
from tillbook.plans.records.subscriptions import Subscription

app = Verbs("subscription", "Put accounts on plans, and change or end their subscriptions.")

_PAYMENT_HELP = "The id of a payment that you took elsewhere. It counts once."
Seats = Annotated[int | None, typer.Option(help="For a plan that is sold by the seat.")]
Rail = Annotated[str | None, typer.Option(help="The rail that collects the payments, such as stripe.")]
PaymentId = Annotated[str | None, typer.Option(help=_PAYMENT_HELP)]
Paid = Annotated[
    int | None, typer.Option(parser=dollars, metavar="DOLLARS", help="What was paid. It must be what is due.")
]


def _choose_plan(operation: Literal["subscribe", "change_plan"]) -> Callable[..., None]:
    """Make the verb for one of the two operations that choose a plan. They differ only in their answers."""

    def choose(
        shell: Shell,
        account: AccountId,
        plan: PlanId,
        actor: Actor,
        seats: Seats = None,
        payment_id: PaymentId = None,
        amount: Paid = None,
        rail: Rail = None,
        return_url: ReturnUrl = None,
        key: Key = None,
    ) -> None:
        paying = {"payment_id": payment_id, "amount": amount, "rail": rail, "return_url": return_url}
        run = getattr(shell.ledger, operation)
        _show(shell, run(account, plan, seats=seats, **paying, actor=actor, idempotency_key=key))

    return choose


_START = "Put an account on a plan. A paid plan starts with its trial, or once it is paid."
_CHANGE = "Change the plan or the seats. An upgrade applies once it is paid, and a downgrade at the period's end."
app.verb("start", help=_START)(_choose_plan("subscribe"))
app.verb("change", help=_CHANGE)(_choose_plan("change_plan"))


@app.verb()
def show(shell: Shell, account: AccountId) -> None:
    """Show an account's subscription."""
    _show(shell, shell.ledger.subscription(account))


@app.verb()
def quote(shell: Shell, account: AccountId, plan: PlanId, seats: Seats = None) -> None:
    """Show what a change of plan or seats would cost, and when it would apply."""
    offer = shell.ledger.quote_plan(account, plan, seats=seats)
    facts = {
        "Change": offer.kind,
        "Due now": format_usd(offer.amount_due),
        "Credit now": credit_in_words(shell.ledger.get_plan(offer.plan), offer.credit),
        "Applies": "once it is paid" if offer.amount_due else when(offer.applies_at),
        "Then": price_in_words(offer.terms),
    }
    shell.print_result(offer, lambda _: print_facts(facts))


@app.verb()
def renew(
    shell: Shell,
    account: AccountId,
    payment_id: Annotated[str, typer.Option(help=_PAYMENT_HELP)],
    actor: Actor,
    amount: Paid = None,
) -> None:
    """Record the payment for a period that is past due or, if none is, for the next period."""
    _show(shell, shell.ledger.renew(account, payment_id=payment_id, amount=amount, actor=actor))


@app.verb()
def cancel(
    shell: Shell,
    account: AccountId,
    actor: Actor,
    now: Annotated[bool, typer.Option("--now", help="Do not wait for the period's end. No money goes back.")] = False,
    key: Key = None,
) -> None:
    """End a subscription at the end of its period. The account then falls to the default plan."""
    _show(shell, shell.ledger.cancel_subscription(account, now=now, actor=actor, idempotency_key=key))


@app.verb()
def resume(shell: Shell, account: AccountId, actor: Actor) -> None:
    """Take back a cancellation, a downgrade, or a change that has not been paid."""
    _show(shell, shell.ledger.resume_subscription(account, actor=actor))


@app.verb()
def card(
    shell: Shell, account: AccountId, return_url: Annotated[str, typer.Option(help="Where they go afterwards.")]
) -> None:
    """Print the page on which a subscriber gives another card for their plan."""
    page = shell.ledger.change_plan_card(account, return_url=return_url)
    shell.print_result(page, page.url)


def _show(shell: Shell, subscription: Subscription) -> None:
    shell.print_result(subscription, partial(_print, shell))


def _print(shell: Shell, shown: Subscription) -> None:
    if shown.replayed:
        print("Already done. Nothing changed.")
    start, end = shown.period_start, shown.period_end
    facts = {
        "Plan": f"{_with_seats(shown.plan, shown.seats)}, version {shown.version}",
        "State": shown.state.replace("_", " ") + (", canceled from the end of the period" if shown.is_canceled else ""),
        "Price": shown.price and price_in_words(shown),
        "Credit": shown.credit and f"{credit_in_words(shell.ledger.get_plan(shown.plan), shown.total_credit)} a month",
        "Period": start and end and f"{when(start)} to {when(end)}",
        "Next plan": shown.next_plan and _with_seats(shown.next_plan, shown.next_seats or 1),
        "Due": shown.amount_due and format_usd(shown.amount_due),
        "Grace until": shown.grace_until and when(shown.grace_until),
        "Prepaid": shown.prepaid and format_usd(shown.prepaid),
        "Rail": shown.rail,
        "Pay at": shown.url,
    }
    print_facts({name: value for name, value in facts.items() if value})


def _with_seats(plan: str, seats: int) -> str:
    return f"{plan} with {seats:,} seats" if seats > 1 else plan
