"""A price book: the catalog and the operator's settings, numbered and never changed."""

from datetime import datetime
from functools import cached_property
from typing import Literal

from msgspec import Struct

from tillbook.pricing.cards import RateCard
from tillbook.pricing.models import Models, Provider


class Settings(Struct, frozen=True):
    markup_bps: int = 0
    floor: int = 0
    """The least that a customer pays for a million tokens."""
    overrun: Literal["bill", "absorb"] = "bill"
    default_max_output_tokens: int = 4096
    earnings_mature_days: int = 30
    models: dict[str, RateCard] = {}


class PriceBook(Struct, frozen=True, dict=True):
    number: int
    created_at: datetime
    source: str
    settings: Settings
    providers: dict[str, Provider]

    @cached_property
    def models(self) -> Models:
        return Models(self.providers, self.settings.models)
