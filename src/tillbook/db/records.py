"""What all records share. Each record is one row, and each field one column, unless it says otherwise."""

from datetime import UTC, datetime, timedelta
from hashlib import blake2b
from typing import Annotated, TypeVar

import msgspec

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

NOT_STORED = frozenset(
    {"replayed", "status", "grow_refused", "slices", "secret", "available", "marked_calls", "advice", "on_plan"}
)
"""Fields that describe an answer rather than the record."""

T = TypeVar("T")

PRIVATE = msgspec.Meta(extra_json_schema={"x-private": True})
Bookkeeping = Annotated[T, PRIVATE]
"""A field that is stored for the rules alone. The API and `--json` leave it out, so it needs a default."""

SERVICE = ""
"""The account id of whatever concerns the whole service."""

RETRY_KEY = "tillbook-retry:"
"""The prefix of the idempotency keys that a remote ledger makes for its own retries."""

TILLBOOK = "tillbook"
"""The actor behind what the ledger does by itself."""

UNNAMED = "operator"
"""The actor behind a correction whose caller names none."""


def time_of(id: str) -> datetime:
    """Return when an id was made, from the `id_stem` that follows its prefix."""
    return EPOCH + int(id.partition("_")[2][:13], 16) * MICROSECOND


def as_time(stored: datetime | int) -> datetime:
    """Return a time from a row of plain values, in which SQLite gives it in microseconds."""
    return EPOCH + stored * MICROSECOND if isinstance(stored, int) else stored


def id_stem(at: datetime) -> str:
    """Return how the ids that are made at this time begin, after their prefix. Later ids sort later."""
    return f"{(at - EPOCH) // MICROSECOND:013x}"


def digest(content: object) -> int:
    """Return a 64-bit fingerprint. It is stored, so its recipe never changes."""
    text = msgspec.json.encode(content, order="sorted")
    return int.from_bytes(blake2b(text, digest_size=8).digest(), signed=True)
