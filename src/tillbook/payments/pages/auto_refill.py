"""The terms of auto-refill. They are agreed in the currency that the customer pays in, and stay in it."""

from contextlib import suppress

from starlette.responses import Response

from tillbook.core.accounts.records import AutoRefill
from tillbook.errors import InvalidRequest, TillbookError
from tillbook.money.currencies import PAR, nearest_local
from tillbook.payments.operations.refills import EndAutoRefill, SetAutoRefill, agree
from tillbook.payments.records.payments import Offer, Priced
from tillbook.payments.rules import refill_terms
from tillbook.payments.rules.offers import price_at
from tillbook.server.portal import ROOT
from tillbook.web.customer import Customer, Money, Told, customer_of
from tillbook.web.kit import Field, Form, Pages, Visit, go_to, link
from tillbook.web.kit.formats import local

_BILLING = link(ROOT, "billing")
_LABELS = {"threshold": "When my credit falls below", "amount": "Buy", "monthly_cap": "But in one month charge at most"}

pages = Pages()


async def in_words(customer: Customer) -> str:
    """Describe the terms in their own currency, and say what the next refill would charge."""
    if (refill := customer.account.auto_refill) is None:
        return ""
    words = "Below {}, buy {}, up to {} a month.".format(*refill_terms.terms_in_words(refill))
    with suppress(TillbookError):
        currency = refill.currency or customer.money.for_paying.currency
        rate = next((known.rate for known in await customer.visit.queries.rates() if known.currency == currency), PAR)
        amount = None if refill.currency else refill.amount
        price = price_at(await _offer(customer.visit), currency, rate, amount, refill.local_amount)
        words += " " + (refill_terms.why_none_fits(refill, price) or _charge(price))
    return words


async def _form(visit: Visit) -> Form:
    customer = await customer_of(visit)
    refill, money = customer.account.auto_refill, customer.money.for_paying
    if customer.account.card is None:
        raise Told("Save a card first.")
    values = _standing_terms(refill, money) if refill else {}
    hints = {"amount": "You will see any fee before you agree.", "monthly_cap": "This includes fees."}
    if customer.money != money:
        hints["threshold"] = f"A dollar buys {customer.money(1_000_000)}."
    if refill and (most := refill_terms.local_operators_cap(refill, *money)):
        hints["monthly_cap"] += f" At most {local(most, money.currency)}."
    seen = []
    with suppress(InvalidRequest):
        amount = money.read_minor_units(visit.form.get("amount", "")) if visit.form or not refill else values["amount"]
        price = price_at(await _offer(visit), money.currency, money.rate, None, amount)
        hints["amount"], seen = _charge(price), [Field("seen", "", "hidden", value=_as_seen(price))]
    typed = {name: money.typed_minor_units(value) for name, value in values.items()}
    fields = [
        Field(name, f"{label} ({money.name})", "money", hints.get(name, ""), typed.get(name, ""))
        for name, label in _LABELS.items()
    ]
    card = customer.account.card.description
    about = f"You allow us to charge your {card[:1].upper()}{card[1:]}, with any fee, until you turn this off."
    return Form("Auto-refill", about, fields + seen, "Turn on auto-refill", _BILLING)


@pages.action("/auto-refill", _form)
async def _set(visit: Visit) -> Response:
    """Turn on auto-refill. If there is a fee that the customer has not seen, show the form again with the total."""
    customer, offer = await customer_of(visit), await _offer(visit)
    money = customer.money.for_paying
    terms = {
        f"local_{name}": money.read_minor_units(visit.form.get(name, ""), may_be_zero=name == "threshold")
        for name in _LABELS
    }
    price = price_at(offer, money.currency, money.rate, None, terms["local_amount"])
    if price.local_fee and visit.form.get("seen") != _as_seen(price):
        command = SetAutoRefill(account=visit.account, by_customer=True, **terms)  # type: ignore[arg-type]
        agree(customer.account.auto_refill, command, offer, *money)
        form = await _form(visit)
        form = form._replace(title="Confirm auto-refill", about=f"{_charge(price)} {form.about}")
        return visit.page("form.html", form=form._replace(button="Agree and turn on"), error=None)
    await visit.run(SetAutoRefill, account=visit.account, by_customer=True, currency=money.currency, **terms)
    return go_to(link(_BILLING, done="saved"))


@pages.action("/auto-refill/end")
async def _end(visit: Visit) -> Response:
    await visit.run(EndAutoRefill, account=visit.account)
    return go_to(link(_BILLING, done="saved"))


def _standing_terms(refill: AutoRefill, money: Money) -> dict[str, int]:
    """Return the present terms in the customer's currency, converted if they were agreed in another."""
    if refill.currency == money.currency:
        return {name: getattr(refill, f"local_{name}") for name in _LABELS}
    terms = {name: nearest_local(getattr(refill, name), *money) for name in _LABELS}
    most = refill_terms.local_operators_cap(refill, *money) or terms["monthly_cap"]
    return terms | {name: min(terms[name], most) for name in ("amount", "monthly_cap")}


def _charge(price: Priced) -> str:
    amount, fee, total = (local(n, price.currency) for n in (price.local_amount, price.local_fee, price.local_total))
    return f"Each refill charges {total}" + (f": {amount} of credit and a fee of {fee}." if price.local_fee else ".")


def _as_seen(price: Priced) -> str:
    return f"{price.local_total} {price.currency}"


async def _offer(visit: Visit) -> Offer:
    return await visit.ledger.rails.for_cards(None).offer()
