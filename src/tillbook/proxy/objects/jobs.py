"""Following stored objects at their provider. Any process may take a turn at an object, and repeat another's."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta
from typing import Any

import aiohttp
from msgspec.structs import replace

from tillbook.backends.embedded import Embedded
from tillbook.config.services import Provider
from tillbook.core.calls.queries.stored_objects import Objects
from tillbook.core.calls.records.stored_objects import Facts, StoredObject
from tillbook.engine.jobs import Job, work_through
from tillbook.errors import Outage, TillbookError, Unavailable
from tillbook.providers.endpoints.objects.files import file_in
from tillbook.proxy.objects import doubts, unconfigured
from tillbook.proxy.objects.background import Background
from tillbook.proxy.objects.remote import Remote
from tillbook.proxy.objects.rent import Rent
from tillbook.proxy.upstream import Upstream
from tillbook.web.wire import log

_SOON_AGAIN, _LATER_AGAIN = timedelta(seconds=30), timedelta(minutes=5)
_PER_ROUND, _AT_ONCE = 500, 8
_MISSED_FOR, _WHILE_MISSED = timedelta(days=7), timedelta(hours=6)
"""A provider also misses an object if it is asked with another project's key, so one answer ends no record."""


def add_followers(ledger: Embedded) -> list["Follower"]:
    """Give a ledger its jobs at providers, before it opens. Each follower's `remote` then needs a session."""
    upstreams = ledger.config.upstreams()
    followers = [Follower(ledger, Upstream(name, settings), settings) for name, settings in upstreams.items()]
    ledger.jobs_at_providers += [Job(f"Stored objects at {one.upstream.name}", 2, one.follow_due) for one in followers]
    ledger.jobs_at_providers.append(unconfigured.job_of(ledger))
    return followers


@asynccontextmanager
async def following(ledger: Embedded) -> AsyncIterator[None]:
    """Give those jobs to a ledger that has no proxy."""
    async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session:
        for follower in add_followers(ledger):
            follower.remote.session = session
        yield


class Follower:
    def __init__(self, ledger: Embedded, upstream: Upstream, settings: Provider) -> None:
        self.upstream, self.remote = upstream, Remote(upstream)
        self._ledger, self._shared = ledger, settings.shared_ids
        self._objects = Objects(ledger.database)

    async def follow_due(self) -> None:
        due = await self._objects.due(self.upstream.name, self._ledger.now(), _PER_ROUND)
        await work_through(due, self._try_to_follow, _AT_ONCE)

    async def follow_now(self, one: StoredObject, terms: Mapping[str, Any] = {}) -> None:
        """Follow an object that has just changed. What cannot be done now is left to the job."""
        with suppress(Outage, Unavailable):
            await self._objects.look_by(one, self._ledger.now())
            await self._follow(one, terms)

    async def note_deleted(self, one: StoredObject) -> None:
        """The record stays for a while, since it may be the cursor of a list."""
        await self._objects.change(one, expires_at=self._ledger.now())
        if one.kind in ("vector_store", "cache"):
            await self.follow_now(one)

    async def note_deleted_if_gone(self, one: StoredObject) -> None:
        """Ask at the object's own path, since a provider also answers 404 to a path that a customer got wrong."""
        with suppress(Outage):
            if one.kind and await self.remote.get(one, self._ledger.now()) is None:
                await self.note_deleted(one)

    async def _try_to_follow(self, one: StoredObject) -> None:
        try:
            await self._follow(one, {})
        except Exception as failure:  # One object must not hold up the others.
            is_known = isinstance(failure, Outage | TillbookError)
            log.warning("A %s of %s was not followed: %s", one.kind, one.account, failure, exc_info=not is_known)

    async def _follow(self, one: StoredObject, terms: Mapping[str, Any]) -> None:
        if taken := await self._objects.take_turn(one, self._ledger.now()):
            after_a_failure = _SOON_AGAIN if one.kind in ("response", "cache") else _LATER_AGAIN
            due_at: datetime | None = self._ledger.now() + after_a_failure
            try:
                due_at = await self._step(taken, terms)
            except Exception as failure:
                if doubt := doubts.of_a_failure(taken, failure, self._ledger.now()):
                    await self._ledger.run(doubt)
                raise
            finally:
                await self._objects.end_turn(taken, due_at)

    async def _step(self, one: StoredObject, terms: Mapping[str, Any]) -> datetime | None:
        ledger, remote, now = self._ledger, self.remote, self._ledger.now()
        if one.kind == "upload":
            await ledger.run(doubts.of_a_lost_answer(one))
            await self._objects.drop(one)
            return None
        if one.kind == "response" and (look := await Background(ledger, remote, one, self._shared).follow()):
            return look
        is_erased = (await ledger.queries.account(one.account)).erased_at is not None
        if is_erased and one.kind not in (None, "response") and one.is_live(now):
            await remote.ask("DELETE", one)
            await self._objects.change(one, expires_at=now)
            return now
        found, due_at = None, None
        if one.kind in ("file", "conversation", "vector_store") and one.is_live(now):
            if (found := await remote.get(one, now)) is None:
                return await self._miss(one, now)
            if one.facts and one.facts.missing_since:
                one = replace(one, facts=replace(one.facts, missing_since=None))
                await self._objects.change(one, facts=one.facts)
        if one.kind == "vector_store":
            due_at = await Rent(ledger, remote, one).of_vector_store(found, is_shared=one.id in self._shared)
        elif one.kind == "cache":
            await Rent(ledger, remote, one, terms).of_cache()
        elif one.kind == "file" and (file := file_in(found or {}, one.account, one.provider, Facts(), now)):
            await self._objects.change(one, bytes=file.bytes, expires_at=file.expires_at)
        if is_erased:
            await self._objects.drop(one)
        return due_at

    async def _miss(self, one: StoredObject, now: datetime) -> datetime:
        """A store that shows again is billed for the time between, and one that does not, until it was last seen."""
        facts = one.facts or Facts()
        if not facts.missing_since:
            if facts.measured_bytes:
                await self._ledger.run(doubts.of_a_missing_store(one, now))
            await self._objects.change(one, facts=replace(facts, missing_since=now))
        elif now >= facts.missing_since + _MISSED_FOR:
            await self._objects.change(one, expires_at=min(facts.measured_at or now, now))
            return now
        return now + _WHILE_MISSED
