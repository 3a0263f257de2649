"""Measuring a batch's input file as a customer uploads it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from functools import partial

from tillbook.batch_jobs import files, queries
from tillbook.batch_jobs.inputs import Tally
from tillbook.core.calls.records.stored_objects import StoredObject
from tillbook.engine import Services
from tillbook.providers.batches.apis import APIS
from tillbook.providers.batches.reading import OF_A_REQUEST, lines_in
from tillbook.providers.forms import File
from tillbook.proxy.passage import Passage

_IDLE_SECONDS = 600
_UPLOADS_OF_AN_ACCOUNT = 8


@dataclass
class Upload:
    """A file on its way to the provider, or one piece of a resumable upload."""

    passage: Passage
    file: File
    """A batch's input in a form is replaced by its bounded copy. The size of a piece is fixed."""
    purpose: str | None = None
    session: str | None = None
    """The id that the pieces of one resumable upload share."""
    offset: int = 0
    stored: StoredObject | None = None
    """The file's record, once the provider has all of it."""


@asynccontextmanager
async def measuring(upload: Upload) -> AsyncIterator[None]:
    """Check an upload that has a batch's requests before it is sent, and store its measure once the provider has it."""
    passage = upload.passage
    services = passage.ledger.services
    if upload.session:
        async with services[_ResumableUploads].measuring(upload, upload.session):
            yield
    elif upload.purpose == "batch":
        with closing(File(upload.file.name, upload.file.content_type)) as copy:
            check = partial(passage.offer.gate.check, key=passage.key)
            input = await files.measure(services, passage.provider, "openai", upload.file.content, check, copy)
            upload.file = copy
            yield
        if upload.stored:
            await files.remember(services, passage.account, passage.provider, upload.stored.id, input)
    else:
        yield


@dataclass
class _Progress:
    account: str
    tally: Tally
    offset: int = 0
    rest: File = field(default_factory=File)
    """The start of a line that the next piece continues."""
    timer: asyncio.TimerHandle | None = None


class _ResumableUploads:
    """Gemini's uploads come in pieces that cannot be rewritten, and a request may lie across two of them.

    No text is stored, so a file is measured only if this process sees each piece once, and no other sees any.
    """

    def __init__(self, services: Services) -> None:
        self._services = services
        self._waiting: dict[str, _Progress] = {}

    @asynccontextmanager
    async def measuring(self, upload: Upload, session: str) -> AsyncIterator[None]:
        passage = upload.passage
        note = partial(files.remember, self._services, passage.account, passage.provider)
        progress, spoiled = self._take(session), f"{session} is spoiled"
        try:
            if upload.file.size and not upload.offset and await note(session, None):
                if await asyncio.to_thread(files.has_gemini_requests, upload.file.content):
                    check = partial(passage.offer.gate.check, key=passage.key)
                    tally = Tally(passage.provider, APIS["gemini"], await self._services.prices(), check)
                    progress = _Progress(passage.account, tally)
            elif upload.file.size and not (progress and progress.offset == upload.offset):
                await note(spoiled, None)
            if progress:
                await self._read(progress, upload.file, is_last="finalize" in _command(upload))
            yield
            if progress and not upload.stored:
                self._keep(session, progress)
                progress = None
            elif progress and upload.stored:
                is_spoiled = await queries.is_noted(self._services.database, passage.account, passage.provider, spoiled)
                if upload.stored.bytes == progress.offset and not is_spoiled:
                    await note(upload.stored.id, progress.tally.input())
        finally:
            if progress:
                progress.rest.close()

    async def _read(self, progress: _Progress, piece: File, *, is_last: bool) -> None:
        with closing(progress.rest) as whole:
            progress.rest = await asyncio.to_thread(_whole_lines, whole, piece, is_last)
            progress.offset += piece.size
            if progress.rest.size > OF_A_REQUEST.bytes:
                raise OF_A_REQUEST.refusal()
            await progress.tally.read(lines_in(whole.content, OF_A_REQUEST, is_sent_as_it_is=True), None, b"")

    def _keep(self, session: str, progress: _Progress) -> None:
        others = [id for id, one in self._waiting.items() if one.account == progress.account]
        for oldest in others[:-_UPLOADS_OF_AN_ACCOUNT]:
            self._drop(oldest)
        self._drop(session)
        progress.timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._drop, session)
        self._waiting[session] = progress

    def _take(self, session: str) -> _Progress | None:
        if (progress := self._waiting.pop(session, None)) and progress.timer:
            progress.timer.cancel()
        return progress

    def _drop(self, session: str) -> None:
        if progress := self._take(session):
            progress.rest.close()


def _whole_lines(begun: File, piece: File, is_last: bool) -> File:
    """Add a piece to the line that was begun, up to its last line break, and return what is left."""
    end = begun.size if is_last else 0
    for part in piece:
        if is_last or b"\n" in part:
            end = begun.size + (len(part) if is_last else part.rindex(b"\n") + 1)
        begun.write(part)
    rest = File()
    begun.content.seek(end)
    rest.write(begun.content.read(OF_A_REQUEST.bytes + 1))
    begun.content.truncate(end)
    return rest


def _command(upload: Upload) -> str:
    return upload.passage.request.headers.get("x-goog-upload-command", "").lower()
