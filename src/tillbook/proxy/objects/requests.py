"""Checking a request about a stored object, and the steps that the carriers of such requests share."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

import aiohttp
from starlette.responses import Response

from tillbook.core.accounts.catching_up import current_account
from tillbook.core.calls.queries.stored_objects import Objects
from tillbook.core.calls.records.stored_objects import Facts, Kind, StoredObject
from tillbook.errors import AccountPaused, InvalidRequest, NotFound, Outage, TillbookError
from tillbook.providers.clouds.credentials import NoCredentials
from tillbook.providers.endpoints.call import ProviderCall
from tillbook.providers.endpoints.objects.base import CURSORS, INCLUDE, OnObjects, id_in, path_of, stored_id
from tillbook.providers.events import json_object
from tillbook.providers.wire import Json, is_name
from tillbook.proxy import refusals
from tillbook.proxy.calls import JsonCall
from tillbook.proxy.gate import lack_of_credit, unchangeable
from tillbook.proxy.objects.remote import is_missing
from tillbook.proxy.objects.rent import SOON
from tillbook.proxy.passage import Passage
from tillbook.proxy.queries import noted_by_others
from tillbook.proxy.upstream import Sent
from tillbook.web.wire import log, parse_object

_ALWAYS_IN_A_QUERY = ("alt", "beta", "key", "api-version")
_SHORT_BODY = 4096
_ITEMS_FOR_AN_OBJECT = 10
_KEEPS_ITS_ROOM = timedelta(hours=1)
"""The time after which an object that never arrived stops counting in the quota."""
_UNCLEAR = (refusals.ProviderUnreachable, refusals.ProviderTimeout, refusals.NotBilled)
UNCLEAR_STATUSES = (500, 502, 504)
"""After one of these, the provider may have done what it was asked."""


class ObjectRequest(JsonCall):
    """A free request. On a customer's own provider key it is neither checked nor noted."""

    target: StoredObject | None = None
    """The account's own object in the path. There is none if the object is shared."""
    _status: int | None = None
    """The status of the provider's answer to making an object."""

    def __init__(self, passage: Passage) -> None:
        super().__init__(passage)
        assert isinstance(passage.endpoint, OnObjects)
        self._endpoint = passage.endpoint
        self._objects = Objects(passage.ledger.database)
        self._provider = passage.offer.gate.settings
        base = passage.found.groupdict().get("base") or passage.path[: passage.found.start()]
        self._facts = Facts(dialect=passage.dialect, base=base)

    @classmethod
    async def carry(cls, passage: Passage) -> Response:
        self = cls(passage)
        if passage.offer.upstream.cloud and passage.dialect == "gemini":
            # Vertex names a cache by the operator's project, so the proxy could not follow one.
            raise NotFound("Files and caches are not offered at this cloud. The Gemini API has them, at /proxy/google.")
        for name in passage.request.query_params:
            if name not in (*self._endpoint.query.split(), *_ALWAYS_IN_A_QUERY):
                raise InvalidRequest(f"The query's `{name:.64}` is not forwarded. Leave it out.", field=f"{name:.64}")
        if passage.own_key:
            return await self.on_own_key()
        await self._check_ids()
        return await self.forward()

    async def on_own_key(self) -> Response:
        return await self._passage.response(*await self._ask(await self._read()))

    async def forward(self) -> Response:
        answer, body = await self._ask(await self._read())
        if self.target and self.target.kind == "vector_store" and self._endpoint.method == "DELETE":
            await self._objects.look_by(self.target, self._passage.ledger.now() + SOON)
        return await self._passage.response(answer, body)

    async def _check_ids(self) -> None:
        """The object must be the account's. The provider looks for its parts inside it, so they must be no other's."""
        passage, endpoint, named = self._passage, self._endpoint, self._passage.found.groupdict()
        if not named.get("id"):
            return
        id = stored_id(endpoint.kind, passage.dialect, named["id"])
        if id not in self._provider.shared_ids:
            self.target = await passage.offer.gate.own(passage.account, id, endpoint.kind)
            if not self.target:
                raise nothing_under(id)
        elif not (endpoint.method == "GET" or endpoint.only_reads):
            raise unchangeable(id)
        for part in filter(None, (named.get("part"), *map(passage.request.query_params.get, CURSORS.split()))):
            if not is_name(part) or part in self._provider.shared_ids:
                continue
            is_own = await self._objects.of_account(passage.account, passage.provider, part)
            if not is_own and await noted_by_others(passage.ledger.database, passage.account, passage.provider, [part]):
                raise nothing_under(part)

    async def _read(self) -> ProviderCall:
        """Measure and check the request, with its body if it may have one."""
        passage, endpoint = self._passage, self._endpoint
        if endpoint.method == "POST":
            return await self._measured()
        self._body = await passage.intake.read(passage.request, passage.account, _SHORT_BODY)
        return await self._checked(parse_object(self._body.whole()))

    async def _checked(self, fields: dict[str, Any]) -> ProviderCall:
        passage = self._passage
        call = ProviderCall(passage.provider, passage.endpoint, passage.found, fields, passage.betas())
        if not passage.own_key:
            await passage.offer.gate.check(call, passage.key)
        return call

    async def _ask(self, call: ProviderCall) -> tuple[aiohttp.ClientResponse, bytes]:
        body: Sent = self._outgoing(call) if self._endpoint.fields.rules else None
        return await self._passage.ask(body, self._query())

    def _query(self) -> dict[str, Any]:
        given = self._passage.request.query_params
        names = (name for name in self._endpoint.query.split() if name in given)
        return {name: given.getlist(name) if name in INCLUDE.split() else given[name] for name in names}

    async def _check_standing(self) -> None:
        """Only an account that could make a call may store more."""
        account = await current_account(self._passage.ledger.services, self._passage.account)
        if account.paused:
            raise AccountPaused("This account is paused.")
        if refusal := lack_of_credit(account):
            raise refusal

    async def _take_room(self, kind: Kind, bytes: int = 0, id: str = "", **columns: Any) -> StoredObject:
        """Count an object in the quota before it is made. Of two that race for the last room, both may be refused."""
        await self._check_standing()
        passage, now = self._passage, self._passage.ledger.now()
        columns = {"expires_at": now + _KEEPS_ITS_ROOM, "created_at": now, "purpose": kind, **columns}
        id = id or f"upload {secrets.token_hex(16)}"
        room = StoredObject(passage.account, passage.provider, id, kind="upload", bytes=bytes, **columns)
        await self._objects.note(room)
        number, size = await self._objects.totals(passage.account, passage.provider, now, kind)
        most = self._provider.stored_objects * (_ITEMS_FOR_AN_OBJECT if kind == "item" else 1)
        if number > most:
            limit = f"{most:,} {kind.replace('_', ' ')}s"
        elif kind == "file" and size > self._provider.stored_megabytes * 2**20:
            limit = f"{self._provider.stored_megabytes:,} MiB of files"
        else:
            return room
        await self._objects.drop(room)
        raise refusals.QuotaFull(f"An account may store at most {limit} at {passage.provider}. Delete some first.")

    @asynccontextmanager
    async def _room_for(self, kind: Kind, bytes: int = 0) -> AsyncIterator[None]:
        """The room stays if the object may exist and is not noted, and the job then tells the operator."""
        ledger, is_unclear = self._passage.ledger, True
        due_at = None if kind == "item" else ledger.now() + _KEEPS_ITS_ROOM  # An item is inside a known object.
        room = await self._take_room(kind, bytes, due_at=due_at)
        try:
            yield
            is_unclear = self._status in UNCLEAR_STATUSES
        except (TillbookError, NoCredentials) as error:
            is_unclear = isinstance(error, _UNCLEAR) and not isinstance(error, refusals.NeverSent)
            raise
        finally:
            if is_unclear and due_at:
                await self._objects.change(room, due_at=ledger.now(), expires_at=ledger.now())
            else:
                await self._objects.drop(room)

    def _made(self, answer: aiohttp.ClientResponse, body: bytes) -> Json:
        self._status = answer.status
        if 200 <= answer.status < 300 and not served(answer, body):
            raise refusals.ProviderUnreachable("The provider's answer does not say what it stored.")
        return served(answer, body)

    def _new(self, answer: Json, **columns: Any) -> StoredObject | None:
        passage, id = self._passage, id_in(answer, self._passage.dialect)
        columns = {"kind": self._endpoint.kind, "created_at": passage.ledger.now(), "facts": self._facts, **columns}
        return StoredObject(passage.account, passage.provider, id, **columns) if id else None

    async def _keep(self, made: StoredObject | None) -> StoredObject:
        """Note a new object. One that cannot be noted would be nobody's, so it is deleted."""
        if made is None:
            raise refusals.ProviderUnreachable("The provider's answer does not say what it stored.")
        try:
            await self._objects.note(made)
        except TillbookError:
            try:
                await self._passage.offer.follower.remote.ask("DELETE", made)
            except Outage:
                log.error("%s could be neither noted nor deleted. Delete it at %s.", made.id, made.provider)
            raise refusals.NotBilled("The object could not be noted, so it was deleted. Try again.") from None
        return made

    def _path_of(self, one: StoredObject) -> str:
        facts = one.facts or self._facts
        return path_of(self._endpoint.kind, facts.dialect, facts.base, one.id)


class Creation(ObjectRequest):
    async def forward(self) -> Response:
        call = await self._read()
        async with self._room_for(self._endpoint.kind):
            answer, body = await self._ask(call)
            if made := self._made(answer, body):
                await self._keep(self._new(made))
        return await self._passage.response(answer, body)


class Addition(ObjectRequest):
    """A request that puts something into its object, which then lasts as long as the object does."""

    async def forward(self) -> Response:
        call = await self._read()
        async with self._room_for("item"):
            answer, body = await self._add(call)
        return await self._passage.response(answer, body)

    async def _add(self, call: ProviderCall) -> tuple[aiohttp.ClientResponse, bytes]:
        passage, parent = self._passage, self.target
        assert parent
        answer, body = await self._ask(call)
        call.note_stored(served(answer, body))
        ids = call.stored_sizes_after(None)
        parts = (StoredObject(passage.account, passage.provider, id, kind="item", parent=parent.id) for id in ids)
        await self._objects.note(*parts)
        return answer, body


class Deletion(ObjectRequest):
    async def forward(self) -> Response:
        passage, target = self._passage, self.target
        assert target
        answer, body = await self._ask(await self._read())
        if answer.status < 300:
            await passage.offer.follower.note_deleted(target)
        elif is_missing(answer.status, body):
            await passage.offer.follower.note_deleted_if_gone(target)
        if target.kind == "file":  # It has left every vector store too.
            now = passage.ledger.now()
            await self._objects.measure_stores_soon(passage.account, passage.provider, now, now + SOON)
        return await passage.response(answer, body)


def served(answer: aiohttp.ClientResponse, body: bytes) -> Json:
    """Return the object in an answer, which is empty if the provider refused."""
    return (json_object(body) if 200 <= answer.status < 300 else None) or {}


def nothing_under(id: str) -> NotFound:
    return NotFound(f"This account has nothing stored under `{id:.80}`.")
