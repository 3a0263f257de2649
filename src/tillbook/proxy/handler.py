"""The proxy's door: it finds a request's customer, provider and endpoint, and hands it to that endpoint's carrier."""

import re
from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

import aiohttp
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Scope

from tillbook.access.records.keys import Key
from tillbook.backends.embedded import Embedded
from tillbook.config import provider_name
from tillbook.errors import NotFound, TillbookError, Unauthorized
from tillbook.providers.clouds.credentials import NoCredentials
from tillbook.providers.endpoints.batches import BatchEndpoint
from tillbook.providers.endpoints.endpoint import Dialect, Endpoint, FormEndpoint
from tillbook.providers.endpoints.paths import Models, find_endpoint
from tillbook.providers.endpoints.unmetered import not_metered
from tillbook.providers.sound.endpoints import Speech, Transcription
from tillbook.proxy import batches, calls, model_lists, refusals, sound, uploads
from tillbook.proxy.alarm import Alarm
from tillbook.proxy.gate import Gate
from tillbook.proxy.objects.carriers import CARRIERS as OF_OBJECTS
from tillbook.proxy.objects.files import uploader
from tillbook.proxy.objects.jobs import add_followers
from tillbook.proxy.passage import Offer, Passage
from tillbook.web.bodies.intake import Intake
from tillbook.web.shortfalls import SHORTFALLS, for_the_customer
from tillbook.web.wire import as_refusal, first_headers

Carrier = Callable[[Passage], Awaitable[Response]]

_CARRIERS: dict[type[Endpoint], Carrier] = {
    Endpoint: calls.carry,
    FormEndpoint: uploads.carry,
    Speech: sound.speak,
    Transcription: sound.transcribe,
    Models: model_lists.carry,
    BatchEndpoint: batches.carry,
    **OF_OBJECTS,
}
"""How each kind of endpoint is taken to its provider and back. An endpoint has the carrier of its nearest base."""

_LONGEST_USUAL_PATH = 256
_DIALECTS: dict[str, Dialect] = {"anthropic": "anthropic", "google": "gemini", "bedrock": "bedrock"}


class Proxy:
    def __init__(self, ledger: Embedded, intake: Intake) -> None:
        self._ledger = ledger
        self._intake = intake
        self.offers: dict[str, Offer] = {}
        for (name, settings), follower in zip(ledger.config.upstreams().items(), add_followers(ledger), strict=True):
            self.offers[name] = Offer(follower.upstream, Gate(ledger, name, settings), Alarm(ledger, name), follower)

    async def __aenter__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
        )
        for offer in self.offers.values():
            offer.follower.remote.session = self._session

    async def __aexit__(self, *exception: object) -> None:
        await self._session.close()

    async def handle(self, request: Request) -> Response:
        scope = request.scope
        find = _usual_destination if len(scope["path"]) <= _LONGEST_USUAL_PATH else _destination
        name, path, endpoint, found, carry, dialect = find(scope["method"], *scope["path_params"].values())
        try:
            secret = secret_of(request)
            key = await (
                self._ledger.authenticate(secret) if secret else uploader(self._ledger, name, request, endpoint)
            )
            account, offer = admit(key, scope, self.offers, name)
            if not (endpoint and found and carry and offer.upstream.accepts(path, found.start())):
                raise NotFound(not_metered(request.method, path))
            passage = Passage(
                ledger=self._ledger,
                intake=self._intake,
                session=self._session,
                offer=offer,
                request=request,
                key=key,
                secret=secret,
                path=path,
                endpoint=endpoint,
                found=found,
                dialect=dialect,
            )
            try:
                return await carry(passage)
            except SHORTFALLS as shortfall:
                raise await for_the_customer(self._ledger, account, shortfall) from None
            except NoCredentials as failure:
                raise await passage.offer.alarm.no_credentials(failure) from None
        except Exception as error:
            return _refused(request, as_refusal(error), dialect)


class _Destination(NamedTuple):
    """All that follows from a request's method and path."""

    provider: str
    path: str
    endpoint: Endpoint | None
    found: re.Match[str] | None
    carrier: Carrier | None
    dialect: Dialect


def _destination(method: str, provider: str, rest: str) -> _Destination:
    name, path = provider_name(provider), f"/{rest}".replace("%3A", ":")
    endpoint, found = find_endpoint(method, path) or (None, None)
    carrier = next(filter(None, map(_CARRIERS.get, type(endpoint).__mro__)), None)
    dialect = (endpoint and endpoint.dialect) or ("openai" if "/openai/" in path else _DIALECTS.get(name, "openai"))
    return _Destination(name, path, endpoint, found, carrier, dialect)


_usual_destination = lru_cache(maxsize=256)(_destination)


def _refused(request: Request, refusal: TillbookError, dialect: Dialect) -> Response:
    """Answer with a refusal. In a variable of the handler, its traceback would form a cycle that keeps the prompt."""
    request.scope["error"] = refusal.code
    return refusals.response(refusal, dialect)


def admit(key: Key, scope: Scope, offers: Mapping[str, Offer], provider: str) -> tuple[str, Offer]:
    """Return the customer's account and the provider that they call, and note the caller for the log."""
    if key.account is None:
        raise Unauthorized("This is a token; the proxy takes a customer's key.")
    scope["caller"] = key.id
    if provider not in offers:
        raise NotFound(f"The provider {provider:.60} is not offered here.")
    return key.account, offers[provider]


def secret_of(request: Request) -> str:
    scheme, _, bearer = first_headers(request.scope).get(b"authorization", b"").decode("latin-1").partition(" ")
    secret = (
        (bearer if scheme.lower() == "bearer" else None)
        or request.headers.get("x-api-key")
        or request.headers.get("x-goog-api-key")
        or request.headers.get("api-key")
        or request.query_params.get("key")
        # Tillbook knows no secret to check a signature with, so the access key's id is the whole credential.
        or (bearer.removeprefix("Credential=").partition("/")[0] if scheme == "AWS4-HMAC-SHA256" else None)
    )
    return secret.strip() if secret else ""
