"""`tillbook account portal`"""

from typing import Annotated

import typer

from tillbook.cli.common import AccountId, Json, open_ledger
from tillbook.cli.output import print_result

app = typer.Typer()


@app.command()
def portal(
    context: typer.Context,
    account: AccountId,
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The server's address. By default, public_url.")
    ] = None,
    return_url: Annotated[str | None, typer.Option(metavar="URL", help="Where the way back to your app leads.")] = None,
    ttl: Annotated[int, typer.Option(metavar="SECONDS", help="How long the link works.")] = 600,
    as_json: Json = False,
) -> None:
    """Print a link that signs its holder in to an account's portal."""
    with open_ledger(context, as_json) as ledger:
        link = ledger.portal_link(account, base_url=base_url, return_url=return_url, ttl=ttl)
    print_result(link, as_json, link.url)
