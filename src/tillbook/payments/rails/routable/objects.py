"""What Routable answers with, and what it means."""

import re
from datetime import datetime
from decimal import Decimal
from typing import Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Struct

from tillbook.creators.records import OnboardingLink
from tillbook.money.amounts import DOLLAR
from tillbook.payments.records.facts import PayoutSeen

T = TypeVar("T")

_BEFORE_THE_BANK = (
    *("created", "needs_approval", "ready_to_send", "scheduled", "pending"),
    *("compliance_hold", "po_discrepancy_hold"),
)
_NEEDS_A_PERSON = ("needs_approval", "ready_to_send", "compliance_hold", "po_discrepancy_hold")
_STATES: dict[str, Literal["pending", "paid", "stalled", "canceled"]] = {
    **dict.fromkeys((*_BEFORE_THE_BANK, "processing", "initiated"), "pending"),
    "completed": "paid",
    "externally_paid": "paid",
    "failed": "stalled",
    "issue": "stalled",
    "canceled": "canceled",
}
_PAYOUT_ID = re.compile(r"pay_[0-9a-f]{16,}")
_MARKED = re.compile(r"TB([0-9a-f]{6})-\w+")


class Record(Struct):
    id: str
    status: str
    external_id: str | None = None


class _Vendor(Struct):
    id: str


class Payable(Record):
    """Routable's first answer may have no more than an id and a status."""

    amount: Decimal | None = None
    currency_code: str | None = None
    pay_to_company: _Vendor | str | None = None
    reference: str | None = None
    created_at: datetime | None = None
    status_changed_at: datetime | None = None

    @property
    def payout(self) -> str | None:
        """Return the payout's id, or `None` for one of the merchant's other payables."""
        return self.external_id if _PAYOUT_ID.fullmatch(self.external_id or "") else None

    @property
    def payee(self) -> str | None:
        return self.pay_to_company.id if isinstance(self.pay_to_company, _Vendor) else self.pay_to_company

    def as_fact(self, payout: str, mark: str) -> PayoutSeen:
        state, marked = _STATES.get(self.status), _MARKED.fullmatch(self.reference or "")
        status = f"The payable's status at Routable is {self.status}"
        since = f", since {self.status_changed_at:%Y-%m-%d %H:%M:%S %Z}" if self.status_changed_at else ""
        is_in_dollars = self.currency_code in (None, "USD")
        doubt = None if is_in_dollars else f"Routable pays it in {self.currency_code}."
        return PayoutSeen(
            payout=payout,
            state=state or "pending",
            reference=self.id,
            reason=f"{status}{since}." if state in ("stalled", "canceled") or self.status in _NEEDS_A_PERSON else None,
            payee=self.payee,
            amount=int(self.amount * DOLLAR) if self.amount and is_in_dollars else None,
            created_at=self.created_at,
            is_ours=marked[1] == mark if marked else None,
            can_be_canceled=self.status in _BEFORE_THE_BANK or state == "stalled",
            doubt=doubt if state else f"{status}, which Tillbook does not know. Its earnings stay held.",
        )


def marked_reference(payout: str, mark: str) -> str:
    """Make a payable's reference. It is short and unique, since accounting software may take it for a bill's number."""
    return f"TB{mark}-{payout[-10:]}"


class Method(Struct):
    id: str
    type: str
    is_primary: bool | None = None


class _Pages(Struct):
    next: str | None = None


class List(Struct, Generic[T]):
    results: list[T]
    links: _Pages | None = None


class _Contact(Struct):
    links: dict[str, Any] = msgspec.field(default_factory=dict)


class Invitation(Struct):
    external_flow_url: str | None = None
    contacts: List[_Contact] | None = None

    def links(self) -> list[OnboardingLink]:
        """List each contact's link for each thing that is asked of them, with the tax forms last."""
        named = [link for contact in (self.contacts.results if self.contacts else ()) for link in contact.links.items()]
        links = {self.external_flow_url: OnboardingLink(self.external_flow_url)} if self.external_flow_url else {}
        for name, url in named:
            if url and isinstance(url, str) and ("url" in name or "invit" in name):
                links[url] = OnboardingLink(
                    url, "tax form" if "tax" in name else "bank account" if "payment" in name else None
                )
        return sorted(links.values(), key=lambda link: link.asks_for == "tax form")


class Problem(Struct):
    title: str | None = None
    path: str | None = None
    detail: str | None = None
    errors: "list[Problem] | None" = None

    def __str__(self) -> str:
        return ": ".join(str(part) for part in (self.title, self.path, self.detail, *(self.errors or ())) if part)


class Event(Struct):
    company_id: str
    event_name: Any = None
    event_resource: Any = None
    object_id: Any = None
