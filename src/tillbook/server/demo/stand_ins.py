"""Stand-ins for the demo: an AI provider with no model, a checkout that takes no money, and a webhook's receiver."""

import secrets
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any, ClassVar
from urllib.parse import urlencode

import msgspec
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Route

from tillbook.core.accounts.records import AccountState
from tillbook.payments.rails.rail import Rail, RailSettings, Window
from tillbook.payments.records.facts import CardSaved, Fact, Opened, Paid, Refunded
from tillbook.payments.records.payments import Payment, PaymentRefund, TopUp
from tillbook.server.demo.stand_in_billing import StandInBilling

ANSWER = ("This answer comes from a stand-in provider, and not from a model. " * 30).split()

_CHECKOUT_PAGE = """<!doctype html><html lang="en"><meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark"><link rel="icon" href="data:,"><title>Stand-in checkout</title>
<body style="font: 16px/1.5 system-ui; margin: 15vh auto; padding: 0 1em; max-width: 24em"><main>
<h1>Stand-in checkout</h1><p>A real rail's page would be here. This one takes no money.</p>
<form method="post"><button style="font: inherit; padding: 0.5em 1em">Pretend to pay</button></form></main>"""


async def _chat(request: Request) -> Response:
    body = await request.json()
    words = [f"{word} " for word in ANSWER[: body["max_tokens"]]]
    head: dict[str, object] = {"id": f"stand-in-{secrets.token_hex(6)}", "created": 0, "model": body["model"]}
    prompt = len(str(body.get("messages")).split())
    usage = {"prompt_tokens": prompt, "completion_tokens": len(words), "total_tokens": prompt + len(words)}
    end: dict[str, object] = {"index": 0, "finish_reason": "stop" if len(words) == len(ANSWER) else "length"}
    if not body.get("stream"):
        choice = {**end, "message": {"role": "assistant", "content": "".join(words)}}
        return JSONResponse({**head, "object": "chat.completion", "choices": [choice], "usage": usage})

    async def events() -> AsyncIterator[bytes]:
        chunks: list[dict[str, object]] = [{"choices": [{"index": 0, "delta": {"content": word}}]} for word in words]
        chunks += [{"choices": [{**end, "delta": {}}]}, {"choices": [], "usage": usage}]
        for chunk in chunks:
            yield b"data: " + msgspec.json.encode({**head, "object": "chat.completion.chunk", **chunk}) + b"\n\n"
        yield b"data: [DONE]\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


class Checkout(Rail[RailSettings]):
    name, label = "demo", "Demo"
    decimals: ClassVar = {"USD": 2, "EUR": 2, "JPY": 0}
    can_refund = saves_cards = collects_subscriptions = True
    billing: StandInBilling

    def __init__(self, url: str, paid: set[str]) -> None:
        super().__init__(RailSettings(fee_bps=290, fee_fixed="0.30"), None, is_live=False)
        self._url, self.paid = url, paid
        self.billing = StandInBilling(self.name, self._page_of, paid)

    def _page_of(self, id: str, return_url: str | None) -> str:
        return f"{self._url}/checkout?{urlencode({'id': id, 'back': return_url})}"

    async def customer_for(self, account: AccountState, known: str | None) -> str:
        return account.id

    async def open(self, top_up: TopUp) -> Opened:
        return Opened(top_up=top_up.id, url=self._page_of(top_up.id, top_up.return_url))

    async def check(self, top_up: TopUp, now: datetime) -> list[Fact]:
        if top_up.id not in self.paid and top_up.kind != "refill":
            return []
        if top_up.kind == "card":
            card = "Visa ending in 4242"
            return [
                CardSaved(top_up=top_up.id, customer=top_up.account, method=top_up.id, description=card, live=False)
            ]
        terms: dict[str, Any] = {"local_amount": top_up.local_total, "currency": top_up.currency, "live": False}
        return [Paid(top_up=top_up.id, payment_id=f"demo-{top_up.id}", **terms)]

    async def history(self, window: Window) -> AsyncIterator[Fact]:
        async for top_up in window.top_ups_since(window.since):
            if top_up.id in self.paid:
                for fact in await self.check(top_up, window.until):
                    yield fact

    async def refund(self, payment: Payment, refund: PaymentRefund) -> Refunded:
        terms: dict[str, Any] = {"local_amount": refund.local_amount, "currency": payment.currency}
        return Refunded(payment_id=payment.id, id=refund.own_id, own_id=refund.own_id, state="succeeded", **terms)


def create_app(paid: set[str]) -> Starlette:
    async def checkout(request: Request) -> Response:
        if request.method == "GET":
            return HTMLResponse(_CHECKOUT_PAGE)
        paid.add(request.query_params["id"])
        return RedirectResponse(request.query_params["back"], 303)

    return Starlette(
        routes=[
            Route("/v1/chat/completions", _chat, methods=["POST"]),
            Route("/checkout", checkout, methods=["GET", "POST"]),
            Route("/events", Response(status_code=204), methods=["POST"]),
        ]
    )
