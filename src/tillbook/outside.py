"""Calling an outside service. Errors never quote a URL or a header, which may hold a secret."""

from typing import Any, NamedTuple, TypeVar

import msgspec

from tillbook.errors import Outage, Refusal

T = TypeVar("T")

FACILITATOR = "The x402 facilitator"
TIMEOUT = 15
"""Seconds to connect, and for the whole call to a service that states no limit."""
TIMEOUTS = {"Stripe": 80, "PayPal": 60, "Adyen": 30, FACILITATOR: 130}
"""As long as each service's own SDK waits. A facilitator waits 120 seconds for a receipt before it answers."""

_MAX_BODY = 32 * 2**20
"""Reading stops past this, so a download that never ends is refused as too long, or as unreadable."""
_OUTCOME_UNKNOWN = (408, 409, 425, 429)


class Answer(NamedTuple):
    service: str
    status: int
    body: bytes

    @property
    def is_ok(self) -> bool:
        return 200 <= self.status < 300

    def decode(self, kind: type[T]) -> T:
        """Whatever the status. Numbers may come as text."""
        try:
            return msgspec.json.decode(self.body, type=kind, strict=False)
        except msgspec.DecodeError as error:
            raise Refusal(f"{self.service} answered {self.status} with what cannot be read: {error}.") from None

    def result(self, kind: type[T]) -> T:
        if not self.is_ok:
            raise Refusal(f"{self.service} answered {self.status}.")
        return self.decode(kind)


async def call(service: str, method: str, url: str, **options: Any) -> Answer:
    """`options` are aiohttp's. Raises `Outage` where the request may or may not have been carried out."""
    import aiohttp  # Slow to import, and most commands call no one.

    timeout, body = aiohttp.ClientTimeout(total=TIMEOUTS.get(service, TIMEOUT), connect=TIMEOUT), bytearray()
    try:
        async with aiohttp.request(method, url, timeout=timeout, allow_redirects=False, **options) as response:
            while len(body) <= _MAX_BODY and (chunk := await response.content.readany()):
                body += chunk
    except aiohttp.ClientConnectorCertificateError as error:
        # Waiting does not mend a certificate, so this is no outage.
        reason = getattr(error.certificate_error, "verify_message", "it cannot be verified").rstrip(".")
        raise Refusal(f"{service} has a certificate that is not trusted ({reason}).") from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Outage(f"{service} cannot be reached ({type(error).__name__}).") from None
    if response.status >= 500 or response.status in _OUTCOME_UNKNOWN:
        raise Outage(f"{service} answered {response.status}.")
    return Answer(service, response.status, bytes(body))
