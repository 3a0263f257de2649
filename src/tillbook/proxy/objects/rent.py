"""Billing storage: a vector store for each day that has passed, and a cache in advance for all its hours."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from tillbook.backends.embedded import Embedded
from tillbook.core.accounts.catching_up import current_account
from tillbook.core.calls.operations.charges import ChargeNow, RecordUsage
from tillbook.core.calls.operations.corrections import Correct
from tillbook.core.calls.operations.notices import NoteUnpaidStorage
from tillbook.core.calls.queries.stored_objects import Objects
from tillbook.core.calls.records.stored_objects import Facts, StoredObject, Stretch
from tillbook.db.records import TILLBOOK, digest
from tillbook.engine.validation import validated
from tillbook.errors import (
    AccountPaused,
    BudgetExceeded,
    Forbidden,
    IdempotencyConflict,
    InsufficientCredit,
    InvalidRequest,
    RateLimited,
    Throttled,
    Unauthorized,
    UnknownModel,
)
from tillbook.money.amounts import divide_up
from tillbook.payments.restores.catching_up import Restores
from tillbook.pricing.price import Used
from tillbook.pricing.usage import MAX_COUNT, Usage
from tillbook.providers.endpoints.objects.base import time_in
from tillbook.providers.endpoints.objects.caches import token_hours, tokens_in
from tillbook.providers.wire import Json, count, part
from tillbook.proxy.gate import lack_of_credit
from tillbook.proxy.objects.remote import Remote
from tillbook.proxy.queries import had_credit

VECTOR_STORE = "vector-store"
"""The model under which a provider's vector stores are priced."""
SOON = timedelta(seconds=10)
MEBIBYTE = 2**20

_SECOND, _HOUR, _DAY = timedelta(seconds=1), timedelta(hours=1), timedelta(days=1)
_MEBIBYTE_DAY = MEBIBYTE * (_DAY // _SECOND)
_MOST_STRETCHES = 50
_REFUSALS = (
    *(InsufficientCredit, BudgetExceeded, Throttled, RateLimited),
    *(AccountPaused, Forbidden, Unauthorized, InvalidRequest, UnknownModel),
)


class Rent:
    """One turn at one object. Each step returns when the next turn is due."""

    def __init__(self, ledger: Embedded, remote: Remote, one: StoredObject, terms: Mapping[str, Any] = {}) -> None:
        assert one.facts
        self._ledger, self._remote, self._one, self._terms = ledger, remote, one, terms
        self._objects, self._facts, self._now = Objects(ledger.database), one.facts, ledger.now()

    async def of_vector_store(self, store: Json | None, *, is_shared: bool = False) -> datetime | None:
        """Count the time since the last look at the size that was seen then. Every change brings a look soon."""
        one, now = self._one, self._now
        await self._pay()
        facts, ended_at = self._facts, min(now, one.expires_at or now)
        end = max(ended_at, facts.measured_at or ended_at)  # A clock that is set back must count no time twice.
        passed = end - (facts.measured_at or end)
        size = count(store, "usage_bytes") if store and store.get("status") != "expired" else 0
        unbilled = facts.unbilled + facts.measured_bytes * (passed // _SECOND)
        facts = replace(facts, measured_bytes=size, measured_at=end, unbilled=unbilled)
        since = facts.billed_at or one.created_at or now
        days = unbilled // _MEBIBYTE_DAY if store else divide_up(unbilled, _MEBIBYTE_DAY)
        if days and (store is None or now >= since + _DAY):
            paying = Stretch(days, since, end, is_owed=True)
            facts = replace(facts, unbilled=max(0, unbilled - days * _MEBIBYTE_DAY), paying=paying)
        is_indexing = store and (store.get("status") == "in_progress" or part(store, "file_counts").get("in_progress"))
        await self._save(facts, **{} if is_indexing and size <= (one.bytes or 0) else {"bytes": size})
        await self._pay()
        if store is None:
            return None
        if not is_shared and await self._is_forfeit(unwatched=max(passed - _DAY, timedelta())):
            await self._remote.ask("DELETE", one)
            await self._objects.change(one, expires_at=now)
            self._one = replace(one, expires_at=now)
            return await self.of_vector_store(None)
        return now + (SOON if is_indexing else _HOUR if size else _DAY)

    async def _is_forfeit(self, unwatched: timedelta) -> bool:
        """Return whether the account has been without credit for too long. The operator is told of each deadline.

        Time in which no job looked does not count: nobody could pay then, or the clock has jumped.
        """
        one, facts, now, services = self._one, self._facts, self._now, self._ledger.services
        account = await current_account(services, one.account)
        grace, since, is_forfeit = timedelta(days=self._ledger.config.proxy.unpaid_storage_days), None, False
        if facts.measured_bytes and lack_of_credit(account):
            began = facts.unpaid_since or now
            since, limit = min(now, began + unwatched), account.limit_in_force or 0
            if (unwatched or now >= since + grace) and await had_credit(services.database, one.account, began, limit):
                since = now
            if now >= since + grace:
                restore = await services[Restores].notice()  # A restored ledger may lack a payment.
                since = max(since, restore.noticed_at or since)
                is_forfeit = restore.is_over and now >= since + grace
        if since != facts.unpaid_since:
            if since:
                await self._ledger.run(
                    NoteUnpaidStorage(account=one.account, provider=one.provider, until=since + grace)
                )
            await self._save(replace(facts, unpaid_since=since))
        return is_forfeit

    async def of_cache(self) -> None:
        """Make what is paid agree with the cache's expiry. Hours that are refused are taken off the cache again."""
        one, now = self._one, self._now
        with suppress(*_REFUSALS):  # These hours are asked for again below.
            await self._pay()
        cache = await self._remote.get(one, now)
        end = (cache and time_in(cache, "expireTime")) or min(now, one.expires_at or now)
        tokens, paid_until = one.tokens or tokens_in(cache or {}), self._facts.billed_at or one.created_at or now
        await self._objects.change(one, expires_at=end)
        if end <= paid_until:
            return await self._give_back(tokens, end)
        try:
            if not (tokens and (hours := token_hours(tokens, end - paid_until)) <= MAX_COUNT):
                raise InvalidRequest("The cache's size is not known, or its time is too long.", field="ttl")
            if hours:
                await self._save(replace(self._facts, paying=Stretch(hours, paid_until, end)))
                await self._pay()
        except _REFUSALS:
            if cache and self._facts.paid and paid_until > now + SOON:
                await self._remote.ask("PATCH", one, body={"expireTime": paid_until})
                await self._objects.change(one, expires_at=paid_until)
            elif cache:
                await self._remote.ask("DELETE", one)
                await self._objects.change(one, expires_at=now)
            if tokens and (lasted := min(now, end) - paid_until) > SOON:
                owed = Stretch(min(MAX_COUNT, token_hours(tokens, lasted)), paid_until, min(now, end), is_owed=True)
                await self._save(replace(self._facts, paying=owed))
                await self._pay()
            if self._terms:  # The customer is waiting for an answer.
                raise
        return None

    async def _give_back(self, tokens: int, end: datetime) -> None:
        while (paid := self._facts.paid) and (last := paid[-1]).until - end >= _SECOND:
            until = max(end, last.since)
            left = replace(last, quantity=token_hours(tokens, until - last.since), until=until)
            if left.charge_id:
                used, reason = self._used(left), "the cache ended early"
                correct = Correct(charge_id=left.charge_id, used=used, reason=reason, actor=TILLBOOK)
                await self._ledger.run(replace(correct, account=self._one.account))
            kept = (*paid[:-1], left) if left.quantity else paid[:-1]
            await self._save(replace(self._facts, paid=kept, billed_at=until))

    async def _pay(self) -> None:
        one, facts = self._one, self._facts
        if not (stretch := facts.paying):
            return
        key = f"storage:{digest((one.provider, one.id, one.created_at)) % 2**64:016x}:{facts.charges}"
        command: type[ChargeNow | RecordUsage] = RecordUsage if stretch.is_owed else ChargeNow
        terms = {**({} if stretch.is_owed else self._terms), "account": one.account, "idempotency_key": key}
        try:
            charge = await self._ledger.run(validated(command, used=self._used(stretch), **terms))
            stretch = replace(stretch, charge_id=charge.id)
        except IdempotencyConflict:
            pass  # It was paid, under the labels of a request whose process then died.
        except _REFUSALS:
            if not stretch.is_owed:
                await self._save(replace(facts, paying=None))
            raise
        ahead = tuple(each for each in (*facts.paid, stretch) if each.until > self._now)[-_MOST_STRETCHES:]
        await self._save(replace(facts, paying=None, paid=ahead, billed_at=stretch.until, charges=facts.charges + 1))

    def _used(self, stretch: Stretch) -> Used:
        if self._one.kind == "cache":
            return Used(usage=Usage(storage_token_hours=stretch.quantity), model=self._facts.model)
        return Used(usage=Usage(storage_mebibyte_days=stretch.quantity), model=f"{self._one.provider}/{VECTOR_STORE}")

    async def _save(self, facts: Facts, **columns: Any) -> None:
        await self._objects.change(self._one, facts=facts, **columns)
        self._facts = facts
