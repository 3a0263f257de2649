"""Apps and models that have an owner, and which of them a new call pays."""

from collections.abc import Iterable, Mapping
from typing import Any

from tillbook.core.calls.arguments import LabelledCommand
from tillbook.creators.records import LISTINGS, Listing
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import NotFound
from tillbook.pricing.payees import Payee


def check_app(listings: Mapping[str, Listing], app: str | None) -> None:
    if app and (app not in listings or listings[app].kind != "app"):
        raise NotFound(f"There is no app {app!r}; list it first.")


def payees_of(account: LoadedAccount, command: LabelledCommand[Any]) -> tuple[Payee, ...] | None:
    """Return the owners whom a new call pays. A call on the customer's own key is billed nothing, so it pays no one."""
    context = account.context
    if not (command.app or context.has_listed_models or context[LISTINGS].records):
        return None
    models = command.models(context.prices)
    payees = find_payees(context.listings_among(command.app, models), command.app, models)
    return None if command.byok else payees


def find_payees(listings: Mapping[str, Listing], app: str | None, models: Iterable[str]) -> tuple[Payee, ...] | None:
    check_app(listings, app)
    found = [listings[app]] if app else []
    found += [listings[name] for name in dict.fromkeys(models) if name in listings and listings[name].kind == "model"]
    return tuple(listing.as_payee() for listing in found if listing.active) or None
