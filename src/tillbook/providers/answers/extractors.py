"""The readers of genai-prices, for less common providers. The library is slow to import, so that waits for a use."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING

from tillbook.pricing.cards import PRICE_KEYS
from tillbook.pricing.usage import UNITS
from tillbook.providers.answers.accounting import Fields, fields, unknown_counts
from tillbook.providers.answers.costs import COST_FIELDS
from tillbook.providers.wire import Json, Reading, part

if TYPE_CHECKING:
    from genai_prices import types

# Nothing in a response tells these apart from the provider's usual billing.
_OPT_IN_READERS = ("ocr_annotated", "tokens")

FIELDS: Fields = COST_FIELDS | fields(parts="total_tokens totalCents discountPercentOff", free="doc_size_bytes")
"""The fields that a usage in none of our formats may hold, beside those that the provider's extractors price."""


def id_of(alias: str) -> str | None:
    """Return the catalog's name for a provider: `google` for `vertex`."""
    provider = _find(alias)
    return provider.id if provider else None


def read(provider_id: str, body: Json) -> Reading | None:
    """Return the fullest reading that any of the provider's extractors gives."""
    readings = []
    for reader in _readers(provider_id):
        try:
            model, usage = reader.extract(body)
        except ValueError:
            continue
        counts = {unit: math.ceil(n) for unit, n in vars(usage).items() if n and unit in UNITS}
        readings.append((Reading(counts=counts, served_model=model), reader))
    if not readings:
        return None
    fullest, reader = max(readings, key=lambda found: len(found[0].counts))
    fullest.provider_request_id, fullest.service_tier = body.get("id"), body.get("service_tier")
    for name in (root := _steps(reader.root)):
        body = part(body, name)
    fullest.unrated = tuple(unknown_counts(body, FIELDS, root[-1]))
    return fullest


@lru_cache(maxsize=256)
def priced_paths(provider_id: str) -> frozenset[str]:
    """Return the paths of the fields that the provider's extractors price, and of the objects that hold them."""
    paths = [
        [_steps(reader.root)[-1], *_steps(field.path)] for reader in _readers(provider_id) for field in reader.mappings
    ]
    return frozenset(".".join(path[:length]) for path in paths for length in range(2, len(path) + 1))


@lru_cache(maxsize=4096)
def rated_units(provider_id: str, model: str) -> frozenset[str]:
    """Return the units that the model has rates for. An unlisted model may have those of any of its provider's."""
    from genai_prices.data import providers

    if (provider := _find(provider_id)) is None:
        return frozenset(UNITS)
    found = provider.find_model(model, all_providers=providers)
    prices = []
    for listed in [found] if found else provider.models:
        prices += [option.prices for option in listed.prices] if isinstance(listed.prices, list) else [listed.prices]
    keys = {key for price in prices for key, rate in vars(price).items() if rate is not None}
    return frozenset(PRICE_KEYS[key][0] for key in keys & PRICE_KEYS.keys())


def _readers(provider_id: str) -> list[types.UsageExtractor]:
    provider = _find(provider_id)
    return [reader for reader in (provider and provider.extractors) or () if reader.api_flavor not in _OPT_IN_READERS]


def _steps(path: types.ExtractPath) -> list[str]:
    return [path] if isinstance(path, str) else [step for step in path if isinstance(step, str)]


@lru_cache(maxsize=256)
def _find(alias: str) -> types.Provider | None:
    from genai_prices.data import providers
    from genai_prices.data_snapshot import find_provider_by_id

    return find_provider_by_id(providers, alias)
