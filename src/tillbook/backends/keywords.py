"""The groups of keyword arguments that a ledger's methods share, for editors and type checkers."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, TypedDict

from tillbook.pricing.usage import Usage


class Write(TypedDict, total=False):
    idempotency_key: str | None
    actor: str | None


class Labels(Write, total=False):
    user: str | None
    feature: str | None
    run: str | None
    app: str | None
    request_id: str | None
    description: str | None
    metadata: dict[str, Any] | None
    key_id: str | None
    byok: bool


class Admission(TypedDict, total=False):
    key: str | None
    priority: str


class Served(TypedDict, total=False):
    """What a call used: a `response`, a `usage`, or an `amount` and a `cost`. The other keywords add to that."""

    response: object
    usage: Usage | None
    amount: int | None
    cost: int | None
    provider: str | None
    served_model: str | None
    service_tier: str | None
    region: str | None
    reported_cost: int | None
    provider_request_id: str | None
    trace_ids: Sequence[str] | None
    estimated: bool


class WhatWasUsed(Served, total=False):
    model: str | None


class UsedWrite(WhatWasUsed, Write, total=False):
    """The keywords of `settle` and `correct`."""


class LabelledUse(WhatWasUsed, Labels, total=False):
    """The keywords of `record`."""


class WrapTerms(Labels, Admission, total=False):
    """The keywords of `wrap`."""

    region: str | None


class NewUse(LabelledUse, Admission, total=False):
    """The keywords of `charge`."""


class UsageFilter(TypedDict, total=False):
    since: datetime | None
    until: datetime | None
    account: str | None
    model: str | None
    user: str | None
    feature: str | None
    run: str | None
    app: str | None
    key: str | None
    timezone: str | None


class HoldTerms(Labels, Admission, total=False):
    amount: int | None
    model: str | Sequence[str] | None
    request: object
    usage: Usage | None
    input_tokens: int | None
    max_output_tokens: int | None
    choices: int | None
    tool_calls: int | None
    service_tier: str | None
    region: str | None
    fit: bool
    ttl: int | None
