"""Reading Adyen's Payment accounting report and its Dispute transaction details report, in constant memory."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta, timezone
from itertools import chain, islice
from pathlib import Path

from msgspec.structs import replace

from tillbook.errors import InvalidRequest
from tillbook.money.currencies import NATIONAL
from tillbook.payments.rails.adyen.events import CAPTURES, REFUNDS, STAMP
from tillbook.payments.records.report_rows import BATCH, ReportRow
from tillbook.sheets.dates import Times
from tillbook.sheets.lines import Lines
from tillbook.sheets.numbers import DECIMAL_POINT, Numbers
from tillbook.sheets.sheet import Sheet
from tillbook.sheets.table import Row, plain

SEE_DISPUTE_REPORT = "SEE_DISPUTE_REPORT"
"""The accounting report gives a chargeback only in the currency of settlement, and with Adyen's fees in it."""

_IN_BOTH = ("Merchant Account", "Psp Reference", "Merchant Reference", "Record Type")
_AUTHORISED, _CAPTURED, _MODIFICATION = "Authorised (PC)", "Captured (PC)", "Modification Psp Reference"
_OWN_ID = "Modification Merchant Reference"
_ACCOUNTING = ("Booking Date", "Payment Currency", _AUTHORISED, _CAPTURED, _MODIFICATION, _OWN_ID)
_DISPUTES = ("Dispute PSP Reference", "Dispute Currency", "Dispute Amount")


def _by_record_type(codes: dict[str, str]) -> dict[str, str]:
    return {plain(record_type): code for code, record_types in codes.items() for record_type in record_types.split()}


_BOOKINGS = _by_record_type(
    {
        "AUTHORISATION": "Authorised",
        "CANCELLATION": "Cancelled",
        "EXPIRE": "Expired",
        "CAPTURE_FAILED": "CaptureFailed",
        "SETTLED_REVERSED": "SettledReversed",
        "CAPTURE": "Settled SettledExternally SettledExternallyWithInfo",
        "REFUND": "SentForRefund Refunded",
        "REFUND_FAILED": "RefundFailed",
        "REFUNDED_REVERSED": "RefundedReversed",
        SEE_DISPUTE_REPORT: "Chargeback SecondChargeback ChargebackReversed ChargebackExternally "
        "ChargebackExternallyWithInfo ChargebackReversedExternallyWithInfo",
        "": "Received AuthenticationRequested AuthorisedPending Refused Retried Error SentForSettle SettledBulk "
        "RefundAuthorised RefundedBulk RefundedExternally RefundedExternallyWithInfo RefundNotCleared "
        "RefundNotProcessed SettledInInstallments SettledInstallment RefundedInInstallments RefundedInstallment "
        "OpenInstallment CloseInstallment SuspendInstallment AdvancedInstallment AdvancedInstallmentCancelled",
    }
)
"""The event that each record type stands for. Those with none tell nothing that another row does not."""

_DISPUTE_RECORDS = _by_record_type(
    {
        "REQUEST_FOR_INFORMATION": "RequestForInformation",
        "NOTIFICATION_OF_CHARGEBACK": "NotificationOfChargeback DisputeOpenedWithChargeback",
        "CHARGEBACK": "Chargeback",
        "DISPUTE_DEFENSE_PERIOD_ENDED": "DisputeDefensePeriodEnded",
        "CHARGEBACK_REVERSED": "ChargebackReversed",
        "ISSUER_RESPONSE_TIMEFRAME_EXPIRED": "IssuerResponseTimeframeExpired",
        "SECOND_CHARGEBACK": "SecondChargeback",
        "PREARBITRATION_LOST": "PreArbitrationLost",
        "PREARBITRATION_WON": "PreArbitrationWon",
        "SCHEME_ARBITRATION_LOST": "SchemeArbitrationLost",
        "SCHEME_ARBITRATION_WON": "SchemeArbitrationWon",
        "": "NotificationOfFraud InformationSupplied IssuerComments AcquirerPreArbitrationUploaded SchemeArbitration "
        "PreArbitrationOpen PreArbitrationAccepted PreArbitrationDeclined PreArbitrationIssuerWithdrawn",
    }
)

_EARLIEST_ZONE = timezone(timedelta(hours=14))
"""Reports name their zone by letters that many zones share. Read in this one, no time is later than it was."""

_STAMP_IN_METADATA = re.compile(rf'"{STAMP}"\s*:\s*"([\w-]+)"', re.ASCII)


async def batches_in(file: Path) -> AsyncIterator[tuple[ReportRow, ...]]:
    """Yield a report's rows, payments first. If any row cannot be read, raise `InvalidRequest` before yielding."""
    report = await asyncio.to_thread(_Report, file)
    await asyncio.to_thread(sum, (1 for _ in report))
    payments = (row for row in report if row.code == "AUTHORISATION")
    others = (row for row in report if row.code != "AUTHORISATION")
    rows = chain(payments, others)
    while batch := await asyncio.to_thread(lambda: tuple(islice(rows, BATCH))):
        yield batch


class _Report:
    def __init__(self, file: Path) -> None:
        self._sheet = sheet = Sheet(Lines(file), _IN_BOTH)
        self._is_of_disputes = any(map(sheet.has, _DISPUTES))
        for column in _DISPUTES if self._is_of_disputes else _ACCOUNTING:
            if not sheet.has(column):
                raise InvalidRequest(
                    f"The report needs the column {column}. Add it in Adyen's Customer Area, under "
                    "Settings > Report columns, and generate the report again."
                )
        amounts = ("Dispute Amount",) if self._is_of_disputes else (_AUTHORISED, _CAPTURED)
        self._times = Times(sheet, "Booking Date", zone=_EARLIEST_ZONE)
        self._amounts = Numbers(sheet, *amounts, signs=())
        self._amounts.usual = DECIMAL_POINT
        self._has_metadata = sheet.has("Metadata")

    def __iter__(self) -> Iterator[ReportRow]:
        codes = _DISPUTE_RECORDS if self._is_of_disputes else _BOOKINGS
        for row in self._sheet:
            record_type = row.cell("Record Type")
            if not record_type and row.cell("Psp Reference"):  # A row with neither is a total or a note.
                raise row.invalid("Record Type", "the cell is empty")
            if code := codes.get(plain(record_type), record_type):
                read = self._read(row, code)
                # An attempt that was never authorised can be cancelled or expire too.
                if read.local_amount or code not in ("CANCELLATION", "EXPIRE"):
                    yield read

    def _read(self, row: Row, code: str) -> ReportRow:
        register = _AUTHORISED if code in ("AUTHORISATION", "CANCELLATION", "EXPIRE") else _CAPTURED
        id, unit, amount = _DISPUTES if self._is_of_disputes else (_MODIFICATION, "Payment Currency", register)
        currency = row.cell(unit).upper()
        read = ReportRow(
            code=code,
            merchant_account=row.cell("Merchant Account"),
            payment_id=_psp_reference(row, "Psp Reference"),
            reference=row.cell("Merchant Reference"),
            id=_psp_reference(row, id),
            local_amount=self._local_amount(row, amount, currency),
            currency=currency,
        )
        if self._is_of_disputes:
            return read
        at = self._times.read(row) if code in CAPTURES or code in REFUNDS else None
        stamp = _STAMP_IN_METADATA.search(row.cell("Metadata")) if self._has_metadata else None
        return replace(read, own_id=row.cell(_OWN_ID), at=at, stamp=stamp[1] if stamp else "")

    def _local_amount(self, row: Row, column: str, currency: str) -> int:
        """Read an amount without its sign, which only says whether a register was debited or credited."""
        return int(abs(self._amounts.read(row, column)) * 10 ** NATIONAL.get(currency, 2)) if row.cell(column) else 0


def _psp_reference(row: Row, column: str) -> str:
    reference = row.cell(column).upper()
    if not reference and column == "Psp Reference" and row.cell("Merchant Reference").startswith("top_"):
        raise row.invalid(column, "the cell is empty")
    if re.fullmatch(r"\d[.,]\d+E\+\d+", reference):
        raise row.invalid(column, f"a spreadsheet has rounded this id to {reference}. Use the file as Adyen made it")
    return reference
