"""Every way Tillbook refuses. Each class is named after its code, and its message says what to do."""

from typing import ClassVar


class TillbookError(Exception):
    code: ClassVar[str] = "internal_error"

    def __init__(self, message: str, **figures: object) -> None:
        super().__init__(message)
        vars(self).update(figures)

    def as_dict(self) -> dict[str, object]:
        """The code, the message and the figures behind the refusal."""
        return {"code": self.code, "message": str(self), **vars(self)}


class InvalidRequest(TillbookError):
    code = "invalid_request"
    field: str | None = None


class InsufficientCredit(TillbookError):
    code = "insufficient_credit"
    required: int
    available: int
    retryable: bool
    """Only open holds are in the way, so the same call may fit once they close."""
    max_output_tokens: int | None = None
    """The output limit that would have fitted, if any would."""


class AccountPaused(TillbookError):
    code = "account_paused"


class NotFound(TillbookError):
    code = "not_found"


class UnknownModel(TillbookError):
    code = "unknown_model"


class IdempotencyConflict(TillbookError):
    code = "idempotency_conflict"


class HoldClosed(TillbookError):
    code = "hold_closed"
    state: str


class DuplicateRequest(TillbookError):
    code = "duplicate_request"


class Unavailable(TillbookError):
    """Nothing was promised: the write may or may not be stored. Retry with the same idempotency key."""

    code = "unavailable"


class IncompatibleDatabase(TillbookError):
    code = "incompatible_database"
