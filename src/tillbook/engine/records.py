"""The records that the engine itself keeps: used idempotency keys, and price books."""

from msgspec import Struct

from tillbook.db.table import KEEP_THE_FIRST, Table
from tillbook.pricing.book import PriceBook


class Receipt(Struct, frozen=True):
    """Proof that an idempotency key was used, and for what."""

    scope: str
    """An account, or the empty string for Tillbook's own keys."""
    operation: str
    key: str
    digest: int
    target: str
    """The id of the result or, for an entry, its sequence number."""


PRICE_BOOKS = Table("price_books", PriceBook, key="number", on_conflict=KEEP_THE_FIRST, is_shared=True)

RECEIPTS = Table("receipts", Receipt, key="scope operation key", changing="target", is_shared=True, cache="absent")
CORRECTED_RESPONSES = RECEIPTS.where(
    "t.scope = k0 and t.operation = 'corrected_response' and t.key > k1 || '\n' and t.key < k1 || ' '", "text", "text"
)
"""The receipts of the responses that corrected a call, by account and provider's request id."""
