"""Adyen, by payment links: unlike a session, a link can be asked about without the shopper."""

import base64
import hmac
import re
from datetime import datetime
from typing import Any, Literal
from urllib.parse import quote

import msgspec
from msgspec import Struct, field

from tillbook.config.section import check_secret, check_url
from tillbook.errors import Outage, Refusal, Unavailable
from tillbook.money.currencies import NATIONAL
from tillbook.rails.http import Answer, call
from tillbook.rails.rail import Headers, Rail, RailSettings, bad_signature, rejected
from tillbook.rules.facts import Disputed, Doubt, Fact, Failed, Nudge, Opened, Paid, Pending, Refunded
from tillbook.rules.payment_records import DisputeState, Payment, PaymentRefund, RefundState, TopUp

_DECIMALS = NATIONAL | {"IDR": 0, "ISK": 2}
_STILL_IN_PROGRESS = "704"

# Opening an appeal moves no money, so only its outcome is here.
_DISPUTES: dict[str, tuple[int, DisputeState]] = {
    "REQUEST_FOR_INFORMATION": (0, "inquiry"),
    "NOTIFICATION_OF_CHARGEBACK": (0, "open"),
    "CHARGEBACK": (0, "open"),
    "DISPUTE_DEFENSE_PERIOD_ENDED": (0, "lost"),
    "CHARGEBACK_REVERSED": (0, "won"),
    "ISSUER_RESPONSE_TIMEFRAME_EXPIRED": (0, "won"),
    "SECOND_CHARGEBACK": (1, "lost"),
    "PREARBITRATION_LOST": (2, "lost"),
    "PREARBITRATION_WON": (2, "won"),
    "SCHEME_ARBITRATION_LOST": (3, "lost"),
    "SCHEME_ARBITRATION_WON": (3, "won"),
}
_UNDONE = ("CANCELLATION", "CANCEL_OR_REFUND", "CAPTURE_FAILED", "EXPIRE", "TECHNICAL_CANCEL")
_EVENTS = {"AUTHORISATION", "OFFER_CLOSED", "REFUND", "REFUND_FAILED", "REFUNDED_REVERSED", *_DISPUTES, *_UNDONE}


class Settings(RailSettings, frozen=True, kw_only=True):
    api_key: str
    merchant_account: str
    hmac_key: str = ""
    previous_hmac_key: str = ""
    live_prefix: str = ""
    base_url: str | None = None

    def __post_init__(self) -> None:
        if not (self.api_key and self.merchant_account):
            raise ValueError("api_key and merchant_account cannot be empty")
        check_secret("api_key", self.api_key)
        for name in ("hmac_key", "previous_hmac_key"):
            if not re.fullmatch(r"([0-9A-Fa-f]{2})*", getattr(self, name)):
                raise ValueError(f"{name} must be pairs of hexadecimal digits, as Adyen shows it")
        if not re.fullmatch(r"[\w-]*", self.live_prefix, re.ASCII):
            raise ValueError("live_prefix must be the prefix alone, such as 1797a841fbb37ca7-AdyenDemo")
        check_url("base_url", self.url)
        if "-checkout-live" in self.url and not self.live_prefix:
            raise ValueError("base_url is a live address, so live_prefix must be set")

    @property
    def url(self) -> str:
        live = f"https://{self.live_prefix}-checkout-live.adyenpayments.com/checkout/v72"
        return (self.base_url or (live if self.live_prefix else "https://checkout-test.adyen.com/v72")).rstrip("/")


class _Amount(Struct):
    value: int
    currency: str

    @property
    def local(self) -> int:
        """Rounded down. A currency that we do not know keeps Adyen's units."""
        return int(self.value * 10 ** NATIONAL.get(self.currency, 0) // 10 ** _DECIMALS.get(self.currency, 0))


class _Link(Struct, rename="camel"):
    id: str
    url: str
    status: Literal["active", "paymentPending", "completed", "paid", "expired"]
    amount: _Amount
    merchant_account: str
    reference: str


class _Receipt(Struct, rename="camel"):
    psp_reference: str


class _Error(Struct, rename="camel"):
    error_code: str = ""
    message: str = ""


class _Event(Struct, rename="camel"):
    """Only what is signed: anyone who has seen a webhook can change the rest."""

    event_code: str
    success: Literal["true", "false"]
    psp_reference: str
    merchant_account_code: str
    amount: _Amount
    original_reference: str | None = None
    merchant_reference: str | None = None


class _Item(Struct):
    fields: dict[str, Any] = field(name="NotificationRequestItem")

    def text(self, name: str) -> str:
        value: object = self.fields
        for part in name.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        return "" if value is None else str(value)

    def signed(self) -> bytes:
        references = ("pspReference", "originalReference", "merchantAccountCode", "merchantReference")
        return ":".join(
            map(self.text, (*references, "amount.value", "amount.currency", "eventCode", "success"))
        ).encode()


class _Batch(Struct, rename="camel"):
    live: str = ""
    notification_items: list[_Item] = []


class Adyen(Rail[Settings]):
    name = "adyen"
    decimals = {currency: min(ours, _DECIMALS[currency]) for currency, ours in NATIONAL.items()}  # noqa: RUF012
    needs_return_url = False
    can_refund = True

    @property
    def is_live(self) -> bool:
        return bool(self.settings.live_prefix)

    async def open(self, top_up: TopUp) -> Opened:
        body = self._request(top_up.id, top_up.local_total, top_up.currency)
        body |= {"expiresAt": top_up.expires_at.isoformat(timespec="seconds"), "captureDelayHours": 0}
        if top_up.return_url:
            body["returnUrl"] = top_up.return_url
        link = _accepted(await self._call("/paymentLinks", body)).decode(_Link)
        return Opened(top_up=top_up.id, url=link.url, reference=link.id)

    async def check(self, top_up: TopUp, now: datetime) -> list[Fact]:
        if top_up.reference is None:
            return []
        link = _accepted(await self._call(f"/paymentLinks/{quote(top_up.reference, safe='')}")).decode(_Link)
        match link.status:
            case "active":
                return []
            case "paymentPending":
                return [Pending(top_up=top_up.id)]
            case "expired":
                return [Failed(top_up=top_up.id, reason="The payment link expired.")]
        return [self._paid(link.id, link.merchant_account, link.reference, link.amount, is_provisional=True)]

    async def refund(self, payment: Payment, refund: PaymentRefund) -> Refunded:
        if payment.is_provisional:
            raise Refusal("Adyen has yet to send this payment's AUTHORISATION webhook, whose id a refund needs.")
        body = self._request(refund.own_id, refund.local_amount, payment.currency)
        answer = await self._call(f"/payments/{quote(payment.id, safe='')}/refunds", body)
        # Any other error, such as a revoked key, leaves open whether an earlier try made the refund.
        if answer.status == 422:
            return rejected(payment, refund)
        return Refunded(
            payment_id=payment.id,
            id=_accepted(answer).decode(_Receipt).psp_reference,
            own_id=refund.own_id,
            local_amount=refund.local_amount,
            currency=payment.currency,
            state="pending",
        )

    async def read_webhook(self, headers: Headers, body: bytes) -> list[Fact]:
        if not self.settings.hmac_key:
            raise Unavailable("Set rails.adyen.hmac_key to take Adyen's webhooks.")
        try:
            batch = msgspec.json.decode(body, type=_Batch)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise bad_signature() from None
        items = batch.notification_items
        for item in items:
            self._verify(item.signed(), item.text("additionalData.hmacSignature"))
        if not items:  # Adyen's other kinds of webhook are signed whole.
            self._verify(body, headers.get("hmacsignature", ""))
        try:
            events = [msgspec.convert(item.fields, _Event) for item in items if item.text("eventCode") in _EVENTS]
        except msgspec.ValidationError as error:
            raise Refusal(f"Adyen sent an event that cannot be read: {error}.") from None
        return [fact for event in events if (fact := self._fact(event, says_live=batch.live == "true"))]

    def _verify(self, signed: bytes, signature: str) -> None:
        keys = filter(None, (self.settings.hmac_key, self.settings.previous_hmac_key))
        expected = (base64.b64encode(hmac.digest(bytes.fromhex(key), signed, "sha256")) for key in keys)
        if not any(hmac.compare_digest(one, signature.encode(errors="replace")) for one in expected):
            raise bad_signature()

    def _fact(self, event: _Event, says_live: bool) -> Fact | None:
        match event.event_code, event.success:
            case "AUTHORISATION", "true" if says_live != self.is_live:
                # The flag is unsigned, so it may stop a credit but never decide one.
                problem = "Adyen's webhook and rails.adyen disagree on whether this payment is live. Check hmac_key."
                return Doubt(payment_id=event.psp_reference, message=problem)
            case "AUTHORISATION", "true":
                return self._paid(
                    event.psp_reference, event.merchant_account_code, event.merchant_reference, event.amount
                )
            case (("AUTHORISATION" | "OFFER_CLOSED"), _):
                # One attempt has ended. Only the link knows whether another can follow.
                return Nudge(top_up=event.merchant_reference) if event.merchant_reference else None
            case ("REFUND", _) | (_, "true"):
                return _reversal(event)
        return None

    def _paid(self, id: str, merchant: str, top_up: str | None, amount: _Amount, is_provisional: bool = False) -> Paid:
        return Paid(
            top_up=top_up if top_up and merchant == self.settings.merchant_account else None,
            payment_id=id,
            local_amount=amount.local,
            currency=amount.currency,
            live=self.is_live,
            is_provisional=is_provisional,
        )

    def _request(self, reference: str | None, local_amount: int, currency: str) -> dict[str, Any]:
        value, rest = divmod(local_amount * 10 ** _DECIMALS[currency], 10 ** NATIONAL[currency])
        if rest:
            raise Refusal(f"Adyen moves only whole {currency}.")
        amount = {"value": value, "currency": currency}
        return {"reference": reference, "amount": amount, "merchantAccount": self.settings.merchant_account}

    async def _call(self, path: str, body: dict[str, Any] | None = None) -> Answer:
        headers = {"X-API-Key": self.settings.api_key} | ({"Idempotency-Key": body["reference"]} if body else {})
        answer = await call("Adyen", "POST" if body else "GET", self.settings.url + path, headers=headers, json=body)
        if not answer.is_ok and answer.decode(_Error).error_code == _STILL_IN_PROGRESS:
            raise Outage("Adyen is still at work on the same request.")
        return answer


def _accepted(answer: Answer) -> Answer:
    if not answer.is_ok:
        error = answer.decode(_Error)
        raise Refusal(f"Adyen answered {answer.status}, error {error.error_code}: {error.message.rstrip('.')}.")
    return answer


def _reversal(event: _Event) -> Fact:
    code, id = event.event_code, event.psp_reference
    payment_id = event.original_reference or (id if code == "EXPIRE" else None)
    if not payment_id:
        return Doubt(
            payment_id=id, message=f"Adyen's {code} names no payment. Have the webhook send originalReference."
        )
    if code in _UNDONE:
        return Disputed(payment_id=payment_id, id=id, state="lost")
    if code in _DISPUTES:
        step, outcome = _DISPUTES[code]
        return Disputed(payment_id=payment_id, id=id, state=outcome, step=step)
    # A refund that is turned down has "failed", since "rejected" would not overrule the "pending" of its receipt.
    state: RefundState = "succeeded" if (code, event.success) == ("REFUND", "true") else "failed"
    return Refunded(
        payment_id=payment_id,
        id=id,
        own_id=event.merchant_reference or None,
        local_amount=event.amount.local,
        currency=event.amount.currency,
        state=state,
    )
