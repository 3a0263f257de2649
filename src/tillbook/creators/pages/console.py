"""The console's pages for payouts."""

from starlette.responses import Response

from tillbook.creators.operations.payouts import CancelPayout, PayOut
from tillbook.server.console import ACCOUNTS
from tillbook.web.kit import Field, Form, Pages, Visit, go_to, link
from tillbook.web.kit.formats import exact
from tillbook.web.kit.forms import optional_amount
from tillbook.web.queries import ROWS

pages = Pages()


@pages.page("/payouts")
async def _payouts(visit: Visit) -> Response:
    payouts = await visit.queries.latest_payouts(None, visit.query("before"))
    listings = await visit.queries.listings(visit.query("after"), ROWS)
    return visit.page("payouts.html", payouts=payouts, listings=listings)


async def _payout_form(visit: Visit) -> Form:
    methods = {"routable": "Bank transfer by Routable"} if visit.ledger.rails.routable else {}
    methods |= {"manual": "A transfer that you have made", "credit": "Into their credit"}
    fields = [
        optional_amount("all that is available"),
        Field("method", "Method", "choice", choices=methods),
        Field("reference", "Reference", hint="Of a transfer that you have made.", is_optional=True),
    ]
    about = f"{visit.id()} has {exact((await visit.queries.earnings(visit.id(), visit.now)).available)} available."
    return Form("Pay out earnings", about, fields, "Pay out", link(ACCOUNTS, visit.id(), "payments"))


@pages.action("/accounts/{id}/pay-out", _payout_form)
async def _pay_out(visit: Visit) -> Response:
    await visit.run(PayOut, account=visit.id(), amount=visit.dollars("amount"), **visit.typed("method", "reference"))
    return go_to(link(ACCOUNTS, visit.id(), "payments"))


@pages.action("/payouts/{id}/cancel")
async def _cancel_payout(visit: Visit) -> Response:
    payout = await visit.run(CancelPayout, id=visit.id(), reason="It was not wanted.")
    return go_to(link(ACCOUNTS, payout.account, "payments"))
