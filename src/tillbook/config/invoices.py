"""`[invoices]`: how post-paid accounts are invoiced."""

from typing import Annotated, Literal

from msgspec import Meta

from tillbook.config.section import Section

DueDays = Annotated[int, Meta(ge=0, le=365, description="a number of days from 0 to 365")]


class Invoices(Section, frozen=True):
    rail: Literal["bank", "stripe"] = "bank"
    """With "bank", Tillbook sends nothing, and you record each transfer."""
    due_days: DueDays = 30
    pause_overdue: bool = False
    issuer: Annotated[str, Meta(max_length=2000)] = ""
    """Your address and bank details, for the printable page."""
