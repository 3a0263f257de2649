"""A person's changes to the prices in force: single settings, or a whole file."""

from fractions import Fraction
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from tillbook.config.pricing import TokenLimit, missing_prices, section_of
from tillbook.db.records import UNNAMED, digest
from tillbook.engine.operation import Spec
from tillbook.engine.price_books import Cause
from tillbook.engine.reads import Task
from tillbook.engine.services import Services
from tillbook.errors import InvalidRequest
from tillbook.fields import Amount, Name
from tillbook.money.amounts import DOLLAR
from tillbook.prices.jobs.decisions import PriceDecisions
from tillbook.prices.records.files import PricingFile
from tillbook.prices.records.results import PriceUpdate
from tillbook.prices.rules.edits import Setting
from tillbook.pricing.cards import PRICE_KEYS, Rate, RateCard, Schedule
from tillbook.pricing.models import StatedLimits
from tillbook.pricing.terms import EVERY_MODEL, MarkupBps
from tillbook.pricing.usage import Count


class PriceTier(Struct, frozen=True, forbid_unknown_fields=True):
    start: Count
    price: Amount


class PriceInTiers(Struct, frozen=True, forbid_unknown_fields=True):
    base: Amount
    tiers: tuple[PriceTier, ...] = ()


Prices = Annotated[
    dict[Name, Amount | PriceInTiers],
    Meta(min_length=1, description='prices in whole micro-dollars, such as {"input_mtok": 200000}'),
]


class Decision(Task[PriceUpdate], kw_only=True):
    """A person's change of the prices in force, which is stored as a new book."""

    dry_run: bool = False
    idempotency_key: Name | None = None
    actor: Name | None = None

    def cause(self) -> Cause:
        """A key is scoped to its operation, and a dry run neither uses it up nor replays it."""
        if self.dry_run or not self.idempotency_key:
            return Cause(actor=self.actor or UNNAMED)
        content = {name: value for name, value in msgspec.to_builtins(self).items() if name != "actor"}
        key = f"{self.operation} {self.idempotency_key}"
        return Cause(actor=self.actor or UNNAMED, idempotency_key=key, digest=digest(content))

    async def change(self, services: Services, source: str, *settings: Setting) -> PriceUpdate:
        return await services[PriceDecisions].change(source, settings, self.cause(), dry_run=self.dry_run)


class SetPrice(Decision, kw_only=True, tag="set_price"):
    """Give a model your own prices, in place of the catalog's. Limits that are left out stay as they are."""

    model: Name
    prices: Prices
    max_output_tokens: TokenLimit | None = None
    context_window: TokenLimit | None = None

    spec = Spec("PUT /v1/prices/models/{model}", positional=("model", "prices"), is_slow=True)

    async def perform(self, services: Services) -> PriceUpdate:
        name = _full_name(self.model, "model")
        settings = [Setting("models", name, RateCard(name.partition("/")[2], (Schedule(self._rates()),)))]
        if self.max_output_tokens or self.context_window:
            stated = {model.lower(): limits for model, limits in (await services.prices()).settings.limits.items()}
            old = stated.get(name.lower(), StatedLimits())
            new = StatedLimits(
                self.max_output_tokens or old.max_output_tokens, self.context_window or old.context_window
            )
            settings.append(Setting("limits", name, new))
        return await self.change(services, f"price of {name}", *settings)

    def _rates(self) -> dict[str, Rate]:
        rates = {}
        for key, price in self.prices.items():
            if key not in PRICE_KEYS:
                raise InvalidRequest(f"{key!r} is not a known price; they are named like input_mtok.", field="prices")
            (unit, per), tiered = PRICE_KEYS[key], PriceInTiers(price) if isinstance(price, int) else price
            tiers = [(tier.start, Fraction(tier.price, DOLLAR)) for tier in tiered.tiers]
            rates[unit] = Rate.of(per, Fraction(tiered.base, DOLLAR), tiers)
        if missing := missing_prices(rates):
            raise InvalidRequest(f"{self.model} also needs a price for {', '.join(missing)}.", field="prices")
        return rates


class RemovePrice(Decision, kw_only=True, tag="remove_price"):
    """Remove your own prices and limits for a model. The catalog's apply again, if it has any."""

    model: Name

    spec = Spec("DELETE /v1/prices/models/{model}", positional=("model",), is_slow=True)

    async def perform(self, services: Services) -> PriceUpdate:
        name = _full_name(self.model, "model")
        removed = Setting("models", name, None), Setting("limits", name, None)
        return await self.change(services, f"removal of the price of {name}", *removed)


class SetAlias(Decision, kw_only=True, tag="set_alias"):
    """Price a deployment or a fine-tuned model as another model."""

    name: Name
    model: Name

    spec = Spec("PUT /v1/prices/aliases/{name}", positional=("name", "model"), is_slow=True)

    async def perform(self, services: Services) -> PriceUpdate:
        name = _full_name(self.name, "name")
        return await self.change(services, f"alias {name}", Setting("aliases", name, self.model))


class RemoveAlias(Decision, kw_only=True, tag="remove_alias"):
    """Remove an alias."""

    name: Name

    spec = Spec("DELETE /v1/prices/aliases/{name}", positional=("name",), is_slow=True)

    async def perform(self, services: Services) -> PriceUpdate:
        name = _full_name(self.name, "name")
        return await self.change(services, f"removal of the alias {name}", Setting("aliases", name, None))


class SetDefaultMarkup(Decision, kw_only=True, tag="set_default_markup"):
    """Set all accounts' markup for a model, for `provider/*` or for everything. Without one, remove it."""

    markup_bps: MarkupBps | None = None
    model: Name = EVERY_MODEL

    spec = Spec("PUT /v1/prices/markup", positional=("markup_bps",), is_slow=True)

    async def perform(self, services: Services) -> PriceUpdate:
        if self.model != EVERY_MODEL:
            return await self.change(
                services, f"markup of {self.model}", Setting("markups", self.model, self.markup_bps)
            )
        # A markup for `*` among those by model would hide the plain one.
        settings = Setting("markup_bps", "", self.markup_bps), Setting("markups", EVERY_MODEL, None)
        return await self.change(services, "markup", *settings)


class ApplyPricing(Decision, kw_only=True, tag="apply_pricing"):
    """Put a configuration's `[pricing]` section into force, even if it is an earlier one. Its prices are in dollars."""

    pricing: dict[str, Any]

    spec = Spec("PUT /v1/prices/settings", is_slow=True, generates_method=False)

    async def perform(self, services: Services) -> PriceUpdate:
        file, own = PricingFile(section_of(self.pricing).settings()), services.pricing_file
        file = own if own and own.settings == file.settings else file  # The ledger knows where its own file lies.
        return await services[PriceDecisions].apply(file, self.cause(), dry_run=self.dry_run)


def _full_name(name: str, field: str) -> str:
    provider, _, model = name.partition("/")
    if not (provider and model) or "*" in name:
        raise InvalidRequest(f"{field} must name one model as provider/model; got {name!r}.", field=field)
    return f"{provider.lower()}/{model}"
