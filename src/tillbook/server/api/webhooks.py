"""The routes that rails and paying customers call. They need no token: a signature or a top-up's id stands for it."""

from starlette.requests import Request
from starlette.responses import Response

from tillbook.backends.arguments import identifier
from tillbook.backends.embedded import Embedded
from tillbook.errors import InvalidRequest, NotFound, Outage, Refusal, Unavailable
from tillbook.payments.jobs.fact_router import FactRouter
from tillbook.payments.operations.top_ups import CheckTopUp
from tillbook.payments.pages.returns import back_to_the_rail, has_approved, onward
from tillbook.payments.rails.registry import CLASSES
from tillbook.payments.records.facts import Fact
from tillbook.payments.records.payments import TopUp
from tillbook.web.bodies.intake import Intake
from tillbook.web.kit.rendering import Renderer, secured
from tillbook.web.wire import Endpoint, json_response, log, path_text

# Anyone can send a webhook, and some rails must decode it to find its signature.
MAX_WEBHOOK, MOST_VALUES = 2**20, 20_000

_STRANGERS = ""
_PRIVATE = {"cache-control": "no-store"}


class Webhooks:
    def __init__(self, ledger: Embedded, intake: Intake, render: Renderer) -> None:
        self._ledger = ledger
        self._intake = intake
        self._render = render

    def endpoints(self) -> list[Endpoint]:
        visits = [Endpoint(method, "/pay/{id}", self._visit) for method in ("GET", "POST")]
        return [Endpoint("POST", "/webhooks/{rail}", self._receive), *visits]

    async def _receive(self, request: Request) -> Response:
        """Answer 200 only once all of a webhook's facts are stored. Any failure makes the rail send it again."""
        ledger, name = self._ledger, request.path_params["rail"]
        if name not in CLASSES:
            raise NotFound(f"The rails are {', '.join(CLASSES)}.")
        body = (await self._intake.read(request, _STRANGERS, MAX_WEBHOOK, MOST_VALUES)).whole()
        asked_at = ledger.now()
        try:
            if name == "routable" and ledger.rails.routable:
                for seen in await ledger.rails.routable.read_webhook(request.headers, body):
                    await ledger.services[FactRouter].see_payout(seen, asked_at)
            elif name in ledger.rails.incoming:
                for fact in await ledger.rails.incoming[name].read_webhook(request.headers, body):
                    await ledger.services[FactRouter].observe(name, fact)
            else:
                raise Unavailable(f"[rails.{name}] is not in the configuration.")
        except (Outage, Refusal, Unavailable) as error:
            raise _try_again(f"A webhook of {name}", error) from None
        return Response()

    async def _visit(self, request: Request) -> Response:
        ledger = self._ledger

        async def observe(fact: Fact) -> TopUp:
            return await ledger.services[FactRouter].observe(top_up.rail, fact) or top_up

        try:
            top_up = await ledger.queries.top_up(identifier(path_text(request, "id"), "id"))
            if page := await ledger.rails.named(top_up.rail).visit(top_up, request.headers, observe):
                return json_response(page.body, page.status, page.headers | _PRIVATE)
        except (Outage, Refusal, Unavailable) as error:
            raise _try_again("A payment", error) from None
        try:
            top_up = await ledger.run(CheckTopUp(id=top_up.id, approved=has_approved(request)))
        except (Unavailable, InvalidRequest) as error:
            # The customer goes on all the same, and the top-up's errand asks again.
            log.warning("Top-up %s could not be checked: %s", top_up.id, error)
            top_up = await ledger.queries.top_up(top_up.id)
        if top_up.return_url:
            return secured(back_to_the_rail(request, top_up) or onward(top_up, top_up.return_url, self._render))
        return json_response({"id": top_up.id, "state": top_up.state}, headers=_PRIVATE)


def _try_again(what: str, cause: Exception) -> Unavailable:
    """Log the cause, and return a refusal without it, because the caller may be a stranger."""
    log.warning("%s was turned away: %s", what, cause)
    return Unavailable(f"{what} cannot be taken now; the server's log has the cause.")
