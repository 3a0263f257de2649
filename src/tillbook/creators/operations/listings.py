"""Giving an app or a model an owner."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from msgspec import Meta, field
from msgspec.structs import replace

from tillbook.core.earnings.records import FormerTerms, listing_subject
from tillbook.creators.queries import CreatorQueries
from tillbook.creators.records import LISTINGS, Listing
from tillbook.engine import READERS, Command, CommandById, LoadedAccount, Needs, Page, Paged, Services, Spec
from tillbook.errors import InvalidRequest, NotFound, UnknownModel
from tillbook.fields import Name
from tillbook.pricing.payees import CreatorMarkup, Share

DEFAULT_SHARE = 7000


class SetListing(Command[Listing], kw_only=True, tag="set_listing"):
    """Make an account the owner of an app or a model, which then earns from new calls."""

    account: Name = field(name="owner")
    id: Name
    kind: Annotated[Literal["app", "model"], Meta(description='"app" or "model"')] = "app"
    markup_bps: CreatorMarkup = 0
    share_bps: Share = DEFAULT_SHARE
    hosted: bool = False

    spec = Spec("PUT /v1/listings/{id}", positional=("id",))

    def __post_init__(self) -> None:
        if self.hosted and self.kind != "model":
            raise InvalidRequest('Only a listing with kind="model" can be hosted.', field="hosted")

    def priced_needs(self, account: LoadedAccount) -> Needs:
        with suppress(UnknownModel):
            yield LISTINGS.by_key(self._listed_id(account))

    def apply(self, account: LoadedAccount) -> Listing:
        """Store the listing. Calls that are already held keep their terms."""
        id = self._listed_id(account)
        if (before := account.context[LISTINGS].get(id)) and before.kind != self.kind:
            raise InvalidRequest(f"{id!r} is listed with kind={before.kind!r}; choose another id.", field="id")
        terms: dict[str, Any] = {"markup_bps": self.markup_bps, "share_bps": self.share_bps}
        listing = Listing(id=id, kind=self.kind, owner=self.account, hosted=self.hosted, **terms)
        return _change(account, before, listing)

    def _listed_id(self, account: LoadedAccount) -> str:
        return account.context.prices.models.named(self.id).name if self.kind == "model" else self.id


class EndListing(CommandById[Listing], kw_only=True, tag="end_listing"):
    """End a listing, so that new calls of its app or model carry no markup and earn nothing."""

    id: Name

    spec = Spec("DELETE /v1/listings/{id}", positional=("id",))

    def needs(self, account: LoadedAccount) -> Needs:
        yield LISTINGS.by_key(self.id)

    def apply(self, account: LoadedAccount) -> Listing:
        listing = account.context[LISTINGS].get(self.id)
        if listing is None or listing.owner != self.account:
            raise LISTINGS.missing(self.id)
        return _change(account, listing, replace(listing, active=False))

    async def find_account(self, services: Services) -> str:
        """Find the owner. A model is listed in the catalog's spelling, but may be named in any other."""
        with suppress(NotFound):
            return (await services.queries.listing(self.id)).owner
        with suppress(InvalidRequest, UnknownModel):
            self.id = (await services.prices()).models.named(self.id).name
        return (await services.queries.listing(self.id)).owner


class ListListings(Paged[Page[Listing]], kw_only=True, tag="listings"):
    """List all apps and models that have an owner, by id."""

    spec = Spec("GET /v1/listings", roles=READERS)

    async def perform(self, services: Services) -> Page[Listing]:
        return self.page(await CreatorQueries(services.database).listings(self.cursor, self.limit))


def _change(account: LoadedAccount, before: Listing | None, listing: Listing) -> Listing:
    if listing != before:
        context, subject = account.context, listing_subject(listing.id)
        payee = before.as_payee() if before and before.active else None
        account.put(FormerTerms(id=context.new_id("trm"), subject=subject, ended_at=context.now, payee=payee))
    return account.put(listing)
