"""Holding, forwarding and billing a call whose request is JSON, and whose answer is JSON or a stream of events."""

from collections.abc import Awaitable, Mapping
from typing import Any

import aiohttp
import msgspec
from starlette.responses import Response

from tillbook.errors import InvalidRequest, TillbookError
from tillbook.metering.exchange import Exchange
from tillbook.providers.endpoints.call import ProviderCall
from tillbook.proxy import packing, refusals
from tillbook.proxy.passage import LONGEST_ERROR, Passage, charge_headers, provider_failure
from tillbook.proxy.streaming import RelayedStream
from tillbook.proxy.upstream import BROKEN, NOT_SENT, Sent, read_whole
from tillbook.proxy.vectors import Vectors
from tillbook.web.bodies.intake import LARGE_BODY, Body
from tillbook.web.wire import log, parse_object


def carry(passage: Passage) -> Awaitable[Response]:
    return JsonCall(passage).forward()


class _Exchange(Exchange[bytes]):
    _ends_in_own_task = False  # A request outlives its client, and only a forced shutdown cancels it.


class JsonCall:
    _body: Body

    def __init__(self, passage: Passage) -> None:
        self._passage = passage
        self._upstream = passage.offer.upstream
        self._settings = passage.ledger.config.proxy

    async def forward(self) -> Response:
        passage, upstream = self._passage, self._upstream
        if passage.endpoint.is_free:
            return await passage.response(*await passage.ask(self._outgoing(await self._measured())))
        exchange = await self._exchange()
        await exchange.open(self._settings.wait_seconds)
        if (request_id := passage.request.scope["request_id"]) != exchange.hold.request_id:
            exchange.trace({"x-request-id": request_id})
        answer = None
        try:
            answer = await passage.send(self._outgoing(exchange.call))
            if ids := upstream.ids_of(answer):
                exchange.trace(ids)
            is_served = 200 <= answer.status < 300
            if is_served and (relayed := await self._relayed(exchange, answer)):
                return relayed
            is_bulky = passage.endpoint.answers_with_vectors or exchange.call.survey.draws
            vectors = Vectors() if is_served and is_bulky else None
            body = await (vectors.read(answer) if vectors else read_whole(answer))
        except BaseException as error:
            if answer:
                answer.close()
            is_refused = isinstance(error, (InvalidRequest, *NOT_SENT)) or (answer is not None and answer.status >= 300)
            await (exchange.refused() if is_refused else exchange.unanswered())
            if isinstance(error, BROKEN):
                raise provider_failure(error) from None
            raise
        answer.release()
        try:
            await exchange.answered(body, has_failed=not is_served)
        except TillbookError as error:
            raise withheld(exchange, error) from None
        headers = charge_headers(exchange) if exchange.charge else {}
        if vectors and vectors.size > LONGEST_ERROR and upstream.scrubbed(body) == body:
            return vectors.response(answer.status, upstream.headers_of(answer) | headers)
        return await passage.response(answer, vectors.whole() if vectors else body, headers)

    async def _relayed(self, exchange: Exchange[bytes], answer: aiohttp.ClientResponse) -> Response | None:
        """Return the response to an answer that is passed on as it arrives, or `None` to have it read whole."""
        return self._relay(RelayedStream, exchange, answer) if _is_stream(answer, exchange.call) else None

    def _relay(
        self,
        kind: type[RelayedStream],
        exchange: Exchange[bytes],
        answer: aiohttp.ClientResponse,
        ours: Mapping[str, str] = {},
    ) -> Response:
        passage = self._passage
        headers = {**self._upstream.headers_of(answer), **charge_headers(exchange), **ours}
        stops = self._settings.when_client_leaves == "stop"
        alarm = None if passage.own_key else passage.offer.alarm
        return kind(exchange, self._upstream, answer, passage.dialect, headers, stops, alarm)

    async def _exchange(self) -> Exchange[bytes]:
        passage, terms = self._passage, self._passage.terms()
        form = passage.request.query_params.get("alt") if passage.request.scope["query_string"] else None
        if form not in (None, "sse", "json"):
            raise InvalidRequest("alt must be sse or json.", field="alt")
        call = await self._measured()
        if call.is_stream and passage.endpoint.dialect == "gemini" and form != "sse":
            raise InvalidRequest("Add ?alt=sse: only a stream of events can be metered.", field="alt")
        call.region = self._upstream.region
        if call.end_user:
            terms.setdefault("user", call.end_user)
        terms["slice_tokens"] = self._settings.slice_tokens if call.is_stream else None
        return await self._begin(call, terms)

    async def _begin(self, call: ProviderCall, terms: dict[str, Any]) -> Exchange[bytes]:
        return _Exchange(self._passage.ledger, call, terms, self._settings.heartbeat_seconds)

    async def _measured(self) -> ProviderCall:
        """Measure and check the request. A call on a customer's own provider key can use nothing of the operator's."""
        passage = self._passage
        gate, endpoint, betas = passage.offer.gate, passage.endpoint, passage.betas()
        self._body = body = await passage.intake.read(passage.request, passage.account, LARGE_BODY)
        if body.is_light:
            call = ProviderCall(passage.provider, endpoint, passage.found, parse_object(body.whole()), betas)
        else:
            if body.is_heavy and not (passage.own_key or endpoint.is_free):
                await gate.check_credit(passage.key, lambda: body.decode(packing.model_of, passage.path, keep=True))
            order = packing.Order(passage.provider, passage.path, betas, None if passage.own_key else gate.allowed)
            call = await body.decode(packing.measure, order)
        if not passage.own_key:
            await gate.check(call, passage.key)
        return call

    def _outgoing(self, call: ProviderCall) -> Sent:
        """Take the body out of the call, so that a large prompt is not kept for the minutes that an answer takes."""
        fields, call.body = call.body, {}
        if not self._body.is_light:
            return packing.Outgoing(fields, when_sent=self._body.release)
        self._body.release()
        try:
            return msgspec.json.encode(fields)
        except RecursionError:
            raise InvalidRequest("The body is nested too deeply.") from None


def withheld(exchange: Exchange[bytes], error: TillbookError) -> TillbookError:
    log.error("%s could not be billed: %s", exchange.hold.id, error)
    return refusals.NotBilled("Billing failed, so the answer is withheld.")


def _is_stream(answer: aiohttp.ClientResponse, call: ProviderCall) -> bool:
    return answer.content_type == "text/event-stream" or (call.is_stream and answer.content_type != "application/json")
