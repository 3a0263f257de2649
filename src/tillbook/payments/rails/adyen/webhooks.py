"""Adyen's standard webhooks: their signatures, and the events in them."""

import base64
import hmac
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from tillbook.errors import Refusal, Unavailable
from tillbook.payments.rails.adyen.amounts import Amount
from tillbook.payments.rails.adyen.client import Settings
from tillbook.payments.rails.adyen.events import MEANINGLESS, STAMP, UNDERSTOOD, Event, fact_of, unexplained
from tillbook.payments.rails.rail import Headers, bad_signature
from tillbook.payments.records.facts import Doubt, Fact


class _Fields(Struct, rename="camel"):
    event_code: str
    success: Literal["true", "false"]
    psp_reference: str
    merchant_account_code: str
    amount: Amount
    original_reference: str | None = None
    merchant_reference: str | None = None
    event_date: datetime | None = None


class _Item(Struct):
    fields: dict[str, Any] = field(name="NotificationRequestItem")

    def text(self, *path: str) -> str:
        value: object = self.fields
        for part in path:
            value = value.get(part) if isinstance(value, dict) else None
        return "" if value is None else str(value)

    def signed(self) -> bytes:
        """Return the fields that the signature covers. Anyone who has seen the webhook can change the others."""
        references = ("pspReference", "originalReference", "merchantAccountCode", "merchantReference")
        names = (*references, "amount.value", "amount.currency", "eventCode", "success")
        return ":".join(self.text(*name.split(".")) for name in names).encode()


class _Batch(Struct, rename="camel"):
    live: str = ""
    notification_items: list[_Item] = []


def read(settings: Settings, headers: Headers, body: bytes) -> list[Fact]:
    if not settings.hmac_key:
        raise Unavailable("Set rails.adyen.hmac_key to take Adyen's webhooks.")
    try:
        batch = msgspec.json.decode(body, type=_Batch)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise bad_signature() from None
    items = batch.notification_items
    for item in items:
        _verify(settings, item.signed(), item.text("additionalData", "hmacSignature"))
    if not items:  # Adyen's other kinds of webhook are signed whole.
        _verify(settings, body, headers.get("hmacsignature", ""))
    return [fact for item in items if (fact := _fact(settings, item, says_live=batch.live == "true"))]


def _verify(settings: Settings, signed: bytes, signature: str) -> None:
    keys = filter(None, (settings.hmac_key, settings.previous_hmac_key))
    expected = (base64.b64encode(hmac.digest(bytes.fromhex(key), signed, "sha256")) for key in keys)
    if not any(hmac.compare_digest(one, signature.encode(errors="replace")) for one in expected):
        raise bad_signature()


def _fact(settings: Settings, item: _Item, says_live: bool) -> Fact | None:
    code, id, is_live = item.text("eventCode"), item.text("pspReference"), bool(settings.live_prefix)
    if code in MEANINGLESS or _is_first_capture(item):
        return None
    if code not in UNDERSTOOD:
        return unexplained(item.text("originalReference") or id, code, id) if _may_be_ours(settings, item) else None
    event = _event(settings, item)
    if code == "AUTHORISATION" and event.succeeded and says_live != is_live:
        # The flag is unsigned, so it may stop a credit but never decide one.
        problem = "Adyen's webhook and rails.adyen disagree on whether this payment is live. Check hmac_key."
        return Doubt(payment_id=id, message=problem)
    return fact_of(event, is_live)


def _is_first_capture(item: _Item) -> bool:
    """Return whether this is a payment's first capture. A later one has "recaptured" in its reason."""
    is_capture = (item.text("eventCode"), item.text("success")) == ("CAPTURE", "true")
    return is_capture and "recaptured" not in item.text("reason").lower()


def _may_be_ours(settings: Settings, item: _Item) -> bool:
    """Return whether an event may be about a top-up. A change to a payment may not name the top-up at all."""
    names_a_payment = item.text("originalReference") or item.text("merchantReference").startswith("top_")
    return bool(names_a_payment) and item.text("merchantAccountCode") == settings.merchant_account


def _event(settings: Settings, item: _Item) -> Event:
    try:
        fields = msgspec.convert(item.fields, _Fields)
    except msgspec.ValidationError as error:
        raise Refusal(f"Adyen sent an event that cannot be read: {error}.") from None
    is_to_us = fields.merchant_account_code == settings.merchant_account
    return Event(
        code=fields.event_code,
        id=fields.psp_reference,
        payment_id=fields.original_reference,
        reference=(fields.merchant_reference or None) if is_to_us else None,
        local_amount=fields.amount.local,
        currency=fields.amount.currency,
        succeeded=fields.success == "true",
        at=fields.event_date,
        stamp=item.text("additionalData", f"metadata.{STAMP}") or None,
    )
