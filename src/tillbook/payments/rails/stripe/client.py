"""Requests to Stripe, and its webhooks' signatures.

Stripe's SDK is not used, because it logs the secrets in Stripe's answers, and only a global switch stops its telemetry.
"""

import hmac
import re
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, TypeVar
from urllib.parse import urlencode

from msgspec import Struct

from tillbook.config.section import check_secret, check_url
from tillbook.errors import Outage, Refusal, Unavailable
from tillbook.outside import Answer, call
from tillbook.payments.rails.rail import RailSettings, bad_signature
from tillbook.payments.rails.stripe.objects import Error, List, Object, decode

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


@contextmanager
def unless_missing() -> Iterator[None]:
    """Suppress the rejection with which Stripe says that it has no such object."""
    try:
        yield
    except Rejection as rejection:
        if rejection.error.code != "resource_missing":
            raise


class _Problem(Struct):
    error: Error


class Client:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def each(self, path: str, **filters: Any) -> AsyncIterator[bytes]:
        """Yield the objects of a list, newest first. Unlike Stripe's search, a list does not lag."""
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
        return await self._request("GET", path, kind, parameters)

    async def post(self, path: str, kind: type[T], key: str, **parameters: Any) -> T:
        return await self._request("POST", path, kind, parameters, key)

    async def put(self, path: str, kind: type[T], **parameters: Any) -> T:
        """Make a request that does no harm if it is repeated. Its key is new, so Stripe replays no old answer."""
        return await self.post(path, kind, secrets.token_hex(16), **parameters)

    async def delete(self, path: str, kind: type[T], **parameters: Any) -> T:
        return await self._request("DELETE", path, kind, parameters)

    async def _request(self, method: str, path: str, kind: type[T], parameters: dict[str, Any], key: str = "") -> T:
        url = f"{self._settings.base_url.rstrip('/')}/v1/{path}"
        headers = {"authorization": f"Bearer {self._settings.secret_key}", "stripe-version": API_VERSION}
        form = urlencode([field for name, value in parameters.items() for field in form_fields(name, value)])
        if method == "POST":
            headers |= {"idempotency-key": key, "content-type": "application/x-www-form-urlencoded"}
            answer = await call("Stripe", method, url, headers=headers, data=form)
        else:
            answer = await call("Stripe", method, f"{url}?{form}", headers=headers, data=None)
        if not answer.is_ok:
            raise _explain(answer, method, path)
        return answer.decode(kind)

    def verify(self, header: str, body: bytes) -> None:
        """Check a webhook's signature. While the secret is being changed, the header has one for each secret."""
        if not (secret := self._settings.webhook_secret):
            raise Unavailable("Set rails.stripe.webhook_secret to take Stripe's webhooks.")
        items = [item.partition("=") for item in header.split(",")]
        sent = next((value for name, _, value in items if name == "t"), "")
        if not re.fullmatch("[0-9]{1,12}", sent) or int(sent) < datetime.now(UTC).timestamp() - _SIGNATURE_LASTS:
            raise bad_signature()
        expected = hmac.new(secret.encode(), f"{sent}.".encode() + body, "sha256").hexdigest()
        signatures = (value for name, _, value in items if name == "v1" and value.isascii())
        if not any(hmac.compare_digest(expected, given) for given in signatures):
            raise bad_signature()


def form_fields(name: str, value: object) -> Iterator[tuple[str, str]]:
    """Flatten a parameter into the fields of a form, such as `line_items[0][quantity]`. `None` is left out."""
    if isinstance(value, dict | list | tuple):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from form_fields(f"{name}[{key}]", part)
    elif value is not None:
        yield name, str(value).lower() if isinstance(value, bool) else str(value)


def _explain(answer: Answer, method: str, path: str) -> Exception:
    if answer.status == 401:  # Stripe's own message quotes part of the key, here and in a 403.
        return Refusal("Stripe answered 401: secret_key is wrong.")
    if answer.status == 403:
        permission = f"{'read' if method == 'GET' else 'write'} {path.split('/')[0]}"
        return Forbidden(f"Stripe answered 403: give secret_key the permission to {permission}.")
    error = answer.decode(_Problem).error
    if error.code == "rate_limit":
        return Outage("Stripe is limiting our requests.")
    if answer.status in (400, 402, 404) and error.type in ("card_error", "invalid_request_error"):
        return Rejection(error)
    return Refusal(f"Stripe answered {answer.status}: {error}")
