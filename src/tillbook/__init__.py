"""Prepaid billing for AI calls: hold an estimate, settle the real cost, keep both in a ledger."""

from tillbook.errors import (
    AccountPaused,
    BudgetExceeded,
    DuplicateRequest,
    Forbidden,
    HoldClosed,
    IdempotencyConflict,
    IncompatibleDatabase,
    InsufficientCredit,
    InvalidRequest,
    NotFound,
    Throttled,
    TillbookError,
    TooLarge,
    Unauthorized,
    Unavailable,
    UnknownModel,
)
from tillbook.ledger.async_ledger import AsyncLedger
from tillbook.ledger.meter import AsyncCall
from tillbook.ledger.reads import PriceUpdate
from tillbook.ledger.sync_ledger import Call, Ledger
from tillbook.money.amounts import cents, format_usd, usd
from tillbook.pricing.price import Line, Price
from tillbook.pricing.usage import Usage
from tillbook.rules.budget_records import Budget
from tillbook.rules.key_records import Key
from tillbook.rules.outbox_records import Message
from tillbook.rules.records import Account, Allowance, Balance, Charge, Entry, Grant, Hold, Review
from tillbook.store.audit import Audit
from tillbook.store.reports import UsageRow

__all__ = [
    "Account",
    "AccountPaused",
    "Allowance",
    "AsyncCall",
    "AsyncLedger",
    "Audit",
    "Balance",
    "Budget",
    "BudgetExceeded",
    "Call",
    "Charge",
    "DuplicateRequest",
    "Entry",
    "Forbidden",
    "Grant",
    "Hold",
    "HoldClosed",
    "IdempotencyConflict",
    "IncompatibleDatabase",
    "InsufficientCredit",
    "InvalidRequest",
    "Key",
    "Ledger",
    "Line",
    "Message",
    "NotFound",
    "Price",
    "PriceUpdate",
    "Review",
    "Throttled",
    "TillbookError",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
    "UnknownModel",
    "Usage",
    "UsageRow",
    "cents",
    "format_usd",
    "usd",
]
