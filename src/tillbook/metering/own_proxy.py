"""Noticing that a metered call goes through the ledger's own proxy. Another ledger's proxy is just a provider."""

import re
import secrets
from collections.abc import Mapping
from contextlib import suppress

from tillbook.backends.backend import Backend
from tillbook.core.calls.operations.admission import Reserve
from tillbook.errors import InvalidRequest, NotFound, Unauthorized
from tillbook.providers.wire import is_name

CHARGE_HEADER = "x-tillbook-charge-id"

_IDS_OF_AN_ANSWER = (CHARGE_HEADER, "x-request-id")
_CREDENTIALS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_KEY = re.compile(r"tbk_[\w-]{43}")


def key_in(headers: Mapping[str, str]) -> str | None:
    """Return the key of some Tillbook ledger with which a request signs in."""
    found = (_KEY.search(str(value)) for name, value in headers.items() if name.lower() in _CREDENTIALS)
    return next((key[0] for key in found if key), None)


async def refuse_own_key(backend: Backend, key: str) -> None:
    """A gateway cannot read keys. A hold for no account stores nothing, and its refusal shows if the key is known."""
    try:
        with suppress(Unauthorized):
            await backend.call(Reserve, account=secrets.token_hex(16), key=key, amount=0)
    except NotFound:
        raise InvalidRequest(
            "This client calls the ledger's own proxy, so metering it too would bill each call twice. "
            "Use it unmetered, or give it the provider's address and key."
        ) from None


def proxy_id_in(headers: Mapping[str, str]) -> str | None:
    """Return the id by which the ledger can tell whether its proxy gave an answer."""
    ids = {name.lower(): id for name, id in headers.items()}
    return next(filter(is_name, map(ids.get, _IDS_OF_AN_ANSWER)), None)
