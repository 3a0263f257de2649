"""The hold of a call that Tillbook makes itself: placing it, bounding the request by it, and keeping it alive."""

import asyncio
import logging
import random
import weakref
from collections.abc import Coroutine, Mapping
from typing import Any

from tillbook.backends.backend import Backend
from tillbook.config.services import WAIT_SECONDS
from tillbook.core.calls.arguments import Forwarding
from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.calls.operations.holds import Release
from tillbook.core.calls.records.calls import Hold
from tillbook.core.calls.records.stored_objects import Stored
from tillbook.engine.validation import validated
from tillbook.errors import BudgetExceeded, DuplicateRequest, HoldClosed, InsufficientCredit, TillbookError
from tillbook.metering.meter import HEARTBEAT_SECONDS, AsyncCall
from tillbook.metering.slices import GrowingHold
from tillbook.pricing.estimate import Demand
from tillbook.pricing.price import Used
from tillbook.providers.endpoints.call import ProviderCall

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 0.5

log = logging.getLogger("tillbook")


class HeldCall(AsyncCall):
    _wants_balance = True

    def __init__(
        self, backend: Backend, call: ProviderCall, terms: Mapping[str, Any], heartbeat: float = HEARTBEAT_SECONDS
    ) -> None:
        terms = dict(terms)
        demand = validated(Demand, **call.demand())
        how = Forwarding(
            least_limit=call.least_limit,
            needs_limit=call.needs_limit,
            likely_input_tokens=call.likely_prompt,
            slice_tokens=terms.pop("slice_tokens", None),
        )
        reserve = validated(Reserve, model=call.models, demand=demand, forwarding=how, **terms)
        super().__init__(backend, reserve, call.likely_prompt)
        self.call = call
        self.has_ended = False
        self._heartbeat = heartbeat
        self._timer: asyncio.TimerHandle | None = None
        self._growth: GrowingHold | None = None
        self._follows_reports = how.slice_tokens is not None

    async def open(self, wait_seconds: float = WAIT_SECONDS) -> None:
        """Place a fresh hold, and bound the request by it."""
        self._loop = asyncio.get_running_loop()
        try:
            await self._enter_when_there_is_room(self._loop.time() + wait_seconds)
        except HoldClosed:
            raise DuplicateRequest("A call with this idempotency key was made, and billed.") from None
        limit = self.hold.max_output_tokens
        self.call.bound(limit)
        self._stream.most_output = limit and limit * self.call.choices
        if self.hold.slices:
            self._growth = GrowingHold(self.hold.budgeted, self.hold.slices)
        if self.has_ended:  # The caller gave up meanwhile.
            await self._release(unconfirmed=False)
        else:
            self._set_timer()

    async def keep_covered(self) -> str | None:
        """Grow the hold before the answer outruns it. If the answer must stop, this gives the refusal's code."""
        if not (grow_to := self._growth_due(self._follows_reports)):
            return None
        try:
            return (await self._heartbeat_now(grow_to)).grow_refused
        except TillbookError as failure:
            return None if self.hold.ceiling else failure.code  # A ceiling has its room set aside already.

    async def _enter_when_there_is_room(self, deadline: float) -> None:
        """A call of unknown size waits a little for other calls' holds, since it cannot be made smaller to fit."""
        demand, pause = self._reserve.demand, _FIRST_PAUSE
        may_wait = demand.max_output_tokens is None or demand.worst_case is not None
        while True:
            try:
                await self.__aenter__()
                return
            except (InsufficientCredit, BudgetExceeded) as refusal:
                if not (may_wait and refusal.retryable) or self.has_ended or self._loop.time() + pause > deadline:
                    raise
            self._was_entered = False
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _growth_due(self, follows_reports: bool) -> int | None:
        """Reading the usage that a stream has reported takes longer than guessing from its text."""
        if self._growth is None:
            return None
        stream = self._stream
        output = stream.reading(0).counts.get("output_tokens", 0) if follows_reports else stream.guessed_output
        return self._growth.next_amount(output // self.call.choices, self.hold.budgeted)

    async def _heartbeat_now(self, grow_to: int | None = None) -> Hold:
        if grow_to is None and self.hold.ceiling:
            grow_to = self._growth_due(follows_reports=True)
        return await super()._heartbeat_now(grow_to)

    def _stored(self, used: Used) -> Stored | None:
        """What a customer's own provider key stores is not in the operator's account."""
        ids = {} if self.hold.byok else self.call.stored_sizes_after(None if used.estimated else used.usage)
        return Stored(self.call.provider, ids) if ids else None

    def _set_timer(self) -> None:
        """The reference is weak, so that the hold of a call that was lost without an ending expires."""
        tick = weakref.WeakMethod(self._tick)
        self._timer = self._loop.call_later(self._heartbeat, lambda: (alive := tick()) and alive())

    def _tick(self) -> None:
        """By the clock and not by the chunk, since a model may think in silence for minutes."""
        self._set_timer()
        self._backend.start(self._beat())

    async def _end(self, ending: Coroutine[Any, Any, None]) -> None:
        """The first ending counts, and a cancelled caller does not stop it."""
        had_ended, self.has_ended = self.has_ended, True
        if had_ended or self._timer is None:
            ending.close()
            return
        self._timer.cancel()
        self._is_ending = True
        self._drop_note()
        await asyncio.shield(self._backend.start(ending))

    async def _release(self, *, unconfirmed: bool) -> None:
        try:
            release = Release(account=self.hold.account, hold_id=self.hold.id, unconfirmed=unconfirmed)
            await self._backend.release(release, self.hold)
        except TillbookError as failure:
            log.warning("%s could not be released, and will expire: %s", self.hold.id, failure)
