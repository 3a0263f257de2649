"""A price book: the catalog and the operator's settings, numbered and never changed."""

from datetime import datetime
from functools import cached_property
from typing import Literal

from msgspec import Struct

from tillbook.pricing.cards import RateCard
from tillbook.pricing.models import Models, Provider

Discount = tuple[tuple[int, int], ...]
"""Basis points off, each with the month's spend from which it applies, in rising order."""


class Settings(Struct, frozen=True):
    markup_bps: int = 0
    floor: int = 0
    """The least that a customer pays for a million tokens."""
    overrun: Literal["bill", "absorb"] = "bill"
    default_max_output_tokens: int = 4096
    earnings_mature_days: int = 30
    models: dict[str, RateCard] = {}
    markups: dict[str, int] = {}
    """By a model's name, or `provider/*`."""
    discounts: dict[str, Discount] = {}
    """By provider."""


class PriceBook(Struct, frozen=True, dict=True):
    number: int
    created_at: datetime
    source: str
    settings: Settings
    providers: dict[str, Provider]
    undone: dict[str, int] = {}
    """Changes that were rolled back, with the book that did so. An update holds them for approval."""

    @cached_property
    def models(self) -> Models:
        return Models(self.providers, self.settings.models)

    @cached_property
    def markups(self) -> dict[str, int]:
        """In the catalog's spelling."""
        return {self.models.pattern(name): bps for name, bps in self.settings.markups.items()}

    @cached_property
    def discounts(self) -> dict[str, Discount]:
        return {self.models.provider(name): tiers for name, tiers in self.settings.discounts.items()}

    @cached_property
    def tiered_providers(self) -> list[str]:
        return [provider for provider, tiers in self.discounts.items() if len(tiers) > 1]
