"""Prepaid billing for AI calls: hold an estimate, settle the real cost, keep both in a ledger."""

from tillbook.errors import (
    AccountPaused,
    DuplicateRequest,
    HoldClosed,
    IdempotencyConflict,
    IncompatibleDatabase,
    InsufficientCredit,
    InvalidRequest,
    NotFound,
    TillbookError,
    Unavailable,
    UnknownModel,
)
from tillbook.ledger.async_ledger import AsyncLedger, PriceUpdate
from tillbook.ledger.meter import AsyncCall
from tillbook.ledger.sync_ledger import Call, Ledger
from tillbook.money.amounts import cents, format_usd, usd
from tillbook.pricing.price import Line, Price
from tillbook.pricing.usage import Usage
from tillbook.rules.records import Account, Allowance, Balance, Charge, Entry, Grant, Hold, Review
from tillbook.store.audit import Audit

__all__ = [
    "Account",
    "AccountPaused",
    "Allowance",
    "AsyncCall",
    "AsyncLedger",
    "Audit",
    "Balance",
    "Call",
    "Charge",
    "DuplicateRequest",
    "Entry",
    "Grant",
    "Hold",
    "HoldClosed",
    "IdempotencyConflict",
    "IncompatibleDatabase",
    "InsufficientCredit",
    "InvalidRequest",
    "Ledger",
    "Line",
    "NotFound",
    "Price",
    "PriceUpdate",
    "Review",
    "TillbookError",
    "Unavailable",
    "UnknownModel",
    "Usage",
    "cents",
    "format_usd",
    "usd",
]
