"""Signing in to the console and the portal."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta, Struct

from tillbook.access.keyring import hash_of, new_secret
from tillbook.access.records.keys import Key
from tillbook.access.records.sign_ins import SIGN_INS, SignIn
from tillbook.backends.reads import Read
from tillbook.errors import InvalidRequest, Unauthorized
from tillbook.payments.commands import Url
from tillbook.pricing.fields import Name

if TYPE_CHECKING:
    from tillbook.backends.embedded import Embedded


class PortalLink(Struct, frozen=True):
    account: str
    url: str
    expires_at: datetime


class CreatePortalLink(Read[PortalLink], kw_only=True, tag="portal_link"):
    """Make a short-lived link that signs its holder in to one account's portal."""

    account: Name
    return_url: Url | None = None
    ttl: Annotated[int, Meta(ge=1, le=86_400, description="whole seconds, from 1 to 86,400")] = 600
    base_url: Url | None = None
    caller: Key | None = None

    async def answer(self, ledger: Embedded) -> PortalLink:
        await ledger.queries.account(self.account)
        if not (base_url := (self.base_url or ledger.config.public_url or "").rstrip("/")):
            raise InvalidRequest("Set public_url in the configuration, or give a base_url.", field="base_url")
        lasts, token_id = timedelta(seconds=self.ttl), self.caller.id if self.caller else None
        terms = {"account": self.account, "base_url": base_url, "return_url": self.return_url}
        secret = await begin(ledger, lasts, kind="portal link", token_id=token_id, **terms)
        return PortalLink(self.account, f"{base_url}/portal/enter/{secret}", ledger.now() + lasts)


async def begin(ledger: Embedded, lasts: timedelta, **terms: Any) -> str:
    """Answers with the secret."""
    secret = new_secret("tbs")
    await ledger.database.insert(
        SIGN_INS, SignIn(secret_hash=hash_of(secret), expires_at=ledger.now() + lasts, **terms)
    )
    return secret


async def find(ledger: Embedded, secret: str, kind: str) -> tuple[SignIn, Key | None]:
    """With its token, which is read afresh so that a revocation counts at once."""
    clause, now = "where secret_hash = $1 and kind = $2 and expires_at > $3", ledger.now()
    for sign_in in await ledger.database.select(SIGN_INS, clause, hash_of(secret), kind, now):
        token = (await ledger.queries.key(sign_in.token_id)).public() if sign_in.token_id else None
        if token is None or token.is_valid(now):
            return sign_in, token
    raise Unauthorized("This sign-in has ended.")


async def end(ledger: Embedded, sign_in: SignIn) -> None:
    """With its link, which a shared browser's history would offer to the next person."""
    sql = "delete from sign_ins where secret_hash in ($1, $2)"
    await ledger.database.execute(sql, sign_in.secret_hash, sign_in.link_hash)
