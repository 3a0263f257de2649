"""`tillbook rate-limit …`"""

from typing import Annotated

import typer

from tillbook.cli.output import Columns
from tillbook.cli.shell import Shell, Verbs
from tillbook.core.rate_limits.records import Per, RateLimit
from tillbook.core.rate_limits.words import allowance, calls_of

app = Verbs("rate-limit", "Limit requests and tokens a minute, and concurrent calls.")

LimitId = Annotated[str, typer.Argument(help="A name for the limit, unique within its account.")]
Owner = Annotated[str | None, typer.Option(help="Without one, the limit is each account's default.")]
Figure = Annotated[int | None, typer.Option(metavar="N")]


@app.verb("set")
def set_rate_limit(
    shell: Shell,
    id: LimitId,
    account: Owner = None,
    per: Annotated[Per | None, typer.Option(case_sensitive=False, help="Give each its own limit.")] = None,
    user: Annotated[str | None, typer.Option(help="Limit only this user's calls.")] = None,
    key: Annotated[str | None, typer.Option(help="Limit only the calls of the key with this id.")] = None,
    model: Annotated[str | None, typer.Option(help="Limit only this model's calls, or those of provider/*.")] = None,
    requests_per_minute: Figure = None,
    tokens_per_minute: Figure = None,
    concurrent: Figure = None,
) -> None:
    """Create or replace a rate limit."""
    limit = shell.open(store_prices=bool(model)).set_rate_limit(
        id,
        account=account,
        per=per,
        user=user,
        key=key,
        model=model,
        requests_per_minute=requests_per_minute,
        tokens_per_minute=tokens_per_minute,
        concurrent=concurrent,
    )
    _print(shell, limit)


@app.verb("list")
def list_rate_limits(
    shell: Shell, account: Annotated[str | None, typer.Argument(help="Without one, the defaults.")] = None
) -> None:
    """List an account's own rate limits, or the defaults."""
    columns: Columns[RateLimit] = {"Limit": lambda limit: limit.id, "For": calls_of, "Allows": allowance}
    if_none = f"{account} has no rate limits of its own." if account else "There are no default rate limits."
    shell.print_list(shell.ledger.rate_limits(account), columns, if_none)


@app.verb()
def show(shell: Shell, id: LimitId, account: Owner = None) -> None:
    """Show a rate limit."""
    _print(shell, shell.ledger.get_rate_limit(id, account=account))


@app.verb()
def delete(shell: Shell, id: LimitId, account: Owner = None) -> None:
    """Delete a rate limit."""
    shell.print_result(shell.ledger.delete_rate_limit(id, account=account), f"Deleted {id}.")


def _print(shell: Shell, limit: RateLimit) -> None:
    shell.print_result(limit, f"{limit.id} allows {allowance(limit)} for {calls_of(limit)}.")
