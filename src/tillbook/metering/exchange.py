"""A metered call that Tillbook makes itself, for the proxy and for `wrap`. Each ending has its method and its price."""

import logging
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Generic, TypeVar

from tillbook.backends.arguments import Requested, take_used
from tillbook.backends.backend import Backend
from tillbook.db.threads import Handoff
from tillbook.errors import HoldClosed, InvalidRequest, Unavailable
from tillbook.metering.held_call import HeldCall
from tillbook.metering.meter import HEARTBEAT_SECONDS
from tillbook.providers.answers.failures import is_error
from tillbook.providers.endpoints.call import ProviderCall
from tillbook.providers.events import DONE, json_object

Chunk = TypeVar("Chunk")

LABEL_HEADERS = {
    "idempotency_key": "idempotency-key",
    **{name: f"x-tillbook-{name.replace('_', '-')}" for name in ("user", "feature", "run", "request_id", "priority")},
}

_LAST_EVENTS = (DONE["type"], "message_stop", "response.completed", "response.incomplete", "response.failed")
_SPARE_CHUNKS = 8
_FIRST_CHUNK_WITHIN = 0.05
"""Seconds. A first chunk that comes so soon has the provider's id for the call, and one heartbeat notes it all."""

log = logging.getLogger("tillbook")


def labels_in(header: Callable[[str], str | None]) -> dict[str, Any]:
    return {label: value for label, name in LABEL_HEADERS.items() if (value := header(name))}


class Exchange(HeldCall, Generic[Chunk]):
    def __init__(
        self, backend: Backend, call: ProviderCall, terms: Mapping[str, Any], heartbeat: float = HEARTBEAT_SECONDS
    ) -> None:
        super().__init__(backend, call, terms, heartbeat)
        self.is_over = False
        """The stream has said its last word."""
        self.held_back: list[Chunk] = []
        """The end of the answer, which may leave once the call is billed."""
        self.before_closing = backend.before_closing

    @property
    def has_begun(self) -> bool:
        return self._stream.has_begun

    def headers(self) -> dict[str, str]:
        """What an answer says about its call. A stream's has no amount yet."""
        facts: dict[str, object] = {"charge-id": self.hold.charge_id}
        if self.call.own_limit is None and self.hold.max_output_tokens:
            facts["max-output-tokens"] = self.hold.max_output_tokens
        if charge := self.charge:
            facts |= {"charge-status": charge.status, "estimated": str(charge.estimated).lower()}
            # In a spool, a charge has no price yet.
            facts |= {"amount": charge.amount if charge.lines or charge.status == "booked" else None}
            facts |= {"available": charge.available}
        return {f"x-tillbook-{name}": str(value) for name, value in facts.items() if value is not None}

    def stream_began(self) -> None:
        """The provider has accepted the stream, so it bills the prompt even if the model thinks in silence."""
        self._note_soon(_FIRST_CHUNK_WITHIN)

    def pass_on(self, chunk: Chunk, data: dict[str, Any] | None) -> list[Chunk]:
        """Take a stream's next chunk. Answers with those that may leave now."""
        if data is not None and data is not DONE:
            self.call.note_stored(data)
            with suppress(InvalidRequest, TypeError, AttributeError):  # An odd chunk is the client's business.
                self._stream.feed(data)
                self._note_beginning()
            if self.call.hides_usage_chunk and data.get("usage") and not data.get("choices") and "error" not in data:
                return []
        self.is_over = self.is_over or (data is not None and data.get("type") in _LAST_EVENTS)
        waiting = [*self.held_back, chunk]
        may_leave = len(waiting)
        if self.is_over or self._stream.seems_over:
            may_leave = max(0, may_leave - self.call.choices - _SPARE_CHUNKS)
        self.held_back = waiting[may_leave:]
        return waiting[:may_leave]

    async def refused(self) -> None:
        """The provider answered with an error, or was never reached: free."""
        await self._end(self._release(unconfirmed=False))

    async def unanswered(self) -> None:
        """The request was sent and nothing came back: free, and marked, since the provider may bill it."""
        await self._end(self._release(unconfirmed=True))

    async def answered(self, body: bytes | str) -> None:
        """A whole answer: its usage or, if it has none, an estimate. Blank lines that kept the line alive are none."""
        if (response := json_object(body)) is None and body.strip():
            # The body is no JSON object, so any of it may be the model's text.
            response = {"content": body if isinstance(body, str) else body.decode(errors="replace")}
        if response:
            self.call.note_stored(response)
        await (self._bill_whole(response, has_failed=False) if response else self.unanswered())

    async def answered_with_error(self, body: bytes | str) -> None:
        """An error is free, unless it reports usage or holds text that the model wrote."""
        await self._bill_whole(json_object(body) or {}, has_failed=True)

    async def stream_ended(self) -> None:
        """At its end, or cut by the provider: what was delivered."""
        if self._stream.has_begun:
            await self._end(self._bill())
        else:
            await (self.refused() if self._stream.has_failed else self.unanswered())

    async def abandoned(self) -> None:
        """The client left and the provider was stopped: the prompt and what was generated, so never free."""
        await (self.refused() if self._has_only_failed() else self._end(self._bill()))

    def end_soon(self, ending: Coroutine[Any, Any, None]) -> Future[None]:
        """Start one of the endings from any thread, even while the ledger is closing."""
        if self._loop.is_running():
            return Handoff.of(ending, self._loop)
        ending.close()
        too_late: Future[None] = Future()
        if self.has_ended:
            too_late.set_result(None)
        else:
            too_late.set_exception(Unavailable("This ledger is closed."))
        return too_late

    async def _bill_whole(self, response: dict[str, Any], *, has_failed: bool) -> None:
        self._is_withheld = True
        with suppress(InvalidRequest):
            requested = Requested(Requested.of(self.hold).models)  # A customer's request does not make a batch.
            used = take_used({"response": response}, requested, self._likely_prompt, self._stream.most_output)
            is_empty = not (used.reported_cost or used.other_models or (used.usage and used.usage.counts()))
            self._unsettled = None if is_empty and (has_failed or is_error(response)) else used
        if self._unsettled is None:
            self._stream.add_whole(response, has_failed=has_failed)
        await (self.refused() if self._has_only_failed() else self._end(self._bill()))

    async def _bill(self) -> None:
        try:
            await self._bill_what_is_known()
        except HoldClosed as closed:
            # Someone released the hold meanwhile. A review item keeps the usage, so the answer may leave.
            log.warning("%s was not billed: %s", self.hold.id, closed)
