"""Requests to Stripe, and its webhooks' signatures. Its SDK is imported only when one of them needs it."""

import asyncio
import re
import secrets
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct

from tillbook.config.section import check_secret, check_url
from tillbook.errors import Outage, Refusal, Unavailable
from tillbook.outside import Answer, call
from tillbook.payments.rails.rail import RailSettings, bad_signature
from tillbook.payments.rails.stripe.objects import Error, List, Object, decode

if TYPE_CHECKING:
    from stripe import StripeClient

T = TypeVar("T")

API_VERSION = "2026-12-16.endive"
_SIGNATURE_LASTS = 300


class Settings(RailSettings, frozen=True, kw_only=True):
    secret_key: str
    webhook_secret: str = ""
    base_url: str = "https://api.stripe.com"
    tax: bool = False
    """Stripe Tax adds tax to subscriptions and invoices."""

    def __post_init__(self) -> None:
        check_secret("secret_key", self.secret_key)
        check_secret("webhook_secret", self.webhook_secret)
        check_url("base_url", self.base_url)
        if not re.match("[sr]k_(live|test)_", self.secret_key):
            raise ValueError("secret_key must begin with sk_live_, sk_test_, rk_live_ or rk_test_")


class Rejection(Refusal):
    """Stripe understood the request, and surely did not carry it out."""

    def __init__(self, error: Error) -> None:
        super().__init__(f"Stripe refused: {error}")
        self.error = error


class Forbidden(Refusal):
    """The key is a restricted one, and may not do this."""


class _Problem(Struct):
    error: Error


class Client:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def each(self, path: str, **filters: Any) -> AsyncIterator[bytes]:
        """The objects of a list, newest first. Stripe's search lags; a list does not."""
        after = None
        while True:
            page = await self.get(path, List, limit=100, starting_after=after, **filters)
            for listed in page.data:
                yield bytes(listed)
            if not (page.has_more and page.data):
                return
            after = decode(bytes(page.data[-1]), Object, "a list").id

    async def all(self, path: str, kind: type[T], **filters: Any) -> list[T]:
        """Read a whole list that is short, such as that of one payment or one customer."""
        return [decode(body, kind, f"one of its {path}") async for body in self.each(path, **filters)]

    async def get(self, path: str, kind: type[T], **parameters: Any) -> T:
        return await self._request("get", path, kind, parameters)

    async def post(self, path: str, kind: type[T], key: str, **parameters: Any) -> T:
        return await self._request("post", path, kind, parameters | {"idempotency_key": key})

    async def put(self, path: str, kind: type[T], **parameters: Any) -> T:
        """Make a request that does no harm if it is repeated. Its key is new, so Stripe replays no old answer."""
        return await self.post(path, kind, secrets.token_hex(16), **parameters)

    async def delete(self, path: str, kind: type[T], **parameters: Any) -> T:
        return await self._request("delete", path, kind, parameters)

    async def _request(self, method: str, path: str, kind: type[T], parameters: dict[str, Any]) -> T:
        client = await asyncio.to_thread(_sdk_client, self._settings)
        from stripe import StripeError

        try:
            response = await client.raw_request_async(method, f"/v1/{path}", **parameters)
        except StripeError as error:
            answer = Answer("Stripe", error.http_status or 0, (error.http_body or "").encode())
            raise _explain(answer, method, path) from None
        return Answer("Stripe", response.code, response.body.encode()).result(kind)

    async def verify(self, signature: str, body: bytes) -> None:
        if not self._settings.webhook_secret:
            raise Unavailable("Set rails.stripe.webhook_secret to take Stripe's webhooks.")
        await asyncio.to_thread(_import_sdk)
        from stripe import SignatureVerificationError, WebhookSignature

        try:
            WebhookSignature.verify_header(body, signature, self._settings.webhook_secret, _SIGNATURE_LASTS)
        except (SignatureVerificationError, TypeError, UnicodeError):  # The last two: not ASCII, and not UTF-8.
            raise bad_signature() from None


def _explain(answer: Answer, method: str, path: str) -> Exception:
    if answer.status == 401:  # Stripe's own message quotes part of the key, here and in a 403.
        return Refusal("Stripe answered 401: secret_key is wrong.")
    if answer.status == 403:
        permission = f"{'read' if method == 'get' else 'write'} {path.split('/')[0]}"
        return Forbidden(f"Stripe answered 403: give secret_key the permission to {permission}.")
    error = answer.decode(_Problem).error
    if error.code == "rate_limit":
        return Outage("Stripe is limiting our requests.")
    if answer.status in (400, 402, 404) and error.type in ("card_error", "invalid_request_error"):
        return Rejection(error)
    return Refusal(f"Stripe answered {answer.status}: {error}")


def _import_sdk() -> None:
    """Slow the first time, so it belongs in a thread."""
    try:
        from stripe import StripeClient  # noqa: F401
    except ImportError:
        raise Refusal("The Stripe rail needs Stripe's SDK: pip install 'tillbook[stripe]'") from None


def _sdk_client(settings: Settings) -> "StripeClient":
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
