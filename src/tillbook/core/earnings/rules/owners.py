"""Finding who owned a model at an earlier time, for a call that is billed under a model which it did not name."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from tillbook.core.calls.needs import loaded_calls
from tillbook.core.earnings.records import FORMER_MODEL_TERMS, FORMER_TERMS, FORMER_TERMS_OF, listing_subject
from tillbook.creators.records import LISTED_MODELS, LISTINGS
from tillbook.db.table import Needs
from tillbook.engine.command import Calls
from tillbook.engine.loaded import BatchContext, LoadedAccount
from tillbook.pricing.payees import Payee


def owner_of(context: BatchContext, model: str, at: datetime) -> Payee | None:
    """Return the model's owner with the terms that stood at that time, or `None` if the model was not listed then."""
    if not context.has_listed_models:
        return None
    starts: Collection[Any] = context.looked_up.keys[FORMER_MODEL_TERMS]
    if not any(start <= at for (start,) in starts):
        for lookup, key in of_model(model, at):
            context.looked_up.require(lookup, *key)
    listing, subject = context[LISTINGS].records.get(model), listing_subject(model)
    if listing is None or listing.kind != "model":
        return None
    if later := [old for old in context[FORMER_TERMS].records.values() if old.subject == subject and old.ended_at > at]:
        return min(later, key=lambda old: (old.ended_at, old.id)).payee
    return listing.as_payee() if listing.active else None


def of_model(model: str, at: datetime) -> Needs:
    yield LISTINGS.by_key(model)
    yield FORMER_TERMS_OF(listing_subject(model), at, at)


def of_every_call(account: LoadedAccount, others: Calls = ()) -> Needs:
    """Load the owners of all models, for the loaded calls and these others, which may move to any model."""
    if account.context.has_listed_models and (calls := [*loaded_calls(account), *others]):
        yield LISTED_MODELS("model")
        yield FORMER_MODEL_TERMS(min(at for _, at in calls))
