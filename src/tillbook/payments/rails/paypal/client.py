"""Calling PayPal's API, and having it verify a webhook."""

import re
from base64 import b64encode
from typing import TypeVar
from urllib.parse import quote, urlencode

import msgspec
from msgspec import Struct

from tillbook.config.section import check_secret, check_url
from tillbook.errors import Refusal, Unavailable
from tillbook.outside import Answer, call
from tillbook.payments.rails.paypal.objects import Error, Event
from tillbook.payments.rails.rail import Headers, RailSettings, bad_signature

T = TypeVar("T")

ORDERS, CAPTURES = "/v2/checkout/orders", "/v2/payments/captures"
REFUNDS, DISPUTES = "/v2/payments/refunds", "/v1/customer/disputes"

_LIVE, _SANDBOX = "https://api-m.paypal.com", "https://api-m.sandbox.paypal.com"
_SIGNATURE = ("auth_algo", "cert_url", "transmission_id", "transmission_sig", "transmission_time")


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


class NotPermitted(Refusal):
    """The app lacks a feature."""


class _Token(Struct):
    access_token: str


class _Verdict(Struct):
    verification_status: str


class Client:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._token = ""

    async def get(self, collection: str, id: str, kind: type[T]) -> T:
        return read(await self.call("GET", path(collection, id)), kind)

    async def find(self, collection: str, id: str, kind: type[T]) -> T | None:
        answer = await self.call("GET", path(collection, id))
        return None if answer.status == 404 else read(answer, kind)

    async def search(self, collection: str, feature: str, query: dict[str, str]) -> Answer:
        """Read a list that only an app with this feature may read."""
        answer = await self.call("GET", f"{collection}?{urlencode(query)}")
        if answer.status in (401, 403):
            self._token = ""  # A token keeps the permissions that it was made with.
            raise NotPermitted(feature)
        return answer

    async def verified(self, headers: Headers, body: bytes) -> Event:
        if not self.settings.webhook_id:
            raise Unavailable("PayPal's webhooks cannot be verified: set rails.paypal.webhook_id.")
        signature = {field: headers.get(f"paypal-{field.replace('_', '-')}", "") for field in _SIGNATURE}
        if not all(re.fullmatch(r"[!-~]{1,500}", value) for value in signature.values()):
            raise bad_signature()
        try:
            # Anything but one JSON object could add a `webhook_id` of its own to the question below.
            event = msgspec.json.decode(body, type=Event)
        except (ValueError, RecursionError):
            raise bad_signature() from None
        question = signature | {"webhook_id": self.settings.webhook_id, "webhook_event": msgspec.Raw(body)}
        answer = await self.call("POST", "/v1/notifications/verify-webhook-signature", question)
        if answer.status == 400 or read(answer, _Verdict).verification_status != "SUCCESS":
            raise bad_signature()
        return event

    async def call(self, method: str, path: str, body: object = None, key: str | None = None) -> Answer:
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
        return read(answer, _Token).access_token


def path(collection: str, id: str) -> str:
    return f"{collection}/{quote(id, safe='')}"


def read(answer: Answer, kind: type[T]) -> T:
    if not answer.is_ok:
        raise refusal(answer)
    return answer.decode(kind)


def refusal(answer: Answer) -> Refusal:
    return Refusal(f"PayPal answered {answer.status}: {answer.decode(Error).cause}.")
