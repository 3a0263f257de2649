"""Every way Tillbook refuses. Each class is named after its code, and its message says what to do."""

import re
from datetime import datetime
from typing import Any, ClassVar

SECRET = re.compile(r"(tb[kts]_)[\w-]{32,}")
"""The secret of a key, a token or a sign-in."""


def _without_secrets(text: str) -> str:
    """Hide a secret that was given in place of an id, since errors end up in logs and tickets."""
    hidden, count = SECRET.subn(r"\1...", text)
    return f"{hidden} That is a secret, so it is not shown. Give an id, as the lists show it." if count else text


class TillbookError(Exception):
    code: ClassVar[str] = "internal_error"
    status: ClassVar[int] = 500
    """The status with which the HTTP API answers."""

    def __init__(self, message: str, **figures: object) -> None:
        super().__init__(_without_secrets(message))
        vars(self).update(figures)

    def as_dict(self) -> dict[str, object]:
        """Return the code, the message and the figures behind the refusal."""
        figures = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return {"code": self.code, "message": str(self), **figures}


class InvalidRequest(TillbookError):
    code, status = "invalid_request", 400
    field: str | None = None


class Unauthorized(TillbookError):
    code, status = "unauthorized", 401
    field: str | None = None
    """`"key"` if it is a customer's key that was refused, and not the caller's own token."""


class Forbidden(TillbookError):
    code, status = "forbidden", 403


class InsufficientCredit(TillbookError):
    code, status = "insufficient_credit", 402
    required: int
    available: int
    retryable: bool
    """Only open holds are in the way, so the same call may fit once they close."""
    max_output_tokens: int | None = None
    """The output limit that would have fitted, if any would."""
    recovery_debt: int = 0
    leased: int = 0
    """What leases have, if the call would fit once they were given back."""


class BudgetExceeded(TillbookError):
    code, status = "budget_exceeded", 402
    budget: str
    account: str | None
    """`None` if the budget covers the whole service."""
    subject: str | None
    """The user, key or run, if the budget gives each its own limit."""
    limit: int
    required: int
    available: int
    retryable: bool
    resets_at: datetime | None
    max_output_tokens: int | None = None
    leased: int = 0


class Throttled(TillbookError):
    code, status = "throttled", 429
    budget: str
    account: str | None
    retry_after: int
    """Seconds."""


class RateLimited(TillbookError):
    code, status = "rate_limited", 429
    retry_after: int
    """Seconds, rounded up."""
    retry_after_ms: int
    measure: str
    """`"requests_per_minute"`, `"tokens_per_minute"` or `"concurrent"`."""
    limit: int
    remaining: int
    resets_in_ms: int | None = None
    """The time until a limit for a minute is wholly unused again."""
    user: str | None = None
    key: str | None = None
    model: str | None = None


class TooManyTopUps(TillbookError):
    code, status = "too_many_top_ups", 429
    retry_after: int
    """Seconds."""


class AccountPaused(TillbookError):
    code, status = "account_paused", 403


class NotFound(TillbookError):
    code, status = "not_found", 404


class TooLarge(TillbookError):
    code, status = "too_large", 413


class UnknownModel(TillbookError):
    code, status = "unknown_model", 422


class IdempotencyConflict(TillbookError):
    code, status = "idempotency_conflict", 422


class HoldClosed(TillbookError):
    code, status = "hold_closed", 422
    state: str


class DuplicateRequest(TillbookError):
    code, status = "duplicate_request", 422


class Unavailable(TillbookError):
    """Nothing was promised: the write may or may not be stored. Repeat it with the same idempotency key."""

    code, status = "unavailable", 503
    retryable: bool = True
    """If this is false, the cause will not pass until the operator mends it, as with a missing table."""
    sqlstate: str | None = None
    """PostgreSQL's code for such a cause."""


class IncompatibleDatabase(TillbookError):
    code, status = "incompatible_database", 503


class Outage(Exception):
    """An outside service is down or did not answer, so what was asked of it may or may not have happened."""


class Refusal(Exception):
    """An outside service will not do what was asked."""


ERRORS = {kind.code: kind for kind in TillbookError.__subclasses__()} | {TillbookError.code: TillbookError}


def error_from(described: dict[str, Any], status: int = TillbookError.status) -> TillbookError:
    """Rebuild an error from its `as_dict`, as read from JSON. A later release's error keeps its code and status."""
    figures = dict(described)
    code, message = figures.pop("code"), figures.pop("message")
    if code not in ERRORS:
        figures |= {"code": code, "status": status}
    if figures.get("resets_at"):
        figures["resets_at"] = datetime.fromisoformat(figures["resets_at"])
    return ERRORS.get(code, TillbookError)(message, **figures)
