"""Reducing a batch's results to counts, and putting them in an order that is the same at every download."""

import sqlite3
import threading
from collections.abc import Collection, Iterable
from contextlib import suppress
from hashlib import blake2b
from typing import Any

import msgspec
from msgspec.structs import replace

from tillbook.backends.arguments import Requested, take_used, used_of
from tillbook.batch_jobs.records import BatchJob, BatchResult
from tillbook.batch_jobs.rules import TIER
from tillbook.errors import InvalidRequest
from tillbook.pricing.models import provider_of
from tillbook.pricing.price import Used
from tillbook.providers.answers.streams import Stream
from tillbook.providers.batches.apis import APIS, BatchApi
from tillbook.providers.endpoints.call import sizes_handed_out
from tillbook.providers.endpoints.endpoint import Endpoint
from tillbook.providers.endpoints.paths import find_endpoint
from tillbook.providers.wire import Json

_decode = msgspec.json.Decoder(BatchResult).decode


def endpoint_of(job: BatchJob) -> Endpoint:
    found = find_endpoint("POST", job.endpoint)
    assert found
    return found[0]


def api_of(job: BatchJob) -> BatchApi:
    return APIS[endpoint_of(job).dialect]


class Results:
    """The results that the provider bills, in a temporary database.

    They are sorted by their content, so a count says which have been billed, in whatever order the provider sends
    them, and even if their ids repeat.
    """

    def __init__(self, job: BatchJob, models: tuple[str, ...], shared_ids: Collection[str]) -> None:
        self._job, self._models, self._shared = job, models, shared_ids
        self._endpoint, self._api = endpoint_of(job), api_of(job)
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("create table unsorted (fingerprint, result)")
        self._reading, self._is_closed = threading.Lock(), False
        self.count = self.answers = 0
        """An answer that only reports a failure is free, and is not in the `count`."""

    def read(self, results: Iterable[Any]) -> None:
        """Read them all. This runs in a thread, which goes on when its task is cancelled, so `close` stops it."""
        with self._reading:
            for result in results:
                if self._is_closed:
                    return
                self._add(result)
            self._database.execute("create table sorted as select result from unsorted order by fingerprint")

    def page(self, start: int, size: int) -> tuple[BatchResult, ...]:
        rows = self._database.execute("select result from sorted where rowid > ? order by rowid limit ?", (start, size))
        return tuple(_decode(result) for (result,) in rows)

    def close(self) -> None:
        self._is_closed = True
        with self._reading:
            self._database.close()

    def _add(self, result: object) -> None:
        if not isinstance(result, dict):
            raise InvalidRequest("A result is no JSON object.")
        if (answer := self._api.answer_in(result)) is None:
            return
        self.answers += 1
        if used := self._used(answer):
            fingerprint = blake2b(msgspec.json.encode(answer, order="sorted"), digest_size=16).digest()
            row = fingerprint, msgspec.json.encode(self._reduced(answer, used))
            self._database.execute("insert into unsorted values (?, ?)", row)
            self.count += 1

    def _reduced(self, answer: Json, used: Used) -> BatchResult:
        used = replace(used, service_tier=TIER, trace_ids=(str(self._job.provider_batch_id),))
        return BatchResult(used, sizes_handed_out(self._endpoint, answer, used, self._shared))

    def _used(self, answer: Json) -> Used | None:
        """Read an answer as a single call's: by its usage, or else by a guess. An error with no text is free."""
        prompt, model = self._job.likely_prompt, self._models[0]
        with suppress(InvalidRequest):
            return take_used({"response": answer}, Requested(self._models, TIER), prompt)
        unread = Stream(provider_of(model), model.partition("/")[2])
        unread.add_whole(answer)
        return None if unread.has_failed and not unread.has_begun else used_of(unread.estimate(prompt))
