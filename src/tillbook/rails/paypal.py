"""PayPal: the customer approves an order, and we capture it. A payment's id is that of its capture.

A webhook's signature covers only a CRC32 of its body, so the body is used for nothing but knowing what to ask the API.
"""

import re
from base64 import b64encode
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated, ClassVar, Literal, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Meta, Struct

from tillbook.config.section import check_secret, check_url
from tillbook.errors import Refusal, Unavailable
from tillbook.money.currencies import DECIMALS
from tillbook.rails.http import Answer, call
from tillbook.rails.rail import Headers, Rail, RailSettings, bad_signature, rejected
from tillbook.rules.facts import Disputed, Doubt, Fact, Failed, Nudge, Opened, Paid, Pending, Refunded
from tillbook.rules.payment_records import DisputeState, Payment, PaymentRefund, RefundState, TopUp

T = TypeVar("T")

_LIVE, _SANDBOX = "https://api-m.paypal.com", "https://api-m.sandbox.paypal.com"
_ORDERS, _CAPTURES = "/v2/checkout/orders", "/v2/payments/captures"
_REFUNDS, _DISPUTES = "/v2/payments/refunds", "/v1/customer/disputes"

_WITH_CENTS = "AUD BRL CAD CHF CNY CZK DKK EUR GBP HKD ILS MXN MYR NOK NZD PHP PLN SEK SGD THB USD"
_SIGNATURE = ("auth_algo", "cert_url", "transmission_id", "transmission_sig", "transmission_time")
_REFUND_STATES: dict[str, RefundState] = {"PENDING": "pending", "COMPLETED": "succeeded"}
_OUTCOMES: dict[str, DisputeState] = {
    "RESOLVED_SELLER_FAVOUR": "won",
    "CANCELED_BY_BUYER": "won",
    "DENIED": "won",
    "RESOLVED_BUYER_FAVOUR": "lost",
    "ACCEPTED": "lost",
}


class Settings(RailSettings, frozen=True, kw_only=True):
    client_id: str
    client_secret: str
    merchant_id: str
    """Whoever knows the client id, which is public, can have an order of ours pay another merchant."""
    webhook_id: str = ""
    live: bool = False
    base_url: str | None = None

    def __post_init__(self) -> None:
        for name in ("client_id", "client_secret", "merchant_id", "webhook_id"):
            check_secret(name, getattr(self, name))
        if not re.fullmatch(r"[2-9A-HJ-NP-Z]{13}", self.merchant_id):
            raise ValueError("merchant_id must be the 13 capitals and digits of your PayPal merchant ID")
        check_url("base_url", self.api)
        if self.api == (_SANDBOX if self.live else _LIVE):
            raise ValueError("live and base_url disagree on whether this is PayPal's sandbox")

    @property
    def api(self) -> str:
        return (self.base_url or (_LIVE if self.live else _SANDBOX)).rstrip("/")


class _Money(Struct):
    currency_code: str
    value: Decimal

    @classmethod
    def of(cls, local_amount: int, currency: str) -> "_Money":
        # A whole amount goes without decimals, which PayPal refuses for HUF.
        return cls(currency, Decimal(local_amount) / 10 ** DECIMALS[currency])

    @property
    def local_amount(self) -> int:
        return int(abs(self.value).scaleb(DECIMALS.get(self.currency_code, 0)))


class _Link(Struct):
    rel: str
    href: str


class _Payee(Struct, frozen=True):
    merchant_id: str | None = None


class _Purchase(Struct, kw_only=True):
    amount: _Money
    custom_id: str | None = None
    payee: _Payee = _Payee()


class _Capture(_Purchase, kw_only=True):
    id: str
    status: str


class _Payments(Struct, frozen=True):
    captures: tuple[_Capture, ...] = ()


class _Unit(_Purchase, kw_only=True):
    payments: _Payments = _Payments()


class _NewOrder(Struct):
    id: str
    links: list[_Link]


class _Order(Struct):
    status: str
    purchase_units: tuple[_Unit]


class _Refund(Struct):
    id: str
    status: Literal["PENDING", "COMPLETED", "FAILED", "CANCELLED"]
    amount: _Money
    create_time: datetime
    links: list[_Link]
    custom_id: str | None = None

    def as_fact(self) -> Refunded:
        return Refunded(
            payment_id=_link(self.links, "up").rpartition("/")[2],
            id=self.id,
            local_amount=self.amount.local_amount,
            currency=self.amount.currency_code,
            state=_REFUND_STATES.get(self.status, "failed"),
            own_id=self.custom_id,
        )


class _Transaction(Struct):
    seller_transaction_id: str


class _Outcome(Struct, frozen=True):
    outcome_code: str = "NONE"


class _Dispute(Struct):
    dispute_id: str
    status: str
    update_time: datetime
    disputed_transactions: Annotated[list[_Transaction], Meta(min_length=1)]
    dispute_life_cycle_stage: str = ""
    dispute_outcome: _Outcome = _Outcome()

    def facts_about(self, capture: str) -> list[Fact]:
        # An appeal opens a resolved dispute again, so the latest word holds.
        step, code = int(self.update_time.timestamp()), self.dispute_outcome.outcome_code
        outcome = _OUTCOMES.get(code) if self.status == "RESOLVED" else None
        state = outcome or ("inquiry" if self.dispute_life_cycle_stage == "INQUIRY" else "open")
        facts: list[Fact] = [Disputed(payment_id=capture, id=self.dispute_id, state=state, step=step)]
        if outcome == "won":
            facts.append(_reversal(capture, "won", self.update_time))
        elif self.status == "RESOLVED" and not outcome:
            message = f"PayPal closed dispute {self.dispute_id} as {code}, which does not say who keeps the money."
            facts.append(Doubt(payment_id=capture, message=message, reversal=self.dispute_id))
        return facts


class _Issue(Struct):
    issue: str


class _Error(Struct):
    error: str = ""
    name: str = ""
    details: tuple[_Issue, ...] = ()


class _Token(Struct):
    access_token: str


class _Verdict(Struct):
    verification_status: str


class _Mention(Struct):
    """What a webhook says of its resource."""

    id: str = ""
    dispute_id: str = ""
    custom_id: str | None = None
    purchase_units: "tuple[_Mention, ...]" = ()


class _Event(Struct):
    event_type: str = ""
    resource: msgspec.Raw = msgspec.Raw(b"null")

    @property
    def mention(self) -> _Mention:
        try:
            mention = msgspec.json.decode(self.resource, type=_Mention)
        except msgspec.DecodeError as error:
            raise Refusal(f"PayPal's {self.event_type} cannot be read: {error}.") from None
        if not (mention.id or mention.dispute_id):
            raise Refusal(f"PayPal's {self.event_type} cannot be read: it has no id.")
        return mention


class PayPal(Rail[Settings]):
    name = "paypal"
    decimals: ClassVar = dict.fromkeys(_WITH_CENTS.split(), 2) | {"HUF": 0, "JPY": 0}
    open_for = timedelta(hours=3)
    can_refund = True
    _token = ""

    @property
    def is_live(self) -> bool:
        return self.settings.live

    async def open(self, top_up: TopUp) -> Opened:
        back = self.own_page(top_up) or top_up.return_url
        page = {"return_url": back, "cancel_url": back, "user_action": "PAY_NOW", "shipping_preference": "NO_SHIPPING"}
        body = {
            "intent": "CAPTURE",
            "purchase_units": [{"custom_id": top_up.id, "amount": _Money.of(top_up.local_total, top_up.currency)}],
            "payment_source": {"paypal": {"experience_context": page}},
        }
        order = _read(await self._call("POST", _ORDERS, body, key=top_up.id), _NewOrder)
        return Opened(top_up=top_up.id, url=_link(order.links, "payer-action", "approve"), reference=order.id)

    async def check(self, top_up: TopUp, now: datetime) -> list[Fact]:
        if not top_up.reference:
            return []
        answer = await self._get(_ORDERS, top_up.reference)
        if answer.status == 404 and top_up.state != "pending":
            return [Failed(top_up=top_up.id, reason="The PayPal order expired.")]
        order = _read(answer, _Order)
        if order.status == "APPROVED":
            if reason := await self._capture(top_up, top_up.reference, *order.purchase_units):
                return [Failed(top_up=top_up.id, reason=reason)]
            order = _read(await self._get(_ORDERS, top_up.reference), _Order)
        if order.status == "VOIDED":
            return [Failed(top_up=top_up.id, reason="The PayPal order was voided.")]
        (unit,) = order.purchase_units
        return [fact for capture in unit.payments.captures for fact in self._captured(capture, unit)]

    async def refund(self, payment: Payment, refund: PaymentRefund) -> Refunded:
        body = {"amount": _Money.of(refund.local_amount, payment.currency), "custom_id": refund.own_id}
        answer = await self._call("POST", f"{_path(_CAPTURES, payment.id)}/refund", body, key=refund.own_id)
        # Any other refusal comes before the key is looked up, and so says nothing of an earlier try.
        if answer.status == 422:
            return rejected(payment, refund)
        return msgspec.structs.replace(_read(answer, _Refund).as_fact(), own_id=refund.own_id)

    async def read_webhook(self, headers: Headers, body: bytes) -> list[Fact]:
        event = await self._verified(headers, body)
        match event.event_type.split("."):
            case ["CHECKOUT", "ORDER", "APPROVED"]:
                return [Nudge(top_up=unit.custom_id) for unit in event.mention.purchase_units if unit.custom_id]
            case ["PAYMENT", "CAPTURE", "COMPLETED" | "PENDING" | "DENIED" | "DECLINED"]:
                answer = await self._get(_CAPTURES, event.mention.id)
                if answer.status == 404 and (top_up := event.mention.custom_id):
                    return [Nudge(top_up=top_up)]  # The event is ahead of the API, but the order will tell.
                capture = _read(answer, _Capture)
                return self._captured(capture, capture)
            case ["PAYMENT", "CAPTURE", "REFUNDED"] | ["PAYMENT", "REFUND", "PENDING" | "FAILED"]:
                return [_read(await self._get(_REFUNDS, event.mention.id), _Refund).as_fact()]
            case ["PAYMENT", "CAPTURE", "REVERSED"]:
                return await self._reversed(_read(await self._get(_REFUNDS, event.mention.id), _Refund))
            case ["CUSTOMER", "DISPUTE", "CREATED" | "UPDATED" | "RESOLVED"]:
                dispute = _read(await self._get(_DISPUTES, event.mention.dispute_id), _Dispute)
                captures = [transaction.seller_transaction_id for transaction in dispute.disputed_transactions]
                return [fact for capture in captures for fact in dispute.facts_about(capture)]
        return []

    async def _capture(self, top_up: TopUp, order: str, unit: _Unit) -> str | None:
        """Answers with the reason, if the money will not come."""
        if unit.amount != _Money.of(top_up.local_total, top_up.currency):
            return "The PayPal order was approved for another amount or currency, so it was not captured."
        if unit.payee.merchant_id != self.settings.merchant_id:
            return "The PayPal order pays another merchant than merchant_id, so it was not captured."
        answer = await self._call("POST", f"{_path(_ORDERS, order)}/capture", {}, key=f"{top_up.id}-capture")
        if answer.is_ok or (cause := _cause(answer)) in ("ORDER_ALREADY_CAPTURED", "ORDER_COMPLETION_IN_PROGRESS"):
            return None
        if answer.status != 422:
            raise _refusal(answer)
        return f"PayPal would not take the payment: {cause}."

    def _captured(self, capture: _Capture, purchase: _Purchase) -> list[Fact]:
        top_up = purchase.custom_id if purchase.payee.merchant_id == self.settings.merchant_id else None
        match capture.status:
            case "COMPLETED" | "PARTIALLY_REFUNDED" | "REFUNDED":
                paid, currency, live = capture.amount.local_amount, capture.amount.currency_code, self.is_live
                return [Paid(top_up=top_up, payment_id=capture.id, local_amount=paid, currency=currency, live=live)]
            case "PENDING":
                return [Pending(top_up=top_up)] if top_up else []
            case "DECLINED" | "FAILED":
                return [Failed(top_up=top_up, reason="PayPal declined the payment.")] if top_up else []
        return [Doubt(top_up=top_up, payment_id=capture.id, message=f"PayPal says that it is {capture.status}.")]

    async def _reversed(self, refund: _Refund) -> list[Fact]:
        if (fact := refund.as_fact()).state == "failed":
            return []
        if _read(await self._get(_CAPTURES, fact.payment_id), _Capture).status == "PARTIALLY_REFUNDED":
            message = f"PayPal reversed only a part of it, by {refund.id}."
            return [Doubt(payment_id=fact.payment_id, message=message, reversal=refund.id)]
        return [_reversal(fact.payment_id, "lost", refund.create_time)]

    async def _verified(self, headers: Headers, body: bytes) -> _Event:
        if not self.settings.webhook_id:
            raise Unavailable("PayPal's webhooks cannot be verified: set rails.paypal.webhook_id.")
        signature = {field: headers.get(f"paypal-{field.replace('_', '-')}", "") for field in _SIGNATURE}
        if not all(re.fullmatch(r"[!-~]{1,500}", value) for value in signature.values()):
            raise bad_signature()
        try:
            # Anything but one JSON object could add a `webhook_id` of its own to the question below.
            event = msgspec.json.decode(body, type=_Event)
        except (ValueError, RecursionError):
            raise bad_signature() from None
        question = signature | {"webhook_id": self.settings.webhook_id, "webhook_event": msgspec.Raw(body)}
        answer = await self._call("POST", "/v1/notifications/verify-webhook-signature", question)
        if answer.status == 400 or _read(answer, _Verdict).verification_status != "SUCCESS":
            raise bad_signature()
        return event

    async def _get(self, collection: str, id: str) -> Answer:
        return await self._call("GET", _path(collection, id))

    async def _call(self, method: str, path: str, body: object = None, key: str | None = None) -> Answer:
        headers = {"content-type": "application/json", "prefer": "return=representation"}
        headers |= {"paypal-request-id": key} if key else {}
        data = None if body is None else msgspec.json.encode(body)

        async def send() -> Answer:
            bearer = {"authorization": f"Bearer {self._token}"}
            return await call("PayPal", method, self.settings.api + path, headers=headers | bearer, data=data)

        if self._token and (answer := await send()).status != 401:
            return answer
        self._token = await self._new_token()
        return await send()

    async def _new_token(self) -> str:
        login = b64encode(f"{self.settings.client_id}:{self.settings.client_secret}".encode()).decode()
        url, form = f"{self.settings.api}/v1/oauth2/token", {"grant_type": "client_credentials"}
        answer = await call("PayPal", "POST", url, headers={"authorization": f"Basic {login}"}, data=form)
        return _read(answer, _Token).access_token


def _reversal(capture: str, state: DisputeState, at: datetime) -> Disputed:
    """A reversal names no dispute, and may have none. So it counts as one of its own, which a later win lifts."""
    return Disputed(payment_id=capture, id=f"reversal-{capture}", state=state, step=int(at.timestamp()))


def _path(collection: str, id: str) -> str:
    return f"{collection}/{quote(id, safe='')}"


def _link(links: list[_Link], *relations: str) -> str:
    for link in links:
        if link.rel in relations:
            return link.href
    raise Refusal(f"PayPal's answer has no {relations[0]} link.")


def _read(answer: Answer, kind: type[T]) -> T:
    if not answer.is_ok:
        raise _refusal(answer)
    return answer.decode(kind)


def _refusal(answer: Answer) -> Refusal:
    return Refusal(f"PayPal answered {answer.status}: {_cause(answer)}.")


def _cause(answer: Answer) -> str:
    error = answer.decode(_Error)
    return error.details[0].issue if error.details else error.name or error.error
