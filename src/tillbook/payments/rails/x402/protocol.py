"""The messages of x402, and the two calls to a facilitator."""

import base64
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from tillbook.outside import FACILITATOR, Api
from tillbook.payments.rails.x402.settings import ADDRESS, NETWORKS, Settings
from tillbook.payments.records.facts import Paid

T = TypeVar("T")

_MAX_HEADER = 16_384
_SURELY_UNPAID = ("insufficient_funds", "insufficient_balance", "_signature", "_valid_before", "_valid_after")
"""The endings of reasons that prove that nothing was sent. Others, even `transaction_failed`, do not prove it."""

_Address = Annotated[str, Meta(pattern=ADDRESS)]
_Number = Annotated[str, Meta(pattern=r"\A[0-9]{1,78}\Z")]


class Authorization(Struct, rename="camel"):
    payer: _Address = field(name="from")
    to: _Address
    value: _Number
    valid_after: _Number
    valid_before: _Number
    nonce: Annotated[str, Meta(pattern=r"\A0x[0-9a-fA-F]{64}\Z")]


class _Signed(Struct):
    authorization: Authorization
    signature: Annotated[str, Meta(pattern=r"\A0x[0-9a-fA-F]+\Z")]


class Payment(Struct, rename="camel"):
    x402_version: Literal[2]
    payload: _Signed
    accepted: dict[str, Any]

    @property
    def id(self) -> str:
        signed = self.payload.authorization
        return payment_id(self.accepted["network"], self.accepted["asset"], signed.payer, signed.nonce)

    def paid(self, top_up: str, value: int) -> Paid:
        live = self.accepted["network"] == NETWORKS["base"].id
        return Paid(top_up=top_up, payment_id=self.id, local_amount=value, currency="USDC", live=live)


class Verdict(Struct, rename="camel"):
    is_valid: bool
    invalid_reason: str | None = None


class Settlement(Struct, rename="camel", omit_defaults=True):
    success: bool
    error_reason: str | None = None
    transaction: str | None = None
    network: str | None = None
    payer: str | None = None

    @property
    def sent_nothing(self) -> bool:
        return (self.error_reason or "").endswith(_SURELY_UNPAID) and not self.transaction


class Facilitator(Api):
    def __init__(self, settings: Settings) -> None:
        token = settings.facilitator_token
        super().__init__(FACILITATOR, settings.facilitator_url, {"authorization": f"Bearer {token}"} if token else {})

    async def verify(self, payment: Payment) -> Verdict:
        return await self._post("verify", payment, Verdict)

    async def settle(self, payment: Payment) -> Settlement:
        return await self._post("settle", payment, Settlement)

    async def _post(self, step: str, payment: Payment, kind: type[T]) -> T:
        payload = Payment(payment.x402_version, payment.payload, payment.accepted)  # Without a subclass's fields.
        body = {"x402Version": 2, "paymentPayload": payload, "paymentRequirements": payment.accepted}
        answer = await self.call("POST", f"/{step}", json=msgspec.to_builtins(body))
        # Facilitators differ in the status that they give a payment which they turn down.
        return answer.decode(kind) if answer.status in (400, 402) else answer.result(kind)


def payment_id(network: str, token: str, payer: str, nonce: str) -> str:
    """Name a payment by its nonce, which the token lets each payer spend once."""
    return f"{network}:{token}:{payer}:{nonce}".lower()


def read_payment(header: str) -> Payment:
    if len(header) > _MAX_HEADER:
        raise ValueError(f"it has more than {_MAX_HEADER} characters")
    return msgspec.json.decode(base64.b64decode(header, validate=True), type=Payment)


def to_header(content: object) -> str:
    return base64.b64encode(msgspec.json.encode(content)).decode()
