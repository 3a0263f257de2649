"""A card rail's terms and facts. Its fee on $10.00 is $1.00."""

from msgspec.structs import replace

from tests.in_memory.till import HOUR, MINUTE
from tillbook import usd
from tillbook.payments.operations.facts import Observe
from tillbook.payments.operations.top_ups import OpenTopUp, SaveCard
from tillbook.payments.records import facts
from tillbook.payments.records.payments import Offer

CARDS = Offer(rail="stripe", decimals={"USD": 2, "EUR": 2}, fee_fixed=usd(1), open_for=HOUR, first_check_after=MINUTE)


def open_top_up(till, dollars=10, offer=CARDS, **terms):
    return till.do(OpenTopUp, amount=usd(dollars), offer=offer, **terms)


def tell(till, fact, rail="stripe"):
    return till.do(Observe, rail=rail, fact=fact)


def paid(top_up, payment_id="pi_1", /, **other):
    terms = {"local_amount": top_up.local_total, "currency": top_up.currency, "live": top_up.live}
    return replace(facts.Paid(top_up=top_up.id, payment_id=payment_id, **terms), **other)


def pay(till, dollars=10, payment_id="pi_1", **terms):
    return tell(till, paid(open_top_up(till, dollars, **terms), payment_id))


def refunded(cents, id="re_1", state="succeeded", **other):
    return facts.Refunded(id=id, local_amount=cents, state=state, **{"payment_id": "pi_1", "currency": "USD"} | other)


def disputed(state, payment_id="pi_1", id="dp_1", **other):
    return facts.Disputed(payment_id=payment_id, id=id, state=state, **other)


def card_saved(top_up, method="pm_1", live=True, fingerprint=None):
    card = {"customer": "cus_1", "method": method, "description": "Visa 4242", "fingerprint": fingerprint or method}
    return facts.CardSaved(top_up=top_up.id, live=live, **card)


def save_card(till, method="pm_1", fingerprint=None):
    till.wait(MINUTE)
    return tell(till, card_saved(till.do(SaveCard, offer=CARDS), method, fingerprint=fingerprint))
