"""How each provider lays out a batch: its requests, its state, its results and its lists."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, ClassVar, NamedTuple

from tillbook.errors import InvalidRequest
from tillbook.providers.answers import gemini
from tillbook.providers.batches.reading import Path
from tillbook.providers.endpoints.endpoint import Body, Dialect
from tillbook.providers.wire import Json, items, part

UNNAMED_MODEL = "named-later"
"""The model of a request in a file for Gemini, where only the submission names one."""

_OPENAI_ENDPOINTS = ("chat/completions", "responses", "embeddings", "completions", "moderations", "images/generations")


class Status(NamedTuple):
    id: str
    has_ended: bool
    requests: int
    served: int
    """The number of requests that the provider says it has answered, and so bills."""
    created_at: datetime | None
    input_file: str | None = None
    results_path: str | None = None
    """The path of the results, if they are not inside the batch itself."""
    files: tuple[str, ...] = ()


class BatchApi:
    dialect: ClassVar[Dialect]
    path: ClassVar[str]
    """The path of the list of batches, after the version."""
    id_prefix: ClassVar[str] = ""
    """What a batch's id has before the part that is in its path."""
    headers: ClassVar[Mapping[str, str]] = {}
    inline_requests: ClassVar[tuple[Path, ...]] = ()
    inline_results: ClassVar[tuple[Path, ...]] = ()
    page_size, next_page, previous_page = "limit", "", ""
    """The names in a list's query."""

    def request_in(self, item: Json, path: str | None) -> tuple[str, Body]:
        """Return the path and the body of the call that an item stands for. The submission may have given the path."""
        raise NotImplementedError

    def input_file(self, submission: Json) -> object:
        return None

    def status(self, batch: Json) -> Status:
        raise NotImplementedError

    def is_result(self, line: Json) -> bool:
        """Say whether something of unknown origin has the shape of a line in a file of results."""
        raise NotImplementedError

    def answer_in(self, result: Json) -> Json | None:
        """Return the answer to one request. One that failed, was canceled or expired has none, and is free."""
        raise NotImplementedError

    def path_of(self, id: str) -> str:
        return f"{self.path}/{id.removeprefix(self.id_prefix)}"

    def batches_in(self, page: Json) -> tuple[list[Json], object]:
        """Return the batches on a page of the provider's list, and the cursor of the next page."""
        return list(items(page, "data")), page.get("has_more") and page.get("last_id")

    def page_of(self, batches: list[Json], ids: list[str], has_more: bool) -> Json:
        first, last = (ids[0], ids[-1]) if ids else (None, None)
        return {"data": batches, "has_more": has_more, "first_id": first, "last_id": last}


class OpenAiBatches(BatchApi):
    dialect = "openai"
    path = "/batches"
    next_page = "after"

    def request_in(self, item: Json, path: str | None) -> tuple[str, Body]:
        body, url = _body(item, "body", "custom_id", "method", "url"), item.get("url")
        if item.get("method") != "POST":
            raise InvalidRequest("method must be POST.", field="method")
        if not isinstance(url, str) or url.removeprefix("/v1/") not in _OPENAI_ENDPOINTS:
            raise InvalidRequest(f"url must be one of /v1/{', /v1/'.join(_OPENAI_ENDPOINTS)}.", field="url")
        return url, body

    def input_file(self, submission: Json) -> object:
        return submission.get("input_file_id")

    def status(self, batch: Json) -> Status:
        counts, output = part(batch, "request_counts"), batch.get("output_file_id")
        return Status(
            batch["id"],
            batch["status"] in ("completed", "failed", "expired", "cancelled"),
            int(counts.get("total") or 0),
            int(counts.get("completed") or 0),
            datetime.fromtimestamp(batch["created_at"], UTC),
            batch.get("input_file_id"),
            f"/files/{output}/content" if output else None,
            tuple(filter(None, (output, batch.get("error_file_id")))),
        )

    def is_result(self, line: Json) -> bool:
        return "custom_id" in line and bool("status_code" in part(line, "response") or line.get("error"))

    def answer_in(self, result: Json) -> Json | None:
        response = part(result, "response")
        return part(response, "body") if response and response.get("status_code", 200) in range(300) else None

    def page_of(self, batches: list[Json], ids: list[str], has_more: bool) -> Json:
        return {"object": "list", **super().page_of(batches, ids, has_more)}


class AnthropicBatches(BatchApi):
    dialect = "anthropic"
    path = "/messages/batches"
    headers: ClassVar = {"anthropic-version": "2023-06-01"}
    inline_requests = (("requests",),)
    next_page, previous_page = "after_id", "before_id"

    def request_in(self, item: Json, path: str | None) -> tuple[str, Body]:
        return "/v1/messages", _body(item, "params", "custom_id")

    def status(self, batch: Json) -> Status:
        counts, has_ended = part(batch, "request_counts"), batch["processing_status"] == "ended"
        return Status(
            batch["id"],
            has_ended,
            sum(counts.values()),
            counts["succeeded"],
            datetime.fromisoformat(batch["created_at"]),
            results_path=f"{self.path_of(batch['id'])}/results" if has_ended else None,
        )

    def is_result(self, line: Json) -> bool:
        return "custom_id" in line and "type" in part(line, "result")

    def answer_in(self, result: Json) -> Json | None:
        outcome = part(result, "result")
        return part(outcome, "message") if outcome.get("type") == "succeeded" else None


class GeminiBatches(BatchApi):
    dialect = "gemini"
    path = "/batches"
    id_prefix = "batches/"
    inline_requests = (("batch", "inputConfig", "requests", "requests"),)
    # A finished operation has its results twice.
    inline_results = (
        ("metadata", "output", "inlinedResponses", "inlinedResponses"),
        ("response", "inlinedResponses", "inlinedResponses"),
    )
    page_size, next_page = "pageSize", "pageToken"

    def request_in(self, item: Json, path: str | None) -> tuple[str, Body]:
        body = _body(item, "request", "key", "metadata")
        model = str(body.get("model") or UNNAMED_MODEL).removeprefix("models/")
        return path or f"/models/{model}:{'embed' if 'content' in body else 'generate'}Content", body

    def input_file(self, submission: Json) -> object:
        source = part(part(submission, "batch"), "inputConfig")
        if len(source) > 1:
            raise InvalidRequest("inputConfig takes either requests or one fileName.", field="batch")
        return source.get("fileName") or source.get("file_name")

    def status(self, batch: Json) -> Status:
        about = part(batch, "metadata")
        counts, state = part(about, "batchStats"), str(about.get("state")).rpartition("_")[2]
        output = part(about, "output").get("responsesFile") or part(batch, "response").get("responsesFile")
        return Status(
            batch["name"],
            batch.get("done") is True or state in ("SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED"),
            int(counts.get("requestCount") or 0),
            int(counts.get("successfulRequestCount") or 0),
            datetime.fromisoformat(about["createTime"]) if "createTime" in about else None,
            part(about, "inputConfig").get("fileName"),
            f"/{output}:download?alt=media" if output else None,
            (output,) if output else (),
        )

    def is_result(self, line: Json) -> bool:
        """Gemini's lines have a key, and Vertex's repeat their request."""
        if not ("key" in line or {"request", "status"} <= line.keys()):
            return False
        response = part(line, "response")
        return gemini.is_response(response) if response else bool(line.get("error") or line.get("status"))

    def answer_in(self, result: Json) -> Json | None:
        is_bare = not result.keys().isdisjoint(("candidates", "usageMetadata", "embedding"))
        return result if is_bare else part(result, "response") or None

    def batches_in(self, page: Json) -> tuple[list[Json], object]:
        return list(items(page, "operations")), page.get("nextPageToken")

    def page_of(self, batches: list[Json], ids: list[str], has_more: bool) -> Json:
        return {"operations": batches, **({"nextPageToken": ids[-1]} if has_more else {})}


APIS: dict[Dialect | None, BatchApi] = {
    api.dialect: api for api in (OpenAiBatches(), AnthropicBatches(), GeminiBatches())
}


def api_of_result(line: Json) -> BatchApi | None:
    """Return the API whose file of results has such lines. The answer inside need not say that it was batched."""
    return next((api for api in APIS.values() if api.is_result(line)), None)


def _body(item: Json, name: str, *others: str) -> Body:
    body: Any = item.get(name)
    if not isinstance(body, dict):
        raise InvalidRequest(f"{name} must be an object.", field=name)
    for unknown in item.keys() - {name, *others}:
        raise InvalidRequest(f"`{unknown:.64}` is none of {', '.join((*others, name))}.", field=f"{unknown:.64}")
    return body
