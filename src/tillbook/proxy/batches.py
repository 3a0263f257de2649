"""Carrying a customer's batches. A batch is shown to have ended only once its results are billed."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

import msgspec
from starlette.responses import Response, StreamingResponse

from tillbook.batch_jobs import queries
from tillbook.batch_jobs.jobs import BatchCollector
from tillbook.batch_jobs.provider_client import Missing, status_of
from tillbook.batch_jobs.records import BatchJob, Input
from tillbook.batch_jobs.results import api_of
from tillbook.batch_jobs.submitting import Submission
from tillbook.db.lanes import read_for
from tillbook.errors import InvalidRequest, NotFound, Outage
from tillbook.providers.batches.apis import APIS
from tillbook.providers.endpoints.batches import CreateBatch, DeleteBatch, GetResults, ListBatches
from tillbook.providers.forms import File
from tillbook.providers.wire import Json, is_name
from tillbook.proxy.objects.files import Relayed
from tillbook.proxy.passage import Passage, provider_failure
from tillbook.proxy.refusals import BatchUnconfirmed, ProviderUnreachable
from tillbook.proxy.uploads import received_file
from tillbook.proxy.upstream import BROKEN, NOT_SENT, read_whole
from tillbook.web.bodies.room import Busy

LONGEST_SUBMISSION = 256 * 2**20

_USUAL_PAGE, _LONGEST_PAGE, _FETCHED_AT_ONCE = 20, 100, 5


async def carry(passage: Passage) -> Response:
    if passage.own_key:
        raise InvalidRequest("A batch on your own provider key cannot be metered. Send it to the provider itself.")
    if isinstance(endpoint := passage.endpoint, CreateBatch):
        return await _submit(passage, endpoint)
    if isinstance(endpoint, ListBatches):
        return await _list(passage)
    job = await _own(passage, APIS[passage.dialect].id_prefix + passage.found["id"])
    if isinstance(endpoint, DeleteBatch):
        return await _delete(passage, job)
    return await (_results if isinstance(endpoint, GetResults) else _relay)(passage, job)


async def _submit(passage: Passage, endpoint: CreateBatch) -> Response:
    version_path, terms = passage.path[: passage.found.start()], passage.terms()
    measure, check = partial(_measured, passage), partial(passage.offer.gate.check, key=passage.key)
    has_user = "user" in terms or passage.key.user is not None
    with closing(Submission(passage.ledger, passage.provider, endpoint, passage.found, version_path)) as submission:
        async with received_file(passage, LONGEST_SUBMISSION) as given:
            await submission.open(
                given.content, terms, measure, check, passage.betas(), takes_user_from_requests=not has_user
            )
            try:
                async with await passage.send(submission.body) as answer:
                    body = await read_whole(answer)
            except NOT_SENT as error:
                await submission.refused()
                raise provider_failure(error) from None
            except BROKEN:
                await submission.unanswered()
                raise _unconfirmed() from None
        if not await submission.answered(answer.status, body):
            raise _unconfirmed()
    return await passage.response(answer, body, {"x-tillbook-batch-id": submission.job.id} if answer.ok else {})


async def _measured(passage: Passage, file_id: str) -> Input:
    if input := await queries.input_of(passage.ledger.database, passage.account, passage.provider, file_id):
        return input
    how = 'with a "request" on each line and over one connection'
    how = 'with the purpose "batch"' if passage.dialect == "openai" else how
    raise InvalidRequest(f"{file_id:.80} is no batch's input. Upload the requests here, {how}, and use that file.")


async def _own(passage: Passage, id: str) -> BatchJob:
    """Find the customer's batch. Another account's is refused as if it did not exist."""
    if is_name(id) and (jobs := await queries.known_as(passage.ledger.database, passage.provider, id, passage.account)):
        return jobs[0]
    raise NotFound(f"This account has no batch {id:.80}.")


async def _is_billed(passage: Passage, job: BatchJob) -> bool:
    """Bill a batch now, if it has ended. If that fails, the customer is asked to wait."""
    if job.state != "ended":
        job = await passage.ledger.services[BatchCollector].collect(job)
    if job.state != "ended" and job.failing_since:
        raise _being_billed()
    return job.state == "ended"


async def _delete(passage: Passage, job: BatchJob) -> Response:
    if not await _is_billed(passage, job):
        raise InvalidRequest("This batch is still running. Cancel it, and delete it once it has ended.")
    answer, body = await passage.ask(None)
    if answer.ok:
        await passage.ledger.services[BatchCollector].note_deleted(job)
    return await passage.response(answer, body)


async def _results(passage: Passage, job: BatchJob) -> Response:
    if not await _is_billed(passage, job):
        raise InvalidRequest("This batch has no results yet.")
    try:
        if (answer := await passage.send(None)).status >= 300:
            async with answer:
                return await passage.response(answer, await read_whole(answer))
    except BROKEN as error:
        raise provider_failure(error) from None
    return Relayed(answer, passage.offer.upstream.headers_of(answer), passage.offer.upstream.patience)


async def _relay(passage: Passage, job: BatchJob) -> Response:
    """Pass a batch on by way of a temporary file, since Gemini's has its results inside."""
    upstream = passage.offer.upstream
    with ExitStack() as stack:
        file = stack.enter_context(closing(File()))
        try:
            async with await passage.send(b"{}" if passage.request.method == "POST" else None) as answer:
                if answer.status >= 300:
                    return await passage.response(answer, await read_whole(answer))
                async for piece in answer.content.iter_any():
                    await asyncio.to_thread(file.write, piece)
            client = passage.ledger.services[BatchCollector].client(job)
            # Gemini answers a cancellation with an empty object.
            batch = await client.outline(file) if file.size else {}
            if batch and status_of(client.api, batch).has_ended and not await _is_billed(passage, job):
                raise _being_billed()
            if not client.api.inline_results:
                return await passage.response(answer, msgspec.json.encode(_shown(passage, job, batch)))
        except (*BROKEN, Outage) as error:
            raise provider_failure(error) from None
        headers = upstream.headers_of(answer) | {"content-length": str(file.size)}
        return StreamingResponse(_then_closed(file, stack.pop_all()), answer.status, headers)


async def _then_closed(file: File, stack: ExitStack) -> AsyncIterator[bytes]:
    with stack:
        async for piece in file:
            yield piece


async def _list(passage: Passage) -> Response:
    """List the account's own batches. The provider's list has every customer's, so each batch is fetched by itself."""
    api, query = APIS[passage.dialect], passage.request.query_params
    size = query.get(api.page_size) or str(_USUAL_PAGE)
    if not (size.isascii() and size.isdecimal() and len(size) < 9 and int(size)):
        raise InvalidRequest(f"{api.page_size} must be a whole number above zero.", field=api.page_size)
    limit, before = min(int(size), _LONGEST_PAGE), api.previous_page and query.get(api.previous_page)
    start = (await _own(passage, cursor)).id if (cursor := before or query.get(api.next_page)) else None
    finding = queries.customers_page(
        passage.ledger.database, passage.account, passage.provider, start, limit + 1, is_newer=bool(before)
    )
    jobs = await read_for(passage.account, finding)
    has_more, jobs = len(jobs) > limit, sorted(jobs[:limit], key=lambda job: job.id, reverse=True)
    jobs = [job for job in jobs if api_of(job) is api]
    batches: list[Json | None] = []
    for first in range(0, len(jobs), _FETCHED_AT_ONCE):
        batches += await asyncio.gather(*(_listed(passage, job) for job in jobs[first : first + _FETCHED_AT_ONCE]))
    ids = [str(job.provider_batch_id) for job in jobs]
    page = api.page_of(list(filter(None, batches)), ids, has_more and bool(ids))
    return Response(passage.offer.upstream.scrubbed(msgspec.json.encode(page)), media_type="application/json")


async def _listed(passage: Passage, job: BatchJob) -> Json | None:
    collector = passage.ledger.services[BatchCollector]
    try:
        batch = await (client := collector.client(job)).batch(str(job.provider_batch_id))
        if status_of(client.api, batch).has_ended:
            with suppress(Busy):  # The list has no results.
                await _is_billed(passage, job)
    except Missing:
        return None
    except Outage as outage:
        raise ProviderUnreachable(str(outage)) from None
    return _shown(passage, job, batch)


def _shown(passage: Passage, job: BatchJob, batch: dict[str, Any]) -> Json:
    """Point the address of the results at the proxy. An SDK sends the customer's key there."""
    if not batch.get("results_url"):
        return batch
    home = (passage.ledger.config.public_url or str(passage.request.base_url)).rstrip("/")
    path = api_of(job).path_of(str(job.provider_batch_id))
    return batch | {"results_url": f"{home}/proxy/{passage.provider}{job.version_path}{path}/results"}


def _being_billed() -> Busy:
    return Busy("The batch's results could not be billed yet, so they are withheld. Retry shortly.")


def _unconfirmed() -> BatchUnconfirmed:
    return BatchUnconfirmed(
        "The provider's answer was lost, so the batch may or may not exist. If it does, it will be in your list of "
        "batches. If not, its credit is freed within an hour."
    )
