"""A batch that was sent to a provider, and the counts that stand for its requests and results."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from tillbook.db.records import Bookkeeping, digest
from tillbook.db.table import KEEP_THE_FIRST, Table
from tillbook.pricing.estimate import Demand
from tillbook.pricing.price import Used


class RequestGroup(Struct, frozen=True):
    """Requests of about the same size. Their demand has the longest prompt, and the mean output limit."""

    models: tuple[str, ...]
    """The models are left out if only the submission will name one, as for a file at Gemini."""
    demand: Demand
    count: int


class Input(Struct, frozen=True):
    """What a batch's requests can use. It has none of their text."""

    endpoint: str
    """The path that each request would have as a single call."""
    groups: tuple[RequestGroup, ...]
    requests: int
    likely_prompt: int
    """The mean size of a prompt in tokens, for a result that reports no usage."""
    user: str | None = None
    """The end user whom the first request names."""
    has_many_users: bool = False


class InputFile(Struct, frozen=True):
    """A file of requests, as it was measured on its way to the provider."""

    account: str
    fingerprint: str
    input: Input | None
    """A row with no input only marks a step of a resumable upload."""
    uploaded_at: datetime


def fingerprint_of(provider: str, file_id: str) -> int:
    return digest((provider, file_id))


class BatchResult(Struct, frozen=True):
    used: Used
    stored: dict[str, int | None] = {}
    """The ids that the answer handed out, each with its size in tokens."""


class BatchJob(Struct, frozen=True, kw_only=True):
    """A batch of calls at a provider."""

    id: str
    account: str
    provider: str
    provider_batch_id: str | None = None
    state: Literal["unconfirmed", "running", "ended"] = "unconfirmed"
    """A batch is `unconfirmed` until the provider's id for it is known."""
    requests: int
    held: int
    """The amount that the batch held at first."""
    hold_ids: tuple[str, ...]
    """The batch has a hold for each of its models."""
    results: int = 0
    """The number of results that are billed."""
    billed: int = 0
    submitted_at: datetime
    ended_at: datetime | None = None
    failing_since: datetime | None = None
    """The time since which the batch or its results could not be read."""
    due_at: Bookkeeping[datetime | None] = None
    """The time of the next look. The process that moves it on has the turn."""
    version_path: Bookkeeping[str] = ""
    """The start of the provider's paths, such as `/v1`."""
    endpoint: Bookkeeping[str] = ""
    likely_prompt: Bookkeeping[int] = 0
    input_fingerprint: Bookkeeping[int | None] = None
    all_results: Bookkeeping[int | None] = None
    """The number of results that there were when billing began."""
    is_deleted: Bookkeeping[bool] = False
    replayed: bool = False


# `due_at`, `failing_since` and `is_deleted` move no money, and are written without the account's lock.
BATCH_JOBS = Table(
    "batch_jobs",
    BatchJob,
    key="account id",
    changing="provider_batch_id state results billed ended_at all_results",
    missing="There is no batch {!r}.",
)
OPEN_BATCH_JOBS = BATCH_JOBS.where("t.account = k0 and t.state <> 'ended'", "text")
BATCH_JOBS_KNOWN_AS = BATCH_JOBS.where("t.account = k0 and t.provider_batch_id = k1", "text", "text")

INPUT_FILES = Table("batch_inputs", InputFile, key="account fingerprint", on_conflict=KEEP_THE_FIRST)
