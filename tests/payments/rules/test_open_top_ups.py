from tests.in_memory.paying import CARDS, open_top_up, paid, pay, tell
from tests.in_memory.till import HOUR, MINUTE, command, has
from tests.wording import naming
from tillbook import usd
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
