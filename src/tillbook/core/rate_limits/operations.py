"""Setting, reading and deleting rate limits. A limit is named by its account and its id."""

from typing import Annotated, Any

from msgspec import Meta

from tillbook.access.records.keys import KEYS
from tillbook.core.budgets.records import scopes_of
from tillbook.core.rate_limits import queries
from tillbook.core.rate_limits.records import (
    LIMITS_IN_SCOPE,
    MEASURES,
    RATE_LIMITS,
    Per,
    Rate,
    RateLimit,
    StoredRateLimit,
    lowest,
)
from tillbook.core.rate_limits.rules.in_force import own_limits
from tillbook.db.records import SERVICE, digest
from tillbook.engine import NO_ARGUMENT, TOKENS, Command, LoadedAccount, Needs, Page, Paged, Read, Services, Spec
from tillbook.errors import InvalidRequest, NotFound, TooLarge
from tillbook.fields import Name
from tillbook.pricing.terms import EVERY_MODEL

MOST_IN_A_SCOPE = 100

_STAMPS = 2**48


class RateLimitChange(Command[RateLimit], kw_only=True):
    id: Name
    account: Name = SERVICE

    def needs(self, account: LoadedAccount) -> Needs:
        yield RATE_LIMITS.by_key(account.id, self.id)
        yield LIMITS_IN_SCOPE(account.id, "")


class SetRateLimit(RateLimitChange, kw_only=True, tag="set_rate_limit"):
    """Create or replace a rate limit. A limit without an account is a default, which each account has for itself."""

    per: Annotated[Per, Meta(description='"user" or "key"')] | None = None
    user: Name | None = None
    key: Name | None = None
    model: Name | None = None
    requests_per_minute: Rate | None = None
    tokens_per_minute: Rate | None = None
    concurrent: Rate | None = None
    is_new: Annotated[bool, NO_ARGUMENT] = False
    """A form for a new rate limit must not replace one."""

    spec = Spec("PUT /v1/rate-limits/{id}", positional=("id",), moves_money=False)
    recalls_leases = True

    def __post_init__(self) -> None:
        if not any(getattr(self, name) for name in MEASURES):
            raise InvalidRequest(f"Give at least one of `{'`, `'.join(MEASURES)}`.", field=MEASURES[0])
        if len(given := [name for name in ("per", "user", "key") if getattr(self, name)]) > 1:
            raise InvalidRequest("Give only one of `per`, `user` and `key`.", field=given[1])
        if (self.user or self.key) and not self.account:
            raise InvalidRequest(f"A rate limit for one {given[0]} needs an account.", field="account")

    @property
    def scope(self) -> str:
        return scopes_of(self.user, self.key)[0]

    def needs(self, account: LoadedAccount) -> Needs:
        yield from super().needs(account)
        yield LIMITS_IN_SCOPE(account.id, self.scope)
        if self.key:
            yield KEYS.by_key(account.id, self.key)

    def apply(self, account: LoadedAccount) -> RateLimit:
        """Store the limit. What calls have used stays counted, so setting a limit again gives nobody a fresh minute."""
        if self.is_new and self.id in account[RATE_LIMITS]:
            raise InvalidRequest(
                f"There is a rate limit {self.id!r} already. Edit it, or choose another name.", field="id"
            )
        if self.key and self.key not in account[KEYS]:
            raise NotFound(f"Account {account.id!r} has no key {self.key!r}.")
        if sum(limit.id != self.id for limit in own_limits(account, self.scope)) >= MOST_IN_A_SCOPE:
            raise TooLarge(f"An account, a user or a key has at most {MOST_IN_A_SCOPE} rate limits of its own.")
        terms: dict[str, Any] = {name: getattr(self, name) for name in ("id", "per", "user", "key", *MEASURES)}
        if self.model not in (None, EVERY_MODEL):
            terms["model"] = account.context.prices.models.pattern(str(self.model))
        limit = StoredRateLimit(**terms, account=account.id, scope=self.scope, stamp=1 + digest(terms) % _STAMPS)
        before = account[RATE_LIMITS].get(self.id)
        account.put(limit)
        _note_in_account(account, limit.is_narrow - bool(before and before.is_narrow))
        return limit.public()


class DeleteRateLimit(RateLimitChange, kw_only=True, tag="delete_rate_limit"):
    """Delete an account's rate limit or, without an account, a default."""

    spec = Spec("DELETE /v1/rate-limits/{id}", positional=("id",), moves_money=False)

    def apply(self, account: LoadedAccount) -> RateLimit:
        if (limit := account[RATE_LIMITS].get(self.id)) is None:
            raise _missing(account.id, self.id)
        account.delete(limit)
        _note_in_account(account, -limit.is_narrow)
        return limit.public()


class GetRateLimit(Read[RateLimit], kw_only=True, tag="get_rate_limit"):
    """Return an account's rate limit or, without an account, a default."""

    id: Name
    account: Name = SERVICE

    spec = Spec("GET /v1/rate-limits/{id}", roles=TOKENS, positional=("id",))

    async def perform(self, services: Services) -> RateLimit:
        for limit in await queries.with_id(services.database, self.account, self.id):
            return limit.public()
        raise _missing(self.account, self.id)


class ListRateLimits(Paged[Page[RateLimit]], kw_only=True, tag="rate_limits"):
    """List an account's own rate limits or, without an account, the defaults."""

    account: Name = SERVICE

    spec = Spec("GET /v1/rate-limits", roles=TOKENS, positional=("account",))

    async def perform(self, services: Services) -> Page[RateLimit]:
        if self.account:
            await services.queries.account(self.account)
        limits = await queries.of_account(services.database, self.account, self.cursor, self.limit)
        return self.page([limit.public() for limit in limits])


def _note_in_account(account: LoadedAccount, more_narrow_limits: int) -> None:
    """Update what the account's row says of its limits, which spares its calls a look-up."""
    state = account.state
    state.narrow_limits += more_narrow_limits
    whole = [limit for limit in own_limits(account, "") if not limit.is_narrow]
    state.requests_per_minute, state.tokens_per_minute, state.concurrent = lowest(whole)


def _missing(account: str, id: str) -> NotFound:
    if account:
        return NotFound(f"Account {account!r} has no rate limit {id!r}.")
    return NotFound(f"There is no default rate limit {id!r}. For an account's own, give the account.")
