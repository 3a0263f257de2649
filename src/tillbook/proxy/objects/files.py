"""Uploading a file under its account's quota, and relaying a download."""

import asyncio
import hashlib
import secrets
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from datetime import timedelta

import aiohttp
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Receive, Scope, Send
from yarl import URL

from tillbook.access.records.keys import Key
from tillbook.backends.embedded import Embedded
from tillbook.core.calls.queries.stored_objects import Objects
from tillbook.core.calls.records.stored_objects import StoredObject
from tillbook.db.records import SERVICE
from tillbook.errors import InvalidRequest, NotFound, TillbookError, Unauthorized
from tillbook.providers.endpoints.endpoint import Endpoint
from tillbook.providers.endpoints.objects import files
from tillbook.providers.endpoints.objects.files import file_in, most_tokens_in
from tillbook.providers.forms import File, FormBody
from tillbook.providers.wire import Json, is_name, part
from tillbook.proxy import refusals
from tillbook.proxy.objects.batch_inputs import Upload, measuring
from tillbook.proxy.objects.requests import ObjectRequest, served
from tillbook.proxy.passage import provider_failure
from tillbook.proxy.uploads import received_file, received_form
from tillbook.proxy.upstream import BROKEN, Sent, read_whole

LONGEST_UPLOAD = 513 * 2**20
"""The limit on one request, which leaves room for the form around the largest file that OpenAI takes."""

_NO_UPLOAD = "There is no such upload. It may have ended, or be more than a day old."
_RESUMABLE_FOR = timedelta(days=1)
_SIZE, _COMMAND, _OFFSET = (f"x-goog-upload-{name}" for name in ("header-content-length", "command", "offset"))
_TO_START = (_SIZE, "x-goog-upload-header-content-type", "x-goog-upload-file-name")
_ADDRESS = "x-goog-upload-url"
_OF_AN_UPLOAD = ("x-goog-upload-status", "x-goog-upload-size-received", "x-goog-upload-chunk-granularity")


class FormUpload(ObjectRequest):
    async def on_own_key(self) -> Response:
        async with received_form(self._passage, LONGEST_UPLOAD) as fields:
            return await self._passage.response(*await self._passage.ask(FormBody(fields)))

    async def forward(self) -> Response:
        passage = self._passage
        await self._check_standing()
        async with received_form(passage, LONGEST_UPLOAD) as fields, AsyncExitStack() as stack:
            if not isinstance(file := fields.pop("file", None), File):
                raise InvalidRequest("The form must have a `file`, with a file name.", field="file")
            if any(isinstance(value, File | list) for value in _values(fields)):
                raise InvalidRequest("The form may have only one file, and each field once.")
            await self._checked(fields)
            upload = Upload(passage, file, fields.get("purpose"))
            await stack.enter_async_context(measuring(upload))
            async with self._room_for("file", upload.file.size):
                answer, body = await passage.ask(FormBody(fields | {"file": upload.file}))
                if made := self._made(answer, body):
                    upload.stored = await self._keep_file(made, upload.file.size, upload.file)
        return await passage.response(answer, body)

    async def _keep_file(self, made: Json, size: int, content: File) -> StoredObject:
        passage = self._passage
        file = file_in(made, passage.account, passage.provider, self._facts, passage.ledger.now())
        tokens = await asyncio.to_thread(most_tokens_in, made, size, content) if content.size == size else None
        return await self._keep(file and replace(file, bytes=size, tokens=tokens))


class ResumableUpload(FormUpload):
    """Gemini's upload. The provider's address for the pieces is kept, and the customer gets one at the proxy."""

    async def on_own_key(self) -> Response:
        answer, body = await self._start()
        return await self._passage.response(answer, body, _headers(answer.headers, _ADDRESS, *_OF_AN_UPLOAD))

    async def forward(self) -> Response:
        passage = self._passage
        if token := passage.request.query_params.get("upload_id"):
            return await self._piece(await _session(passage.ledger, passage.account, passage.provider, token))
        # The key's id leads to the account, so that Citus finds the upload without asking every worker.
        size, token = _number(passage.request, _SIZE), f"{passage.key.id}.{secrets.token_urlsafe(32)}"
        until = passage.ledger.now() + _RESUMABLE_FOR
        room = await self._take_room("file", size, _id_of(token), expires_at=until)
        try:
            answer, body = await self._start()
            if not (address := answer.headers.get(_ADDRESS)):
                await self._objects.drop(room)
                return await passage.response(answer, body)
            query = {name: value for name, value in URL(address).query.items() if name != "key"}
            await self._objects.change(room, facts=replace(self._facts, query=query))
        except Exception:
            await self._objects.drop(room)
            raise
        root = (passage.ledger.config.public_url or str(passage.request.base_url)).rstrip("/")
        ours = {_ADDRESS: f"{root}/proxy/{passage.provider}{passage.path}?upload_id={token}"}
        return await passage.response(answer, body, _headers(answer.headers, *_OF_AN_UPLOAD) | ours)

    async def _start(self) -> tuple[aiohttp.ClientResponse, bytes]:
        headers = self._passage.request.headers
        if (headers.get("x-goog-upload-protocol"), headers.get(_COMMAND)) != ("resumable", "start"):
            raise InvalidRequest("Only a resumable upload is forwarded: send X-Goog-Upload-Protocol and -Command.")
        start = {"x-goog-upload-protocol": "resumable", _COMMAND: "start", **_headers(headers, *_TO_START)}
        return await self._post(self._outgoing(await self._read()), start, {})

    async def _piece(self, room: StoredObject) -> Response:
        passage, request = self._passage, self._passage.request
        if not room.facts:
            raise NotFound("There is no such upload.")
        command = ", ".join(word.strip().lower() for word in request.headers.get(_COMMAND, "").split(","))
        if command not in ("upload", "upload, finalize", "finalize", "query", "cancel"):
            raise InvalidRequest("X-Goog-Upload-Command must be upload, finalize, query or cancel.")
        offset, size = _number(request, _OFFSET) if "upload" in command else 0, room.bytes or 0
        async with received_file(passage, LONGEST_UPLOAD) as file, AsyncExitStack() as stack:
            if offset + file.size > size:
                raise InvalidRequest(f"The upload is longer than the {size:,} bytes that it announced.")
            upload = Upload(passage, file, session=room.id, offset=offset)
            try:
                await stack.enter_async_context(measuring(upload))
            except TillbookError as refusal:
                await self._objects.drop(room)
                refused = refusals.response(refusal, "gemini")
                refused.headers["x-goog-upload-status"] = "final"  # Without it, the SDK sends the piece again.
                return refused
            headers = {_COMMAND: command} | ({_OFFSET: str(offset)} if "upload" in command else {})
            answer, body = await self._post(upload.file, headers, room.facts.query)
            if made := part(served(answer, body), "file"):
                upload.stored = await self._keep_file(made, size, upload.file)
            if made or (command == "cancel" and answer.ok):
                await self._objects.drop(room)
        return await passage.response(answer, body, _headers(answer.headers, *_OF_AN_UPLOAD))

    async def _post(
        self, body: Sent, headers: Mapping[str, str], query: Mapping[str, str]
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        passage = self._passage
        try:
            async with await self._upstream.request(
                passage.session, "POST", passage.path, "gemini", body, headers, query, passage.own_key
            ) as answer:
                return answer, await read_whole(answer)
        except BROKEN as error:
            raise provider_failure(error) from None


async def uploader(ledger: Embedded, provider: str, request: Request, endpoint: Endpoint | None) -> Key:
    """Return the key that began an upload. The SDK sends each piece with no key, so its address stands for one."""
    if not (isinstance(endpoint, files.ResumableUpload) and (token := request.query_params.get("upload_id"))):
        raise Unauthorized("Send your key where the provider's SDK would send its own.")
    if "x-tillbook-provider-key" in request.headers:
        raise Unauthorized("A piece of an upload takes no provider key.")
    key_id = token.partition(".")[0]
    try:
        key = await ledger.queries.key(key_id if is_name(key_id) else "")
    except NotFound:
        raise NotFound(_NO_UPLOAD) from None
    await _session(ledger, key.account or SERVICE, provider, token)
    if not key.is_valid(ledger.now()):
        raise Unauthorized("The key that began this upload is no longer valid.")
    return key.public()


class Download(ObjectRequest):
    """A request whose answer is passed on as it arrives, so that memory does not grow with it."""

    async def on_own_key(self) -> Response:
        return await self.forward()

    async def forward(self) -> Response:
        passage = self._passage
        await self._read()
        try:
            answer = await passage.send(None, self._query())
            if answer.status // 100 == 3 and passage.dialect == "gemini":  # Google serves content under another path.
                answer.close()
                passage.path = f"/download{passage.path}"
                answer = await passage.send(None, self._query())
            if not 200 <= answer.status < 300:
                async with answer:
                    return await passage.response(answer, await read_whole(answer))
        except BROKEN as error:
            raise provider_failure(error) from None
        return Relayed(answer, self._upstream.headers_of(answer), self._upstream.patience)


class Relayed(StreamingResponse):
    def __init__(self, answer: aiohttp.ClientResponse, headers: Mapping[str, str], patience: float) -> None:
        # A customer's file must not run as a page of this site.
        safe = {"x-content-type-options": "nosniff", "content-security-policy": "sandbox", "x-accel-buffering": "no"}
        super().__init__(answer.content.iter_any(), answer.status, {**headers, **safe})
        self._answer, self._patience = answer, patience

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A broken answer, or a client that reads nothing, ends the connection, so no part passes for the whole."""

        async def patiently(message: Message) -> None:
            async with asyncio.timeout(self._patience):
                await send(message)

        async with self._answer:
            with suppress(*BROKEN):
                await super().__call__(scope, receive, patiently)


async def _session(ledger: Embedded, account: str, provider: str, token: str) -> StoredObject:
    for room in await Objects(ledger.database).of_account(account, provider, _id_of(token)):
        if room.is_live(ledger.now()):
            return room
    raise NotFound(_NO_UPLOAD)


def _id_of(token: str) -> str:
    return f"upload {hashlib.sha256(token.encode(errors='replace')).hexdigest()}"


def _number(request: Request, header: str) -> int:
    text = request.headers.get(header, "")
    if not (text.isascii() and text.isdecimal() and len(text) < 16):
        raise InvalidRequest(f"{header} must be a number of bytes.", field=header)
    return int(text)


def _headers(given: Mapping[str, str], *names: str) -> dict[str, str]:
    return {name: value for name in names if (value := given.get(name)) and value.isascii()}


def _values(fields: Json) -> list[object]:
    return [inner for value in fields.values() for inner in (value.values() if isinstance(value, dict) else [value])]
