"""Stripe: Checkout by card or ACH, saved cards and their refills, refunds and disputes."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Struct

from tillbook.config.section import check_secret, check_url
from tillbook.errors import Outage, Refusal, Unavailable
from tillbook.money.currencies import NATIONAL, USD
from tillbook.rails.http import Answer, call
from tillbook.rails.rail import Headers, Rail, RailSettings, bad_signature
from tillbook.rules.account_records import Card
from tillbook.rules.facts import CardSaved, Disputed, Fact, Failed, Opened, Paid, Pending, Refunded
from tillbook.rules.payment_records import DisputeState, Payment, PaymentRefund, RefundState, TopUp

if TYPE_CHECKING:
    from stripe import StripeClient

T = TypeVar("T")

API_VERSION = "2026-12-16.endive"
_SIGNATURE_LASTS = 300
_METHODS = {"card": "card", "ach": "us_bank_account"}
_EXPIRED = "The checkout expired."
_BOUNCED = "The bank debit failed."

_REFUND_STATES: dict[str, RefundState] = {
    "pending": "pending",
    "requires_action": "pending",
    "succeeded": "succeeded",
    "failed": "failed",
    "canceled": "failed",
}


class Settings(RailSettings, frozen=True, kw_only=True):
    secret_key: str
    webhook_secret: str = ""
    base_url: str = "https://api.stripe.com"

    def __post_init__(self) -> None:
        check_secret("secret_key", self.secret_key)
        check_secret("webhook_secret", self.webhook_secret)
        check_url("base_url", self.base_url)
        if not re.match("[sr]k_(live|test)_", self.secret_key):
            raise ValueError("secret_key must begin with sk_live_, sk_test_, rk_live_ or rk_test_")


class _Ours(Struct, frozen=True, rename=lambda name: f"tillbook_{name}"):
    """Our ids travel in metadata, for anyone can put a `client_reference_id` on a payment link."""

    top_up: str | None = None
    refund: str | None = None


class _Object(Struct, kw_only=True):
    id: str
    metadata: _Ours | None = None

    @property
    def ours(self) -> _Ours:
        return self.metadata or _Ours()


class _Error(Struct):
    type: str | None = None
    code: str | None = None
    message: str | None = None

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.code or self.type, self.message)))


class _Intent(_Object):
    status: str
    amount: int
    currency: str
    livemode: bool
    last_payment_error: _Error | None = None

    @property
    def failure(self) -> str | None:
        if self.status == "canceled":
            return "The payment was canceled."
        if self.status == "requires_payment_method" and self.last_payment_error:
            return str(self.last_payment_error)
        return None

    def as_paid(self) -> Paid:
        return _paid(self.ours.top_up, self.id, self.amount, self.currency, self.livemode)


class _Card(Struct):
    brand: str
    last4: str


class _Method(_Object):
    type: str
    card: _Card | None = None


class _Setup(Struct):
    status: str
    customer: str
    livemode: bool
    payment_method: _Method | None = None

    def as_facts(self, top_up: str) -> list[Fact]:
        if self.status != "succeeded" or not (method := self.payment_method):
            return []
        name = f"{method.card.brand} ending in {method.card.last4}" if method.card else method.type
        return [
            CardSaved(top_up=top_up, customer=self.customer, method=method.id, description=name, live=self.livemode)
        ]


class _NewSession(_Object):
    url: str


class _ExpandedSession(Struct):
    status: str
    payment_intent: _Intent | None = None
    setup_intent: _Setup | None = None


class _Session(_Object):
    mode: str
    payment_status: str
    livemode: bool
    payment_intent: str | None = None
    amount_total: int | None = None
    currency: str | None = None


class _Customer(_Object):
    deleted: bool = False


class _Refund(_Object):
    payment_intent: str | None
    amount: int
    currency: str
    status: str

    def as_fact(self, payment_id: str) -> Refunded:
        if self.status not in _REFUND_STATES:
            raise Refusal(f"Stripe's refund {self.id} has the unknown status {self.status!r}.")
        return Refunded(
            payment_id=payment_id,
            id=self.id,
            local_amount=self.amount // _scale(self.currency),
            currency=self.currency.upper(),
            state=_REFUND_STATES[self.status],
            own_id=self.ours.refund,
        )


class _Movement(Struct):
    amount: int


class _Dispute(_Object):
    payment_intent: str | None
    status: str
    balance_transactions: list[_Movement]

    def as_fact(self, payment_id: str, event_time: int) -> Disputed:
        """Verdicts and appeals follow one another in time. What leads up to the first verdict is before them all."""
        state: DisputeState
        match self.status:
            case "won":
                state, step = "won", event_time
            case "lost":
                state, step = "lost", event_time
            case "appeal_needs_response" | "appeal_under_review":
                state, step = "open", event_time
            case "needs_response" | "under_review":
                state, step = "open", 0
            case "prevented" if sum(movement.amount for movement in self.balance_transactions) < 0:
                state, step = "lost", event_time  # Prevented by giving the money back.
            case "prevented" | "warning_needs_response" | "warning_under_review" | "warning_closed":
                state, step = "inquiry", 0
            case _:
                raise Refusal(f"Stripe's dispute {self.id} has the unknown status {self.status!r}.")
        return Disputed(payment_id=payment_id, id=self.id, state=state, step=step)


Listed = TypeVar("Listed", bound=_Object)


class _List(Struct, Generic[Listed]):
    data: list[Listed]
    has_more: bool


class _Data(Struct, Generic[T]):
    object: T


class _Event(Struct, Generic[T]):
    created: int
    data: _Data[T]


class _Envelope(Struct):
    type: str
    account: str | None = None
    """Set if the event is about a connected account, which is another merchant."""


class _Rejection(Refusal):
    """Stripe understood the request, and surely did not carry it out."""

    def __init__(self, error: _Error) -> None:
        super().__init__(f"Stripe refused: {error}")
        self.error = error


class Stripe(Rail[Settings]):
    name = "stripe"
    decimals = NATIONAL
    methods = tuple(_METHODS)
    can_refund = True
    saves_cards = True

    @property
    def is_live(self) -> bool:
        return self.settings.secret_key.split("_")[1] == "live"

    async def open(self, top_up: TopUp) -> Opened:
        purpose = await self._for_saving(top_up) if top_up.kind == "card" else _for_paying(top_up)
        session = await self._post(
            "checkout/sessions",
            _NewSession,
            top_up.id,
            client_reference_id=top_up.id,
            metadata={"tillbook_top_up": top_up.id},
            success_url=self.own_page(top_up) or top_up.return_url,
            cancel_url=top_up.return_url,
            expires_at=int(top_up.expires_at.timestamp()),
            **purpose,
        )
        return Opened(top_up=top_up.id, url=session.url, reference=session.id)

    async def check(self, top_up: TopUp, now: datetime) -> list[Fact]:
        if top_up.kind == "refill":
            return await self._check_refill(top_up, now)
        return await self._check_session(top_up.id, top_up.reference) if top_up.reference else []

    async def refund(self, payment: Payment, refund: PaymentRefund) -> Refunded:
        assert refund.own_id
        made = await self._find("refunds", _List[_Refund], _Ours(refund=refund.own_id), payment_intent=payment.id)
        try:
            made = made or await self._post(
                "refunds",
                _Refund,
                refund.own_id,
                payment_intent=payment.id,
                amount=refund.local_amount * _scale(payment.currency),
                metadata={"tillbook_refund": refund.own_id},
            )
        except _Rejection:
            return Refunded(
                payment_id=payment.id,
                id=None,
                local_amount=refund.local_amount,
                currency=payment.currency,
                state="rejected",
                own_id=refund.own_id,
            )
        return made.as_fact(payment.id)

    async def read_webhook(self, headers: Headers, body: bytes) -> list[Fact]:
        await self._verify(headers.get("stripe-signature", ""), body)
        envelope = _decode_event(body, _Envelope)
        if envelope.type == "payment_intent.succeeded":
            paid = _decode_event(body, _Event[_Intent]).data.object.as_paid()
            return [msgspec.structs.replace(paid, top_up=None) if envelope.account else paid]
        if envelope.account:
            return []
        match envelope.type.split("."):
            case ["checkout", "session", what]:
                return await self._session_event(what, _decode_event(body, _Event[_Session]).data.object)
            case ["refund", _]:
                refund = _decode_event(body, _Event[_Refund]).data.object
                return [refund.as_fact(refund.payment_intent)] if refund.payment_intent else []
            case ["charge", "dispute", _]:
                event = _decode_event(body, _Event[_Dispute])
                dispute = event.data.object
                return [dispute.as_fact(dispute.payment_intent, event.created)] if dispute.payment_intent else []
        return []

    async def _for_saving(self, top_up: TopUp) -> dict[str, Any]:
        customer = None
        if top_up.card:
            with suppress(_Rejection):  # Unknown to this key: it was saved in test mode, say.
                customer = await self._get(f"customers/{quote(top_up.card.customer, safe='')}", _Customer)
        if not customer or customer.deleted:
            metadata = {"tillbook_account": top_up.account}
            customer = await self._post("customers", _Customer, f"{top_up.id}-customer", metadata=metadata)
        return {"mode": "setup", "customer": customer.id, "allowed_payment_method_types": ["card"]}

    async def _check_session(self, top_up: str, id: str) -> list[Fact]:
        expand = ["payment_intent", "setup_intent.payment_method"]
        session = await self._get(f"checkout/sessions/{quote(id, safe='')}", _ExpandedSession, expand=expand)
        if session.status == "expired":
            return [Failed(top_up=top_up, reason=_EXPIRED)]
        if session.status != "complete":
            return []  # After a decline, the customer can try another card.
        if not (intent := session.payment_intent):
            return session.setup_intent.as_facts(top_up) if session.setup_intent else []
        if intent.status == "succeeded":
            return [intent.as_paid()]
        return [
            Failed(top_up=top_up, reason=intent.failure) if intent.failure else Pending(top_up=top_up, reference=id)
        ]

    async def _session_event(self, what: str, session: _Session) -> list[Fact]:
        if not (top_up := session.ours.top_up):
            return []
        match what, session:
            case "expired", _:
                return [Failed(top_up=top_up, reason=_EXPIRED)]
            case "async_payment_failed", _:
                return [Failed(top_up=top_up, reason=_BOUNCED)]
            case "completed", _Session(mode="setup"):
                return await self._check_session(top_up, session.id)  # The event does not name the card.
            case "completed", _Session(payment_status="unpaid"):
                return [Pending(top_up=top_up, reference=session.id)]
            case _, _Session(
                payment_status="paid", payment_intent=str(id), amount_total=int(amount), currency=str(unit)
            ):
                return [_paid(top_up, id, amount, unit, session.livemode)]
            case _, _Session(payment_status="paid"):
                raise Refusal(f"Stripe's paid session {session.id} lacks its payment, amount or currency.")
        return []

    async def _check_refill(self, top_up: TopUp, now: datetime) -> list[Fact]:
        assert top_up.card
        may_charge = now < top_up.expires_at and not top_up.is_finished
        intent = await self._find_refill(top_up, top_up.card)
        if not intent and may_charge:
            try:
                intent = await self._charge(top_up, top_up.card)
            except _Rejection as rejection:
                return [Failed(top_up=top_up.id, reason=str(rejection.error))]
        match intent:
            case _Intent(status="succeeded"):
                return [intent.as_paid()]
            case _Intent(status="processing"):
                return [Pending(top_up=top_up.id, reference=intent.id)]
            case _Intent(status="requires_action"):
                return [
                    Failed(top_up=top_up.id, reason="authentication_required: The bank wants the customer's consent.")
                ]
            case _Intent(failure=str(reason)):
                return [Failed(top_up=top_up.id, reason=reason)]
        # Another process may be half-way through charging it.
        return [] if may_charge else [Failed(top_up=top_up.id, reason="The card was not charged in time.")]

    async def _find_refill(self, top_up: TopUp, card: Card) -> _Intent | None:
        if top_up.reference:
            return await self._get(f"payment_intents/{quote(top_up.reference, safe='')}", _Intent)
        since = int(top_up.created_at.timestamp()) - 24 * 3600  # Our clock may be ahead of Stripe's.
        try:
            return await self._find(
                "payment_intents",
                _List[_Intent],
                _Ours(top_up=top_up.id),
                customer=card.customer,
                created={"gte": since},
            )
        except _Rejection as rejection:
            if rejection.error.code == "resource_missing":
                return None  # No such customer, which the charge will be told too.
            raise

    async def _charge(self, top_up: TopUp, card: Card) -> _Intent:
        return await self._post(
            "payment_intents",
            _Intent,
            top_up.id,
            amount=top_up.local_total * _scale(top_up.currency),
            currency=top_up.currency.lower(),
            customer=card.customer,
            payment_method=card.method,
            off_session=True,
            confirm=True,
            metadata={"tillbook_top_up": top_up.id},
        )

    async def _find(self, path: str, kind: type[_List[Listed]], ours: _Ours, **filters: Any) -> Listed | None:
        """What an earlier attempt made, since Stripe forgets a key after a day. Its search lags; a list does not."""
        after = None
        while True:
            page = await self._get(path, kind, limit=100, starting_after=after, **filters)
            found = next((listed for listed in page.data if listed.ours == ours), None)
            if found or not page.has_more:
                return found
            after = page.data[-1].id

    async def _get(self, path: str, kind: type[T], **parameters: Any) -> T:
        return await self._request("get", path, kind, parameters)

    async def _post(self, path: str, kind: type[T], key: str, **parameters: Any) -> T:
        return await self._request("post", path, kind, parameters | {"idempotency_key": key})

    async def _request(self, method: str, path: str, kind: type[T], parameters: dict[str, Any]) -> T:
        client = await asyncio.to_thread(_new_client, self.settings)
        from stripe import StripeError

        try:
            response = await client.raw_request_async(method, f"/v1/{path}", **parameters)
        except StripeError as error:
            raise _explain(Answer("Stripe", error.http_status or 0, (error.http_body or "").encode())) from None
        return Answer("Stripe", response.code, response.body.encode()).result(kind)

    async def _verify(self, signature: str, body: bytes) -> None:
        if not self.settings.webhook_secret:
            raise Unavailable("Set rails.stripe.webhook_secret to take Stripe's webhooks.")
        await asyncio.to_thread(_import_sdk)
        from stripe import SignatureVerificationError, WebhookSignature

        try:
            WebhookSignature.verify_header(body, signature, self.settings.webhook_secret, _SIGNATURE_LASTS)
        except (SignatureVerificationError, TypeError, UnicodeError):  # The last two: not ASCII, and not UTF-8.
            raise bad_signature() from None


def _for_paying(top_up: TopUp) -> dict[str, Any]:
    if top_up.method == "ach" and top_up.currency != USD:
        raise Refusal(f"ACH takes only USD, and this top-up is in {top_up.currency}.")
    price = {
        "currency": top_up.currency.lower(),
        "unit_amount": top_up.local_total * _scale(top_up.currency),
        "product_data": {"name": "Prepaid credit"},
    }
    return {
        "mode": "payment",
        "allowed_payment_method_types": [_METHODS[top_up.method or "card"]],
        "line_items": [{"quantity": 1, "price_data": price}],
        "adaptive_pricing": {"enabled": False},
        "payment_intent_data": {"metadata": {"tillbook_top_up": top_up.id}},
    }


def _scale(currency: str) -> int:
    """Stripe's units in one of ours: it still counts krónur in hundredths."""
    return 100 if currency.upper() == "ISK" else 1


def _paid(top_up: str | None, id: str, amount: int, currency: str, live: bool) -> Paid:
    local_amount = amount // _scale(currency)
    return Paid(top_up=top_up, payment_id=id, local_amount=local_amount, currency=currency.upper(), live=live)


def _decode_event(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.DecodeError as error:
        raise Refusal(f"Stripe sent an event that cannot be read: {error}.") from None


class _Problem(Struct):
    error: _Error


def _explain(answer: Answer) -> Exception:
    if answer.status in (401, 403):  # Stripe's own message quotes part of the key.
        return Refusal(f"Stripe answered {answer.status}: secret_key is wrong, or lacks a permission.")
    error = answer.decode(_Problem).error
    if error.code == "rate_limit":
        return Outage("Stripe is limiting our requests.")
    if answer.status in (400, 402, 404) and error.type in ("card_error", "invalid_request_error"):
        return _Rejection(error)
    return Refusal(f"Stripe answered {answer.status}: {error}")


def _import_sdk() -> None:
    """Slow the first time, so it belongs in a thread."""
    try:
        from stripe import StripeClient  # noqa: F401
    except ImportError:
        raise Refusal("The Stripe rail needs Stripe's SDK: pip install 'tillbook[stripe]'") from None


def _new_client(settings: Settings) -> "StripeClient":
    _import_sdk()
    from stripe import HTTPClient, StripeClient

    class Transport(HTTPClient):
        """Leaves no connection open, and drops the telemetry, whose only switch is global."""

        name = "aiohttp"

        async def request_async(
            self, method: str, url: str, headers: Mapping[str, str], post_data: str | None = None
        ) -> tuple[bytes, int, Mapping[str, str]]:
            kept = {name: value for name, value in headers.items() if not name.startswith("X-Stripe-Client-")}
            answer = await call("Stripe", method, url, headers=kept, data=post_data)
            return answer.body, answer.status, {}

    return StripeClient(
        settings.secret_key,
        stripe_version=API_VERSION,
        base_addresses={"api": settings.base_url.rstrip("/")},
        max_network_retries=0,
        http_client=Transport(),
    )
