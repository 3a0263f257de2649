"""Paying creators by ACH through Routable. Any method may raise `Outage` or `Refusal`, and is safe to call again."""

import hashlib
import hmac
import math
from collections.abc import AsyncIterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Generic, Literal, TypeVar
from urllib.parse import quote
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta, Struct

from tillbook.config.section import Section, check_secret, check_url, dollars
from tillbook.errors import Refusal, Unauthorized, Unavailable
from tillbook.money.amounts import DOLLAR, cents, format_usd
from tillbook.pricing.fields import Name
from tillbook.rails.http import Answer, call
from tillbook.rails.rail import Headers, Window
from tillbook.rules.earning_records import Payout
from tillbook.rules.facts import PayoutSeen

_STATES: dict[str, Literal["paid", "stalled", "canceled"]] = {
    "completed": "paid",
    "externally_paid": "paid",
    "failed": "stalled",
    "issue": "stalled",
    "canceled": "canceled",
}
_REJECTED = (400, 401, 403, 404, 422)
_NO_BANK = "The creator has no valid bank account at Routable. Send them a new onboarding link, then pay out again."
_MAX_AGE = timedelta(minutes=5)
_CLOCK_DRIFT = timedelta(seconds=5)


class Settings(Section, frozen=True, kw_only=True):
    api_token: Annotated[str, Meta(min_length=1)]
    webhook_secret: str | None = None
    company_id: Name
    acting_team_member: Name
    withdraw_from_account: Name
    base_url: str = "https://api.routable.com"
    min_amount: Any = "100"

    def __post_init__(self) -> None:
        check_url("base_url", self.base_url)
        check_secret("api_token", self.api_token)


class _Record(Struct):
    """A company or a payable."""

    id: str
    status: str
    external_id: str | None = None


class _Method(Struct):
    id: str
    type: str
    is_primary: bool | None = None


class _Contact(Struct):
    links: dict[str, Any] = msgspec.field(default_factory=dict)


T = TypeVar("T")


class _List(Struct, Generic[T]):
    results: list[T]


class _Invitation(Struct):
    external_flow_url: str | None = None
    contacts: _List[_Contact] | None = None


class _Problem(Struct):
    title: str | None = None
    path: str | None = None
    detail: str | None = None
    errors: "list[_Problem] | None" = None

    def __str__(self) -> str:
        return ": ".join(str(part) for part in (self.title, self.path, self.detail, *(self.errors or ())) if part)


class _Event(Struct):
    company_id: str
    event_resource: Any = None
    object_id: Any = None


class Routable:
    name = "routable"

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.min_amount: int = math.ceil(dollars(settings.min_amount, "rails.routable.min_amount") * DOLLAR)

    async def register(self, account: str, *, name: str, email: str, is_business: bool, country: str) -> str:
        """The id of the account's company, which is made if there is none."""
        # Any account id fits a header this way, and none is mistaken for a vendor that the operator has already.
        external_id = f"tillbook-{hashlib.sha256(account.encode()).hexdigest()[:32]}"
        if company := await self._find("companies", external_id):
            return company.id
        first_name, _, last_name = name.strip().rpartition(" ")
        contact = {
            "email": email,
            "first_name": first_name or last_name,
            "last_name": last_name,
            "default_contact_for_company_management": "actionable",
            "default_contact_for_payable_and_receivable": "none",
        }
        body = {
            "type": "business" if is_business else "personal",
            "business_name" if is_business else "display_name": name,
            "external_id": external_id,
            "country_code": country.upper(),
            "is_vendor": True,
            "is_customer": False,
            "collect_tax_form": True,
            "contacts": [contact],
        }
        return _result(await self._write("POST", "companies", body, key=external_id), _Record).id

    async def invite(self, payee: str, return_url: str | None) -> str:
        """The link at which the creator gives their bank account and tax form."""
        path = _path("companies", payee)
        is_first = _result(await self._get(path), _Record).status == "added"
        body: dict[str, object] = {"get_links": True, "send_invite_email": False}
        if return_url:
            body["confirmation_redirect_url"] = return_url
        if not is_first:
            body |= {"request_payment_method": True, "request_tax_form": True}
        invitation = _result(await self._write("POST" if is_first else "PATCH", f"{path}/invite", body), _Invitation)
        contacts = invitation.contacts.results if invitation.contacts else []
        for link in (invitation.external_flow_url, *(contact.links.get("invitation_url") for contact in contacts)):
            if link:
                return link
        raise Refusal("Routable gave no onboarding link.")

    async def send(self, payout: Payout) -> PayoutSeen:
        """Say how the payout stands, after making its payable if there surely is none."""
        if payout.reference:
            return _seen(payout.id, _result(await self._get(_path("payables", payout.reference)), _Record))
        # Routable forgets an idempotency key after a day.
        if payable := await self._find("payables", payout.id):
            return _seen(payout.id, payable)
        if payout.state != "pending" or not payout.payee:
            raise Refusal("Routable has no payable for this payout, and only a pending one with a payee can be sent.")
        reason = _NO_BANK
        if bank := await self._bank_account(payout.payee):
            answer = await self._write("POST", "payables", self._payable(payout, bank), key=payout.id)
            if answer.status not in _REJECTED:
                return _seen(payout.id, _result(answer, _Record))
            reason = _explained(answer)
        # Another attempt may have got through since we looked.
        if payable := await self._find("payables", payout.id):
            return _seen(payout.id, payable)
        return PayoutSeen(payout=payout.id, state="canceled", reason=reason)

    async def history(self, window: Window) -> AsyncIterator[PayoutSeen]:
        raise NotImplementedError
        yield

    async def read_webhook(self, headers: Headers, body: bytes) -> list[PayoutSeen]:
        """Routable activates a webhook only if it answers bad requests with 401, which is `Unauthorized`."""
        if not self.settings.webhook_secret:
            raise Unavailable("Set rails.routable.webhook_secret to receive Routable's webhooks.")
        event = _verified(headers, body, self.settings.webhook_secret)
        if event is None or event.company_id != self.settings.company_id:
            raise Unauthorized("The webhook's signature is missing, wrong or too old, or it is for another company.")
        if event.event_resource != "payable":
            return []
        if not (event.object_id and isinstance(event.object_id, str)):
            raise Refusal("Routable's webhook about a payable has no object_id.")
        answer = await self._get(_path("payables", event.object_id))
        if answer.status == 404:
            return []
        payable = _result(answer, _Record)
        return [_seen(payable.external_id, payable)] if payable.external_id else []

    def _payable(self, payout: Payout, bank: str) -> dict[str, object]:
        count, rest = divmod(payout.amount, cents(1))
        if rest:
            raise Refusal(f"Routable pays whole cents, not {format_usd(payout.amount)}.")
        amount = f"{count // 100}.{count % 100:02}"
        line = {"style": "item", "description": "Creator earnings", "quantity": "1"}
        return {
            "type": "ach",
            "delivery_method": "ach_standard",
            "external_id": payout.id,
            "amount": amount,
            "currency_code": "USD",
            "line_items": [line | {"unit_price": amount, "amount": amount}],
            "pay_to_company": payout.payee,
            "pay_to_payment_method": bank,
            "withdraw_from_account": self.settings.withdraw_from_account,
            # Routable's days are Pacific: in the evening there, the UTC date would put the payment off.
            "send_on": payout.created_at.astimezone(ZoneInfo("America/Los_Angeles")).date().isoformat(),
        }

    async def _bank_account(self, payee: str) -> str | None:
        path = f"{_path('companies', payee)}/payment-methods"
        methods = _result(await self._get(path, archival_status="not_archived", is_valid="true"), _List[_Method])
        banks = [method for method in methods.results if method.type == "bank"]
        return max(banks, key=lambda bank: (bool(bank.is_primary), bank.id)).id if banks else None

    async def _find(self, kind: str, external_id: str) -> _Record | None:
        """`None` only if there surely is none."""
        found = _result(await self._get(kind, external_id=external_id), _List[_Record]).results
        if found and [record.external_id for record in found] != [external_id]:
            raise Refusal(f"Routable lists several {kind}, or the wrong one, for the external id {external_id}.")
        return found[0] if found else None

    async def _get(self, path: str, **query: str) -> Answer:
        return await self._call("GET", path, {}, params=query)

    async def _write(self, method: str, path: str, body: Mapping[str, object], key: str | None = None) -> Answer:
        body = {**body, "acting_team_member": self.settings.acting_team_member}
        return await self._call(method, path, {"idempotency-key": key} if key else {}, json=body)

    async def _call(self, method: str, path: str, headers: dict[str, str], **options: object) -> Answer:
        url = f"{self.settings.base_url.rstrip('/')}/v1/{path}"
        headers = headers | {"authorization": f"Bearer {self.settings.api_token}", "accept": "application/json"}
        return await call("Routable", method, url, headers=headers, **options)


def _path(kind: str, id: str) -> str:
    return f"{kind}/{quote(id, safe='')}"


def _seen(payout: str, payable: _Record) -> PayoutSeen:
    state = _STATES.get(payable.status)
    reason = f"The payable's status at Routable is {payable.status}." if state in ("stalled", "canceled") else None
    return PayoutSeen(payout=payout, state=state or "pending", reference=payable.id, reason=reason)


def _result(answer: Answer, kind: type[T]) -> T:
    if not answer.is_ok:
        raise Refusal(_explained(answer))
    return answer.decode(kind)


def _explained(answer: Answer) -> str:
    try:
        return f"Routable answered {answer.status} ({str(answer.decode(_Problem))[:300]})."
    except Refusal:
        return f"Routable answered {answer.status}."


def _verified(headers: Headers, body: bytes, secret: str) -> _Event | None:
    timestamp, signature = headers.get("routable-signature-timestamp", ""), headers.get("routable-signature", "")
    try:
        expected = hmac.new(secret.encode(), timestamp.encode() + b"." + body, "sha256").hexdigest()
        if not hmac.compare_digest(expected.encode(), signature.encode()):
            return None
        sent = datetime.fromisoformat(timestamp)
        age = datetime.now(UTC) - sent.replace(tzinfo=sent.tzinfo or UTC)
        return msgspec.json.decode(body, type=_Event) if -_CLOCK_DRIFT <= age <= _MAX_AGE else None
    except (ValueError, msgspec.DecodeError):
        return None
