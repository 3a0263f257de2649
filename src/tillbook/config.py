"""The configuration: a TOML file or a dict of the same shape. People write dollars here."""

import math
import os
import re
import tomllib
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from tillbook.errors import InvalidRequest
from tillbook.money.amounts import DOLLAR, MAX_AMOUNT, exact_dollars
from tillbook.pricing.book import Settings
from tillbook.pricing.cards import PRICE_KEYS, Rate, RateCard, Schedule
from tillbook.pricing.fields import Name
from tillbook.pricing.usage import TOTALS_OF, Count, overlap
from tillbook.rules.commands import DEFAULT_TTL, Ttl
from tillbook.rules.outbox_records import EventType

Url = Annotated[str, Meta(pattern=r"^https?://[^/\s]+\S*$")]
Address = Annotated[str, Meta(pattern=r"^[^\r\n]+@[^\r\n]+$(?!\n)")]
Source = str | os.PathLike[str] | Mapping[str, Any] | None

_BASE_URLS = {
    "openai": "https://api.openai.com",
    "anthropic": "https://api.anthropic.com",
    "google": "https://generativelanguage.googleapis.com",
    "groq": "https://api.groq.com",
    "deepseek": "https://api.deepseek.com",
    "openrouter": "https://openrouter.ai/api",
}
_KEY_OF = {unit: key for key, (unit, _) in PRICE_KEYS.items()}


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Tier(Section, frozen=True):
    start: Count
    price: Any


class TieredPrice(Section, frozen=True):
    base: Any
    tiers: list[Tier] = []


class Pricing(Section, frozen=True):
    markup_bps: Annotated[int, Meta(ge=0, le=1_000_000)] = 0
    floor_per_mtok: Any = 0
    overrun: str = "bill"
    default_max_output_tokens: Annotated[int, Meta(ge=1, le=10**12)] = 4096
    models: dict[Name, Any] = {}

    def settings(self) -> Settings:
        overrun: Any = self.overrun.strip().lower()
        if overrun not in ("bill", "absorb"):
            raise _invalid(f'pricing.overrun must be "bill" or "absorb", not {self.overrun!r}')
        return Settings(
            markup_bps=self.markup_bps,
            floor=math.ceil(_dollars(self.floor_per_mtok, "pricing.floor_per_mtok") * DOLLAR),
            overrun=overrun,
            default_max_output_tokens=self.default_max_output_tokens,
            models={name: _card(name, prices) for name, prices in self.models.items()},
        )


class Webhook(Section, frozen=True):
    url: Url
    secret: str
    events: list[EventType] | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"(whsec_)?([A-Za-z0-9+/]{4}){4,}([A-Za-z0-9+/]{2,3}=?=?)?", self.secret):
            raise ValueError("secret must be base64 of 12 bytes or more, such as `openssl rand -base64 32` prints")


class Mail(Section, frozen=True):
    host: Name
    sender: Address
    to: Annotated[list[Address], Meta(min_length=1)]
    port: Annotated[int, Meta(ge=1, le=65535)] = 587
    security: Literal["starttls", "tls", "none"] = "starttls"
    username: str | None = None
    password: str | None = None
    events: list[EventType] | None = None


class Provider(Section, frozen=True):
    base_url: Url | None = None
    api_key: Annotated[str, Meta(pattern=r"^[!-~]*$(?!\n)")] | None = None
    timeout: Annotated[float, Meta(gt=0, le=86_400)] = 600
    byok: bool = False
    """Off unless asked for, since a server that checks no key would answer any of them for free."""


class Proxy(Section, frozen=True):
    when_client_leaves: Literal["finish", "stop"] = "finish"
    slice_tokens: Annotated[int, Meta(ge=16, le=10**9)] | None = None
    heartbeat_seconds: Annotated[float, Meta(gt=0)] = 10
    hold_seconds: Ttl = DEFAULT_TTL

    def __post_init__(self) -> None:
        if self.hold_seconds < 2 * self.heartbeat_seconds:
            raise ValueError("hold_seconds must be at least twice heartbeat_seconds")


class Config(Section, frozen=True):
    spool: str | None = None
    pricing: Pricing | None = None
    webhooks: dict[Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,64}$")], Webhook] = {}
    mail: Mail | None = None
    providers: dict[Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,64}$")], Provider] = {}
    proxy: Proxy = Proxy()

    def __post_init__(self) -> None:
        if self.proxy.slice_tokens and self.pricing and self.pricing.settings().overrun == "absorb":
            raise ValueError('proxy.slice_tokens cannot go with overrun = "absorb": the house would pay for the rest')
        for name, provider in self.upstreams().items():
            if provider.base_url is None:
                raise ValueError(f"providers.{name} needs a base_url")

    def upstreams(self) -> dict[str, Provider]:
        """By the name under which their models are priced."""
        named = {provider_name(name): provider for name, provider in self.providers.items()}
        return {name: replace(p, base_url=p.base_url or _BASE_URLS.get(name)) for name, p in named.items()}


def provider_name(typed: str) -> str:
    return "google" if typed.lower() == "gemini" else typed.lower()


def load_config(source: Source) -> Config:
    try:
        if source is not None and not isinstance(source, Mapping):
            source = tomllib.loads(Path(source).read_text("utf-8-sig"), parse_float=Decimal)
        return msgspec.convert(_with_environment(source or {}), Config, strict=False)
    except OSError as error:
        raise _invalid(f"cannot read {source}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise _invalid(f"{source} is not UTF-8 text") from None
    except tomllib.TOMLDecodeError as error:
        raise _invalid(f"{source} is not valid TOML: {error}") from None
    except msgspec.ValidationError as error:
        raise _invalid(str(error).replace("`$.", "`")) from None


def _with_environment(value: Any, *path: object) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_environment(item, *path, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_environment(item, *path) for item in value]
    if isinstance(value, str) and value.startswith("env:"):
        if value[4:] not in os.environ:
            raise _invalid(f"{'.'.join(map(str, path))} needs the environment variable {value[4:]}, which is not set")
        return os.environ[value[4:]]
    return value


def _card(name: str, prices: object) -> RateCard:
    where = f'pricing.models."{name}"'
    provider, _, model = name.partition("/")
    if not (provider and model):
        raise _invalid(f'{where} must be named "provider/model"')
    if not (prices and isinstance(prices, dict)):
        raise _invalid(f'{where} needs prices such as input_mtok = "0.20", or "0" for a free model')
    rates = {}
    for key, quoted in prices.items():
        if key not in PRICE_KEYS:
            raise _invalid(f"{where} has the unknown key `{key}`; prices are named like input_mtok")
        unit, per = PRICE_KEYS[key]
        rates[unit] = _rate(per, quoted, f"{where}.{key}")
    # Without these, some tokens would have no line, or two.
    needed = [total for unit in rates for total in TOTALS_OF[unit]]
    needed += [both for pair in combinations(rates, 2) if (both := overlap(*pair))]
    if missing := sorted({_KEY_OF[unit] for unit in needed if unit not in rates}):
        raise _invalid(f"{where} also needs a price for {', '.join(missing)}")
    return RateCard(model, (Schedule(rates),))


def _rate(per: int, quoted: Any, where: str) -> Rate:
    if not isinstance(quoted, dict):
        return Rate.of(per, _dollars(quoted, where))
    try:
        tiered = msgspec.convert(quoted, TieredPrice, strict=False)
    except msgspec.ValidationError as error:
        raise _invalid(f"{where}: {error}") from None
    tiers = [(tier.start, _dollars(tier.price, where)) for tier in tiered.tiers]
    return Rate.of(per, _dollars(tiered.base, where), tiers)


def _dollars(value: object, where: str) -> Fraction:
    try:
        dollars = exact_dollars(value)
    except InvalidRequest as error:
        raise _invalid(f"{where}: {str(error).rstrip('.')}") from None
    if not 0 <= dollars * DOLLAR <= MAX_AMOUNT:
        raise _invalid(f"{where} must be from $0 to $1,000,000,000")
    return dollars


def _invalid(problem: str) -> InvalidRequest:
    return InvalidRequest(f"Configuration: {problem}.", field="config")
