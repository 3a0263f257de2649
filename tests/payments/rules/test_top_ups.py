import pytest
from msgspec.structs import replace

from tests.in_memory.paying import CARDS, card_saved, open_top_up, paid, pay, refunded, tell
from tests.in_memory.till import HOUR, MINUTE, conflict, has
from tests.support import NOON
from tests.wording import naming
from tillbook import usd
from tillbook.core.accounts.records import Card
from tillbook.core.journal.records import HouseEntry
from tillbook.core.outbox.records import Message
from tillbook.payments.operations.facts import Observe
from tillbook.payments.operations.refills import ForgetCard
from tillbook.payments.operations.top_ups import OpenTopUp, SaveCard
from tillbook.payments.records import facts
from tillbook.payments.records.payments import Payment, TopUp
from tillbook.reviews.records import Review

BACK = "https://shop.example/back"


def transfers(till):
    return [(entry.source, entry.target, entry.amount, entry.about) for entry in till.all(HouseEntry)]


def test_a_top_up_is_stored_with_its_price_and_the_errand_that_sees_it_through(till):
    till.set_rate("EUR", 0.5)
    top_up = till.do(OpenTopUp, local_amount=500, currency="eur", method="sepa", return_url=BACK, offer=CARDS)
    assert top_up.id.startswith("top_")
    has(top_up, amount=usd(10), fee=usd(1), currency="EUR", local_amount=500, local_fee=50, local_total=550)
    has(top_up, kind="checkout", state="new", method="sepa", return_url=BACK, live=True, expires_at=NOON + HOUR)
    errand = till.one(Message)
    has(errand, id=f"msg_{top_up.id}", destination="rail-stripe", created_at=NOON, due_at=NOON + MINUTE)
    assert errand.body == {"about": top_up.id, "grant": None}


def test_the_first_checkout_to_be_stored_is_the_one_handed_out(till):
    id = open_top_up(till).id
    first = tell(till, facts.Opened(top_up=id, url="https://one", reference="cs_1"))
    has(first, state="open", url="https://one", reference="cs_1")
    assert tell(till, facts.Opened(top_up=id, url="https://two", reference="cs_2")) == first == till.one(TopUp)


def test_late_word_of_a_checkout_takes_no_top_up_back_and_keeps_its_reference(till):
    id = open_top_up(till).id
    has(tell(till, facts.Pending(top_up=id, reference="first")), state="pending", reference="first")
    has(tell(till, facts.Opened(top_up=id, url="https://one", reference="cs")), state="pending", reference="first")
    has(tell(till, facts.Pending(top_up=id, reference="third")), state="pending", reference="first")


def test_an_authorization_pays_for_one_open_top_up(till):
    one, other = open_top_up(till), open_top_up(till)
    signed = facts.Authorized(top_up=one.id, payment_id="0x1", reference="nonce")
    not_open = conflict(naming("is new"))
    assert till.refusal(Observe, rail="stripe", fact=signed) == not_open
    for top_up in (one, other):
        tell(till, facts.Opened(top_up=top_up.id, url="https://pay"))
    has(tell(till, signed), state="pending", reference="nonce", replayed=False)
    has(tell(till, signed), state="pending", replayed=True)
    taken = conflict(naming("another top-up"))
    assert till.refusal(Observe, rail="stripe", fact=replace(signed, top_up=other.id)) == taken
    assert till.database.read("select scope, operation, key from receipts") == [("", "authorization", "0x1")]


def test_only_a_payment_that_was_on_its_way_is_announced_as_failed(till):
    abandoned, *bounced = (open_top_up(till) for _ in range(3))
    has(tell(till, facts.Failed(top_up=abandoned.id, reason="Expired.")), state="failed", failure="Expired.")
    for top_up in bounced:
        tell(till, facts.Pending(top_up=top_up.id))
        tell(till, facts.Failed(top_up=top_up.id, reason="No funds."))
    message = naming("$10.00", "'acme'", "No funds")
    told = [{"account": "acme", "message": message, "top_up": top_up.id, "amount": usd(10)} for top_up in bounced]
    assert till.events("payment.failed") == told


def test_a_finished_top_up_stays_so(till):
    top_up = pay(till)
    assert tell(till, facts.Pending(top_up=top_up.id)) == top_up
    assert tell(till, facts.Failed(top_up=top_up.id, reason="Expired.")) == top_up


def test_a_payment_credits_its_principal_once_even_after_a_failure(till):
    top_up = open_top_up(till)
    tell(till, facts.Failed(top_up=top_up.id, reason="Expired."))
    for _ in range(2):
        has(tell(till, paid(top_up)), state="paid", payment_id="pi_1", failure=None)
    assert till.journal() == [("grant", usd(10))]
    has(till.entry, house="cash:stripe", reason="top-up by stripe", actor="tillbook", payment_id="pi_1")
    has(till.one(Payment), top_up=top_up.id, is_provisional=False, entry_id=till.entry.id, created_at=NOON)
    assert transfers(till) == [("cash:stripe", "fees", usd(1), "pi_1")]
    assert till.all(Review) == []
    second = pay(till, payment_id="pi_2")
    told = {"account": "acme", "message": naming("'acme'", "bought", "$10.00"), "amount": usd(10)}
    assert till.events("payment.received") == [
        told | {"top_up": top_up.id, "payment": "pi_1"},
        told | {"top_up": second.id, "payment": "pi_2"},
    ]


@pytest.mark.parametrize(
    ("is_live", "other", "came", "asked"),
    [
        (True, {"local_amount": 1099}, "10.99 USD", "11.00 USD"),
        (True, {"currency": "EUR"}, "11.00 EUR", "11.00 USD"),
        (True, {"live": False}, "11.00 USD in test mode", "11.00 USD"),
        (False, {"live": True}, "11.00 USD", "11.00 USD in test mode"),
    ],
)
def test_a_payment_on_other_terms_waits_for_a_person(till, is_live, other, came, asked):
    top_up = open_top_up(till, offer=replace(CARDS, live=is_live))
    fact = paid(top_up, **other)
    assert tell(till, fact).state == "review"
    review = till.one(Review, kind="unmatched_payment", about="pi_1")
    advice = "Refund it there, or credit it with `tillbook payment record --rail stripe`."
    assert review.message == (
        f"Payment pi_1 of {came} came by stripe and was not credited: top-up {top_up.id} is for {asked}. "
        + ("No real money moved, so dismiss this item." if "test mode" in came else advice)
    )
    terms = {"local_amount": fact.local_amount, "currency": fact.currency, "live": fact.live}
    assert review.proposal == {"rail": "stripe", **terms}
    assert tell(till, paid(top_up, "stand-in", is_provisional=True)).state == "review"
    assert till.journal() == []


def test_a_second_payment_for_a_top_up_waits_for_a_person(till):
    top_up = pay(till)
    assert tell(till, paid(top_up, "stand-in", is_provisional=True)) == top_up
    assert tell(till, paid(top_up, "pi_2")) == tell(till, paid(top_up, "pi_3", local_amount=1)) == top_up
    assert {review.about for review in till.all(Review)} == {"pi_2", "pi_3"}
    why = f"came by stripe and was not credited: top-up {top_up.id} was paid already, by pi_1."
    assert why in till.one(Review, about="pi_2").message


def test_a_provisional_payment_takes_the_rails_id_once_that_is_known(till):
    top_up = open_top_up(till)
    tell(till, paid(top_up, "stand-in", is_provisional=True))
    has(till.one(Payment), id="stand-in", is_provisional=True)
    assert tell(till, paid(top_up)) == till.one(TopUp, payment_id="pi_1")
    has(till.one(Payment), id="pi_1", is_provisional=False)
    assert till.buy(usd(10)).replayed


def test_a_provisional_payment_that_was_also_recorded_by_hand_is_flagged(till):
    top_up = open_top_up(till)
    tell(till, paid(top_up, "stand-in", is_provisional=True))
    till.buy(usd(10))
    assert tell(till, paid(top_up)).payment_id == "stand-in"
    message = naming("pi_1", "by hand")
    has(till.one(Review), kind="unmatched_payment", about="pi_1", message=message)


def test_a_payment_that_was_recorded_first_learns_its_rail_and_its_fee(till):
    top_up = open_top_up(till)
    till.buy(usd(10))
    tell(till, refunded(550))
    assert tell(till, paid(top_up)).state == "paid"
    has(till.one(Payment), rail="stripe", top_up=top_up.id, fee=usd(1), clawed_back=usd(5))
    assert transfers(till) == [
        ("cash:stripe", "cash:manual", usd("4.50"), "pi_1"),
        ("cash:stripe", "fees", usd(1), "pi_1"),
        ("fees", "cash:stripe", usd("0.50"), "pi_1"),
    ]
    has(till.entry, kind="restoration", amount=usd("0.50"), reason="payment refunded")


@pytest.mark.parametrize("first", ["amount", "account", "top-up"])
def test_a_payment_that_was_credited_otherwise_credits_nothing_more(till, first):
    top_up = open_top_up(till)
    if first == "top-up":
        pay(till)
    else:
        till.buy(usd(9) if first == "amount" else usd(10), account="ann" if first == "account" else "acme")
    assert tell(till, paid(top_up)).state == "review"
    message = naming("pi_1", top_up.id, "another account")
    has(till.one(Review), kind="unmatched_payment", about="pi_1", message=message)


def test_the_card_that_was_asked_for_last_stays(till):
    pages = []
    for _ in range(3):
        till.wait(MINUTE)
        pages.append(till.do(SaveCard, offer=CARDS, return_url=BACK))
    has(pages[0], kind="card", amount=0, local_amount=0, currency="USD", rate=10**10, return_url=BACK)
    tell(till, facts.Failed(top_up=pages[1].id, reason="Expired."))
    has(tell(till, card_saved(pages[1], "pm_1")), state="saved", failure=None)
    tell(till, card_saved(pages[0], "pm_0"))
    terms = {"rail": "stripe", "customer": "cus_1", "description": "Visa 4242"}
    assert till.account.card == Card(method="pm_1", fingerprint="pm_1", top_up=pages[1].id, **terms)
    tell(till, card_saved(pages[2], "pm_2"))
    assert till.account.card.method == "pm_2"
    assert till.do(SaveCard, offer=CARDS).card == till.account.card
    assert open_top_up(till).card is None


def test_a_card_is_saved_once_and_only_by_its_own_page_in_its_own_mode(till):
    page, checkout = till.do(SaveCard, offer=CARDS), open_top_up(till)
    assert tell(till, card_saved(checkout)) == checkout
    assert tell(till, card_saved(page, live=False)) == page
    assert till.account.card is None
    tell(till, card_saved(page))
    till.do(ForgetCard)
    tell(till, card_saved(page))
    assert till.account.card is None


def test_a_payer_is_sent_back_once_for_each_decline_until_the_last(till):
    id = open_top_up(till).id
    tell(till, facts.Opened(top_up=id, url="https://one"))
    first = tell(till, facts.SentBack(top_up=id, url="https://two", reason="declined", declines=1))
    has(first, state="open", url="https://two", failure="declined", declines=1)
    assert tell(till, facts.SentBack(top_up=id, url="https://three", reason="late", declines=1)) == first
    last = tell(till, facts.SentBack(top_up=id, url=None, reason="declined", declines=5))
    has(last, state="failed", url="https://two")
    assert tell(till, facts.SentBack(top_up=id, url=None, reason="late", declines=6)) == last
