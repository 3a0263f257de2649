"""Measuring a batch's requests one by one. Each passes the checks of a single call, and is written out anew."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import msgspec
from msgspec.structs import replace

from tillbook.batch_jobs.records import Input, RequestGroup
from tillbook.engine.validation import validated
from tillbook.errors import InvalidRequest, TillbookError
from tillbook.money.amounts import divide_up
from tillbook.pricing.book import USUAL_OUTPUT_TOKENS, PriceBook
from tillbook.pricing.cards import is_free
from tillbook.pricing.estimate import Demand
from tillbook.providers.batches.apis import UNNAMED_MODEL, BatchApi
from tillbook.providers.endpoints.call import ProviderCall
from tillbook.providers.endpoints.paths import find_endpoint
from tillbook.providers.forms import File

MOST_REQUESTS = 100_000
MOST_GROUPS = 1_000
"""Each group is priced under the account's lock."""

Check = Callable[[ProviderCall], Awaitable[None]]

_SECONDS_AT_A_TIME = 0.005
_SIZES_IN_A_DOUBLING = 3
"""Prompts share a group if their sizes agree in this many bits after the first, so within an eighth."""


@dataclass
class _Group:
    count: int = 0
    longest_prompt: int = 0
    output: int = 0
    widest_window: int = 0


@dataclass
class Tally:
    """The requests that have been read so far."""

    provider: str
    api: BatchApi
    prices: PriceBook
    check: Check | None
    """The proxy's gate. The operator's own code has none."""
    path: str | None = None
    betas: Mapping[str, str] = field(default_factory=dict)
    requests: int = 0
    _groups: dict[tuple[tuple[str, ...], Demand], _Group] = field(default_factory=dict)
    _endpoint: str = ""
    _likely_prompts: int = 0
    _user: str | None = None
    _has_many_users: bool = False

    async def read(self, items: Iterator[Any], copy: File | None, separator: bytes) -> None:
        """Measure the items in short turns off the event loop, and write each to the copy as it is bounded."""
        while page := await asyncio.to_thread(self._measure_some, items, copy, separator):
            for call in page:
                self.requests += 1
                try:
                    if self.check:
                        await self.check(call)
                    self._add(call)
                except TillbookError as refusal:
                    raise _in_request(refusal, self.requests) from None

    def input(self) -> Input:
        if not self.requests:
            raise InvalidRequest("The batch has no requests.", field="requests")
        groups = []
        for (models, demand), group in self._groups.items():
            output = demand.max_output_tokens and divide_up(group.output, group.count)
            demand = replace(demand, input_tokens=group.longest_prompt, max_output_tokens=output)
            demand = replace(demand, context_window=group.widest_window or None)
            groups.append(RequestGroup(models, demand, group.count))
        likely_prompt = divide_up(self._likely_prompts, self.requests)
        return Input(self._endpoint, tuple(groups), self.requests, likely_prompt, self._user, self._has_many_users)

    def _measure_some(self, items: Iterator[Any], copy: File | None, separator: bytes) -> list[ProviderCall]:
        page: list[ProviderCall] = []
        until = monotonic() + _SECONDS_AT_A_TIME
        for item in items:
            number = self.requests + len(page) + 1
            if number > MOST_REQUESTS:
                raise InvalidRequest(f"A batch may have {MOST_REQUESTS:,} requests. Split it.", field="requests")
            try:
                call = self._measured(item, may_bound=copy is not None)
            except TillbookError as refusal:
                raise _in_request(refusal, number) from None
            if copy is not None:
                copy.write(separator * (number > 1) + msgspec.json.encode(item))
            call.body = {}
            page.append(call)
            if monotonic() > until:
                break
        return page

    def _measured(self, item: object, *, may_bound: bool) -> ProviderCall:
        if not isinstance(item, dict):
            raise InvalidRequest("It must be a JSON object.")
        path, body = self.api.request_in(item, self.path)
        endpoint, found = find_endpoint("POST", path) or (None, None)
        if not (endpoint and found) or endpoint.is_free or endpoint.dialect != self.api.dialect:
            raise InvalidRequest(f"{path:.100} cannot be metered in a batch.")
        self._endpoint = self._endpoint or path
        if path.rpartition(":")[2] != self._endpoint.rpartition(":")[2]:
            raise InvalidRequest("All the requests of a batch must be for one endpoint.")
        call = ProviderCall(self.provider, endpoint, found, body, self.betas)
        if call.is_stream or call.survey.is_background:
            raise InvalidRequest("A request in a batch cannot be streamed, or run in the background.")
        limit = self._limit_for(call)
        if may_bound:
            call.own_limit = limit
            call.bound(limit)
        else:  # A limit counts only if the request has it in the form that the provider obeys.
            as_sent = msgspec.json.encode(body)
            call.bound(call.own_limit)
            if call.own_limit and msgspec.json.encode(body) != as_sent:
                call.own_limit = None
        return call

    def _limit_for(self, call: ProviderCall) -> int | None:
        """Return the output limit to send. With none, the batch holds for the model's longest answer."""
        names = [name for name in call.models if not name.endswith(UNNAMED_MODEL)]
        cards = [self.prices.models.named(name).card for name in names]
        if any(not is_free(rates := card.standard[-1].rates) and "input_tokens" not in rates for card in cards):
            # Only its request says what such a call costs, and no request is kept.
            raise InvalidRequest("A model that is not priced by tokens cannot be metered in a batch.", field="model")
        if call.own_limit is not None:
            return call.own_limit
        highest = [card.max_output_tokens for card in cards if card.max_output_tokens]
        if chosen := self.prices.settings.chosen_output_limit:
            return max(call.least_limit, min([chosen, *highest]))
        if call.needs_limit or any(card.needs_limit for card in cards):
            return max(call.least_limit, min(highest, default=USUAL_OUTPUT_TOKENS))
        return None

    def _add(self, call: ProviderCall) -> None:
        demand = validated(Demand, **call.demand())
        prompt, output = demand.input_tokens or 0, demand.max_output_tokens
        ignored_bits = max(0, prompt.bit_length() - 1 - _SIZES_IN_A_DOUBLING)
        shape = replace(demand, input_tokens=prompt >> ignored_bits << ignored_bits, max_output_tokens=output and 1)
        shape = replace(shape, context_window=demand.context_window and 1)  # A list of prompts has its own window.
        models = () if call.model_names == [UNNAMED_MODEL] else tuple(call.models)
        group = self._groups.setdefault((models, shape), _Group())
        if len(self._groups) > MOST_GROUPS:
            raise InvalidRequest("The requests so far differ in too many ways to be priced together. Split the batch.")
        group.count += 1
        group.longest_prompt = max(group.longest_prompt, prompt)
        group.widest_window = max(group.widest_window, demand.context_window or 0)
        group.output += output or 0
        self._likely_prompts += call.survey.typical_tokens
        if self.requests == 1:
            self._user = call.end_user
        self._has_many_users |= call.end_user != self._user


def for_model(input: Input, empty: ProviderCall) -> Input:
    """Give a file's requests the model that their submission names. `empty` is a call to that model with no fields."""
    models, demand = tuple(empty.models), validated(Demand, **empty.demand())
    if any(group.models not in ((), models) for group in input.groups):
        raise InvalidRequest("The file has a request for another model than the batch's.", field="model")
    groups = [replace(group, models=models) for group in input.groups]
    unnamed = sum(group.count for group in input.groups if not group.models)
    if unnamed and (demand.besides or demand.worst_case):  # Some models use more than any request shows.
        groups.append(RequestGroup(models, replace(demand, max_output_tokens=0), unnamed))
    return replace(input, groups=tuple(groups))


def _in_request(refusal: TillbookError, number: int) -> TillbookError:
    return type(refusal)(f"Request {number:,} of the batch: {refusal}", **vars(refusal))
