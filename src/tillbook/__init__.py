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
    TooManyTopUps,
    Unauthorized,
    Unavailable,
    UnknownModel,
)
from tillbook.jobs.price_updates import PriceChange, PriceUpdate
from tillbook.jobs.reconciliation.terms import Reconciliation
from tillbook.jobs.repricing import Repricing
from tillbook.ledger.async_ledger import AsyncLedger
from tillbook.ledger.meter import AsyncCall
from tillbook.ledger.payment_reads import Onboarding
from tillbook.ledger.sign_ins import PortalLink
from tillbook.ledger.sync_ledger import Call, Ledger
from tillbook.money.amounts import cents, format_usd, usd
from tillbook.pricing.price import Price
from tillbook.pricing.usage import Usage
from tillbook.rules.account_records import Account, Allowance, AutoRefill, Balance
from tillbook.rules.budget_records import Budget
from tillbook.rules.call_records import Charge, Hold
from tillbook.rules.credit_records import Grant
from tillbook.rules.earning_records import Earnings, Listing, Payout
from tillbook.rules.journal_records import Entry
from tillbook.rules.key_records import Key
from tillbook.rules.outbox_records import Message
from tillbook.rules.payment_records import ExchangeRate, Payment, TopUp
from tillbook.rules.review_records import Review
from tillbook.store.accounting import Statement, TrialBalance
from tillbook.store.audit import Audit
from tillbook.store.reports import UsageRow

__all__ = [
    "Account",
    "AccountPaused",
    "Allowance",
    "AsyncCall",
    "AsyncLedger",
    "Audit",
    "AutoRefill",
    "Balance",
    "Budget",
    "BudgetExceeded",
    "Call",
    "Charge",
    "DuplicateRequest",
    "Earnings",
    "Entry",
    "ExchangeRate",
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
    "Listing",
    "Message",
    "NotFound",
    "Onboarding",
    "Payment",
    "Payout",
    "PortalLink",
    "Price",
    "PriceChange",
    "PriceUpdate",
    "Reconciliation",
    "Repricing",
    "Review",
    "Statement",
    "Throttled",
    "TillbookError",
    "TooLarge",
    "TooManyTopUps",
    "TopUp",
    "TrialBalance",
    "Unauthorized",
    "Unavailable",
    "UnknownModel",
    "Usage",
    "UsageRow",
    "cents",
    "format_usd",
    "usd",
]
