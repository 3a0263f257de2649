"""Checking which models a key and a plan allow."""

from collections.abc import Sequence

from tillbook.engine.loaded import LoadedAccount
from tillbook.errors import Forbidden
from tillbook.pricing.models import Models, is_among


def check_models(
    account: LoadedAccount, of_key: Sequence[str] | None, models: Sequence[str | None], asked_as: str | None = None
) -> None:
    """Refuse models that the key or the plan does not allow. Either may allow the one that was asked for instead.

    A plan lets a call with no model pass, since that is how you charge for anything else.
    """
    plan = account.state.on_plan
    if of_key is not None:
        for model in _refused(account, of_key, models or [None], asked_as):
            raise Forbidden(f"This key may call only {', '.join(of_key)}" + (f", not {model}." if model else "."))
    if plan and plan.models is not None:
        for model in filter(None, _refused(account, plan.models, models, asked_as)):
            message = f"Your plan, {plan.name}, does not include {model}. It includes {', '.join(plan.models)}."
            raise Forbidden(message, plan=plan.id)


def allows(known: Models, allowed: Sequence[str] | None, model: str) -> bool:
    """Return whether a model is allowed.

    Names are resolved only here, as a key's list is part of idempotency digests.
    """
    return allowed is None or model in allowed or any(is_among(known.name_of(name), [model]) for name in allowed)


def _refused(
    account: LoadedAccount, allowed: Sequence[str], models: Sequence[str | None], asked_as: str | None
) -> list[str | None]:
    known = account.context.prices.models
    if asked_as and allows(known, allowed, asked_as):
        return []
    return [model for model in models if model is None or not allows(known, allowed, model)]
