"""Reading calls, and quoting one."""

from contextlib import suppress
from datetime import UTC
from typing import Any

from tillbook.config.pricing import section_of
from tillbook.core.accounts.catching_up import current_account, current_hold
from tillbook.core.calls.arguments import models_used
from tillbook.core.calls.records.calls import Charge, Hold, hold_id_of
from tillbook.core.earnings.rules.payees import find_payees
from tillbook.db.lanes import for_calls
from tillbook.engine.operation import TOKENS, Spec
from tillbook.engine.reads import Page, Paged, Read
from tillbook.engine.services import Services
from tillbook.errors import NotFound
from tillbook.prices.jobs.start import under_file
from tillbook.pricing.fields import Moment, Name
from tillbook.pricing.models import provider_of
from tillbook.pricing.price import Price, Used, price
from tillbook.pricing.terms import discount_for, discounted, markup_for


class GetHold(Read[Hold], kw_only=True, tag="get_hold"):
    """A hold, until 30 days after it closes."""

    hold_id: Name

    spec = Spec("GET /v1/holds/{hold_id}", roles=TOKENS, positional=("hold_id",))

    @for_calls
    async def perform(self, services: Services) -> Hold:
        return await current_hold(services, self.hold_id)


class GetCharge(Read[Charge], kw_only=True, tag="get_charge"):
    """A call's permanent record, by its own id or its hold's."""

    charge_id: Name

    spec = Spec("GET /v1/charges/{charge_id}", roles=TOKENS, positional=("charge_id",))

    @for_calls
    async def perform(self, services: Services) -> Charge:
        with suppress(NotFound):
            hold = await current_hold(services, hold_id_of(self.charge_id))
            if hold.settling and (waiting := await services.queries.message(hold.settling)).state != "done":
                return waiting.pending_charge()
        return await services.queries.charge(self.charge_id)


class GetPrice(Read[Price], kw_only=True, tag="price"):
    """What a call would be billed, line by line. Nothing is stored."""

    used: Used
    account: Name | None = None
    app: Name | None = None
    at: Moment | None = None
    pricing: dict[str, Any] | None = None
    """A configuration's `[pricing]` section to quote under."""

    spec = Spec("POST /v1/price", roles=TOKENS, generates_method=False)

    def __post_init__(self) -> None:
        self.at = self.at and self.at.astimezone(UTC)

    @for_calls
    async def perform(self, services: Services) -> Price:
        prices = await services.prices()
        if self.pricing is not None:
            prices = await under_file(services.database, prices, section_of(self.pricing).settings())
        models, listings = models_used(prices, self.used), {}
        for id in filter(None, (self.app, *models)):
            with suppress(NotFound):
                listings[id] = await services.queries.listing(id)
        payees = find_payees(listings, self.app, models)
        own = (await services.queries.account(self.account)).markups if self.account else None
        model, at = next(iter(models), None), self.at or services.now()
        quote = price(prices, markup_for(prices, own, model), self.used, at, payees=payees)
        is_tiered = provider_of(model) in prices.tiered_providers
        spent = await services.queries.spend(f"{at:%Y-%m}", provider_of(model)) if is_tiered else 0
        return discounted(quote, discount_for(prices, model, spent))


class ListHolds(Paged[Page[Hold]], kw_only=True, tag="holds"):
    """An account's open holds, oldest first."""

    account: Name

    spec = Spec("GET /v1/accounts/{account}/holds", roles=TOKENS, positional=("account",))

    async def perform(self, services: Services) -> Page[Hold]:
        await current_account(services, self.account)
        return self.page(await services.queries.open_holds(self.account, self.cursor, self.limit))


class ListCharges(Paged[Page[Charge]], kw_only=True, tag="charges"):
    """An account's calls, oldest first."""

    account: Name
    request_id: Name | None = None

    spec = Spec("GET /v1/accounts/{account}/charges", roles=TOKENS, positional=("account",))

    async def perform(self, services: Services) -> Page[Charge]:
        await current_account(services, self.account)
        return self.page(await services.queries.charges(self.account, self.request_id, self.cursor, self.limit))
