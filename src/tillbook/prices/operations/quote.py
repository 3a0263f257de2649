"""Quoting a call without storing it."""

from contextlib import suppress
from datetime import UTC
from typing import Any

from tillbook.config.pricing import section_of
from tillbook.core.accounts.catching_up import current_account
from tillbook.core.calls.arguments import models_used
from tillbook.core.calls.rules.billing import spend_key
from tillbook.core.earnings.rules.payees import find_payees
from tillbook.db.lanes import for_calls
from tillbook.engine import TOKENS, Read, Services, Spec
from tillbook.errors import NotFound
from tillbook.fields import Moment, Name
from tillbook.prices.jobs.start import under_file
from tillbook.pricing.price import Price, Used, price
from tillbook.pricing.terms import discount_for, discounted, markup_for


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
        own = (await current_account(services, self.account)).markups_in_force if self.account else None
        model, at = next(iter(models), None), self.at or services.now()
        quote = price(prices, markup_for(prices, own, model), self.used, at, payees=payees)
        spent = await services.queries.spend(*key) if (key := spend_key(prices, model, at)) else 0
        return discounted(quote, discount_for(prices, model, spent))
