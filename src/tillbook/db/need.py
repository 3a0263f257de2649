"""The kinds of thing that a rule can ask the store for."""

from collections.abc import Iterator
from datetime import datetime
from enum import Enum, auto


class Need(Enum):
    """Each is followed by its key."""

    RECEIPT = auto()  # scope, operation, key
    HOLD = auto()  # account, id
    OPEN_HOLDS = auto()  # account
    EXCESSES = auto()  # account, now, 1 to tell labels apart
    SERVICE_EXCESSES = auto()  # now
    CHARGE = auto()  # account, id
    REPORTED_CHARGE = auto()  # account, provider's request id, digest
    SOLE_ESTIMATE = auto()  # account, provider's request id
    GRANT = auto()  # account, number
    LIVE_GRANTS = auto()  # account
    REPAYMENTS = auto()  # account, start, stop
    ENTRY = auto()  # account, sequence
    REVIEW = auto()  # account, id
    REVIEWS_ABOUT = auto()  # account, a charge's id or an item's `about`
    LATEST_INCIDENT = auto()  # the kind of its review item
    MESSAGE = auto()  # account, id
    KEY = auto()  # account, id
    BUDGET = auto()  # id
    BUDGETS = auto()  # account, scope
    TALLY = auto()  # series, period, subject
    TOP_UP = auto()  # account, id
    UNPAID_TOP_UPS = auto()  # account, first id
    PAYMENT = auto()  # account, id
    PAYMENT_OF_GRANT = auto()  # account, number
    OWING_PAYMENTS = auto()  # account
    RATE = auto()  # currency
    LISTING = auto()  # id
    LISTED_MODELS = auto()  # "model"
    FORMER_MODEL_TERMS = auto()  # start
    FORMER_TERMS = auto()  # subject, start, stop
    GRANT_EARNINGS = auto()  # account, number
    GENERATION_EARNINGS = auto()  # owner
    EARNED_CREDITS = auto()  # account
    REVERSED_CREDITS = auto()  # account
    REVERSED_PAYMENTS = auto()  # account
    SETBACKS = auto()  # owner
    SETBACK_BACKLOG = auto()  # the account that asks
    MATURE_EARNINGS = auto()  # owner, now
    PAYOUT = auto()  # account, id
    MANUAL_PAYOUT = auto()  # account, reference
    CORRECTIONS = auto()  # account, provider's request id
    VARIANCE = auto()  # id
    PROVIDER_SPEND = auto()  # month, provider
    PRICE_BOOK = auto()  # number

    __hash__ = object.__hash__


Key = tuple[str | int | datetime, ...]
Needs = Iterator[tuple[Need, Key]]
