"""x402, version 2: the customer signs a USDC transfer on the top-up's own page, and a facilitator carries it out."""

import base64
import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from tillbook.config.section import check_secret, check_url, invalid
from tillbook.errors import IdempotencyConflict, Outage, Refusal
from tillbook.money.currencies import PAR
from tillbook.rails.http import call
from tillbook.rails.rail import Headers, Observe, Page, Rail, RailSettings
from tillbook.rules.facts import Authorized, Doubt, Fact, Failed, Opened, Paid
from tillbook.rules.payment_records import TopUp

T = TypeVar("T")


class _Network(NamedTuple):
    id: str
    usdc: str
    usdc_name: str


_NETWORKS = {
    "base": _Network("eip155:8453", "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913", "USD Coin"),
    "base-sepolia": _Network("eip155:84532", "0x036CbD53842c5426634e7929541eC2318f3dCF7e", "USDC"),
}
_ASKED_SECONDS, _MAX_SECONDS = 300, 3600
"""How long an authorization stays valid. One of unknown outcome keeps its top-up pending for that long."""
_MAX_HEADER = 16_384
_SURELY_UNPAID = ("insufficient_funds", "insufficient_balance", "_signature", "_valid_before", "_valid_after")
"""How such reasons end. Others, even `transaction_failed`, are also given for a transfer that may have been sent."""

_ADDRESS = r"\A0x[0-9a-fA-F]{40}\Z"
_Address = Annotated[str, Meta(pattern=_ADDRESS)]
_Number = Annotated[str, Meta(pattern=r"\A[0-9]{1,78}\Z")]


class Settings(RailSettings, frozen=True, kw_only=True):
    facilitator_url: str
    facilitator_token: str | None = None
    pay_to: str
    network: Literal["base", "base-sepolia"]
    min_amount: Any = "0.01"

    def __post_init__(self) -> None:
        check_url("facilitator_url", self.facilitator_url)
        check_secret("facilitator_token", self.facilitator_token or "")
        if not re.match(_ADDRESS, self.pay_to):
            raise ValueError("pay_to must be a wallet's address: 0x and 40 hex digits")


class _Authorization(Struct, rename="camel"):
    payer: _Address = field(name="from")
    to: _Address
    value: _Number
    valid_after: _Number
    valid_before: _Number
    nonce: Annotated[str, Meta(pattern=r"\A0x[0-9a-fA-F]{64}\Z")]


class _Signed(Struct):
    authorization: _Authorization
    signature: Annotated[str, Meta(pattern=r"\A0x[0-9a-fA-F]+\Z")]


class _Payment(Struct, rename="camel"):
    x402_version: Literal[2]
    payload: _Signed
    accepted: dict[str, Any]

    @property
    def id(self) -> str:
        """The token spends each of a payer's nonces once."""
        signed = self.payload.authorization
        return f"{self.accepted['network']}:{self.accepted['asset']}:{signed.payer}:{signed.nonce}".lower()


class _Verdict(Struct, rename="camel"):
    is_valid: bool
    invalid_reason: str | None = None


class _Settlement(Struct, rename="camel", omit_defaults=True):
    success: bool
    error_reason: str | None = None
    transaction: str | None = None
    network: str | None = None
    payer: str | None = None


class X402(Rail[Settings]):
    name = "x402"
    decimals: ClassVar = {"USDC": 6}
    open_for = timedelta(hours=1)
    checked_every = timedelta(seconds=30)
    needs_return_url = False

    def __init__(self, settings: Settings, public_url: str | None) -> None:
        if not public_url:
            raise invalid("rails.x402 is paid on this server's own pages, so it needs a public_url")
        super().__init__(settings, public_url)

    @property
    def is_live(self) -> bool:
        return self.settings.network == "base"

    async def rate(self) -> int:
        return PAR

    async def open(self, top_up: TopUp) -> Opened:
        url = self.own_page(top_up)
        assert url
        return Opened(top_up=top_up.id, url=url)

    async def visit(self, top_up: TopUp, headers: Headers, observe: Observe) -> Page:
        if top_up.state not in ("new", "open"):
            return _standing(top_up)
        if (now := datetime.now(UTC)) >= top_up.expires_at:
            return _error(410, "This top-up has expired. Start a new one.")
        if not (header := headers.get("payment-signature")):
            return self._ask(top_up, "PAYMENT-SIGNATURE is required.")
        try:
            payment = _read_payment(header)
        except (ValueError, RecursionError) as error:
            return _error(400, f"PAYMENT-SIGNATURE is not the base64 of a version 2 payment: {error}.")
        payment.accepted = self._requirements(top_up)  # Never the client's own idea of them.
        if problem := self._problem(top_up, payment.payload.authorization, now):
            return self._ask(top_up, problem)
        if not (verdict := await self._post("verify", payment, _Verdict)).is_valid:
            reason = verdict.invalid_reason or "invalid_payload"
            # A twin of this request may just have spent the nonce, and a 402 would ask for a second payment.
            return _error(409, reason) if "nonce" in reason else self._ask(top_up, reason)
        return await self._collect(top_up, payment, observe)

    async def check(self, top_up: TopUp, now: datetime) -> list[Fact]:
        if top_up.state != "pending" or not top_up.reference:
            return []
        payment = msgspec.json.decode(top_up.reference, type=_Payment)
        has_lapsed = now.timestamp() > int(payment.payload.authorization.valid_before)
        try:
            if (settlement := await self._post("settle", payment, _Settlement)).success:
                return [_paid(top_up, payment)]
            last_word = f"{settlement.error_reason} {settlement.transaction or ''}".strip()
        except (Outage, Refusal) as error:
            if not has_lapsed:
                raise
            last_word = str(error).rstrip(".")
        # No refusal is definite here, since an earlier settle may have gone through.
        message = f"The facilitator never confirmed this transfer ({last_word}). Look for its nonce on the chain."
        return [Doubt(top_up=top_up.id, payment_id=payment.id, message=message)] if has_lapsed else []

    async def _collect(self, top_up: TopUp, payment: _Payment, observe: Observe) -> Page:
        """The signature names no top-up, so it is bound to this one before any money moves."""
        reference = msgspec.json.encode(payment).decode()
        try:
            top_up = await observe(Authorized(top_up=top_up.id, payment_id=payment.id, reference=reference))
        except IdempotencyConflict:
            return _error(409, "This authorization belongs to another top-up, or another is being collected.")
        if top_up.replayed or top_up.state != "pending":
            return _standing(top_up)
        try:
            settlement = await self._post("settle", payment, _Settlement)
        except (Outage, Refusal):
            return _standing(top_up)
        reason = settlement.error_reason or ""
        if settlement.success:
            top_up = await observe(_paid(top_up, payment))
        elif reason.endswith(_SURELY_UNPAID) and not settlement.transaction:
            top_up = await observe(Failed(top_up=top_up.id, reason=reason))
        else:
            return _standing(top_up)
        return _standing(top_up)._replace(headers={"PAYMENT-RESPONSE": _header(settlement)})

    def _requirements(self, top_up: TopUp) -> dict[str, Any]:
        network = _NETWORKS[self.settings.network]
        return {
            "scheme": "exact",
            "network": network.id,
            "amount": str(top_up.local_total),
            "asset": network.usdc,
            "payTo": self.settings.pay_to,
            "maxTimeoutSeconds": _ASKED_SECONDS,
            "extra": {"name": network.usdc_name, "version": "2"},
        }

    def _ask(self, top_up: TopUp, error: str) -> Page:
        resource, accepts = {"url": self.own_page(top_up)}, [self._requirements(top_up)]
        required = {"x402Version": 2, "error": error, "resource": resource, "accepts": accepts}
        return Page(402, {"PAYMENT-REQUIRED": _header(required)}, required)

    def _problem(self, top_up: TopUp, signed: _Authorization, now: datetime) -> str | None:
        if signed.to.lower() != self.settings.pay_to.lower():
            return "The authorization pays another address."
        if int(signed.value) != top_up.local_total:
            return "The authorization is for another amount."
        if int(signed.valid_before) > now.timestamp() + _MAX_SECONDS:
            return f"The authorization must lapse within {_MAX_SECONDS} seconds."
        return None

    async def _post(self, step: str, payment: _Payment, kind: type[T]) -> T:
        url, token = f"{self.settings.facilitator_url.rstrip('/')}/{step}", self.settings.facilitator_token
        headers = {"authorization": f"Bearer {token}"} if token else {}
        body = {"x402Version": 2, "paymentPayload": payment, "paymentRequirements": payment.accepted}
        answer = await call("The x402 facilitator", "POST", url, headers=headers, json=msgspec.to_builtins(body))
        # Facilitators differ in the status that they give a payment which they turn down.
        return answer.decode(kind) if answer.status in (400, 402) else answer.result(kind)


def _read_payment(header: str) -> _Payment:
    if len(header) > _MAX_HEADER:
        raise ValueError(f"it has more than {_MAX_HEADER} characters")
    return msgspec.json.decode(base64.b64decode(header, validate=True), type=_Payment)


def _paid(top_up: TopUp, payment: _Payment) -> Paid:
    value, live = int(payment.payload.authorization.value), payment.accepted["network"] == _NETWORKS["base"].id
    return Paid(top_up=top_up.id, payment_id=payment.id, local_amount=value, currency="USDC", live=live)


def _standing(top_up: TopUp) -> Page:
    """Never a 402, at which a client would sign again."""
    if top_up.state == "failed":
        return _error(410, "This top-up has failed. Start a new one.")
    return Page(200 if top_up.state == "paid" else 202, {}, {"top_up": top_up.id, "state": top_up.state})


def _error(status: int, error: str) -> Page:
    return Page(status, {}, {"error": error})


def _header(content: object) -> str:
    return base64.b64encode(msgspec.json.encode(content)).decode()
