import pytest

from tests.in_memory.till import DAY, HOUR, LARGE, OTHER, SMALL, command, has, rates, tokens
from tests.support import NOON
from tests.wording import naming
from tillbook import Usage
from tillbook.core.calls.operations.charges import ChargeNow, RecordUsage
from tillbook.core.calls.operations.corrections import Correct
from tillbook.core.calls.operations.holds import Heartbeat, Release
from tillbook.core.calls.records.calls import Charge
from tillbook.core.calls.rules.unpriced import is_guess
from tillbook.core.journal.records import HouseEntry
from tillbook.pricing import guesses
from tillbook.pricing.cards import RateCard, Schedule
from tillbook.pricing.price import Line, Used
from tillbook.reviews.records import Review

HALF_OFF_FROM_100 = {"p": ((0, 0), (100, 5000))}


@pytest.fixture(autouse=True)
def credit(till):
    till.grant(10_000)


def test_a_call_without_a_hold_keeps_its_labels_its_time_and_its_cause(till):
    till.set_prices(markup_bps=1000)
    charge = till.spend(Used(cost=100), at=NOON - DAY, user="u", actor="eve")
    assert charge.id.startswith("chg_")
    has(charge, amount=110, cost=100, held=None, user="u", occurred_at=NOON - DAY, booked_at=NOON, refunded=0)
    has(till.entry, occurred_at=NOON - DAY, actor="eve")
    has(till.do(ChargeNow, used=Used(amount=5), actor="bob"), occurred_at=NOON)
    assert till.entry.actor == "bob"


def test_a_response_is_recorded_once_for_each_id_and_usage(till):
    response = tokens(10, model=SMALL, provider_request_id="r")
    first, same_batch = till.batch(*2 * [command(RecordUsage, used=response)])
    for again in (same_batch, till.spend(response)):
        has(again, id=first.id, replayed=True)
    assert not till.spend(tokens(11, model=SMALL, provider_request_id="r")).replayed
    assert [till.spend(5).replayed for _ in range(2)] == [False, False]


def test_an_estimate_that_a_release_withdrew_in_the_same_batch_is_not_that_response(till):
    hold = till.reserve()
    till.do(Heartbeat, hold_id=hold.id, usage_so_far=Usage(input_tokens=10), provider_request_id="r")
    till.catch_up(HOUR)
    response = tokens(10, model=SMALL, provider_request_id="r")
    assert till.spend(response).replayed
    _, charge = till.batch(command(Release, hold_id=hold.id), command(RecordUsage, used=response))
    has(charge, amount=10, replayed=False)


def test_a_call_on_the_customers_own_key_has_a_cost_and_no_price_or_discount(till):
    till.set_prices(markup_bps=1000, markups={SMALL: 5}, discounts={"p": ((0, 5000),)})
    charge = till.spend(tokens(10, model=SMALL), byok=True)
    has(charge, amount=0, cost=10, markup_bps=0, discount_bps=None, lines=(Line("input_tokens", 10, 10**6, 0, 10, 0),))
    assert [till.spend(used, byok=True).cost for used in (Used(amount=7), Used(amount=7, cost=3))] == [7, 3]
    has(till.correct(till.spend(7, byok=True), tokens(10, model=SMALL)), cost=10, discount_bps=None)
    has(till.correct(charge, 4), amount=0, cost=4, usage=None)


def test_usage_that_has_no_rate_is_flagged(till):
    charge = till.spend(Used(usage=Usage(web_searches=1, code_executions=2), model=SMALL))
    has(charge, estimated=True, unpriced=("p/small: web_searches", "p/small: code_executions"))
    assert [(item.kind, item.charge_id, item.about) for item in till.all(Review)] == [
        ("unpriced_usage", charge.id, mark) for mark in charge.unpriced
    ]


def test_what_the_house_absorbs_is_a_loss_that_follows_corrections(till):
    till.set_prices(overrun="absorb")
    hold = till.hold(50)
    till.wait(HOUR)
    has(till.settle(hold, 80), amount=50, absorbed=30)
    loss = till.one(HouseEntry)
    assert loss.id.startswith("ent_")
    has(loss, source="losses", target="revenue", amount=30, about=hold.charge_id, occurred_at=NOON, booked_at=till.now)
    has(till.correct(hold, 40), amount=40, absorbed=0)
    has(till.spend(80), amount=80, absorbed=0)


def test_a_volume_discount_starts_with_the_call_after_the_tier_is_reached_even_in_one_batch(till):
    till.set_prices(discounts=HALF_OFF_FROM_100)
    call = command(RecordUsage, used=tokens(50, model=SMALL))
    own_key = command(RecordUsage, used=tokens(500, model=SMALL), byok=True)
    assert [charge.cost for charge in till.batch(own_key, call, call, call)] == [500, 50, 50, 25]
    has(till.spend(tokens(50, model=SMALL)), amount=50, cost=25, discount_bps=5000)
    has(till.spend(Used(cost=50, model=SMALL)), cost=50, discount_bps=None)
    assert till.spend(tokens(50, model=OTHER)).cost == 150
    assert till.spend(tokens(50, model=SMALL), at=NOON - 30 * DAY).cost == 50


@pytest.mark.parametrize(("corrected", "discount"), [(99, None), (100, 5000)])
def test_a_correction_moves_the_months_spend_by_its_difference(till, corrected, discount):
    till.set_prices(discounts=HALF_OFF_FROM_100)
    first = till.spend(tokens(60, model=SMALL))
    correction = command(Correct, charge_id=first.id, used=tokens(corrected), reason="why")
    _, later = till.batch(correction, command(RecordUsage, used=tokens(2, model=SMALL)))
    assert later.discount_bps == discount


def test_a_discount_from_the_first_micro_dollar_spares_the_first_call(till):
    till.set_prices(discounts={"p": ((0, 0), (1, 5000))})
    assert [till.spend(tokens(10, model=SMALL)).cost for _ in range(2)] == [10, 5]


def test_a_correction_keeps_the_calls_discount_unless_it_had_no_usage_or_another_provider(till):
    till.set_prices(discounts=HALF_OFF_FROM_100 | {"q": ((0, 1000),)})
    early, by_cost = till.spend(tokens(200, model=SMALL)), till.spend(Used(cost=10, model=SMALL))
    assert till.correct(early, tokens(200, model=LARGE)).discount_bps is None
    assert till.correct(by_cost, Used(cost=20)).discount_bps is None
    assert till.correct(by_cost, tokens(10)).discount_bps == 5000
    assert till.correct(early, tokens(10, model=OTHER)).discount_bps == 1000


def test_the_months_spend_starts_at_nothing(till):
    till.set_prices(discounts=HALF_OFF_FROM_100)
    calls = (command(RecordUsage, used=tokens(size, model=SMALL)) for size in (99, 2, 2))
    assert [charge.cost for charge in till.batch(*calls)] == [99, 2, 1]


def test_a_response_alone_may_say_which_model_served(till):
    has(till.spend(tokens(10, served_model="other", provider="q")), model=OTHER, amount=30)
    assert till.refusal(RecordUsage, used=tokens(10, served_model="other", provider="p"))["code"] == "unknown_model"
    assert till.refusal(Heartbeat, hold_id=till.hold(5).id, usage_so_far=Usage())["code"] == "unknown_model"


def test_a_later_correction_of_a_call_without_a_hold_draws_only_on_credit_that_has_not_expired(till):
    charge = till.spend(10)
    till.grant(50, expires_at=NOON + HOUR)
    till.hold(50, ttl=7200)
    till.wait(HOUR)
    till.correct(charge, 15)
    assert till.entry.moves == ((1, -5),)


def test_the_floor_is_no_cost_of_a_call_on_the_customers_own_key(till):
    till.set_prices(floor=10**6, models={SMALL: RateCard("small", (Schedule(rates(input_tokens=0, output_tokens=1)),))})
    assert till.spend(tokens(10, model=SMALL), byok=True).cost == 0


def test_a_late_release_does_not_undo_exact_usage_that_has_an_unpriced_part(till):
    hold, before = till.reserve(), till.account.balance
    till.correct(hold, Used(usage=Usage(input_tokens=10, web_searches=1)))
    till.do(Release, hold_id=hold.id)
    assert till.account.balance == before - 10


def test_what_an_expiry_bills_is_marked_for_review(till):
    till.do(Heartbeat, hold_id=till.reserve().id, usage_so_far=Usage(input_tokens=10))
    till.catch_up(HOUR)
    has(till.one(Charge), unpriced=("p: a call whose hold expired before it was settled",))
    has(till.one(Review), kind="expired_calls")


def test_the_name_of_what_is_unpriced_may_have_a_colon(till):
    name = f"odd: {guesses.NO_USAGE}"
    assert not is_guess(till.spend(tokens(10, model=SMALL, unrated=(name,))))
    assert till.one(Review).message == naming("to p are", name)
