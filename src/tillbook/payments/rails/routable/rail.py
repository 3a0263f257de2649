"""The calls to Routable. Any method may raise `Outage` or `Refusal`, and is safe to call again."""

import hashlib
import hmac
import math
import secrets
from collections.abc import AsyncIterator, Mapping
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from tillbook.config.section import Section, check_secret, check_url, dollars
from tillbook.creators.records import OnboardingLink, Payout
from tillbook.errors import Refusal, Unauthorized, Unavailable
from tillbook.fields import Name
from tillbook.money.amounts import DOLLAR, cents, format_usd
from tillbook.outside import Answer, Api, path_of
from tillbook.payments.rails.rail import Headers, Window
from tillbook.payments.rails.routable.objects import (
    Event,
    Invitation,
    List,
    Method,
    Payable,
    Problem,
    Record,
    marked_reference,
)
from tillbook.payments.records.facts import PayoutSeen

T = TypeVar("T")
R = TypeVar("R", bound=Record)

_LIVE_HOST = "api.routable.com"
_CREATION_FAILED = "payable.creation_failed"
_KNOWN_EVENTS = (
    "payable.created",
    "payable.status_changed",
    "payable.approval_changed",
    "payable.refreshed_from_ledger",
)
_REJECTED = (400, 401, 403, 404, 422)
_NO_BANK = "The creator has no valid bank account at Routable. Send them a new onboarding link, then pay out again."
_ITS_ZONE = "America/Los_Angeles"
"""Routable's days are Pacific: in the evening there, the UTC date would put a payment off."""
_MAX_AGE = timedelta(minutes=5)
_CLOCK_DRIFT = timedelta(seconds=5)


class Settings(Section, frozen=True, kw_only=True):
    api_token: Annotated[str, Meta(min_length=1)]
    webhook_secret: str | None = None
    company_id: Name
    acting_team_member: Name
    withdraw_from_account: Name
    base_url: str = f"https://{_LIVE_HOST}"
    min_amount: Any = "100"

    def __post_init__(self) -> None:
        check_url("base_url", self.base_url)
        check_secret("api_token", self.api_token)


class Routable:
    name = "routable"

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.is_live = urlsplit(settings.base_url).hostname == _LIVE_HOST
        self.mark = secrets.token_hex(3)
        """The ledger replaces this mark with its own when it opens."""
        self.min_amount: int = math.ceil(dollars(settings.min_amount, "rails.routable.min_amount") * DOLLAR)
        headers = {"authorization": f"Bearer {settings.api_token}", "accept": "application/json"}
        self._api = Api("Routable", f"{settings.base_url.rstrip('/')}/v1", headers, Problem)

    async def register(self, account: str, *, name: str, email: str, is_business: bool, country: str) -> str:
        """Return the id of the account's vendor, which is made if there is none."""
        # The mark keeps apart two ledgers' accounts with the same id. As a hash, any id fits into a header.
        external_id = f"tillbook-{self.mark}-{hashlib.sha256(account.encode()).hexdigest()[:24]}"
        if company := await self._find("companies", List[Record], external_id):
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
        return (await self._write("POST", "companies", body, key=external_id)).result(Record).id

    async def invite(self, payee: str, return_url: str | None) -> list[OnboardingLink]:
        """Return the links at which the creator gives their bank account and tax form."""
        is_first = (await self._api.get("companies", payee, Record)).status == "added"
        body: dict[str, object] = {"get_links": True, "send_invite_email": False}
        if return_url:
            body["confirmation_redirect_url"] = return_url
        if not is_first:
            body |= {"request_payment_method": True, "request_tax_form": True}
        answer = await self._write("POST" if is_first else "PATCH", f"{path_of('companies', payee)}/invite", body)
        if not (links := answer.result(Invitation).links()):
            raise Refusal("Routable gave no onboarding link.")
        return links

    async def find(self, payout: Payout) -> PayoutSeen | None:
        """Say how the payout stands, and make nothing. `None` only if Routable surely has no payable for it now."""
        payable = await self._api.find("payables", payout.reference, Payable) if payout.reference else None
        if payable := payable or await self._find("payables", List[Payable], payout.id):
            return payable.as_fact(payout.id, self.mark)
        # A token for another workspace finds no payable either.
        if payout.sent_at or payout.reference:
            vendor = await self._api.call("GET", path_of("companies", str(payout.payee)))
            if not vendor.is_ok:
                raise Refusal(f"The payout's vendor cannot be found. {vendor.refusal()}")
        return None

    async def send(self, payout: Payout) -> PayoutSeen:
        """Make the payout's payable. Routable forgets an idempotency key after a day, so `find` must come first."""
        if payout.state != "pending" or payout.reference or not payout.payee:
            raise Refusal("Only a pending payout with a payee and no payable can be sent.")
        reason = _NO_BANK
        if bank := await self._bank_account(payout.payee):
            answer = await self._write("POST", "payables", self._payable(payout, bank), key=payout.id)
            if answer.status not in _REJECTED:
                return answer.result(Payable).as_fact(payout.id, self.mark)
            reason = str(answer.refusal())
        # Another attempt may have got through since we looked.
        return await self.find(payout) or PayoutSeen(payout=payout.id, state="canceled", reason=reason)

    async def history(self, window: Window) -> AsyncIterator[PayoutSeen]:
        """List the payouts' payables that were made or changed their status in the window, however old they are."""
        async for seen in self._payouts({"status_changed_at.gte": window.since.isoformat()}):
            yield replace(seen, asked_at=window.until)

    async def payouts_to(self, payee: str, since: datetime) -> list[PayoutSeen]:
        listed = self._payouts({"company": payee})
        return [seen async for seen in listed if seen.payee == payee and (seen.created_at or since) >= since]

    async def read_webhook(self, headers: Headers, body: bytes) -> list[PayoutSeen]:
        """Verify and read a webhook. A bad one is `Unauthorized`, since Routable's activation test expects a 401."""
        if not self.settings.webhook_secret:
            raise Unavailable("Set rails.routable.webhook_secret to receive Routable's webhooks.")
        event = _verified(headers, body, self.settings.webhook_secret)
        if event is None or event.company_id != self.settings.company_id:
            raise Unauthorized("The webhook's signature is missing, wrong or too old, or it is for another company.")
        if event.event_resource != "payable":
            return []
        if not (event.object_id and isinstance(event.object_id, str)):
            raise Refusal("Routable's webhook about a payable has no object_id.")
        payable, name = await self._api.find("payables", event.object_id, Payable), str(event.event_name)[:100]
        if payable is None and name == _CREATION_FAILED:
            reason = "Routable accepted the payable, and then could not create it."
            doubt = f"{reason} Its earnings are free again. Check Routable's link to your accounting software."
            return [PayoutSeen(payout="", state="canceled", reference=event.object_id, reason=reason, doubt=doubt)]
        if payable is None or payable.payout is None:
            return []
        seen = payable.as_fact(payable.payout, self.mark)
        if name in _KNOWN_EVENTS or (name == _CREATION_FAILED and seen.state == "canceled"):
            return [seen]
        return [replace(seen, doubt=f"Routable sent the event {name}, and has the payable as {payable.status}.")]

    async def _payouts(self, filters: dict[str, str]) -> AsyncIterator[PayoutSeen]:
        """List payouts' payables, oldest first, so that a new one pushes none onto a page that has been read."""
        filters = {"sort": "created_at", "page_size": "100", **filters}
        for number in count(1):
            page = await self._list("payables", List[Payable], page=str(number), **filters)
            for payable in page.results:
                if payable.payout:
                    yield payable.as_fact(payable.payout, self.mark)
            if not (page.results and page.links and page.links.next):
                return

    def _payable(self, payout: Payout, bank: str) -> dict[str, object]:
        whole, rest = divmod(payout.amount, cents(1))
        if rest:
            raise Refusal(f"Routable pays whole cents, not {format_usd(payout.amount)}.")
        amount = f"{whole // 100}.{whole % 100:02}"
        line = {"style": "item", "description": "Creator earnings", "quantity": "1"}
        return {
            "type": "ach",
            "delivery_method": "ach_standard",
            "external_id": payout.id,
            "reference": marked_reference(payout.id, self.mark),
            "amount": amount,
            "currency_code": "USD",
            "line_items": [line | {"unit_price": amount, "amount": amount}],
            "pay_to_company": payout.payee,
            "pay_to_payment_method": bank,
            "withdraw_from_account": self.settings.withdraw_from_account,
            "send_on": (payout.sent_at or payout.created_at).astimezone(ZoneInfo(_ITS_ZONE)).date().isoformat(),
        }

    async def _bank_account(self, payee: str) -> str | None:
        path = f"{path_of('companies', payee)}/payment-methods"
        methods = await self._list(path, List[Method], archival_status="not_archived", is_valid="true")
        banks = [method for method in methods.results if method.type == "bank"]
        return max(banks, key=lambda bank: (bool(bank.is_primary), bank.id)).id if banks else None

    async def _find(self, kind: str, listing: type[List[R]], external_id: str) -> R | None:
        """Look for a record by its external id. Return `None` only if there surely is none."""
        found = (await self._list(kind, listing, external_id=external_id)).results
        if found and [record.external_id for record in found] != [external_id]:
            raise Refusal(f"Routable lists several {kind}, or the wrong one, for the external id {external_id}.")
        return found[0] if found else None

    async def _list(self, path: str, listing: type[List[T]], **query: str) -> List[T]:
        return (await self._api.call("GET", path, params=query)).result(listing)

    async def _write(self, method: str, path: str, body: Mapping[str, object], key: str | None = None) -> Answer:
        body = {**body, "acting_team_member": self.settings.acting_team_member}
        return await self._api.call(method, path, {"idempotency-key": key} if key else {}, json=body)


def _verified(headers: Headers, body: bytes, secret: str) -> Event | None:
    timestamp, signature = headers.get("routable-signature-timestamp", ""), headers.get("routable-signature", "")
    try:
        expected = hmac.new(secret.encode(), timestamp.encode() + b"." + body, "sha256").hexdigest()
        if not hmac.compare_digest(expected.encode(), signature.encode()):
            return None
        sent = datetime.fromisoformat(timestamp)
        age = datetime.now(UTC) - sent.replace(tzinfo=sent.tzinfo or UTC)
        return msgspec.json.decode(body, type=Event) if -_CLOCK_DRIFT <= age <= _MAX_AGE else None
    except (ValueError, msgspec.DecodeError):
        return None
