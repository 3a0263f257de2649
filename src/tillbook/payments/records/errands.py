"""Errands, and what a rail answers about them.

An errand is a row of the outbox that sees a top-up, a refund or a payout through at its rail. That record is the
errand's subject. A rule stores the errand with its subject, and a job runs it until the subject has ended.
"""

from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import Struct

from tillbook.creators.records import Payout
from tillbook.payments.records.payments import Payment, PaymentRefund, TopUp

IN_FLIGHT = timedelta(hours=1)
"""A rail that shows nothing may still be working on an attempt for this long after it began."""


class OwnRefund(NamedTuple):
    """A refund that an operator asked this ledger for, with its payment."""

    payment: Payment
    refund: PaymentRefund


Subject = TopUp | OwnRefund | Payout


class RailAnswer(Struct, frozen=True):
    """What a rail said when it was asked whether it has made a refill, a refund or a payout."""

    asked_at: datetime
    has_it: bool | None
    """The answer, or `None` if the rail could not say. `cause` then says why."""
    cause: str = ""
