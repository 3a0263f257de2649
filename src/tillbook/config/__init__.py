"""The configuration: a TOML file or a dict of the same shape."""

import os
import tomllib
from collections.abc import Callable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from tillbook.config.clouds import completed
from tillbook.config.invoices import Invoices
from tillbook.config.portal import Brand
from tillbook.config.pricing import Pricing, located
from tillbook.config.reconcile import ReportSource
from tillbook.config.section import Section, as_origin, check_url, invalid
from tillbook.config.services import DataSource, Mail, Provider, Proxy, Webhook
from tillbook.errors import InvalidRequest
from tillbook.fields import Name, check_timezone

Source = str | os.PathLike[str] | Mapping[str, Any] | None

_Slug = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,64}$")]

_BASE_URLS = {
    "openai": "https://api.openai.com",
    "anthropic": "https://api.anthropic.com",
    "google": "https://generativelanguage.googleapis.com",
    "groq": "https://api.groq.com",
    "deepseek": "https://api.deepseek.com",
    "openrouter": "https://openrouter.ai/api",
    "cohere": "https://api.cohere.com",
}


class Config(Section, frozen=True):
    spool: str | bool | None = None
    """The spool's folder, or false for no spool. The default is in the user's state folder."""
    leases: bool = False
    staging: bool = False
    """A staging copy uses the rails, webhooks, mail and providers' reports only of a configuration that says this."""
    public_url: str | None = None
    browser_origins: tuple[str, ...] = ()
    """The sites whose pages may call a customer's own routes."""
    pricing: Pricing | None = None
    webhooks: dict[_Slug, Webhook] = {}
    mail: Mail | None = None
    providers: dict[_Slug, Provider] = {}
    proxy: Proxy = Proxy()
    portal: Brand = Brand()
    rails: dict[str, Any] = {}
    """A section for each rail, which that rail checks itself."""
    invoices: Invoices | None = None
    rates: DataSource | None = None
    price_updates: DataSource | None = None
    reconcile: dict[Name, ReportSource] = {}
    timezone: Name | None = None
    """The time zone in which days and months begin. The default is the one that the ledger has stored, or UTC."""
    audit_every_hours: Annotated[int, Meta(ge=0, le=8760)] | None = None
    """The default is 24 in a server or a worker, and no audit in the library."""

    def __post_init__(self) -> None:
        check_timezone(self.timezone or "UTC")
        check_url("public_url", self.public_url)
        for origin in self.browser_origins:
            as_origin(origin)
        for name, section in self.rails.items():
            if not isinstance(section, dict):
                raise ValueError(f"rails.{name} must be a section, such as [rails.stripe], and not a value")
            if name != name.lower() and name.lower() in self.rails:
                raise ValueError(f"rails.{name} and rails.{name.lower()} are the same rail")
        if self.invoices and self.invoices.rail == "stripe" and "stripe" not in map(str.lower, self.rails):
            raise ValueError('invoices.rail = "stripe" needs [rails.stripe]')
        if self.proxy.slice_tokens and self.pricing and self.pricing.settings().overrun == "absorb":
            raise ValueError('proxy.slice_tokens cannot go with overrun = "absorb": the house would pay for the rest')
        for name, provider in self.upstreams().items():
            if provider.base_url is None:
                raise ValueError(f"providers.{name} needs a base_url")

    def upstreams(self) -> dict[str, Provider]:
        """Return the providers by the name under which their models are priced."""
        named = {provider_name(name): provider for name, provider in self.providers.items()}
        named = {name: completed(name, provider) for name, provider in named.items()}
        return {name: replace(p, base_url=p.base_url or _BASE_URLS.get(name)) for name, p in named.items()}


def provider_name(typed: str) -> str:
    return "google" if typed.lower() == "gemini" else typed.lower()


def load_config(source: Source) -> Config:
    if not (source is None or isinstance(source, Mapping)):
        config = load_config(read_toml(source, invalid))
        return replace(config, pricing=config.pricing and located(config.pricing, Path(source)))
    if source and "plans" in source:
        raise invalid("plans go in a file of their own, which `tillbook plan apply FILE` stores")
    try:
        return msgspec.convert(_with_environment(source or {}), Config, strict=False)
    except msgspec.ValidationError as error:
        raise invalid(str(error).replace("`$.", "`")) from None


def read_toml(path: str | os.PathLike[str], refusal: Callable[[str], InvalidRequest]) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text("utf-8-sig"), parse_float=Decimal)
    except OSError as error:
        raise refusal(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise refusal(f"{path} is not UTF-8 text") from None
    except tomllib.TOMLDecodeError as error:
        raise refusal(f"{path} is not valid TOML: {error}") from None


def _with_environment(value: Any, *path: object) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_environment(item, *path, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_environment(item, *path) for item in value]
    if isinstance(value, str) and value.startswith("env:"):
        if value[4:] not in os.environ:
            raise invalid(f"{'.'.join(map(str, path))} needs the environment variable {value[4:]}, which is not set")
        return os.environ[value[4:]]
    return value
