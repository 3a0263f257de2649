"""Commands that only read: balance, holds, explain and audit."""

from typing import Annotated

import typer

from tillbook.cli.common import AccountId, Json, open_ledger
from tillbook.cli.output import (
    print_facts,
    print_json,
    print_lines,
    print_list,
    print_result,
    print_table,
    usd_or_unlimited,
    verdict,
    when,
)
from tillbook.cli.progress import progress_bar
from tillbook.core.calls.arguments import labels_of
from tillbook.core.calls.records.calls import Charge
from tillbook.money.amounts import format_usd
from tillbook.money.currencies import format_local
from tillbook.pricing.payees import paid_for

app = typer.Typer()

_UNTIL_REPAID = "(new calls are refused until purchased credit repays it)"


@app.command()
def balance(context: typer.Context, account: AccountId, as_json: Json = False) -> None:
    """Show what an account has, and the grants that make it up."""
    with open_ledger(context, as_json) as ledger:
        now = ledger.balance(account)
        if as_json:
            print_json(now)
            return
        print_facts(
            {
                "Account": f"{account} (paused)" if now.paused else account,
                "Balance": format_usd(now.balance)
                + (f" ({format_local(now.local_balance or 0, now.currency)})" if now.currency else ""),
                "Recovery debt": f"{format_usd(now.recovery_debt)} {_UNTIL_REPAID}" if now.recovery_debt else None,
                "Credit limit": usd_or_unlimited(now.credit_limit) if now.credit_limit else None,
                "Held": format_usd(now.held),
                "Available": usd_or_unlimited(now.available),
            }
        )
        if grants := ledger.grants(account):
            print()
            print_table(
                grants,
                {
                    "Grant": lambda grant: grant.kind,
                    ">Left": lambda grant: format_usd(grant.remaining),
                    ">Of": lambda grant: format_usd(grant.amount),
                    "Expires": lambda grant: when(grant.expires_at) if grant.expires_at else "never",
                },
            )


@app.command()
def holds(context: typer.Context, account: AccountId, as_json: Json = False) -> None:
    """List an account's open holds."""
    with open_ledger(context, as_json) as ledger:
        print_list(
            ledger.holds(account),
            as_json,
            {
                "Hold": lambda hold: hold.id,
                ">Amount": lambda hold: format_usd(hold.amount),
                "Model": lambda hold: hold.model,
                "User": lambda hold: hold.user,
                "Expires": lambda hold: when(hold.expires_at),
            },
            f"{account} has no open holds.",
        )


@app.command()
def explain(
    context: typer.Context,
    charge_id: Annotated[str, typer.Argument(help="A charge's id, or its hold's.")],
    as_json: Json = False,
) -> None:
    """Show why a call was billed what it was."""
    with open_ledger(context, as_json) as ledger:
        charge = ledger.get_charge(charge_id)
    if as_json:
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
    """Such a charge's line counts micro-dollars, so nothing else shows its tokens."""
    if charge.usage is None or charge.reported_cost is None:
        return None
    return f"{charge.usage.input_tokens:,} in, {charge.usage.output_tokens:,} out"


@app.command()
def audit(context: typer.Context, as_json: Json = False) -> None:
    """Check every counter against the journal. Exits with 1 if anything is wrong."""
    with open_ledger(context, as_json) as ledger, progress_bar("Auditing") as progress:
        result = ledger.audit(progress=progress)
    print_result(result, as_json, verdict(result))
    if not result.ok:
        raise typer.Exit(1)
