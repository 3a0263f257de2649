"""The rows of a rail's downloaded report, as a caller sends them to the ledger."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

BATCH = 1000


_Text = Annotated[str, Meta(max_length=256, pattern=r"^[^\x00]*$")]


class ReportRow(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A row of one of Adyen's reports."""

    code: _Text
    """The `eventCode` that it stands for or, if Tillbook knows none, its record type."""
    merchant_account: _Text
    payment_id: _Text
    reference: _Text
    """The payment's merchant reference."""
    id: _Text = ""
    """The id of the refund or dispute."""
    own_id: _Text = ""
    """The refund's merchant reference."""
    local_amount: Annotated[int, Meta(ge=0, le=10**15)] = 0
    currency: _Text = ""
    at: Annotated[datetime, Meta(tz=True)] | None = None
    stamp: _Text = ""
