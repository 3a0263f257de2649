"""`tillbook trial-balance`"""

import typer

from tillbook.cli.output import print_facts, print_json, print_table
from tillbook.cli.shell import Shell, Verbs
from tillbook.core.journal.records import House
from tillbook.money.amounts import format_usd
from tillbook.statements import accounting

app = Verbs()

_MEANINGS = {
    accounting.UNSPENT: "customers' credit",
    accounting.DEBT: "owed by customers",
    accounting.PROVIDER_COST: "what calls cost",
    accounting.SHARES: "what creators earned",
    accounting.CREATORS: "owed to creators",
    House.REVENUE: "earned from calls and plans",
    House.PROMOTIONS: "credit given away",
    House.FEES: "paid on top of top-ups",
    House.EARNINGS: "earnings turned into credit",
    House.ADJUSTMENTS: "balances corrected by hand",
    House.EXPIRED: "credit that lapsed",
    House.WRITE_OFFS: "debt written off",
    House.LOSSES: "overruns absorbed",
    House.VARIANCE: "providers' bills less our costs",
    House.PROVIDERS: "owed or paid to providers",
    House.OPENING: "imported balances",
    House.PREPAID_PLANS: "paid for months to come",
    House.PLAN_DIFFERENCE: "discount on unspent plan credit",
    House.TAX: "tax collected",
}


@app.verb()
def trial_balance(shell: Shell) -> None:
    """Show every account of the books, with revenue, cost and margin. Exits with 1 if they do not balance."""
    books = shell.ledger.trial_balance()
    if shell.as_json:
        print_json(books)
    else:
        rows = [(name, max(0, -amount), max(0, amount)) for name, amount in books.accounts.items()]
        print_table(
            [*rows, ("Total", sum(row[1] for row in rows), sum(row[2] for row in rows))],
            {
                "Account": lambda row: row[0],
                ">Debit": lambda row: format_usd(row[1]) if row[1] else None,
                ">Credit": lambda row: format_usd(row[2]) if row[2] else None,
                "Meaning": lambda row: "taken less sent" if ":" in row[0] else _MEANINGS.get(row[0]),
            },
        )
        print()
        names = books.__struct_fields__[1:]
        print_facts({name.replace("_", " ").capitalize(): format_usd(getattr(books, name)) for name in names})
    if sum(books.accounts.values()):
        typer.echo("The books do not balance; run `tillbook audit`.", err=True)
        raise typer.Exit(1)
