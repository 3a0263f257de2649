"""What a provider keeps after a call, such as a response or a container, and the account that it belongs to."""

from typing import Annotated

from msgspec import Meta, Struct

from tillbook.db.table import KEEP_THE_FIRST, Table
from tillbook.fields import Name
from tillbook.pricing.usage import Count

MOST_STORED = 1000


class StoredObject(Struct, frozen=True):
    account: str
    provider: str
    id: str
    tokens: int | None
    """The most tokens that the object adds to a prompt which names it, if that is known."""


class Stored(Struct, frozen=True, forbid_unknown_fields=True):
    """The ids that a provider handed out in one answer, each with its size in tokens."""

    provider: Name
    ids: Annotated[dict[Name, Count | None], Meta(max_length=MOST_STORED)]


STORED_OBJECTS = Table("stored_objects", StoredObject, key="provider id account", on_conflict=KEEP_THE_FIRST)
