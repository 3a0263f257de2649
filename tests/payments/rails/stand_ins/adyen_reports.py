"""Adyen's daily Payment accounting and Dispute transaction details reports, with the columns of its documentation."""

import csv
import io
import json
from collections import defaultdict
from decimal import Decimal

ACCOUNTING, DISPUTES = "payments_accounting_report", "dispute_report"

_FIRST = "Company Account,Merchant Account,Psp Reference,Merchant Reference,Payment Method"
_COLUMNS = {
    ACCOUNTING: f"{_FIRST},Booking Date,TimeZone,Main Currency,Main Amount,Record Type,Payment Currency,Received (PC),"
    "Authorised (PC),Captured (PC),Settlement Currency,Payable (SC),Modification Merchant Reference,Reserved3,"
    "Modification Psp Reference,Metadata",
    DISPUTES: f"{_FIRST},Record Date,Record Date TimeZone,Dispute Currency,Dispute Amount,Record Type,"
    "Dispute PSP Reference,Dispute Reason,Payment Currency,Payment Amount",
}
_BOOKED_AS = {
    "AUTHORISATION": ["Received", "Authorised", "SentForSettle"],
    "CANCELLATION": ["Cancelled"],
    "EXPIRE": ["Expired"],
    "CAPTURE": ["SentForSettle"],
    "CAPTURE_FAILED": ["CaptureFailed"],
    "SETTLED_REVERSED": ["SettledReversed"],
    "REFUND": ["SentForRefund", "Refunded"],
    "CANCEL_OR_REFUND": ["SentForRefund", "Refunded"],
    "REFUND_FAILED": ["RefundFailed"],
    "REFUNDED_REVERSED": ["RefundedReversed"],
    "CHARGEBACK": ["Chargeback"],
    "CHARGEBACK_REVERSED": ["ChargebackReversed"],
    "SECOND_CHARGEBACK": ["SecondChargeback"],
}
_REGISTERS = {
    "Received": {"Received (PC)": 1},
    "Authorised": {"Received (PC)": -1, "Authorised (PC)": 1},
    "SentForSettle": {"Authorised (PC)": -1, "Captured (PC)": 1},
    **{kind: {"Authorised (PC)": -1} for kind in ("Cancelled", "Expired")},
    **{kind: {"Captured (PC)": -1} for kind in ("Settled", "CaptureFailed", "SentForRefund")},
    **{kind: {"Captured (PC)": 1} for kind in ("Refunded", "RefundFailed")},
}
_DISPUTE_RECORDS = {
    "REQUEST_FOR_INFORMATION": "RequestForInformation",
    "NOTIFICATION_OF_CHARGEBACK": "NotificationOfChargeback",
    "CHARGEBACK": "Chargeback",
    "INFORMATION_SUPPLIED": "InformationSupplied",
    "CHARGEBACK_REVERSED": "ChargebackReversed",
    "SECOND_CHARGEBACK": "SecondChargeback",
    "PREARBITRATION_WON": "PreArbitrationWon",
    "PREARBITRATION_LOST": "PreArbitrationLost",
}


def _major(amount):
    decimals = 0 if amount["currency"] in ("JPY", "KRW", "IDR") else 2
    return Decimal(amount["value"]).scaleb(-decimals)


class Reports:
    """A day's reports can be had at once, unless `is_made` says otherwise. The latest row comes first."""

    def __init__(self, merchant):
        self.is_made = lambda name: True
        self.rows = defaultdict(list)
        self._merchant = merchant

    def named(self, name):
        if not self.is_made(name):
            return None
        text = io.StringIO()
        writer = csv.DictWriter(text, _COLUMNS[name[: -len("_2026_12_25.csv")]].split(","), lineterminator="\n")
        writer.writeheader()
        writer.writerows(reversed(self.rows[name]))
        return text.getvalue()

    def record(self, item, payment, at):
        if item["success"] != "true":
            return
        for kind in _BOOKED_AS.get(item["eventCode"], []):
            if item is payment:
                self.book(payment, kind, at)
            else:
                own = item["merchantReference"] if item["merchantReference"] != payment["merchantReference"] else ""
                self.book(payment, kind, at, item["amount"], item["pspReference"], own)
        if kind := _DISPUTE_RECORDS.get(item["eventCode"]):
            row = {
                "Record Date": f"{at:%F %T}",
                "Record Date TimeZone": "UTC",
                "Dispute Currency": item["amount"]["currency"],
                "Dispute Amount": _major(item["amount"]),
                "Dispute PSP Reference": item["pspReference"],
                "Payment Amount": _major(payment["amount"]),
            }
            self._add(DISPUTES, payment, kind, at, row)

    def book(self, payment, kind, at, amount=None, id="", own_id=""):
        major, extra = _major(amount or payment["amount"]), payment.get("additionalData", {})
        metadata = {key.removeprefix("metadata."): extra[key] for key in extra if key.startswith("metadata.")}
        row = {
            "Booking Date": f"{at:%F %T}",
            "TimeZone": "UTC",
            "Main Currency": "EUR",
            "Main Amount": major + 25,  # In the currency of settlement and with fees, so of no use.
            "Modification Psp Reference": id,
            "Modification Merchant Reference": own_id,
            "Metadata": json.dumps(metadata, separators=",:") if metadata else "",
        }
        registers = {name: sign * major for name, sign in _REGISTERS.get(kind, {}).items()}
        self._add(ACCOUNTING, payment, kind, at, row | registers)

    def _add(self, report, payment, kind, at, row):
        about = {
            "Company Account": "Tillbook",
            "Merchant Account": self._merchant,
            "Psp Reference": payment["pspReference"],
            "Merchant Reference": payment["merchantReference"],
            "Payment Method": "visa",
            "Payment Currency": payment["amount"]["currency"],
            "Record Type": kind,
        }
        self.rows[f"{report}_{at:%Y_%m_%d}.csv"].append(about | row)
