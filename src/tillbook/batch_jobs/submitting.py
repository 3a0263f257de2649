"""Sending a batch, for the proxy and for `wrap`: measure it, hold for it, and note how the provider took it."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing
from datetime import timedelta
from typing import IO, Any

import msgspec
from msgspec.structs import replace

from tillbook.backends.embedded import Embedded
from tillbook.batch_jobs.inputs import Check, Tally, for_model
from tillbook.batch_jobs.jobs import SOONEST_LOOK, BatchCollector
from tillbook.batch_jobs.operations import ConfirmBatch, EndBatch, SubmitBatch
from tillbook.batch_jobs.records import BatchJob, Input, fingerprint_of
from tillbook.engine.validation import validated
from tillbook.errors import InvalidRequest, TillbookError
from tillbook.providers.batches.apis import APIS
from tillbook.providers.batches.reading import OF_A_REQUEST, Path, items_in
from tillbook.providers.endpoints.batches import CreateBatch
from tillbook.providers.endpoints.call import ProviderCall
from tillbook.providers.endpoints.habits import region_at
from tillbook.providers.endpoints.paths import find_endpoint
from tillbook.providers.events import json_object
from tillbook.providers.forms import File
from tillbook.providers.wire import is_name

_CLOUDS = ("azure", "bedrock", "vertex")
_TURNED_AWAY = (503, 529)
"""Any other error of a server may come after the batch was made."""

log = logging.getLogger("tillbook")


class Submission:
    """The caller opens a submission, sends its `body`, and then calls the one method that says how that went."""

    job: BatchJob

    def __init__(
        self, ledger: Embedded, provider: str, endpoint: CreateBatch, found: re.Match[str], version_path: str
    ) -> None:
        self._ledger, self._provider, self._endpoint, self._found = ledger, provider, endpoint, found
        self.version_path, self.dialect, self._api = version_path, endpoint.dialect, APIS[endpoint.dialect]
        self._settings = ledger.config.upstreams()[provider]
        self.body = File(content_type="application/json")

    def close(self) -> None:
        self.body.close()

    async def open(
        self,
        request: IO[bytes],
        terms: Mapping[str, Any],
        measure_file: Callable[[str], Awaitable[Input]],
        check: Check | None = None,
        betas: Mapping[str, str] = {},
        *,
        takes_user_from_requests: bool = False,
    ) -> None:
        if terms.get("byok"):
            raise InvalidRequest("A batch on your own provider key cannot be metered. Send it to the provider itself.")
        if self._provider in _CLOUDS:
            raise InvalidRequest(f"A batch at {self._provider} cannot be metered. Send each request as a call.")
        api, outline = self._api, dict[str, Any]()
        path = self._endpoint.request_path(self._found, outline) if api.inline_requests else None
        tally = Tally(self._provider, api, await self._ledger.prices(), check, path, betas)
        with closing(File()) as inline:
            await tally.read(items_in(request, api.inline_requests, outline, OF_A_REQUEST), inline, b",")
            if check:
                await check(ProviderCall(self._provider, self._endpoint, self._found, outline, betas))
            self._endpoint.keep_results(outline)
            if (file_id := api.input_file(outline)) or not api.inline_requests:
                if not is_name(file_id):
                    raise InvalidRequest("Name the file that has the batch's requests.", field="input_file_id")
                input = self._as_submitted(await measure_file(str(file_id)), outline)
                self.body.write(msgspec.json.encode(outline))
            else:
                input = tally.input()
                await asyncio.to_thread(_write_around, self.body, outline, api.inline_requests[0], inline)
        if takes_user_from_requests:
            terms = {**terms, "user": _only_user_of(input)}
        command = validated(
            SubmitBatch,
            provider=self._provider,
            version_path=self.version_path,
            input=input,
            input_fingerprint=fingerprint_of(self._provider, str(file_id)) if file_id else None,
            region=region_at(self._settings.base_url or ""),
            patience=int(self._settings.timeout) + 60,
            **{name: value for name, value in terms.items() if name != "ttl"},
        )
        self.job = await self._ledger.run(command)

    async def answered(self, status: int, body: bytes | str) -> bool:
        """Note the provider's answer, and return whether it is now known what became of the batch."""
        answer = json_object(body) or {}
        if status < 300 and is_name(id := answer.get("id") or answer.get("name")):
            job = self.job
            try:
                self.job = await self._ledger.run(ConfirmBatch(account=job.account, id=job.id, provider_batch_id=id))
            except TillbookError as failure:
                log.error("%s is %s at %s, which could not be stored: %s", job.id, id, job.provider, failure)
        elif 300 <= status < 500 or status in _TURNED_AWAY:
            await self.refused()
            return True
        await self._look_in(timedelta() if self.job.provider_batch_id else SOONEST_LOOK)
        return self.job.provider_batch_id is not None

    async def refused(self) -> None:
        """Free a batch that the provider refused or never received."""
        try:
            await self._ledger.run(EndBatch(account=self.job.account, id=self.job.id, was="unconfirmed"))
        except TillbookError as failure:
            log.warning("%s could not be freed, and will be looked for: %s", self.job.id, failure)

    async def unanswered(self) -> None:
        """Keep the hold of a batch that may exist, and have the job look for it."""
        await self._look_in(SOONEST_LOOK)

    async def _look_in(self, wait: timedelta) -> None:
        try:
            await self._ledger.services[BatchCollector].look_in(self.job, wait)
        except TillbookError as failure:
            log.warning("%s will be looked at later: %s", self.job.id, failure)

    def _as_submitted(self, input: Input, outline: dict[str, Any]) -> Input:
        """Check that a file's requests are what the submission says, and give them its model if it names one."""
        path = str(self._endpoint.request_path(self._found, outline))
        names_model = "model" in self._found.groupdict()
        if (names_model, path.rpartition(":")[2]) != (":" in input.endpoint, input.endpoint.rpartition(":")[2]):
            raise InvalidRequest(f"The file's requests are for {input.endpoint}, not {path:.100}.", field="endpoint")
        if not names_model:
            return input
        endpoint, found = find_endpoint("POST", path)  # type: ignore[misc]
        return replace(for_model(input, ProviderCall(self._provider, endpoint, found, {})), endpoint=path)


def _only_user_of(input: Input) -> str | None:
    """A batch's charges all have the same labels, so the budgets of several users could not count them."""
    if input.has_many_users:
        raise InvalidRequest(
            "The requests of a batch must all name the same end user, or none. Send a batch for each user, or name "
            "the user who pays for all of them in the header x-tillbook-user.",
            field="user",
        )
    return input.user


def _write_around(body: File, outline: Any, path: Path, items: File) -> None:
    """Write the outline, with these items in the list that the path leads to."""
    if not path:
        body.write(b"[")
        for piece in items:
            body.write(piece)
        return body.write(b"]")
    if not isinstance(outline, dict):
        raise InvalidRequest("The body gives its requests twice.", field="requests")
    inner = outline.pop(path[0], {})
    body.write(msgspec.json.encode(outline | {path[0]: 0}).removesuffix(b"0}"))
    _write_around(body, inner, path[1:], items)
    return body.write(b"}")
