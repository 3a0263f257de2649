"""Readings of a rail that collects subscriptions. Amounts are in dollars."""

from datetime import timedelta

from tillbook import usd
from tillbook.plans.records.billing import Billed, Collection, PaidInvoice, RailSubscription, Reading, Told, terms_key
from tillbook.plans.rules.calendar import add_months

STRIPE = Collection(rail="stripe", live=False)
CHECKOUT = {"collector": STRIPE, "return_url": "https://shop.example/back"}


def at_rail(terms, period_end, id="sub_1", **more):
    fields = {"customer": "cus_1", "state": "running", "next_terms": terms, "told": Told(terms=terms_key(terms))}
    return RailSubscription(id=id, terms=terms, period_end=period_end, **fields | more)


def invoice(id, total, subscription="sub_1", **more):
    payments = {id.replace("in", "pi"): usd(total)} if total > 0 else {}
    return PaidInvoice(id=id, subscription=subscription, total=usd(total), **{"payments": payments} | more)


def period(terms, start):
    return Billed(terms, start, add_months(start, terms.months if terms else 1))


def reading(*subscriptions, **more):
    return Reading(**{"rail": "stripe", "live": False} | more, subscriptions=subscriptions)


def at_random(random, now, stored):
    one_of = lambda *choices: random.choice(choices)  # noqa: E731
    terms, id = (stored.quote or stored).terms, one_of("sub_1", "sub_1", "sub_2")
    billed = period(terms, one_of(now, min(now, stored.period_start), now - timedelta(days=40)))
    lines = one_of({"period": billed}, {"changed_to": Billed(terms, now, max(stored.period_end, billed.end))})
    paid = invoice(f"in_r{random.randrange(20)}", one_of(0, 5, 20), id, is_renewal=one_of(True, False), **lines)
    stands = {"state": one_of("running", "running", "trialing", "ended"), "is_canceled": one_of(False, False, True)}
    return reading(at_rail(terms, billed.end, id, **stands), paid=(paid,) if terms.price else ())
