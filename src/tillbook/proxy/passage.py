"""One customer's request on its way to a provider, with the steps that every kind of endpoint shares."""

import re
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import aiohttp
from starlette.requests import Request
from starlette.responses import Response

from tillbook.access.records.keys import Key
from tillbook.backends.embedded import Embedded
from tillbook.errors import Forbidden, InvalidRequest, TillbookError
from tillbook.metering.exchange import LABEL_HEADERS, Exchange
from tillbook.providers.answers.failures import Trouble, is_error, trouble_in
from tillbook.providers.clouds.credentials import NoCredentials
from tillbook.providers.endpoints.betas import BETA_HEADERS
from tillbook.providers.endpoints.endpoint import Dialect, Endpoint
from tillbook.providers.events import json_object
from tillbook.proxy import refusals
from tillbook.proxy.alarm import Alarm
from tillbook.proxy.gate import Gate
from tillbook.proxy.objects.jobs import Follower
from tillbook.proxy.upstream import BROKEN, NOT_SENT, Sent, Upstream, read_whole
from tillbook.web.bodies.intake import Intake
from tillbook.web.request_ids import has_own_form
from tillbook.web.wire import first_headers, header_text, parse_object

LONGEST_ERROR = 16 * 1024

_LABELS = [(name.encode(), label) for label, name in LABEL_HEADERS.items()]
_BETA_HEADERS = [(name.encode(), name) for name in BETA_HEADERS]
_HAS_AN_ERROR = re.compile(rb'"error"\s*:\s*[{"]')


class Offer(NamedTuple):
    """A provider that customers can call."""

    upstream: Upstream
    gate: Gate
    alarm: Alarm
    follower: Follower


@dataclass(kw_only=True, eq=False, repr=False, slots=True)
class Passage:
    ledger: Embedded
    intake: Intake
    session: aiohttp.ClientSession
    offer: Offer
    request: Request
    key: Key
    secret: str
    path: str
    endpoint: Endpoint
    found: re.Match[str]
    dialect: Dialect
    headers: dict[bytes, bytes] = field(init=False)
    own_key: str | None = None
    """The customer's own key for the provider."""

    def __post_init__(self) -> None:
        self.headers = first_headers(self.request.scope)
        self.own_key = header_text(self.headers, b"x-tillbook-provider-key")
        if self.own_key and not self.offer.upstream.takes_own_keys:
            raise Forbidden(f"Your own key for {self.provider} is not accepted here; drop x-tillbook-provider-key.")

    @property
    def account(self) -> str:
        assert self.key.account
        return self.key.account

    @property
    def provider(self) -> str:
        return self.offer.upstream.name

    def terms(self) -> dict[str, Any]:
        """Return the arguments of the call's hold that come from its headers."""
        headers, ttl = self.headers, self.ledger.config.proxy.hold_seconds
        terms: dict[str, Any] = {"key": self.secret, "byok": bool(self.own_key), "ttl": ttl}
        for name, label in _LABELS:
            if name in headers and (value := header_text(headers, name)):
                terms[label] = value
        # Retries of one logical request share their idempotency key, and so their request id.
        if (chosen := terms.get("request_id") or terms.get("idempotency_key")) and has_own_form(chosen):
            raise InvalidRequest("Only the server makes ids of this form. Choose another.", field="request_id")
        terms["request_id"] = chosen or self.request.scope["request_id"]
        if metadata := header_text(headers, b"x-tillbook-metadata"):
            terms["metadata"] = _metadata(metadata)
        return terms

    def betas(self) -> dict[str, str]:
        return {
            name: ",".join(self.request.headers.getlist(name)) for raw, name in _BETA_HEADERS if raw in self.headers
        }

    def send(self, body: Sent, query: Mapping[str, str] = {}) -> Awaitable[aiohttp.ClientResponse]:
        return self.offer.upstream.send(self.session, self.request, self.path, self.dialect, body, self.own_key, query)

    async def ask(self, body: Sent, query: Mapping[str, str] = {}) -> tuple[aiohttp.ClientResponse, bytes]:
        try:
            async with await self.send(body, query) as answer:
                return answer, await read_whole(answer)
        except BROKEN as error:
            raise provider_failure(error) from None

    async def response(self, answer: aiohttp.ClientResponse, body: bytes, ours: Mapping[str, str] = {}) -> Response:
        """Pass an answer on, unless it is about the operator's own account with the provider."""
        if trouble := self._operators_trouble(answer, body):
            raise await self.offer.alarm.refusal(trouble, answer.status)
        upstream = self.offer.upstream
        if upstream.cloud:
            body = upstream.cloud.censor.answer(answer.status, body)
        return Response(upstream.scrubbed(body), answer.status, {**upstream.headers_of(answer), **ours})

    def _operators_trouble(self, answer: aiohttp.ClientResponse, body: bytes) -> Trouble | None:
        status, upstream = answer.status, self.offer.upstream
        if status < 300 and (len(body) > LONGEST_ERROR or not _HAS_AN_ERROR.search(body)):
            return None
        if self.own_key and not 300 <= status < 400:
            return None
        # A cloud forbids only by the operator's roles and policies, and its words name them.
        if status == 403 and (upstream.cloud or upstream.is_quoted_in(body)):
            return "key"
        # Gemini's endpoint for OpenAI's format puts its error in a list.
        error = json_object(body.strip().removeprefix(b"[").removesuffix(b"]")) or {}
        if kind := answer.headers.get("x-amzn-errortype"):
            error["code"] = kind.partition(":")[0]
        return trouble_in(status, error) if status >= 300 or is_error(error) else None


def charge_headers(exchange: Exchange[bytes]) -> dict[str, str]:
    headers = exchange.headers()
    headers["x-tillbook-request-id"] = (exchange.hold.request_id or "").encode().decode("latin-1")
    return headers


def provider_failure(error: BaseException) -> TillbookError | NoCredentials:
    if isinstance(error, NoCredentials):
        return error  # The handler raises the alarm.
    if isinstance(error, TimeoutError) and not isinstance(error, NOT_SENT):
        return refusals.ProviderTimeout("The provider did not answer in time. The call was free.")
    kind = refusals.NeverSent if isinstance(error, NOT_SENT) else refusals.ProviderUnreachable
    return kind("The provider cannot be reached, or broke off. The call was free.")


def _metadata(text: str) -> dict[str, Any]:
    with suppress(InvalidRequest):
        return parse_object(text.encode())
    raise InvalidRequest("x-tillbook-metadata must be a JSON object.", field="metadata")
