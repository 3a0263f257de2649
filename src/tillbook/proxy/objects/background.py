"""Settling a response that runs in the background, from what its provider says of it."""

from contextlib import suppress
from datetime import datetime, timedelta

from msgspec.structs import replace

from tillbook.backends.arguments import Requested, take_used, used_of
from tillbook.backends.embedded import Embedded
from tillbook.core.calls.operations.holds import Release
from tillbook.core.calls.operations.settling import Settle
from tillbook.core.calls.queries.stored_objects import Objects
from tillbook.core.calls.records.calls import Hold, HoldState
from tillbook.core.calls.records.stored_objects import KEPT_AFTER_A_CALL, Stored, StoredObject
from tillbook.errors import HoldClosed, InvalidRequest, NotFound, Outage, UnknownModel
from tillbook.pricing.price import Used
from tillbook.providers.answers.streams import Stream
from tillbook.providers.endpoints.call import sizes_handed_out
from tillbook.providers.endpoints.responses import Responses
from tillbook.providers.events import DONE, EventSplitter
from tillbook.providers.wire import Json
from tillbook.proxy.objects.remote import Remote
from tillbook.proxy.upstream import pieces_of

HOLD_SECONDS = 26 * 3600
SOONEST_LOOK, LATEST_LOOK = timedelta(seconds=2), timedelta(minutes=1)
"""A response that is not stored can be read for only ten minutes."""

_CANCELLED_AFTER = timedelta(hours=24)


def is_running(response: Json) -> bool:
    return response.get("status") in ("queued", "in_progress")


class Background:
    """One turn at one response."""

    def __init__(self, ledger: Embedded, remote: Remote, one: StoredObject, shared: tuple[str, ...]) -> None:
        assert one.facts
        self._ledger, self._remote, self._one, self._facts, self._shared = ledger, remote, one, one.facts, shared

    async def follow(self) -> datetime | None:
        """Return when to look again, or `None` once the call has ended."""
        one, ledger, now = self._one, self._ledger, self._ledger.now()
        tokens = None
        with suppress(NotFound, HoldClosed):  # A hold that is gone or released has left a review item.
            hold = await ledger.queries.hold(str(self._facts.hold_id))
            if hold.state is not HoldState.SETTLED and not hold.settling:
                response = await self._remote.get(one, now) or {}
                if is_running(response):
                    if (age := now - hold.placed_at) > _CANCELLED_AFTER:
                        await self._remote.ask("POST", one, "/cancel")
                    return now + min(max(age / 20, SOONEST_LOOK), LATEST_LOOK)
                await self._settle(hold, response)
            charge = await ledger.queries.charge(hold.id)
            if charge.usage and not charge.estimated:
                tokens = charge.usage.input_tokens + charge.usage.output_tokens
        expires_at = None if one.parent else now + KEPT_AFTER_A_CALL
        await Objects(ledger.database).change(one, kind=None, facts=None, tokens=tokens, expires_at=expires_at)
        return None

    async def _settle(self, hold: Hold, response: Json) -> None:
        with suppress(InvalidRequest, UnknownModel):
            requested = Requested(Requested.of(hold).models)
            used = take_used({"response": response}, requested, self._facts.likely_prompt)
            if used.usage and used.usage.counts():
                return await self._bill(hold, used, response)
        if response.get("status") == "failed" and not response.get("output"):
            await self._ledger.run(Release(account=hold.account, hold_id=hold.id))
            return None
        return await self._bill(hold, await self._estimate(hold, response), response)

    async def _estimate(self, hold: Hold, response: Json) -> Used:
        """A cancelled response may show nothing of what it streamed, so its stream is read again."""
        whole, replayed = Stream(self._one.provider), Stream(self._one.provider)
        whole.add_whole({**response, "instructions": None, "error": None} if response.get("output") else {})
        if response:
            with suppress(Outage, InvalidRequest):
                async with self._remote.opened("GET", self._one, query={"stream": "true"}) as answer:
                    splitter = EventSplitter()
                    async for piece in pieces_of(answer):
                        for _, data in splitter.feed(piece):
                            if data and data is not DONE:
                                replayed.feed(data)
        reading = max(whole, replayed, key=lambda stream: stream.guessed_output).estimate(self._facts.likely_prompt)
        so_far = hold.usage_so_far.output_tokens if hold.usage_so_far else 0
        reading.counts["output_tokens"] = max(reading.counts["output_tokens"], so_far)
        return replace(used_of(reading), served_model=None, provider_request_id=self._one.id)

    async def _bill(self, hold: Hold, used: Used, response: Json) -> None:
        used = replace(used, served_model=self._facts.served_model or used.served_model)
        sizes = sizes_handed_out(Responses(), response, used, self._shared)
        stored = Stored(self._one.provider, sizes, self._one.parent)
        await self._ledger.run(Settle(account=hold.account, hold_id=hold.id, used=used, stored=stored))
