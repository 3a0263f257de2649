"""Where a customer goes who comes back from a checkout. A page that thanks them is for those who have paid."""

from urllib.parse import urlencode, urlsplit

from starlette.requests import Request
from starlette.responses import Response

from tillbook.payments.records.payments import TopUp
from tillbook.server.portal import ROOT
from tillbook.web.kit.rendering import Renderer, go_to

PORTALS_RETURN = f"{ROOT}/back"


def has_approved(request: Request) -> bool:
    """PayPal names the payer when they approve, and not when they cancel."""
    return "PayerID" in request.query_params


def back_to_the_rail(request: Request, top_up: TopUp) -> Response | None:
    """One who has canceled is not sent back, or they could never leave."""
    return go_to(top_up.url) if top_up.is_sent_back and top_up.url and has_approved(request) else None


def onward(top_up: TopUp, return_url: str, render: Renderer) -> Response:
    address = urlsplit(return_url)
    outcome = urlencode({"top_up": top_up.id, "state": top_up.state})
    with_outcome = address._replace(query=f"{address.query}&{outcome}".removeprefix("&")).geturl()
    if address.path.endswith(PORTALS_RETURN):
        return go_to(with_outcome)
    if top_up.state == "failed" or top_up.is_sent_back:
        return render("not_paid.html", visit=None, top_up=top_up, back=with_outcome)
    return go_to(return_url if top_up.state in ("paid", "saved") else with_outcome)
