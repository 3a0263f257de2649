"""The operations on price books. They belong to no account, so they do not go through the engine."""

import asyncio
from fractions import Fraction
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from tillbook.config.pricing import TokenLimit, missing_prices, section_of
from tillbook.config.services import DataSource
from tillbook.db.records import UNNAMED, digest
from tillbook.engine import price_books
from tillbook.engine.operation import READERS, Spec
from tillbook.engine.price_books import BookHeading, Cause
from tillbook.engine.reads import Page, Read, Task
from tillbook.engine.services import Services
from tillbook.errors import InvalidRequest
from tillbook.money.amounts import DOLLAR
from tillbook.prices.jobs import sources as price_sources
from tillbook.prices.jobs.decisions import PriceDecisions
from tillbook.prices.jobs.repricing import Repricing, reprice
from tillbook.prices.jobs.updates import PriceChange, PriceUpdate, PriceUpdates, differences
from tillbook.pricing.cards import PRICE_KEYS, Rate, RateCard, Schedule
from tillbook.pricing.changes import settings_in_words
from tillbook.pricing.edits import PricingFile, Setting
from tillbook.pricing.fields import Amount, Name
from tillbook.pricing.models import StatedLimits
from tillbook.pricing.terms import EVERY_MODEL, MarkupBps
from tillbook.pricing.usage import Count
from tillbook.providers import catalog

BookNumber = Annotated[int, Meta(ge=1, lt=2**31, description="the number of a price book")]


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


class PriceSetting(Struct, frozen=True):
    name: str
    value: str


class UpdatePrices(Task[PriceUpdate], kw_only=True, tag="update_prices"):
    """Take list prices from the installed catalog, from the text of one, or from the configured source."""

    catalog: str | None = None
    source: Name = "a file"
    download: bool = False
    dry_run: bool = False

    spec = Spec("POST /v1/prices/update", is_slow=True, generates_method=False)

    async def perform(self, services: Services) -> PriceUpdate:
        if self.catalog is not None and self.download:
            raise InvalidRequest("Give a catalog or download one, not both.", field="download")
        if self.catalog is not None:
            new = self.source, await asyncio.to_thread(catalog.parse, self.catalog)
        elif self.download:
            new = await price_sources.fetch(services.config.price_updates or DataSource())
        else:
            new = await asyncio.to_thread(catalog.installed)
        return await services[PriceUpdates].update(new, dry_run=self.dry_run)


class ListHeldPrices(Read[Page[PriceChange]], kw_only=True, tag="held_prices"):
    """The price changes that wait for approval, and what each would have done to the last seven days."""

    spec = Spec("GET /v1/prices/held", roles=READERS, is_slow=True)

    async def perform(self, services: Services) -> Page[PriceChange]:
        return Page(await services[PriceUpdates].held())


class ListPriceBooks(Read[Page[BookHeading]], kw_only=True, tag="price_books"):
    """Every price book, oldest first. The last is in force."""

    spec = Spec("GET /v1/prices/books", roles=READERS)

    async def perform(self, services: Services) -> Page[BookHeading]:
        return Page(await price_books.history(services.database))


class DiffPrices(Read[Page[PriceChange]], kw_only=True, tag="price_changes"):
    """What a price book changed. By default, the one in force."""

    price_book: BookNumber | None = None

    spec = Spec("GET /v1/prices/changes", roles=READERS, positional=("price_book",))

    async def perform(self, services: Services) -> Page[PriceChange]:
        new = await price_books.read(services.database, self.price_book)
        old = await price_books.read(services.database, max(1, new.number - 1))
        return Page(await asyncio.to_thread(differences, old, new))


class ListPriceSettings(Read[Page[PriceSetting]], kw_only=True, tag="price_settings"):
    """The operator's own prices, markups, aliases and other settings that are in force."""

    spec = Spec("GET /v1/prices/settings", roles=READERS)

    async def perform(self, services: Services) -> Page[PriceSetting]:
        return Page([PriceSetting(*one) for one in settings_in_words((await services.prices()).settings).items()])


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


class RollBackPrices(Decision, kw_only=True, tag="roll_back_prices"):
    """Bring back one model's earlier prices, or a whole book's. By default, those from before the last change."""

    model: Name | None = None
    to: BookNumber | None = None
    everything: bool = False
    """Undo later decisions too."""
    in_force: BookNumber | None = None
    """The book that a dry run started from. The rollback is refused if another is in force by now."""

    spec = Spec("POST /v1/prices/rollback", is_slow=True)

    async def perform(self, services: Services) -> PriceUpdate:
        terms: dict[str, Any] = {"everything": self.everything, "in_force": self.in_force, "dry_run": self.dry_run}
        return await services[PriceDecisions].roll_back(self.model, self.to, self.cause(), **terms)


class Reprice(Task[Repricing], kw_only=True, tag="reprice"):
    """Correct the charges of a model's bad rate, or of bad books. By default, it is a dry run."""

    price_book: BookNumber | None = None
    through: BookNumber | None = None
    model: Name | None = None
    dry_run: bool = True
    actor: Name = UNNAMED

    spec = Spec("POST /v1/prices/reprice", positional=("price_book",), is_slow=True)

    async def perform(self, services: Services) -> Repricing:
        terms: dict[str, Any] = {"dry_run": self.dry_run, "actor": self.actor}
        return await reprice(services.database, services.engine, self.price_book, self.through, self.model, **terms)


def _full_name(name: str, field: str) -> str:
    provider, _, model = name.partition("/")
    if not (provider and model) or "*" in name:
        raise InvalidRequest(f"{field} must name one model as provider/model; got {name!r}.", field=field)
    return f"{provider.lower()}/{model}"
