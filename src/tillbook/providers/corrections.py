"""Reading corrections.toml, and putting its entries beside a catalog's prices."""

import tomllib
from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from functools import cache
from importlib.resources import files

import msgspec
from msgspec.structs import replace

from tillbook.pricing.corrections import AnyCorrection, Correction
from tillbook.pricing.models import Provider


@cache
def shipped() -> dict[str, tuple[AnyCorrection, ...]]:
    """Return this release's corrections, by provider."""
    by_provider: dict[str, list[object]] = defaultdict(list)
    by_kind = tomllib.loads(files("tillbook.providers").joinpath("corrections.toml").read_text("utf-8"))
    checked = by_kind.pop("checked")
    for kind, entries in by_kind.items():
        for entry in entries:
            variants = entry.pop("each", [{}])
            for provider in entry.pop("providers"):
                by_provider[provider] += [{"kind": kind, "checked": checked} | entry | own for own in variants]
    return msgspec.convert(by_provider, dict[str, tuple[AnyCorrection, ...]])


def attached(providers: dict[str, Provider]) -> dict[str, Provider]:
    """Give each provider this release's corrections, unless a later release has stored newer ones."""
    if _edition([one.corrections for one in providers.values()]) > _edition(list(shipped().values())):
        return providers
    return {id: replace(provider, corrections=shipped().get(id, ())) for id, provider in providers.items()}


def _edition(of_each_provider: Sequence[Sequence[Correction]]) -> date:
    return max((one.checked for corrections in of_each_provider for one in corrections), default=date.min)
