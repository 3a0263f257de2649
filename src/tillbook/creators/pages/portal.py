"""The portal's pages for a creator's earnings and payouts. Earnings are in dollars."""

from starlette.responses import Response

from tillbook.creators.operations.payouts import OnboardCreator, PayOut
from tillbook.errors import NotFound
from tillbook.money.currencies import PAR, USD
from tillbook.server.portal import ROOT
from tillbook.web.customer import Money, Told, customer_of
from tillbook.web.kit import Field, Form, Pages, Visit, go_to, link
from tillbook.web.kit.formats import money
from tillbook.web.kit.forms import optional_amount

_EARNINGS = link(ROOT, "earnings")

pages = Pages()


@pages.page("/earnings")
async def _earnings(visit: Visit) -> Response:
    customer = await customer_of(visit)
    return customer.page(
        "earnings.html",
        earnings=await visit.queries.earnings(customer.account.id, visit.now),
        payouts=await visit.queries.latest_payouts(customer.account.id, visit.query("before")),
        has_bank_rail=visit.ledger.rails.routable is not None,
    )


async def _methods(visit: Visit) -> dict[str, str]:
    routable, account = visit.ledger.rails.routable, (await customer_of(visit)).account
    bank = {"routable": f"My bank account, from {money(routable.min_amount)}"} if routable and account.payee else {}
    return bank | {"credit": "My credit here"}


async def _payout_form(visit: Visit) -> Form:
    available = (await visit.queries.earnings(visit.account, visit.now)).available
    fields = [
        optional_amount("all of it"),
        Field("method", "To", "choice", choices=await _methods(visit)),
    ]
    return Form("Take a payout", f"You have {money(available)} available.", fields, "Take payout", _EARNINGS)


@pages.action("/pay-out", _payout_form)
async def _pay_out(visit: Visit) -> Response:
    if (method := visit.form.get("method")) not in await _methods(visit):
        raise Told("Choose where the payout goes.")
    amount = Money(USD, PAR).read(typed) if (typed := visit.form.get("amount")) else None
    payout = await visit.run(PayOut, account=visit.account, amount=amount, method=method)
    return go_to(link(_EARNINGS, done=payout.state != "canceled" and ("moved" if method == "credit" else "paid")))


async def _onboarding_form(visit: Visit) -> Form:
    await _check_is_creator(visit)
    fields = [
        Field("name", "Legal name"),
        Field("email", "Email", "email"),
        Field("kind", "You are", "choice", choices={"person": "A person", "business": "A business"}),
        Field("country", "Country", hint="Two letters.", value="US"),
    ]
    return Form(
        "Bank account", "Routable, which pays you, asks for the rest on its own page.", fields, "Continue", _EARNINGS
    )


@pages.action("/bank-account", _onboarding_form)
async def _onboard(visit: Visit) -> Response:
    await _check_is_creator(visit)
    terms = visit.typed("name", "email", "country")
    onboarding = await visit.ledger.call(
        OnboardCreator,
        account=visit.account,
        is_business=visit.form.get("kind") == "business",
        return_url=f"{visit.sign_in.base_url}{_EARNINGS}",
        **terms,
    )
    text = "Give Routable your bank account and tax form. You come back here afterwards."
    if len(onboarding.links) == 1:
        return visit.page(
            "message.html", title="Bank account", text=text, onward=("Continue to Routable", onboarding.url)
        )
    steps = [
        (f"Give your {to.asks_for}" if to.asks_for else f"Step {n} at Routable", to.url)
        for n, to in enumerate(onboarding.links, 1)
    ]
    text = "Routable asks for your bank account and your tax form separately. Each opens in a new tab."
    return visit.page("message.html", title="Bank account", text=text, steps=steps)


async def _check_is_creator(visit: Visit) -> None:
    if not (visit.ledger.rails.routable and (await customer_of(visit)).is_creator):
        raise NotFound("There is nothing to be paid for, or no way to pay.")
