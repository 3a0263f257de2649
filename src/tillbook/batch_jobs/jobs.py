"""Following each batch at its provider until its results are billed. Every step may be repeated by any process."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import AsyncExitStack, closing
from datetime import timedelta
from typing import Any
from weakref import WeakValueDictionary

from msgspec.structs import replace

from tillbook.batch_jobs import queries
from tillbook.batch_jobs.operations import BillResults, ConfirmBatch, DoubtBatch, EndBatch
from tillbook.batch_jobs.provider_client import ProviderClient, status_of
from tillbook.batch_jobs.records import BatchJob, fingerprint_of
from tillbook.batch_jobs.results import Results, api_of
from tillbook.core.calls.records.stored_objects import Facts, StoredObject
from tillbook.engine import Services
from tillbook.engine.jobs import work_through
from tillbook.errors import InvalidRequest, Outage, TooLarge
from tillbook.providers.batches.apis import Status
from tillbook.providers.batches.reading import OF_A_RESULT, items_in, lines_in
from tillbook.providers.forms import File

RESULTS_PER_COMMIT = 100
SOONEST_LOOK, LATEST_LOOK = timedelta(seconds=30), timedelta(minutes=5)

_AT_ONCE = 4
_PER_ROUND = 200
_TURN_AT_BILLING = timedelta(minutes=10)
_LISTED_WITHIN = timedelta(minutes=15)
"""A batch that a provider made is in its list by then, and the provider's clock is no further off."""
_WAIT_FOR_MISSING_RESULTS = timedelta(hours=1)
_TELL_AFTER = timedelta(hours=6)
_OVERDUE = timedelta(days=3)
"""Providers end a batch within 24 or 48 hours."""
_LIFE_OF_RESULTS = timedelta(days=31)

log = logging.getLogger("tillbook")


class BatchCollector:
    def __init__(self, services: Services) -> None:
        self._services, self._database = services, services.database
        self._providers = services.config.upstreams()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def collect_due(self, provider: str) -> None:
        due = await queries.due(self._database, provider, self._services.now(), _PER_ROUND)
        await work_through(due, self._take_turn, _AT_ONCE)

    async def collect(self, job: BatchJob) -> BatchJob:
        """Take a batch as far as it can go now, and return it as it then stands."""
        async with self._locks.setdefault(job.id, asyncio.Lock()):
            job = await queries.as_it_stands(self._database, job)
            try:
                if job.state == "unconfirmed":
                    job = await self._search(job)
                if job.state == "running":
                    job = await self._follow(job)
            except (Outage, InvalidRequest, TooLarge) as failure:
                return await self._failed(job, str(failure))
            except Exception as error:  # Such as a full disk. If it lasts, a person must hear of it too.
                log.exception("%s could not be collected.", job.id)
                return await self._failed(job, f"Billing failed with {type(error).__name__}, and the log says more.")
            if job.failing_since:
                await self._set(job, "failing_since = null")
            return replace(job, failing_since=None)

    async def look_in(self, job: BatchJob, wait: timedelta) -> None:
        await self._set(job, "due_at = $3", self._services.now() + wait)

    async def note_deleted(self, job: BatchJob) -> None:
        await self._set(job, "is_deleted = $3", True)

    def client(self, job: BatchJob) -> ProviderClient:
        return ProviderClient(self._providers[job.provider], api_of(job), job.version_path)

    async def _search(self, job: BatchJob) -> BatchJob:
        """Look for a batch whose submission got no answer. Only its input file can prove whose a batch is."""
        sent_by = job.submitted_at + timedelta(seconds=self._providers[job.provider].timeout) + _LISTED_WITHIN
        own: list[str] = []
        alike: list[str] = []
        async for batch in self.client(job).newest_first():
            if (made_at := batch.created_at or sent_by) < job.submitted_at - _LISTED_WITHIN:
                break
            if made_at <= sent_by and not await queries.known_as(self._database, job.provider, batch.id):
                if batch.input_file and fingerprint_of(job.provider, batch.input_file) == job.input_fingerprint:
                    own.append(batch.id)
                elif not batch.input_file and batch.requests in (0, job.requests):
                    alike.append(batch.id)
        if own and not await self._is_file_shared(job, sent_by - job.submitted_at + _LISTED_WITHIN):
            return await self._send(ConfirmBatch(account=job.account, id=job.id, provider_batch_id=own[-1]))
        if self._services.now() < sent_by:
            return job
        if not (alike := own + alike):
            return await self._send(EndBatch(account=job.account, id=job.id, was=job.state))
        message = (
            f"A batch of {job.requests:,} requests was sent to {job.provider} at {job.submitted_at:%F %R} UTC, and "
            f"the answer was lost. It may be {' or '.join(alike[:5])}."
        )
        if await self._is_hopeless(job):
            return await self._send(EndBatch(account=job.account, id=job.id, was=job.state, loss=message))
        return await self._send(DoubtBatch(account=job.account, id=job.id, cause="lost", message=message))

    async def _is_file_shared(self, job: BatchJob, within: timedelta) -> bool:
        """Say whether a batch with this job's file could be the operator's, another account's or another model's."""
        shared = {fingerprint_of(job.provider, id) for id in self._providers[job.provider].shared_ids}
        others = await queries.with_same_file(self._database, job, within)
        return job.input_fingerprint in shared or any(
            (other.account, other.endpoint) != (job.account, job.endpoint) for other in others
        )

    async def _follow(self, job: BatchJob) -> BatchJob:
        client = self.client(job)
        async with AsyncExitStack() as stack:
            batch = await stack.enter_async_context(client.download(client.api.path_of(str(job.provider_batch_id))))
            status = status_of(client.api, await client.outline(batch))
            if not status.has_ended:
                if self._age(job) > _OVERDUE:
                    raise Outage("The provider has not ended it.")
                return job
            await self.look_in(job, _TURN_AT_BILLING)
            if status.results_path and (status.served or status.files):
                file: File = await stack.enter_async_context(client.download(status.results_path))
                return await self._bill(job, status, lines_in(file.content, OF_A_RESULT))
            return await self._bill(job, status, items_in(batch.content, client.api.inline_results, {}, OF_A_RESULT))

    async def _bill(self, job: BatchJob, status: Status, unread: Iterable[Any]) -> BatchJob:
        holds = await queries.holds(self._database, job)
        if not (models := tuple(dict.fromkeys(model for hold in holds for model in hold.models))):
            raise InvalidRequest("Its holds, which had its terms, are no longer stored.")
        with closing(Results(job, models, self._providers[job.provider].shared_ids)) as results:
            await asyncio.to_thread(results.read, unread)
            loss = None
            if (given := results.answers) < status.served:
                loss = f"The provider answered {status.served:,} requests, and gives the results of {given:,}."
                if not job.results and self._failing_for(job) < _WAIT_FOR_MISSING_RESULTS:
                    raise Outage(loss)
                loss = f"{_named(job)} is billed only in part. {loss}"
            while job.state == "running" and job.results < max(results.count, job.all_results or 0):
                page = results.page(job.results, RESULTS_PER_COMMIT)
                job = await self._send(
                    BillResults(
                        account=job.account, id=job.id, start=job.results, results=page, all_results=results.count
                    )
                )
        files = tuple(self._output_file(job, id) for id in status.files)
        return await self._send(EndBatch(account=job.account, id=job.id, was="running", files=files, loss=loss))

    def _output_file(self, job: BatchJob, id: str) -> StoredObject:
        """Return the record of a file of results. The job for stored objects asks OpenAI for its size and expiry."""
        now, facts = self._services.now(), Facts(dialect=api_of(job).dialect, base=job.version_path)
        file = StoredObject(job.account, job.provider, id, kind="file", created_at=now, facts=facts)
        if facts.dialect == "gemini":
            return replace(file, expires_at=now + _LIFE_OF_RESULTS)
        return replace(file, purpose="batch_output", due_at=now)

    async def _failed(self, job: BatchJob, why: str) -> BatchJob:
        if job.failing_since is None:
            log.warning("%s cannot be billed yet: %s", job.id, why)
            job = replace(job, failing_since=self._services.now())
            await self._set(job, "failing_since = $3", job.failing_since)
        if self._failing_for(job) >= _WAIT_FOR_MISSING_RESULTS and await self._is_hopeless(job):
            loss = f"{_named(job)} was given up with {job.results:,} of its {job.requests:,} requests billed. {why}"
            return await self._send(EndBatch(account=job.account, id=job.id, was=job.state, loss=loss))
        if self._failing_for(job) >= _TELL_AFTER or self._age(job) > _OVERDUE:
            message = f"{_named(job)} cannot be billed yet. {why}"
            return await self._send(DoubtBatch(account=job.account, id=job.id, cause="failing", message=message))
        return job

    async def _is_hopeless(self, job: BatchJob) -> bool:
        """Say whether the provider has dropped the results by now, or a person has released the holds."""
        holds = await queries.holds(self._database, job)
        return self._age(job) > _LIFE_OF_RESULTS or not any(hold.can_expire for hold in holds)

    async def _take_turn(self, job: BatchJob) -> None:
        """Collect a batch, unless another process has just put off its next look."""
        pause = min(max(self._age(job) / 20, SOONEST_LOOK), LATEST_LOOK)
        sql = "update batch_jobs set due_at = $4 where account = $1 and id = $2 and due_at = $3"
        if await self._database.execute(sql, job.account, job.id, job.due_at, self._services.now() + pause):
            try:
                await self.collect(job)
            except Exception:  # One batch must not hold up the others.
                log.exception("%s could not be collected.", job.id)

    async def _set(self, job: BatchJob, change: str, *values: object) -> None:
        sql = f"update batch_jobs set {change} where account = $1 and id = $2"
        await self._database.execute(sql, job.account, job.id, *values)

    async def _send(self, command: BillResults | ConfirmBatch | DoubtBatch | EndBatch) -> BatchJob:
        job: BatchJob = await self._services.engine.submit(command)
        return job

    def _age(self, job: BatchJob) -> timedelta:
        return self._services.now() - job.submitted_at

    def _failing_for(self, job: BatchJob) -> timedelta:
        return self._services.now() - job.failing_since if job.failing_since else timedelta()


def _named(job: BatchJob) -> str:
    return f"The batch {job.provider_batch_id or job.id} at {job.provider}"
