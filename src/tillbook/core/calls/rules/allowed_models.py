"""Checking which models a key may call."""

from collections.abc import Sequence

from tillbook.errors import Forbidden
from tillbook.pricing.models import Models, is_among


def check_models(known: Models, allowed: Sequence[str] | None, models: Sequence[str | None]) -> None:
    if allowed is None:
        return
    for model in models or [None]:
        if model is None or not allows(known, allowed, model):
            raise Forbidden(f"This key may call only {', '.join(allowed)}" + (f", not {model}." if model else "."))


def allows(known: Models, allowed: Sequence[str] | None, model: str) -> bool:
    """Return whether a model is allowed.

    Names are resolved only here, as a key's list is part of idempotency digests.
    """
    return allowed is None or model in allowed or any(is_among(known.name_of(name), [model]) for name in allowed)
