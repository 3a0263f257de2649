"""Commands about budgets, keys and the outbox."""

from datetime import UTC
from typing import Annotated, Literal

from msgspec import Meta

from tillbook.access.records.keys import Key
from tillbook.core.budgets.records import Budget, Per, Window
from tillbook.core.outbox.records import Message
from tillbook.db.records import SERVICE
from tillbook.engine.commands import Command, CommandById, Result, check_timezone
from tillbook.errors import InvalidRequest
from tillbook.payments.commands import LocalLimit
from tillbook.payments.sending_commands import Finding
from tillbook.pricing.fields import Amount, Moment, Name

Percent = Annotated[int, Meta(ge=1, le=1000, description="a percentage from 1 to 1000")]
Percentages = Annotated[tuple[Percent, ...], Meta(max_length=20, description="up to 20 percentages from 1 to 1000")]
ModelNames = Annotated[tuple[Name, ...], Meta(min_length=1, max_length=100, description="a list of 1 to 100 models")]


class SetBudget(Command[Budget], kw_only=True, tag="set_budget"):
    """Create or replace a budget. Without an account it covers the whole service."""

    id: Name
    account: Name = SERVICE
    limit: Amount | None = None
    local_limit: LocalLimit | None = None
    currency: Name | None = None
    window: Annotated[Window, Meta(description='"day", "week", "month" or "lifetime"')]
    timezone: Name = "UTC"
    user: Name | None = None
    key: Name | None = None
    run: Name | None = None
    feature: Name | None = None
    model: Name | None = None
    per: Annotated[Per, Meta(description='"user", "key" or "run"')] | None = None
    include_byok: bool = True
    alert_only: bool = False
    notify_at: Percentages = (50, 80, 100)
    throttle_at: Percent = 90

    def __post_init__(self) -> None:
        if (self.limit is None) == (self.local_limit is None):
            raise InvalidRequest("Give either limit, in micro-dollars, or local_limit.", field="limit")
        if (self.local_limit is None) != (self.currency is None):
            raise InvalidRequest("local_limit and currency go together.", field="currency")
        self.currency = self.currency and self.currency.upper()
        check_timezone(self.timezone)
        self.notify_at = tuple(sorted(set(self.notify_at)))
        for field in ("user", "key", "run", "per"):
            if getattr(self, field) and not self.account:
                raise InvalidRequest(f"A budget with {field} needs an account.", field="account")
        if self.per and getattr(self, self.per):
            raise InvalidRequest(f"A budget is for each {self.per} or for one, not both.", field="per")


class DraftBudget(SetBudget, kw_only=True, tag="draft_budget"):
    """Start to count calls for a budget that is about to be set."""


class DeleteBudget(CommandById[Budget], kw_only=True, tag="delete_budget"):
    """Delete a budget."""

    id: Name


class NewSecret(Command[Result], kw_only=True):
    expires_at: Moment | None = None
    secret_hash: str = ""

    def __post_init__(self) -> None:
        if self.expires_at:
            self.expires_at = self.expires_at.astimezone(UTC)


class CreateKey(NewSecret[Key], kw_only=True, tag="create_key"):
    """Make a key for a customer. Its secret is shown once."""

    name: Name | None = None
    user: Name | None = None
    feature: Name | None = None
    app: Name | None = None
    models: ModelNames | None = None


class CreateToken(NewSecret[Key], kw_only=True, tag="create_token"):
    """Make a token for an operator or a gateway. Its secret is shown once."""

    account: Name = SERVICE
    name: Name
    role: Annotated[Literal["admin", "gateway", "read-only"], Meta(description='"admin", "gateway" or "read-only"')]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.account:
            raise InvalidRequest("A token belongs to no account; make a key for a customer.", field="account")


class RevokeKey(CommandById[Key], kw_only=True, tag="revoke_key"):
    """Revoke a key or a token."""

    id: Name


Ending = Literal["charge", "release", "drop", "made", "not_made"]


class MessageCommand(CommandById[Message], kw_only=True):
    id: Name


class RetryMessage(MessageCommand, kw_only=True, tag="retry_outbox"):
    """Try a row of the outbox again, now."""


class ResolveMessage(MessageCommand, kw_only=True, tag="resolve_outbox"):
    """End a row of the outbox: charge or release a settle, drop an event or an errand, or say how an errand ended."""

    action: Annotated[Ending, Meta(description='"charge", "release", "drop", "made" or "not_made"')]
    finding: Finding | None = None


class BookStoredSettle(MessageCommand, kw_only=True, tag="book_stored_settle"):
    pass


class GiveUp(MessageCommand, kw_only=True, tag="give_up"):
    lease: str | None
    error: str
