"""`tillbook key …` and `tillbook token …`"""

from datetime import datetime
from typing import Annotated, Literal

import typer

from tillbook.access.records.keys import Key
from tillbook.cli.common import AccountId, Json, open_ledger, time_option
from tillbook.cli.output import print_list, print_result, when

keys = typer.Typer(no_args_is_help=True, help="Manage customers' keys.")
tokens = typer.Typer(no_args_is_help=True, help="Manage the tokens of operators and gateways.")

Expiry = Annotated[datetime | None, time_option("When it stops working.")]


@keys.command("create")
def create_key(
    context: typer.Context,
    account: AccountId,
    name: str | None = None,
    user: Annotated[str | None, typer.Option(help="Its calls are this user's.")] = None,
    feature: Annotated[str | None, typer.Option(help="Its calls are this feature's.")] = None,
    app: Annotated[str | None, typer.Option(help="Its calls are this app's, and carry its markup.")] = None,
    model: Annotated[list[str] | None, typer.Option(help="Allow only these; provider/* allows all of one.")] = None,
    expires_at: Expiry = None,
    as_json: Json = False,
) -> None:
    """Make a key for a customer."""
    with open_ledger(context, as_json, store_prices=bool(model)) as ledger:
        key = ledger.create_key(
            account, name=name, user=user, feature=feature, app=app, models=model, expires_at=expires_at
        )
    _print_new(key, as_json)


@tokens.command("create")
def create_token(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="The actor on what it writes.")],
    role: Annotated[Literal["admin", "gateway", "read-only"], typer.Option(case_sensitive=False)],
    expires_at: Expiry = None,
    as_json: Json = False,
) -> None:
    """Make a token for the server."""
    with open_ledger(context, as_json) as ledger:
        _print_new(ledger.create_token(name, role=role, expires_at=expires_at), as_json)


@keys.command("list")
def list_keys(context: typer.Context, account: AccountId, as_json: Json = False) -> None:
    """List an account's keys."""
    with open_ledger(context, as_json) as ledger:
        print_list(
            ledger.keys(account),
            as_json,
            {
                "Key": lambda key: key.id,
                "Name": lambda key: key.name,
                "User": lambda key: key.user,
                "Feature": lambda key: key.feature,
                "App": lambda key: key.app,
                "Models": lambda key: ", ".join(key.models or ["all"]),
                "Ends": _end,
            },
            f"{account} has no keys.",
        )


@tokens.command("list")
def list_tokens(context: typer.Context, as_json: Json = False) -> None:
    """List all tokens."""
    with open_ledger(context, as_json) as ledger:
        print_list(
            ledger.tokens(),
            as_json,
            {"Token": lambda key: key.id, "Name": lambda key: key.name, "Role": lambda key: key.role, "Ends": _end},
            "There are no tokens.",
        )


@keys.command("revoke")
@tokens.command("revoke")
def revoke(
    context: typer.Context, id: Annotated[str, typer.Argument(help="As the list shows it.")], as_json: Json = False
) -> None:
    """Revoke it, in every process within a second."""
    with open_ledger(context, as_json) as ledger:
        print_result(ledger.revoke_key(id), as_json, f"Revoked {id}.")


def _print_new(key: Key, as_json: bool) -> None:
    print_result(key, as_json, f"Created {key.id}. Its secret is shown only this once:\n{key.secret}")


def _end(key: Key) -> str:
    if key.revoked_at:
        return f"revoked {when(key.revoked_at)}"
    return when(key.expires_at) if key.expires_at else "never"
