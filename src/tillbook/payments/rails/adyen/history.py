"""Adyen has no API that lists payments, so its history is read from the reports that it makes each day."""

from collections.abc import AsyncIterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

from tillbook.errors import InvalidRequest, Refusal
from tillbook.payments.rails.adyen.client import Settings, download
from tillbook.payments.rails.adyen.events import DISPUTES, REFUNDS, UNDERSTOOD, Event, capture_id, fact_of, unexplained
from tillbook.payments.rails.adyen.reports import SEE_DISPUTE_REPORT, batches_in
from tillbook.payments.rails.rail import Window
from tillbook.payments.records.facts import Doubt, Fact
from tillbook.payments.records.report_rows import ReportRow

DUE_AFTER = timedelta(days=2, hours=12)
"""A day's report is due this long after its start in UTC: the day has ended everywhere, and a night has passed."""

AWAITED_FOR = timedelta(days=7)
"""The ledger counts as unread from a missing day on for this long. After that, only the day's review item remains."""

_ACCOUNTING, _DISPUTES = "payments_accounting_report", "dispute_report"
_NEED_AN_AMOUNT = ("REFUND", "NOTIFICATION_OF_CHARGEBACK", "CHARGEBACK")
_DAY, _EARLIEST_ZONE, _LATEST_ZONE = timedelta(days=1), timedelta(hours=14), timedelta(hours=12)


class History:
    def __init__(self, settings: Settings, window: Window) -> None:
        self._settings, self._window = settings, window
        self._lacks: set[str] = set()
        """The reports that the day in hand needs, and that have not been read."""
        self._listed: set[str] = set()
        """The payments in the reports that have been read."""

    async def of_each_day(self) -> AsyncIterator[Fact]:
        window, overdue = self._window, dict[date, bool]()
        day = (window.since - _LATEST_ZONE).astimezone(UTC).date()
        while (start := datetime.combine(day, time(), UTC)) <= window.until:
            async for fact in self._of_day(day):
                yield fact
            if self._lacks and start + _DAY > window.since:
                if window.until - start < AWAITED_FOR:
                    window.read_only_until(start)
                if window.until - start >= DUE_AFTER and start >= window.since:
                    overdue[day] = _DISPUTES in self._lacks
            day += _DAY
        # Adyen may make no report of a day on which nothing happened.
        days = [day for day, had_chargeback in overdue.items() if had_chargeback or await self._had_payment(day)]
        for _, gap in groupby(enumerate(days), key=lambda each: each[1] - each[0] * _DAY):
            yield _missing([day for _, day in gap])

    async def of_given_rows(self, rows: Sequence[ReportRow]) -> AsyncIterator[Fact]:
        async for fact in self._of_rows(rows):
            yield fact
        for row in rows:
            payment = await self._window.find_payment(row.payment_id) if row.code == SEE_DISPUTE_REPORT else None
            if payment and not payment.disputes:
                raise Refusal(
                    f"Payment {payment.id} was charged back, and this report does not say by how much. "
                    "Give the Dispute transaction details report of the same days too."
                )

    async def _had_payment(self, day: date) -> bool:
        """Look for a payment that was made on that day in some zone, and that no other day's report lists."""
        start = datetime.combine(day, time(), UTC)
        async for payment in self._window.payments_since(start - _EARLIEST_ZONE):
            if payment.created_at >= start + _DAY + _LATEST_ZONE:
                break
            if payment.top_up and payment.id not in self._listed:
                return True
        return False

    async def _of_day(self, day: date) -> AsyncIterator[Fact]:
        """Read a day's reports. The dispute report is required only if a chargeback is among the day's bookings."""
        self._lacks = {_ACCOUNTING}
        for report in (_ACCOUNTING, _DISPUTES):
            with TemporaryDirectory(prefix="tillbook-") as folder:
                file = Path(folder, f"{report}_{day:%Y_%m_%d}.csv")
                if await download(self._settings, file.name, file):
                    async for fact in self._in_file(file):
                        yield fact
                    self._lacks.discard(report)

    async def _in_file(self, file: Path) -> AsyncIterator[Fact]:
        try:
            async for rows in batches_in(file):
                async for fact in self._of_rows(rows):
                    yield fact
        except InvalidRequest as error:
            raise Refusal(f"Adyen's {file.name} cannot be read. {error}") from None

    async def _of_rows(self, rows: Sequence[ReportRow]) -> AsyncIterator[Fact]:
        for row in rows:
            if await self._concerns_us(row) and (fact := self._fact(row)):
                if row.code == "AUTHORISATION":
                    self._listed.add(row.payment_id)
                yield fact

    async def _concerns_us(self, row: ReportRow) -> bool:
        if row.merchant_account.casefold() != self._settings.merchant_account.casefold():
            return False
        if row.code == "CAPTURE":  # Every payment is settled, which is news only after a failure.
            payment = await self._window.find_payment(row.payment_id)
            return bool(payment and any(dispute.id == capture_id(payment.id) for dispute in payment.disputes))
        if row.reference.startswith("top_"):
            return True
        # A payment that names no top-up is ours only once it has been credited by hand.
        return row.code != "AUTHORISATION" and await self._window.find_payment(row.payment_id) is not None

    def _fact(self, row: ReportRow) -> Fact | None:
        if row.code == SEE_DISPUTE_REPORT:
            self._lacks.add(_DISPUTES)
            return None
        if row.code not in UNDERSTOOD:
            return unexplained(row.payment_id, row.code, row.id)
        if (row.code in REFUNDS or row.code in DISPUTES) and not row.id:
            return unexplained(row.payment_id, f"a {row.code} without an id", "")
        if row.code in _NEED_AN_AMOUNT and not row.local_amount:
            return unexplained(row.payment_id, f"a {row.code} without an amount", row.id)
        event = Event(
            code=row.code,
            id=row.payment_id if row.code == "AUTHORISATION" else row.id or row.payment_id,
            payment_id=row.payment_id,
            reference=(row.own_id if row.code in REFUNDS else row.reference) or None,
            local_amount=row.local_amount,
            currency=row.currency,
            at=row.at,
            source="report",
            stamp=row.stamp or None,
        )
        return fact_of(event, live=bool(self._settings.live_prefix))


def _missing(days: list[date]) -> Doubt:
    """Report days without reports. The doubt is named after the last, so a later run raises no second item."""
    which = f"{days[0]} to {days[-1]}" if len(days) > 1 else str(days[0])
    message = (
        f"Adyen's reports for {which} are missing, so that time is not reconciled. In the Customer Area, check that "
        "the Payment accounting and Dispute transaction details reports are generated each day as CSV. Download both "
        "for that time, and give each to `tillbook rails reconcile adyen --file`."
    )
    return Doubt(payment_id=f"adyen-reports-{days[-1]}", message=message)
