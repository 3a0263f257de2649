"""Calling an outside service. Errors never quote a URL or a header, which may hold a secret."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import quote

import msgspec

from tillbook.errors import Outage, Refusal

if TYPE_CHECKING:
    from aiohttp import ClientSession

T = TypeVar("T")

FACILITATOR = "The x402 facilitator"
TIMEOUT = 15
"""Seconds to connect, and for the whole call to a service that states no limit."""
TIMEOUTS = {"Stripe": 80, "PayPal": 60, "Adyen": 30, FACILITATOR: 130}
"""Each limit is that of the service's own SDK. A facilitator waits 120 seconds for a receipt before it answers."""

_MAX_BODY = 32 * 2**20
"""Reading stops past this, so a download that never ends is refused as too long, or as unreadable."""
_OUTCOME_UNKNOWN = (408, 409, 425, 429)
_IDLE_SECONDS = 4
"""Many servers close a connection after five idle seconds, and a request that crosses that has no known outcome."""


class Answer(NamedTuple):
    service: str
    status: int
    body: bytes
    problem: type | None = None
    """The struct in which the service explains an error. Its `str` is the cause."""

    @property
    def is_ok(self) -> bool:
        return 200 <= self.status < 300

    def decode(self, kind: type[T]) -> T:
        """Decode the body, whatever the status is. Numbers may come as text."""
        try:
            return msgspec.json.decode(self.body, type=kind, strict=False)
        except (msgspec.DecodeError, RecursionError) as error:
            raise Refusal(f"{self.service} answered {self.status} with what cannot be read: {error}.") from None

    def result(self, kind: type[T]) -> T:
        if not self.is_ok:
            raise self.refusal()
        return self.decode(kind)

    def refusal(self) -> Refusal:
        cause = ""
        with suppress(Refusal):
            cause = str(self.decode(self.problem))[:300].rstrip(".") if self.problem else ""
        return Refusal(f"{self.service} answered {self.status}{f': {cause}' if cause else ''}.")


class ServerError(Outage):
    """The service answered, with a status that leaves open whether it carried the request out."""

    def __init__(self, answer: Answer) -> None:
        super().__init__(f"{answer.service} answered {answer.status}.")
        self.answer = answer


class Api:
    """A service at one address, with the headers that every request carries."""

    def __init__(self, service: str, url: str, headers: Mapping[str, str], problem: type | None = None) -> None:
        self._service, self._url, self._headers, self._problem = service, url.rstrip("/"), headers, problem

    async def call(self, method: str, path: str, headers: Mapping[str, str] | None = None, **options: Any) -> Answer:
        url, headers = f"{self._url}/{path.removeprefix('/')}", {**self._headers, **(headers or {})}
        answer = await call(self._service, method, url, headers=headers, **options)
        return answer._replace(problem=self._problem)

    async def get(self, collection: str, id: str, kind: type[T]) -> T:
        return (await self.call("GET", path_of(collection, id))).result(kind)

    async def find(self, collection: str, id: str, kind: type[T]) -> T | None:
        answer = await self.call("GET", path_of(collection, id))
        return None if answer.status == 404 else answer.result(kind)


def path_of(collection: str, id: str) -> str:
    return f"{collection}/{quote(id, safe='')}"


@dataclass
class _Connections:
    users: int = 0
    session: "ClientSession | None" = None


# A forked child runs new loops. It never uses its parent's entries, and keeping them leaves their sockets open.
_by_loop: dict[asyncio.AbstractEventLoop, _Connections] = {}


@asynccontextmanager
async def connections_kept() -> AsyncIterator[_Connections]:
    """Keep this event loop's connections open until the last user, such as a ledger or a call, has left."""
    connections = _by_loop.setdefault(loop := asyncio.get_running_loop(), _Connections())
    connections.users += 1
    try:
        yield connections
    finally:
        connections.users -= 1
        if not connections.users:
            del _by_loop[loop]
            if connections.session:
                await connections.session.close()


async def call(service: str, method: str, url: str, **options: Any) -> Answer:
    """Send a request with aiohttp's `options`. Raise `Outage` if it may or may not have been carried out."""
    import aiohttp  # Slow to import, and most commands call no one.

    timeout, body = aiohttp.ClientTimeout(total=TIMEOUTS.get(service, TIMEOUT), connect=TIMEOUT), bytearray()
    try:
        async with connections_kept() as kept:
            kept.session = kept.session or aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
            async with kept.session.request(method, url, timeout=timeout, allow_redirects=False, **options) as response:
                while len(body) <= _MAX_BODY and (chunk := await response.content.readany()):
                    body += chunk
    except aiohttp.ClientConnectorCertificateError as error:
        raise untrusted(service, error.certificate_error) from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Outage(f"{service} cannot be reached ({type(error).__name__}).") from None
    answer = Answer(service, response.status, bytes(body))
    if answer.status >= 500 or answer.status in _OUTCOME_UNKNOWN:
        raise ServerError(answer)
    return answer


def untrusted(who: str, error: Exception) -> Refusal:
    """Return the error for a certificate that is not trusted. Waiting does not mend that, so it is no outage."""
    reason = getattr(error, "verify_message", "it cannot be verified").rstrip(".")
    return Refusal(f"{who}'s certificate is not trusted ({reason}). SSL_CERT_FILE can name a private authority.")
