"""`tillbook refund`, `holds` and `explain`"""

from typing import Annotated

import typer

from tillbook.cli.common import AccountId, Actor, Key, Reason, SomeDollars
from tillbook.cli.output import Columns, entry_in_words, print_facts, print_json, print_lines, when
from tillbook.cli.shell import Shell, Verbs
from tillbook.core.calls.arguments import labels_of
from tillbook.core.calls.records.calls import Charge, Hold
from tillbook.money.amounts import format_usd
from tillbook.pricing.payees import paid_for

app = Verbs()


@app.verb(has_amount=True)
def refund(
    shell: Shell,
    charge_id: Annotated[str, typer.Argument(help="As the statement shows it.")],
    reason: Reason,
    actor: Actor,
    amount: SomeDollars = None,
    review: Annotated[str | None, typer.Option(help="Refund only while this review item is open.")] = None,
    key: Key = None,
) -> None:
    """Refund a charge, in full or in part."""
    entry = shell.ledger.refund(charge_id, amount, reason=reason, review_id=review, actor=actor, idempotency_key=key)
    shell.print_result(entry, entry_in_words(entry, "Refunded"))


@app.verb()
def holds(shell: Shell, account: AccountId) -> None:
    """List an account's open holds."""
    columns: Columns[Hold] = {
        "Hold": lambda hold: hold.id,
        ">Amount": lambda hold: format_usd(hold.amount),
        "Model": lambda hold: hold.model,
        "User": lambda hold: hold.user,
        "Expires": lambda hold: when(hold.expires_at),
    }
    shell.print_list(shell.ledger.holds(account), columns, f"{account} has no open holds.")


@app.verb()
def explain(shell: Shell, charge_id: Annotated[str, typer.Argument(help="A charge's id, or its hold's.")]) -> None:
    """Show why a call was billed what it was."""
    charge = shell.ledger.get_charge(charge_id)
    if shell.as_json:
        print_json(charge)
        return
    print_facts(
        {
            "Charge": charge.id,
            "Account": charge.account,
            "Occurred": when(charge.occurred_at),
            "Model": charge.model,
            "Service tier": charge.service_tier,
            "Region": charge.region,
            "Tokens": _tokens_beside_a_reported_cost(charge),
            "Provider's id": charge.provider_request_id,
            **{name.replace("_", " ").capitalize(): value for name, value in labels_of(charge).items()},
            "Terms": f"price book {charge.price_book}, markup {charge.markup_bps} bps",
            **{f"{p.kind.capitalize()} markup": f"{p.markup_bps} bps" for p in paid_for(charge.payees, charge.model)},
            "Discount": charge.discount_bps and f"{charge.discount_bps} bps off the cost",
            "Reconciled": charge.reconciled_at and f"by a report of {when(charge.reconciled_at)}",
            "Cost": format_usd(charge.cost) + ("" if charge.reported_cost is None else " (as the provider reported)"),
            "Not priced": "; ".join(charge.unpriced or ()) or None,
            "Amount": format_usd(charge.amount) + (" (estimated)" if charge.estimated else ""),
            "Absorbed": format_usd(charge.absorbed) if charge.absorbed else None,
            "Refunded": format_usd(charge.refunded) if charge.refunded else None,
            "Earned": ", ".join(f"{format_usd(e.amount)} for {e.owner}" for e in charge.earnings or ()) or None,
        }
    )
    if charge.lines:
        print()
        print_lines(charge.lines)


def _tokens_beside_a_reported_cost(charge: Charge) -> str | None:
    """Return the tokens of a charge with a reported cost. Its line counts micro-dollars, so nothing else shows them."""
    if charge.usage is None or charge.reported_cost is None:
        return None
    return f"{charge.usage.input_tokens:,} in, {charge.usage.output_tokens:,} out"
