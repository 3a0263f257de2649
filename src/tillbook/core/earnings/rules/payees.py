"""Apps and models that have an owner, and which of them a new call pays."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from tillbook.core.earnings.records import FormerTerms, of_listing
from tillbook.creators.commands import EndListing, SetListing
from tillbook.creators.records import LISTINGS, Listing
from tillbook.engine.commands import ChargeNow, LabelledCommand, RecordUsage, Reserve
from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import InvalidRequest, NotFound, TillbookError
from tillbook.leases.commands import OpenLease
from tillbook.pricing.book import PriceBook
from tillbook.pricing.payees import Payee
from tillbook.pricing.price import Used, model_of


def set_listing(account: LoadedAccount, command: SetListing) -> Listing:
    """Calls that are held already keep their terms."""
    id = listing_id(account.context.prices, command)
    if (before := account.context[LISTINGS].get(id)) and before.kind != command.kind:
        raise InvalidRequest(f"{id!r} is listed with kind={before.kind!r}; choose another id.", field="id")
    terms = {"markup_bps": command.markup_bps, "share_bps": command.share_bps}
    listing = Listing(id=id, kind=command.kind, owner=command.account, hosted=command.hosted, **terms)  # type: ignore[arg-type]
    return _change(account, before, listing)


def end_listing(account: LoadedAccount, command: EndListing) -> Listing:
    listing = account.context[LISTINGS].get(command.id)
    if listing is None or listing.owner != command.account:
        raise LISTINGS.missing(command.id)
    return _change(account, listing, replace(listing, active=False))


def _change(account: LoadedAccount, before: Listing | None, listing: Listing) -> Listing:
    if listing != before:
        context, payee = account.context, before.as_payee() if before and before.active else None
        account.put(
            FormerTerms(id=context.new_id("trm"), subject=of_listing(listing.id), ended_at=context.now, payee=payee)
        )
    return account.put(listing)


def listing_id(prices: PriceBook, command: SetListing) -> str:
    return prices.models.named(command.id).name if command.kind == "model" else command.id


def check_app(listings: Mapping[str, Listing], app: str | None) -> None:
    if app and (app not in listings or listings[app].kind != "app"):
        raise NotFound(f"There is no app {app!r}; list it first.")


def payees_of(account: LoadedAccount, command: LabelledCommand[Any]) -> tuple[Payee, ...] | None:
    """A call on the customer's own key is billed nothing, so it pays no one."""
    context = account.context
    if not (command.app or context.has_listed_models or context[LISTINGS].records):
        return None
    models = models_of(context.prices, command)
    payees = find_payees(context.listings_among(command.app, models), command.app, models)
    return None if command.byok else payees


def find_payees(listings: Mapping[str, Listing], app: str | None, models: Iterable[str]) -> tuple[Payee, ...] | None:
    check_app(listings, app)
    found = [listings[app]] if app else []
    found += [listings[name] for name in dict.fromkeys(models) if name in listings and listings[name].kind == "model"]
    return tuple(listing.as_payee() for listing in found if listing.active) or None


def models_of(prices: PriceBook, command: LabelledCommand[Any]) -> list[str]:
    """In the catalog's spelling. A model that is not known is for the command's own rule to refuse."""
    if isinstance(command, ChargeNow | RecordUsage):
        return models_used(prices, command.used)
    assert isinstance(command, Reserve | OpenLease)
    with suppress(TillbookError):
        return [prices.models.named(name).name for name in command.model]
    return []


def models_used(prices: PriceBook, used: Used) -> list[str]:
    with suppress(TillbookError):
        if model := model_of(prices, used):
            return [model]
    return []
