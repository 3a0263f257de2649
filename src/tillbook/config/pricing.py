"""`[pricing]`. People write dollars here, and the price book gets integers."""

import math
import socket
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from tillbook.config.section import Section, dollars, invalid
from tillbook.fields import Name
from tillbook.money.amounts import DOLLAR
from tillbook.prices.records.files import Origin, PricingFile
from tillbook.pricing.book import USUAL_OUTPUT_TOKENS, Discount, Settings
from tillbook.pricing.cards import PRICE_KEYS, Rate, RateCard, Schedule
from tillbook.pricing.models import StatedLimits
from tillbook.pricing.terms import MarkupBps
from tillbook.pricing.usage import TOTALS_OF, Count, overlap

_KEY_OF = {unit: key for key, (unit, _) in PRICE_KEYS.items()}

TokenLimit = Annotated[int, Meta(ge=1, le=10**12)]
DiscountBps = Annotated[int, Meta(ge=0, le=10_000)]


class Tier(Section, frozen=True):
    start: Count
    price: Any


class TieredPrice(Section, frozen=True):
    base: Any
    tiers: list[Tier] = []


class DiscountTier(Section, frozen=True):
    start: Any
    bps: DiscountBps


class TieredDiscount(Section, frozen=True):
    base: DiscountBps = 0
    tiers: list[DiscountTier] = []


class Pricing(Section, frozen=True):
    markup_bps: MarkupBps = 0
    floor_per_mtok: Any = 0
    overrun: str = "bill"
    default_max_output_tokens: TokenLimit | None = None
    earnings_mature_days: Annotated[int, Meta(ge=0, le=3650)] = 30
    models: dict[Name, Any] = {}
    aliases: dict[Name, Name] = {}
    model_markup_bps: dict[Name, MarkupBps] = {}
    discount_bps: dict[Name, DiscountBps | TieredDiscount] = {}

    def settings(self) -> Settings:
        overrun: Any = self.overrun.strip().lower()
        if overrun not in ("bill", "absorb"):
            raise invalid(f'pricing.overrun must be "bill" or "absorb", not {self.overrun!r}')
        entries = {_spelled(name, "models"): _split_entry(name, entry) for name, entry in self.models.items()}
        aliases = {_spelled(name, "aliases"): model for name, model in self.aliases.items()}
        cards = {name: card for name, (card, _) in entries.items() if card}
        if both := {name.lower() for name in cards} & {name.lower() for name in aliases}:
            raise invalid(f'"{min(both)}" has both prices and an alias; keep one')
        return Settings(
            markup_bps=self.markup_bps,
            floor=math.ceil(dollars(self.floor_per_mtok, "pricing.floor_per_mtok") * DOLLAR),
            overrun=overrun,
            default_max_output_tokens=self.default_max_output_tokens or USUAL_OUTPUT_TOKENS,
            chose_usual_output=self.default_max_output_tokens == USUAL_OUTPUT_TOKENS,
            earnings_mature_days=self.earnings_mature_days,
            models=cards,
            aliases=aliases,
            limits={name: limits for name, (_, limits) in entries.items() if limits},
            markups=self.model_markup_bps,
            discounts={name: _discount(name, agreed) for name, agreed in self.discount_bps.items()},
        )


class PricingInFile(Pricing, frozen=True, kw_only=True):
    origin: Origin


def file_of(pricing: Pricing) -> PricingFile:
    return PricingFile(pricing.settings(), pricing.origin if isinstance(pricing, PricingInFile) else None)


def located(pricing: Pricing, path: Path) -> PricingInFile:
    """Add the file's origin, which tells a file that was edited back to earlier content from a stale copy."""
    origin = Origin(socket.gethostname(), ascii(str(path.resolve())), path.stat().st_mtime_ns)
    return PricingInFile(**msgspec.structs.asdict(pricing), origin=origin)


def as_given(pricing: Pricing) -> dict[str, Any]:
    """Return the section as JSON, for a server."""
    return {name: msgspec.to_builtins(getattr(pricing, name)) for name in Pricing.__struct_fields__}


def section_of(given: dict[str, Any]) -> Pricing:
    try:
        return msgspec.convert(given, Pricing, strict=False)
    except msgspec.ValidationError as error:
        raise invalid(str(error).replace("`$", "`pricing")) from None


def _spelled(name: str, table: str) -> str:
    """Check a name, and put its provider in lower case, as it is in the sums of calls."""
    provider, _, model = name.partition("/")
    if not (provider and model):
        raise invalid(f'pricing.{table}."{name}" must be named "provider/model"')
    return f"{provider.lower()}/{model}"


def _discount(provider: str, agreed: int | TieredDiscount) -> Discount:
    if isinstance(agreed, int):
        return ((0, agreed),)
    where = f"pricing.discount_bps.{provider}"
    tiers = {int(dollars(tier.start, where) * DOLLAR): tier.bps for tier in agreed.tiers}
    if len(tiers) < len(agreed.tiers):
        raise invalid(f"{where} has two tiers with the same start")
    return tuple(sorted(({0: agreed.base} | tiers).items()))


def _split_entry(name: str, entry: object) -> tuple[RateCard | None, StatedLimits | None]:
    """Split a model's entry into its card and its limits. An entry with only limits keeps the catalog's prices."""
    where = f'pricing.models."{name}"'
    if not (entry and isinstance(entry, dict)):
        raise invalid(f'{where} needs prices such as input_mtok = "0.20", or "0" for a free model')
    limits = {key: _limit(entry[key], f"{where}.{key}") for key in StatedLimits.__struct_fields__ if key in entry}
    prices = {key: quoted for key, quoted in entry.items() if key not in limits}
    return _card(name.partition("/")[2], prices, where) if prices else None, StatedLimits(**limits) if limits else None


def _limit(tokens: object, where: str) -> int:
    try:
        limit: int = msgspec.convert(tokens, TokenLimit, strict=False)
    except msgspec.ValidationError:
        raise invalid(f"{where} must be a whole number of tokens above zero") from None
    return limit


def _card(model: str, prices: dict[str, Any], where: str) -> RateCard:
    rates = {}
    for key, quoted in prices.items():
        if key not in PRICE_KEYS:
            raise invalid(f"{where} has the unknown key `{key}`; prices are named like input_mtok")
        unit, per = PRICE_KEYS[key]
        rates[unit] = _rate(per, quoted, f"{where}.{key}")
    if missing := missing_prices(rates):
        raise invalid(f"{where} also needs a price for {', '.join(missing)}")
    return RateCard(model, (Schedule(rates),))


def missing_prices(rates: dict[str, Rate]) -> list[str]:
    """Return the prices that the rates also need. Without them, some tokens would have no line, or two."""
    needed = [total for unit in rates for total in TOTALS_OF[unit]]
    needed += [both for pair in combinations(rates, 2) if (both := overlap(*pair))]
    return sorted({_KEY_OF[unit] for unit in needed if unit not in rates})


def _rate(per: int, quoted: Any, where: str) -> Rate:
    if not isinstance(quoted, dict):
        return Rate.of(per, dollars(quoted, where))
    try:
        tiered = msgspec.convert(quoted, TieredPrice, strict=False)
    except msgspec.ValidationError as error:
        raise invalid(f"{where}: {error}") from None
    tiers = [(tier.start, dollars(tier.price, where)) for tier in tiered.tiers]
    if len(dict(tiers)) < len(tiers):
        raise invalid(f"{where} has two tiers with the same start")
    return Rate.of(per, dollars(tiered.base, where), tiers)
