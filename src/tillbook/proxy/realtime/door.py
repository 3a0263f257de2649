"""The proxy's door for WebSockets: it finds a connection's customer, provider and model, and starts its session."""

import asyncio
import re
from collections.abc import Mapping

import aiohttp
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from tillbook.backends.embedded import Embedded
from tillbook.config import provider_name
from tillbook.errors import InvalidRequest, NotFound, Unauthorized
from tillbook.providers.clouds.cloud import VERSION_SEGMENTS
from tillbook.providers.realtime.conversation import Conversation
from tillbook.providers.realtime.gemini import GeminiConversation
from tillbook.providers.realtime.openai import OpenAIConversation
from tillbook.proxy.handler import admit, secret_of
from tillbook.proxy.passage import Offer, Passage
from tillbook.proxy.realtime.client import Client, parse_event
from tillbook.proxy.realtime.provider import only_upgrades
from tillbook.proxy.realtime.session import Session
from tillbook.web.bodies.intake import Intake
from tillbook.web.wire import as_refusal

SOCKET_PATH = re.compile(r"/proxy/(?P<provider>[^/]+)(?P<path>/.*|)")
SETUP_WITHIN = 10

_KINDS: tuple[type[Conversation], ...] = (OpenAIConversation, GeminiConversation)
_KEY_IN_A_BROWSER, _BETA_IN_A_BROWSER = "openai-insecure-api-key.", "openai-beta.realtime-v1"
_METERED = "Only /v1/realtime?model=… and Gemini's BidiGenerateContent are metered over WebSocket."
_INSTEAD = {
    "/responses": "Use POST /v1/responses with stream.",
    "intent": "For a transcript, use POST /v1/audio/transcriptions.",
    "/translations": "For a translation, use POST /v1/audio/translations.",
}


class Sockets:
    def __init__(self, ledger: Embedded, intake: Intake, offers: Mapping[str, Offer]) -> None:
        self._ledger = ledger
        self._intake = intake
        self._offers = offers

    async def __aenter__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar(), middlewares=[only_upgrades]
        )

    async def __aexit__(self, *exception: object) -> None:
        await self._session.close()

    async def handle(self, route: re.Match[str], scope: Scope, receive: Receive, send: Send) -> None:
        scope["route_name"] = "WEBSOCKET /proxy/{provider}/{path:path}"
        name = provider_name(route["provider"])
        client = Client(scope, receive, send, "gemini" if "/ws/" in route["path"] or name == "google" else "openai")
        await client.accept()
        try:
            await self._converse(client, scope, name, route["path"])
        except Exception as error:
            await client.close_with(as_refusal(error))

    async def _converse(self, client: Client, scope: Scope, name: str, path: str) -> None:
        handshake = Request({**scope, "type": "http", "method": "GET"})
        in_browser = [one for one in scope["subprotocols"] if one.startswith(_KEY_IN_A_BROWSER)]
        secret = in_browser[0].removeprefix(_KEY_IN_A_BROWSER) if in_browser else secret_of(handshake)
        if not secret:
            raise Unauthorized("Send your key where the provider's SDK would send its own.")
        key = await self._ledger.authenticate(secret)
        _, offer = admit(key, scope, self._offers, name)
        if offer.upstream.cloud:
            raise NotFound(f"A session at {name} cannot be metered. Use the provider's own API for it, or HTTP.")
        kind, found = _find(path)
        query = {name: value for name, value in handshake.query_params.items() if name != "key"}
        for unknown in query.keys() - kind.endpoint.query_names:
            raise InvalidRequest(f"`{unknown:.30}` is not forwarded. {_INSTEAD.get(unknown, _METERED)}")
        passage = Passage(
            ledger=self._ledger,
            intake=self._intake,
            session=self._session,
            offer=offer,
            request=handshake,
            key=key,
            secret=secret,
            path=f"/{path.lstrip('/')}",
            endpoint=kind.endpoint,
            found=found,
            dialect=kind.endpoint.dialect or "openai",
        )
        first_event = None
        if (model := kind.model_in(query, None)) is None:
            if (message := await _first_message(client)) is None:
                return
            model = kind.model_in(query, first_event := parse_event(message))
        assert model
        is_beta = _BETA_IN_A_BROWSER in scope["subprotocols"] or handshake.headers.get("openai-beta") == "realtime=v1"
        conversation = kind(name, model, self._ledger.config.proxy.slice_tokens)
        await Session(passage, client, conversation).run(first_event, query, is_beta=is_beta)


def _find(path: str) -> tuple[type[Conversation], re.Match[str]]:
    for kind in _KINDS:
        if (found := kind.endpoint.path.search(path)) and VERSION_SEGMENTS.fullmatch(path, 0, found.start()):
            return kind, found
    raise NotFound(f"This path cannot be metered. {_INSTEAD.get(path[path.rfind('/') :], _METERED)}")


async def _first_message(client: Client) -> bytes | None:
    try:
        async with asyncio.timeout(SETUP_WITHIN):
            return await client.next_message()
    except TimeoutError:
        raise InvalidRequest(f"Send setup within {SETUP_WITHIN} seconds of connecting.") from None
