"""PayPal's own records of a stretch of time. Its lists only say what to fetch."""

from collections import defaultdict
from collections.abc import AsyncIterator
from datetime import datetime, timedelta

from tillbook.errors import Outage, Refusal
from tillbook.payments.rails.paypal.client import CAPTURES, DISPUTES, ORDERS, REFUNDS, Client, NotPermitted
from tillbook.payments.rails.paypal.disputes import Dispute
from tillbook.payments.rails.paypal.objects import Capture, Error, Order, Refund, names_a_top_up
from tillbook.payments.rails.paypal.reversals import dispute_ids, reversals
from tillbook.payments.rails.paypal.transactions import (
    FEES_AND_HOLDS,
    PAYMENT,
    Transaction,
    TransactionPage,
    search_transactions,
    timestamp,
)
from tillbook.payments.rails.rail import Window
from tillbook.payments.records.facts import Disputed, Doubt, Fact, Paid

_LONGEST_RANGE, _SECOND = timedelta(days=31), timedelta(seconds=1)
_LAG = timedelta(hours=3)
_MOST_LAG = timedelta(hours=20)
"""The next run reads a day back, and so makes up for this much."""

_TRANSACTIONS_KEPT, _DISPUTES_KEPT = timedelta(days=3 * 365 - 1), timedelta(days=179)
"""These spans are a day shorter than PayPal's limits, which go by its own clock."""

_REFUNDABLE_FOR = timedelta(days=180)
_SWEPT_EVERY = timedelta(days=1)
"""Without the search, each payment that can be refunded is fetched. A failed run is repeated far too often for that."""
_PAYABLE_FOR = timedelta(hours=6)
"""A customer has three hours to open an order, and three more to approve it."""


class History:
    """A single reading of the history. It yields all that it can find before it raises for the rest."""

    def __init__(self, client: Client, window: Window) -> None:
        self._client, self._window = client, window
        self._is_sweeping = False
        self._searched_until = window.until
        self._missing_features: list[str] = []
        self._paid: dict[str, None] = {}
        self._changed: defaultdict[str, list[Transaction | Dispute]] = defaultdict(list)
        """The key is a capture's id."""
        self._credited_by_hand: set[str] | None = None

    async def facts(self) -> AsyncIterator[Fact]:
        for search in (self._search_transactions, self._search_disputes):
            try:
                await search()
            except NotPermitted as feature:
                self._missing_features.append(str(feature))
        await self._ask_about_the_unlisted()
        for id in [*self._paid, *(id for id, changes in self._changed.items() if changes and id not in self._paid)]:
            if capture := await self._ours(id):
                for fact in capture.facts(self._client.settings.merchant_id, self._client.settings.live):
                    if isinstance(fact, Paid | Doubt):
                        yield fact
        for id, changes in self._changed.items():
            for fact in await self._reversals(id, changes):
                yield fact
        if self._is_sweeping:
            self._client.swept_at = self._window.until
        if doubt := await self._forgotten():
            yield doubt
        if self._missing_features:
            features = " and ".join(self._missing_features)
            raise Refusal(
                f"PayPal's history was read only in part. Switch on {features} among the app's features in PayPal's "
                "developer dashboard, which can take some hours to apply."
            )
        if self._searched_until < self._window.until - _MOST_LAG:
            raise Outage(f"PayPal has listed its transactions only up to {timestamp(self._searched_until)}.")

    async def _search_transactions(self) -> None:
        since, until = self._window.since, self._window.until
        # PayPal refuses a range that begins after its last update.
        start = max(min(since, until - _LAG), until - _TRANSACTIONS_KEPT)
        try:
            while start < self._searched_until:
                await self._search(start, end := min(start + _LONGEST_RANGE, until))
                start = end
        except NotPermitted:
            if (swept_at := self._client.swept_at) and until - _SWEPT_EVERY < swept_at < until:
                self._searched_until = swept_at
            else:
                self._searched_until, self._is_sweeping = since - _REFUNDABLE_FOR, True
            raise

    async def _search(self, start: datetime, end: datetime) -> None:
        number = pages = 1
        while number <= pages:
            answer = await search_transactions(self._client, start, end, number)
            if answer.status == 404:
                self._searched_until = min(self._searched_until, start)
                return
            if answer.status == 400 and answer.decode(Error).name == "RESULTSET_TOO_LARGE" and end - start > _SECOND:
                await self._search(start, middle := start + (end - start) / 2)
                await self._search(middle, end)
                return
            page = answer.result(TransactionPage)
            if page.last_refreshed_datetime:  # Its offset has no colon, which msgspec would want.
                self._searched_until = min(self._searched_until, datetime.fromisoformat(page.last_refreshed_datetime))
            for transaction in page.transactions:
                self._note(transaction)
            number, pages = number + 1, page.total_pages

    def _note(self, transaction: Transaction) -> None:
        if transaction.transaction_event_code.startswith(PAYMENT):
            if names_a_top_up(transaction.custom_field):
                self._paid[transaction.transaction_id] = None
        elif transaction.paypal_reference_id and not transaction.transaction_event_code.startswith(FEES_AND_HOLDS):
            self._changed[transaction.paypal_reference_id].append(transaction)

    async def _search_disputes(self) -> None:
        since = max(self._window.since, self._window.until - _DISPUTES_KEPT)
        async for id in dispute_ids(self._client, update_time_after=timestamp(since, "milliseconds")):
            dispute = await self._client.get(DISPUTES, id, Dispute)
            for capture in dispute.captures:
                self._changed[capture].append(dispute)

    async def _ask_about_the_unlisted(self) -> None:
        """Ask about the ledger's own records, for the time that the search did not cover."""
        if self._searched_until >= self._window.until:
            return
        async for top_up in self._window.top_ups_since(max(self._searched_until, self._window.since) - _PAYABLE_FOR):
            if top_up.reference and not top_up.payment_id:
                order = await self._client.find(ORDERS, top_up.reference, Order)
                for capture in order.captures if order else ():
                    self._paid[capture.id] = None
                    self._changed.setdefault(capture.id, [])
        async for payment in self._window.payments_since(self._searched_until):
            self._changed.setdefault(payment.id, [])

    async def _reversals(self, id: str, changes: list[Transaction | Dispute]) -> list[Fact]:
        if not (capture := await self._ours(id)) or (not changes and capture.status == "COMPLETED"):
            return []
        known: list[Refund | Dispute] = []
        unexplained = []
        for change in changes:
            if isinstance(change, Dispute):
                known.append(change)
            elif refund := await self._client.find(REFUNDS, change.transaction_id, Refund):
                known.append(refund)
            else:
                unexplained.append(change)
        facts = await reversals(self._client, capture, *known)
        is_disputed = any(isinstance(fact, Disputed) and fact.id != f"reversal-{id}" for fact in facts)
        for change in unexplained:
            if not (is_disputed and change.transaction_event_code.startswith(("T11", "T12"))):
                what = f"transaction {change.transaction_id} of type {change.transaction_event_code}"
                message = f"PayPal lists {what} for payment {id}, and no refund or dispute explains it. Nothing moved."
                facts.append(Doubt(payment_id=id, message=message, reversal=change.transaction_id))
        if not facts and capture.is_refunded:
            message = f"PayPal says that payment {id} is {capture.status}, but lists no refund of it. Nothing moved."
            facts.append(Doubt(payment_id=id, message=message, reversal=capture.status))
        return facts

    async def _ours(self, id: str) -> Capture | None:
        """Fetch a capture if it is a top-up's or was credited by hand. The merchant may sell other things too."""
        capture = await self._client.find(CAPTURES, id, Capture)
        if not capture or names_a_top_up(capture.custom_id):
            return capture
        if self._credited_by_hand is None:
            payments = self._window.payments_since(self._window.since - _TRANSACTIONS_KEPT)
            self._credited_by_hand = {payment.id async for payment in payments if not payment.top_up}
        return capture if id in self._credited_by_hand else None

    async def _forgotten(self) -> Doubt | None:
        """Return a doubt if the window reaches back further than PayPal remembers. No later run could read that."""
        oldest = self._window.until - _DISPUTES_KEPT
        if self._window.since >= oldest:
            return None
        payment = await anext(self._window.payments_since(self._window.since - _REFUNDABLE_FOR), None)
        if not payment or payment.created_at >= oldest:
            return None
        message = (
            f"PayPal lists disputes for 180 days and transactions for three years. Check its own reports from "
            f"{self._window.since:%Y-%m-%d} to {oldest:%Y-%m-%d}, which were not read in full."
        )
        return Doubt(payment_id=payment.id, message=message, reversal=f"history since {self._window.since:%Y-%m-%d}")
