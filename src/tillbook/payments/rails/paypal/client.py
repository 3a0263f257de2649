"""Calling PayPal's API, and having it verify a webhook."""

import re
from base64 import b64encode
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

import msgspec
from msgspec import Struct

from tillbook.config.section import check_secret, check_url
from tillbook.errors import Refusal, Unavailable
from tillbook.outside import Answer, Api
from tillbook.payments.rails.paypal.objects import Error, Event
from tillbook.payments.rails.rail import Headers, RailSettings, bad_signature

ORDERS, CAPTURES = "/v2/checkout/orders", "/v2/payments/captures"
REFUNDS, DISPUTES = "/v2/payments/refunds", "/v1/customer/disputes"

_LIVE, _SANDBOX = "https://api-m.paypal.com", "https://api-m.sandbox.paypal.com"
_USUAL_HEADERS = {"content-type": "application/json", "prefer": "return=representation"}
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


class Client(Api):
    def __init__(self, settings: Settings) -> None:
        super().__init__("PayPal", settings.api, {}, Error)
        self.settings, self._token = settings, ""
        self.swept_at: datetime | None = None
        """The time at which this process last fetched every payment, because the search was not allowed."""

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
        answer = await self.post("/v1/notifications/verify-webhook-signature", question)
        if answer.status == 400 or answer.result(_Verdict).verification_status != "SUCCESS":
            raise bad_signature()
        return event

    async def post(self, path: str, body: object, key: str | None = None) -> Answer:
        return await self.call("POST", path, {"paypal-request-id": key} if key else {}, data=msgspec.json.encode(body))

    async def call(self, method: str, path: str, headers: Headers | None = None, **options: Any) -> Answer:
        async def send() -> Answer:
            authorized = {**_USUAL_HEADERS, **(headers or {}), "authorization": f"Bearer {self._token}"}
            return await Api.call(self, method, path, authorized, **options)

        if self._token and (answer := await send()).status != 401:
            return answer
        self._token = await self._new_token()
        return await send()

    async def _new_token(self) -> str:
        login = b64encode(f"{self.settings.client_id}:{self.settings.client_secret}".encode()).decode()
        headers, form = {"authorization": f"Basic {login}"}, {"grant_type": "client_credentials"}
        return (await super().call("POST", "/v1/oauth2/token", headers, data=form)).result(_Token).access_token
