"""The types of what callers send. Each states its limit once, for validation and for the error message."""

from datetime import datetime
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta

from tillbook.errors import InvalidRequest
from tillbook.money.amounts import MAX_AMOUNT

_MICRO_DOLLARS = 'an integer of micro-dollars, such as usd("1.50"),'
_LIMIT = "and at most $1,000,000,000"

Amount = Annotated[int, Meta(ge=0, le=MAX_AMOUNT, description=f"{_MICRO_DOLLARS} not negative {_LIMIT}")]
PositiveAmount = Annotated[int, Meta(gt=0, le=MAX_AMOUNT, description=f"{_MICRO_DOLLARS} above zero {_LIMIT}")]
SignedAmount = Annotated[int, Meta(ge=-MAX_AMOUNT, le=MAX_AMOUNT, description=f"{_MICRO_DOLLARS} {_LIMIT}")]

Name = Annotated[
    str,
    Meta(
        min_length=1,
        max_length=255,
        pattern=r"^[^\x00-\x1f\x7f-\x9f]*$(?!\n)",
        description="text of 1 to 255 characters, with no control characters",
    ),
]
Moment = Annotated[datetime, Meta(tz=True, description="a datetime with a time zone")]
Month = Annotated[
    str, Meta(pattern=r"^(19[7-9][0-9]|[2-8][0-9]{3})-(0[1-9]|1[0-2])$(?!\n)", description="a month, such as 2026-12")
]


Url = Annotated[
    str,
    Meta(
        max_length=2000,
        pattern=r"^https?://[!-~]+$(?!\n)",
        description="an http or https address of at most 2,000 characters, with spaces and the like percent-encoded",
    ),
]


LocalLimit = Annotated[int, Meta(ge=0, le=10**15, description="an integer of minor units, such as cents")]


Email = Annotated[
    str,
    Meta(
        max_length=254,
        pattern=r"^[^\x00-\x20\x7f-\xa0@<>,;]+@[^\x00-\x20\x7f-\xa0@<>,;]+$(?!\n)",
        description="one email address, such as ann@example.com",
    ),
]

Metadata = Annotated[dict[str, Any], Meta(max_length=50, description="a JSON object of at most 50 keys")]

MAX_METADATA_DEPTH = 32


def stored_metadata(metadata: dict[str, Any], most_kib: int = 8) -> dict[str, Any]:
    """Return a copy of the metadata as it will read back, so that the caller can no longer change it."""
    try:
        text = msgspec.json.encode(metadata)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"metadata must be JSON: {error}.", field="metadata") from None
    if len(text) > most_kib * 1024:
        raise InvalidRequest(f"metadata is over the limit of {most_kib} KiB.", field="metadata")
    if b"\\u0000" in text.replace(b"\\\\", b""):
        raise InvalidRequest("metadata cannot contain the NUL character.", field="metadata")
    stored = msgspec.json.decode(text, type=dict[str, Any])
    level: list[Any] = [stored]
    for _ in range(MAX_METADATA_DEPTH):
        inner = (value.values() if isinstance(value, dict) else value for value in level)
        if not (level := [value for values in inner for value in values if isinstance(value, dict | list)]):
            return stored
    raise InvalidRequest(f"metadata is nested more than {MAX_METADATA_DEPTH} deep.", field="metadata")


def edits(command: Any, *names: str) -> dict[str, Any]:
    """Return the fields that a command gives, with `None` for those that its `clear` lists."""
    given = {name: value for name in names if (value := getattr(command, name)) is not None}
    for name in given.keys() & command.clear:
        raise InvalidRequest(f"{name} cannot be both given and cleared.", field="clear")
    return given | dict.fromkeys(command.clear)


def check_timezone(name: str) -> None:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InvalidRequest(
            f"timezone must be an IANA name such as Europe/Paris, not {name!r}.", field="timezone"
        ) from None
