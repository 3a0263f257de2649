from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.in_memory.paying import CARDS, open_top_up, paid, pay, save_card, tell
from tests.in_memory.till import HOUR, MINUTE, command, has
from tests.wording import naming
from tillbook import usd
from tillbook.core.outbox.records import Message
from tillbook.payments.operations.facts import Observe
from tillbook.payments.operations.refills import SetAutoRefill, StartRefill
from tillbook.payments.operations.top_ups import OpenTopUp, SaveCard
from tillbook.payments.records import facts
from tillbook.payments.records.payments import TopUp

ANOTHER = {"amount": usd(10), "offer": CARDS}


def test_checkouts_and_card_pages_share_one_bound_within_a_batch_and_after_it(till):
    results = till.batch(*[command(OpenTopUp, **ANOTHER), command(SaveCard, offer=CARDS)] * 8)
    assert [isinstance(result, TopUp) for result in results] == [True] * 10 + [False] * 6
    till.wait(10 * MINUTE)
    message = naming("10", "20")
    assert till.refusal(OpenTopUp, **ANOTHER) == {"code": "too_many_top_ups", "message": message, "retry_after": 1200}
    tell(till, paid(results[0]))
    assert open_top_up(till).state == "new"


def test_an_abandoned_checkout_makes_way_and_still_credits_if_it_is_paid(till):
    on_its_way = tell(till, facts.Pending(top_up=open_top_up(till).id))
    till.wait(MINUTE)
    oldest, *_ = till.batch(*[command(OpenTopUp, **ANOTHER)] * 10)
    till.wait(30 * MINUTE)
    open_top_up(till)
    assert [top_up.id for top_up in till.all(TopUp, state="failed")] == [oldest.id]
    has(till.one(TopUp, id=on_its_way.id), state="pending")
    tell(till, paid(oldest))
    assert till.account.balance == usd(10)


def test_only_unpaid_checkouts_count_towards_the_hours_limit(till):
    for number in range(21):
        pay(till, payment_id=f"pi_{number}")
    for _ in range(20):
        tell(till, facts.Failed(top_up=open_top_up(till).id, reason="Refused."))
    has(till.refusal(OpenTopUp, **ANOTHER), code="too_many_top_ups", retry_after=3600)
    till.wait(HOUR)
    assert open_top_up(till).state == "new"


@pytest.mark.parametrize(("left", "wait", "seconds"), [(60, "1 minute.", 60), (60.5, "2 minutes.", 61)])
def test_the_wait_is_rounded_up_and_ends_when_the_oldest_checkout_expires(till, left, wait, seconds):
    open_top_up(till, offer=replace(CARDS, open_for=timedelta(seconds=left + 60)))
    till.wait(MINUTE)
    till.batch(*[command(OpenTopUp, **ANOTHER)] * 9)
    has(till.refusal(OpenTopUp, **ANOTHER), message=naming("10 checkouts open", wait), retry_after=seconds)
    till.wait(timedelta(seconds=left))
    open_top_up(till)
    assert till.all(TopUp, state="failed") == []


def test_checkouts_that_were_opened_at_their_rail_count_and_a_payment_frees_its_place_within_the_batch(till):
    ids = [top_up.id for top_up in till.batch(*[command(OpenTopUp, **ANOTHER)] * 10)]
    till.batch(*(command(Observe, rail="stripe", fact=facts.Opened(top_up=id, url="https://pay")) for id in ids))
    till.wait(30 * MINUTE)
    last = till.batch(*[command(OpenTopUp, **ANOTHER)] * 10)[-1]
    has(till.one(TopUp, id=ids[0]), state="failed", failure=naming("Newer checkouts"))
    has(till.refusal(OpenTopUp, **ANOTHER), message=naming("20 checkouts in an hour"), retry_after=1800)
    _, top_up = till.batch(command(Observe, rail="stripe", fact=paid(last)), command(OpenTopUp, **ANOTHER))
    assert top_up.state == "new"


def test_a_refill_takes_no_checkouts_place(till):
    save_card(till)
    till.do(SetAutoRefill, threshold=1, amount=usd(10), monthly_cap=usd(11), offer=CARDS)
    results = till.batch(command(StartRefill, offer=CARDS), *[command(OpenTopUp, **ANOTHER)] * 10)
    assert [top_up.state for top_up in results] == ["new"] * 11
    assert till.one(Message, id=f"msg_{results[0].id}").destination == "rail-stripe-refills"
