"""Buying credit at a checkout, and saving a card."""

from contextlib import suppress

from starlette.responses import Response

from tillbook.errors import InvalidRequest, NotFound, Unavailable
from tillbook.money.currencies import USD
from tillbook.payments.operations.refills import ForgetCard
from tillbook.payments.operations.top_ups import CheckTopUp, OpenTopUp, SaveCard
from tillbook.payments.pages import auto_refill
from tillbook.payments.pages.returns import PORTALS_RETURN, back_to_the_rail, has_approved
from tillbook.payments.records.payments import TopUp
from tillbook.payments.restores.catching_up import Restores
from tillbook.server.portal import ROOT
from tillbook.web.customer import Told, customer_of
from tillbook.web.kit import Field, Form, Pages, Visit, go_to, link

_BILLING = link(ROOT, "billing")

pages = Pages()


@pages.page("/billing")
async def _billing(visit: Visit) -> Response:
    customer, rails = await customer_of(visit), visit.ledger.rails.incoming.values()
    top_ups = await visit.queries.latest_top_ups(customer.account.id, 10)
    return customer.page(
        "billing.html",
        payments=await visit.queries.latest_payments(customer.account.id, visit.number("before")),
        unfinished=[top_up for top_up in top_ups if top_up.kind == "checkout" and top_up.state in ("open", "pending")],
        plans=await visit.queries.plans(),
        can_top_up=bool(rails),
        refill_in_words=await auto_refill.in_words(customer),
        refill_needs_consent=await visit.ledger.services[Restores].store.is_doubted(customer.account.id),
        can_refill=any(rail.saves_cards for rail in rails) and customer.account.available is not None,
    )


def _ways(visit: Visit) -> dict[str, str]:
    return {
        f"{name} {method}".strip(): label
        for name, rail in visit.ledger.rails.incoming.items()
        for method, label in (rail.methods or {"": rail.label}).items()
    }


async def _top_up_form(visit: Visit) -> Form:
    money = (await customer_of(visit)).money
    if not (ways := _ways(visit)):
        raise NotFound("No rail is set up.")
    hint = "" if money == money.for_paying else f"A dollar buys {money(1_000_000)}."
    fields = [Field("amount", f"Amount in {money.for_paying.name}", "money", hint)]
    fields += [Field("way", "Pay with", "choice", choices=ways)] if len(ways) > 1 else []
    return Form("Add credit", "You will see the total, with any fee, before you pay.", fields, "Continue", _BILLING)


@pages.action("/top-up", _top_up_form)
async def _top_up(visit: Visit) -> Response:
    customer, ways, typed = await customer_of(visit), _ways(visit), visit.form.get("amount", "")
    if (way := visit.form.get("way") or next(iter(ways), "")) not in ways:
        raise Told("Choose a way to pay.")
    rail, _, method = way.partition(" ")
    money = customer.money.for_paying
    price: dict[str, object] = {"amount": money.read(typed, in_cents=True)}
    if money.currency != USD and money.currency in visit.ledger.rails.incoming[rail].decimals:
        price = {"local_amount": money.read_minor_units(typed), "currency": money.currency}
    terms = {"rail": rail, "method": method or None, "return_url": _return_url(visit)}
    top_up = await visit.run(OpenTopUp, account=customer.account.id, **price, **terms)
    return go_to(link(ROOT, "top-ups", top_up.id))


@pages.page("/top-ups/{id}")
async def _checkout(visit: Visit) -> Response:
    """Show a top-up with a link to its rail. The pages' security policy lets no form lead to another site."""
    top_up = await _own_top_up(visit, visit.id())
    return (await customer_of(visit)).page("checkout.html", top_up=top_up)


@pages.page("/back")
async def _back_from_checkout(visit: Visit) -> Response:
    """Ask the rail about the top-up that the customer has come back from, since its webhook may still be on its way."""
    latest = [top_up for top_up in await visit.queries.latest_top_ups(visit.account, 5) if top_up.url]
    if id := visit.query("id") or visit.query("top_up"):
        wanted = await _own_top_up(visit, id)
    elif latest:
        order = visit.request.query_params.get("token")  # PayPal's name for it.
        wanted = next((top_up for top_up in latest if order and top_up.reference == order), latest[0])
    else:
        return go_to(_BILLING)
    top_up = await _checked(visit, wanted)
    return back_to_the_rail(visit.request, top_up) or go_to(link(ROOT, "top-ups", top_up.id))


async def _own_top_up(visit: Visit, id: str) -> TopUp:
    top_up = await visit.queries.top_up(id)
    if top_up.account != visit.account:
        raise NotFound("It is another account's.")
    return top_up


async def _checked(visit: Visit, top_up: TopUp) -> TopUp:
    with suppress(Unavailable, InvalidRequest):
        return await visit.ledger.run(CheckTopUp(id=top_up.id, approved=has_approved(visit.request)))
    return await visit.queries.top_up(top_up.id)


@pages.action("/card")
async def _save_card(visit: Visit) -> Response:
    top_up = await visit.run(SaveCard, account=visit.account, return_url=_return_url(visit))
    return go_to(link(ROOT, "top-ups", top_up.id))


@pages.action("/card/forget")
async def _forget_card(visit: Visit) -> Response:
    await visit.run(ForgetCard, account=visit.account)
    return go_to(link(_BILLING, done="saved"))


def _return_url(visit: Visit) -> str:
    return f"{visit.sign_in.base_url}{PORTALS_RETURN}"
