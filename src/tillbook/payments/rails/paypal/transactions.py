"""PayPal's transaction search, and the event codes by which it tells one kind of transaction from another."""

from datetime import UTC, datetime

from msgspec import Struct

from tillbook.outside import Answer
from tillbook.payments.rails.paypal.client import Client

PAYMENT = "T00"
REVERSALS = ("T1106", "T1201")
"""PayPal itself took the money: a payment's reversal, or a chargeback."""
FEES_AND_HOLDS = ("T01", "T02", "T15", "T21", "T1105", "T1108", "T1109", "T1110", "T1111")
"""These leave a payment as it is. T02 is a change of currency."""


class Transaction(Struct):
    transaction_id: str = ""
    transaction_event_code: str = ""
    paypal_reference_id: str | None = None
    custom_field: str | None = None


class _Row(Struct):
    transaction_info: Transaction


class TransactionPage(Struct):
    transaction_details: tuple[_Row, ...] = ()
    total_pages: int = 0
    last_refreshed_datetime: str | None = None

    @property
    def transactions(self) -> list[Transaction]:
        return [row.transaction_info for row in self.transaction_details]


async def search_transactions(client: Client, start: datetime, end: datetime, page: int = 1, **filters: str) -> Answer:
    query = {"start_date": timestamp(start), "end_date": timestamp(end), "page_size": "500", "page": str(page)}
    return await client.search("/v1/reporting/transactions", "Transaction search", query | filters)


def timestamp(moment: datetime, unit: str = "seconds") -> str:
    return moment.astimezone(UTC).isoformat(timespec=unit).replace("+00:00", "Z")
