"""The metered call: a hold on the way in, and a charge or a release on every way out."""

import asyncio
import logging
import warnings
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from types import TracebackType
from typing import Self, Unpack

from msgspec.structs import replace

from tillbook.backends.arguments import Requested, take_used, used_of
from tillbook.backends.backend import Backend
from tillbook.backends.keywords import WhatWasUsed
from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.calls.operations.holds import Heartbeat, Release
from tillbook.core.calls.operations.settling import Settle
from tillbook.core.calls.records.calls import Charge, Hold
from tillbook.core.calls.records.stored_objects import Stored
from tillbook.errors import DuplicateRequest, HoldClosed, InvalidRequest, TillbookError, UnknownModel
from tillbook.metering.own_proxy import proxy_id_in
from tillbook.pricing.models import provider_of
from tillbook.pricing.price import Used, with_trace_ids
from tillbook.pricing.usage import Usage
from tillbook.providers.answers.streams import Stream
from tillbook.providers.answers.trace_ids import SERVED_MODEL, headers_of, trace_ids_in, trace_ids_of
from tillbook.providers.sound.answers import as_measured
from tillbook.providers.wire import Reading, as_json, is_name

HEARTBEAT_SECONDS = 10

_UNLESS_UNPRICED = suppress(UnknownModel, InvalidRequest)

log = logging.getLogger("tillbook")


class AsyncCall:
    """A call to a provider, as `AsyncLedger.meter` returns it."""

    hold: Hold
    charge: Charge | None = None
    """The charge is set once the call is billed. A stream is billed on exit."""
    _wants_balance = _is_withheld = _is_ending = False
    _note_timer: asyncio.TimerHandle | None = None
    _trace_ids: tuple[str, ...] = ()
    _served_model: str | None = None
    _may_be_proxied = True
    _proxy_id: str | None = None

    def __init__(self, backend: Backend, reserve: Reserve, likely_prompt: int) -> None:
        self._backend = backend
        self._reserve = reserve if reserve.is_sent else replace(reserve, is_sent=True)
        self._likely_prompt = likely_prompt
        self._was_entered = self._was_served = self._was_released = self._has_noted_beginning = False
        self._unsettled: Used | None = None

    async def __aenter__(self) -> Self:
        if self._was_entered:
            raise InvalidRequest("This call has been made; `meter` makes another.")
        self._was_entered, self._loop = True, asyncio.get_running_loop()
        self._begin_with(await self._backend.place(self._reserve))
        self._put_off_the_beat()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if await self._close(error):
            self._warn()

    async def settle(self, **used: Unpack[WhatWasUsed]) -> Charge:
        """Bill a whole response. With no arguments, bill the stream that was fed."""
        if not used and self._was_served:
            return self.charge or await self._bill_what_is_known()
        self._was_served = True
        response = used.get("response")
        marks: tuple[str, ...] = ()
        self._trace_answer(response)
        try:
            if response is not None and (sound := self._sound_without_usage(response)):
                del used["response"]
                used = {"usage": Usage.reported(sound.counts), "estimated": sound.is_estimate, **used}
                marks = sound.unrated
            taken = take_used(used, Requested.of(self.hold), self._likely_prompt, None, self._reserve.demand)
            self._unsettled = replace(taken, unrated=marks) if marks else taken
            for name in used:
                raise InvalidRequest(f"{name} is not a known argument.", field=name)
        except InvalidRequest:
            with suppress(InvalidRequest):
                self._stream.add_whole(as_json(response, "response"))
            self._was_served = not self._has_only_failed()
            raise
        return await self._settle(self._unsettled)

    async def feed(self, chunk: object) -> None:
        """Take a stream's next chunk."""
        if self._take(chunk):
            await self._beat()

    def trace(self, headers: Mapping[str, str]) -> None:
        """Keep the ids in the headers of the provider's answer, so that a search finds the call by them."""
        self._trace(trace_ids_in(headers))
        if headers and self._may_be_proxied:  # After a retry or a fallback, it is the last answer that is billed.
            self._proxy_id = proxy_id_in(headers)
        if SERVED_MODEL in headers and is_name(headers[SERVED_MODEL]):
            self._served_model = headers[SERVED_MODEL]

    def _begin_with(self, hold: Hold) -> None:
        self.hold = hold
        if hold.replayed:
            raise DuplicateRequest(f"A call with this idempotency key is in progress, as {hold.id}.")
        self._stream = Stream(
            provider_of(hold.model) or None, (hold.model or "").partition("/")[2], self._reserve.demand
        )

    def _put_off_the_beat(self) -> None:
        self._next_beat = self._backend.now() + timedelta(seconds=min(HEARTBEAT_SECONDS, self.hold.ttl / 3))

    def _sound_without_usage(self, response: object) -> Reading | None:
        """Speech and plain transcripts report nothing, so they are billed what their request was measured to have."""
        demand, answer = self._reserve.demand, None
        if not (asked := demand.asked_for):
            return None
        with suppress(InvalidRequest):
            answer = as_json(response, "response")
        is_guess = demand.worst_case is not None or not demand.measured_in_bytes
        return as_measured(asked, answer or {}, self._likely_prompt, is_guess=is_guess)

    def _trace_answer(self, answer: object) -> None:
        """An SDK may have kept only the request id, which must not replace the charge's id that came with it."""
        if headers := headers_of(answer):
            if not (id := proxy_id_in(headers)) or id not in (*self._trace_ids, self._reserve.request_id):
                self._proxy_id = id
            self._trace(trace_ids_of(answer))

    def _trace(self, ids: tuple[str, ...]) -> None:
        if ids and (new := [id for id in ids if id != self._reserve.request_id]):
            self._trace_ids = with_trace_ids(self._trace_ids, new)

    async def release(self) -> Hold:
        """Say that nothing was served."""
        if self._was_served:
            raise InvalidRequest("This call was served, so it is billed. Refund its charge to make it free.")
        return await self._release()

    def _take(self, chunk: object) -> bool:
        """Read a chunk, and return whether a heartbeat is due."""
        if self._is_closed():
            state = "settled" if self.charge else "released"
            raise HoldClosed(f"Hold {self.hold.id} is {state}, so it takes no more chunks.", state=state)
        self._was_served = True
        self._stream.feed(chunk)
        if not self._has_noted_beginning:
            self._trace_answer(chunk)
        if self._has_only_failed():
            self._was_served = False
        self._note_beginning()
        return self._backend.now() >= self._next_beat

    def _note_beginning(self) -> None:
        """Start the first heartbeat, so that a crash leaves no stream free. Any thread may call this."""
        if not self._has_noted_beginning and self.hold.model and self._stream.has_begun:
            self._has_noted_beginning = True
            self._put_off_the_beat()
            self._note_soon(0)

    def _note_soon(self, seconds: float) -> None:
        with suppress(RuntimeError, InvalidRequest):  # The ledger is closed, or the counts are too odd to send.
            beat = self._heartbeat_command(has_answered=True)
            self._loop.call_soon_threadsafe(self._set_note_timer, seconds, beat)

    def _set_note_timer(self, seconds: float, beat: Heartbeat) -> None:
        if self._note_timer:
            self._note_timer.cancel()
        if not self._is_ending:
            self._note_timer = self._loop.call_later(seconds, lambda: self._backend.start(self._note(beat)))

    def _begin_ending(self) -> None:
        self._is_ending = True
        if self._note_timer:
            self._note_timer.cancel()

    async def _note(self, beat: Heartbeat) -> None:
        try:
            await self._backend.run(beat)
        except TillbookError as failure:
            if not self._is_ending:
                log.warning("A heartbeat of %s failed: %s", self.hold.id, failure)

    def _has_only_failed(self) -> bool:
        return self._stream.has_failed and not self._stream.has_begun and not self._unsettled

    async def _beat(self) -> None:
        self._put_off_the_beat()
        try:
            await self._heartbeat_now()
        except TillbookError as failure:
            # The answer is on its way whatever the ledger says, and its settle will bill it.
            log.warning("A heartbeat of %s failed: %s", self.hold.id, failure)

    async def _heartbeat_now(self, grow_to: int | None = None) -> Hold:
        self.hold = await self._backend.run(self._heartbeat_command(grow_to))
        return self.hold

    def _heartbeat_command(self, grow_to: int | None = None, *, has_answered: bool = False) -> Heartbeat:
        beat = Heartbeat(account=self.hold.account, hold_id=self.hold.id, grow_to=grow_to, trace_ids=self._trace_ids)
        if self.hold.model and (has_answered or self._stream.has_begun):
            so_far = self._used_so_far()
            beat.usage_so_far, beat.provider_request_id = so_far.usage, so_far.provider_request_id
        return beat

    def _used_so_far(self) -> Used:
        model = self._stream.choose_among(Requested.of(self.hold).models) if self.hold.alternatives else None
        reading = self._stream.reading(self._likely_prompt)
        return used_of(reading, model=None if reading.reported_cost is None else model)

    def _is_closed(self) -> bool:
        return self.charge is not None or self._was_released

    async def _close(self, error: BaseException | None) -> bool:
        """End the call if it is still open. Return whether the caller forgot to say how it went."""
        if self._is_closed():
            return False
        self._trace(trace_ids_of(error))
        try:
            if self._was_served:
                await self._bill_what_is_known()
            elif error or self._stream.has_failed:
                await self._release()
            else:
                await self._settle(Used(amount=self.hold.budgeted, estimated=True), abandoned=True)
                return True
        except TillbookError as failure:
            if error is None:
                raise
            # The caller's own exception matters more. Expiry bills the last heartbeat.
            log.error("%s could not be closed: %s", self.hold.id, failure)
            error.add_note(f"Tillbook could not close {self.hold.id}: {failure}")
        return False

    def _warn(self) -> None:
        message = f"{self.hold.id} ended without settle, feed or release, so all of it was billed."
        warnings.warn(message, RuntimeWarning, stacklevel=3)

    async def _bill_what_is_known(self) -> Charge:
        """Bill the most exact usage that can be priced. If none can, tell a person."""
        with _UNLESS_UNPRICED:
            return await self._settle(self._unsettled or self._used_so_far())
        if self.hold.model:
            with _UNLESS_UNPRICED:
                if (used := self._unsettled) and used.model and used.usage:
                    unrated = ("usage under a model that has no price",)
                    return await self._settle(replace(used, model=None, provider=None, unrated=unrated))
            with _UNLESS_UNPRICED:
                return await self._settle(used_of(self._stream.estimate(self._likely_prompt)))
        # For an answer that was read and has no price, the amount that the caller chose to hold is the only estimate.
        was_read = self._unsettled is not None or self._stream.format is not None
        return await self._settle(Used(amount=self.hold.budgeted if was_read else 0, estimated=True), abandoned=True)

    def _stored(self, used: Used) -> Stored | None:
        """Return what the provider kept of the call. That is known only if Tillbook made the call itself."""
        return None

    async def _settle(self, used: Used, abandoned: bool = False) -> Charge:
        self._begin_ending()
        if self._served_model:
            used = replace(used, served_model=self._served_model)
        if self._trace_ids:
            used = replace(used, trace_ids=with_trace_ids(self._trace_ids, used.trace_ids))
        settle = Settle(account=self.hold.account, hold_id=self.hold.id, used=used, abandoned=abandoned)
        settle.with_available, settle.stored = self._wants_balance, self._stored(used)
        settle.may_be_proxied, settle.proxy_id = self._may_be_proxied, self._proxy_id
        self.charge = await self._backend.settle(settle, self.hold, is_withheld=self._is_withheld)
        return self.charge

    async def _release(self, *, unconfirmed: bool = False) -> Hold:
        release = Release(account=self.hold.account, hold_id=self.hold.id, unconfirmed=unconfirmed)
        release.trace_ids = self._trace_ids
        self.hold = await self._backend.release(release, self.hold)
        self._was_released = True
        return self.hold
