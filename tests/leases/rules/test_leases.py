from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.in_memory.paying import CARDS, disputed, save_card, tell
from tests.in_memory.till import (
    DAY,
    HOUR,
    LARGE,
    MINUTE,
    SMALL,
    card,
    command,
    copy_of,
    has,
    invalid,
    not_found,
    tokens,
)
from tests.support import NOON
from tests.wording import naming
from tillbook import usd
from tillbook.core.accounts.operations import Pause, SetCreditLimit, SetMarkup
from tillbook.core.calls.arguments import Forwarding
from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.calls.operations.charges import RecordUsage
from tillbook.core.calls.operations.holds import Release
from tillbook.core.calls.records.calls import Hold
from tillbook.core.credit.records import Draw
from tillbook.creators.operations.listings import SetListing
from tillbook.db.records import id_stem
from tillbook.leases.operations import DrawOnLease, HoldFromLease, OpenLease
from tillbook.payments.operations.refills import SetAutoRefill, StartRefill
from tillbook.pricing.cards import Match
from tillbook.pricing.estimate import Demand
from tillbook.pricing.payees import Payee
from tillbook.pricing.price import Used
from tillbook.reviews.records import Review

LEASE, SECOND = "hold_" + 24 * "a", timedelta(seconds=1)


def open_lease(till, amount=100, id=LEASE, **terms):
    return till.do(OpenLease, lease_id=id, amount=amount, **terms)


def call_on(lease, amount=30, number=0, **other):
    """What a gateway sends of a call that it admitted."""
    terms = replace(copy_of(lease.hold), amount=amount, description=None, **other)
    return {"hold_id": f"hold_{id_stem(terms.placed_at)}{number}", "lease_id": lease.hold.id, "terms": terms}


def draw(till, call, amount, **terms):
    return till.do(DrawOnLease, used=Used(amount=amount), **call, **terms)


@pytest.fixture
def lease(till):
    till.grant(1000)
    till.budget(1000)
    return open_lease(till)


def test_a_lease_has_all_that_a_gateway_needs_to_price_its_calls(till):
    named = card("small", match=Match("contains", "small"))
    number = till.set_prices(floor=7, default_max_output_tokens=9, models={SMALL: named})
    till.do(SetMarkup, model=SMALL, markup_bps=500)
    till.do(SetListing, id="app")
    till.do(SetCreditLimit, credit_limit="unlimited")
    lease = open_lease(till, model=("small",), user="u", app="app", allowed_models=(SMALL,))
    has(lease, expires_at=NOON + 10 * SECOND, card=card("small"), floor=7, default_max_output_tokens=9)
    has(lease.hold, id=LEASE, amount=100, model=SMALL, price_book=number, markup_bps=500, markups={SMALL: 500})
    has(lease.hold, user="u", description="lease", ttl=910, expires_at=NOON + 910 * SECOND)
    assert [payee.listing for payee in lease.hold.payees] == ["app"]
    till.set_prices()
    assert open_lease(till) == lease
    till.do(Release, hold_id=LEASE)
    assert open_lease(till) is None
    assert (
        till.refusal(OpenLease, lease_id=LEASE + "b", amount=1, model=(LARGE,), allowed_models=(SMALL,))["code"]
        == "forbidden"
    )


def test_all_leases_together_take_at_most_a_quarter_of_the_credit_and_of_each_budget(till):
    till.grant(403)
    assert open_lease(till, 200, at_least=101) is None
    till.budget(40, model=SMALL)
    asked = [(4, (SMALL,)), (100, (SMALL,)), (100, ()), (100, ())]
    given = [open_lease(till, amount, f"{LEASE}{n}", model=model) for n, (amount, model) in enumerate(asked)]
    assert [lease and lease.hold.amount for lease in given] == [4, 6, 90, None]
    has(till.account, held=100, leased=100)


def test_unused_lease_credit_starts_no_refill(till):
    till.grant(usd(100))
    save_card(till)
    till.do(SetAutoRefill, threshold=usd(90), amount=usd(10), monthly_cap=usd(20), offer=CARDS)
    lease = open_lease(till, usd(25))
    draw(till, call_on(lease, usd(10)), usd(10))
    assert (till.account.refill_due_at, till.do(StartRefill, offer=CARDS)) == (None, None)
    till.do(HoldFromLease, **call_on(lease, 1, number=1))
    assert till.do(StartRefill, offer=CARDS).amount == usd(10)


@pytest.mark.parametrize("is_budget_first", [True, False])
def test_unused_lease_credit_passes_no_threshold_and_throttles_no_call(till, is_budget_first):
    till.grant(1000)
    if is_budget_first:
        till.budget(400)
    lease = open_lease(till)
    till.budget(400, throttle_at=80, notify_at=(80,))
    till.hold(300, priority="low")
    assert till.refusal(Reserve, amount=100)["leased"] == 100
    assert till.events("budget.threshold") == till.events("budget.refusing") == []
    till.do(HoldFromLease, **call_on(lease, 20))
    [event] = till.events("budget.threshold")
    has(event, percent=80, held=320)


def test_a_refusal_names_leases_only_if_nothing_else_is_in_the_way(till, lease):
    assert [till.refusal(Reserve, amount=amount).get("leased") for amount in (901, 1000, 1001)] == [100, 100, None]
    till.hold(10, user="u")
    till.budget(950, "own", user="u")
    assert "leased" not in till.refusal(Reserve, amount=945, user="u")


def test_leases_cut_no_output_limit(till, lease):
    fitted = {"model": (SMALL,), "demand": Demand(input_tokens=0, max_output_tokens=900), "fit": True}
    has(till.refusal(Reserve, **fitted), required=1000, leased=100)


def test_an_ordinary_hold_that_is_described_as_a_lease_is_none(till):
    till.grant(1000)
    till.hold(1000, description="lease", ttl=910)
    assert (till.account.leased, "leased" in till.refusal(Reserve, amount=1)) == (0, False)


@pytest.mark.parametrize("state", ["paused", "reversed"])
def test_an_account_that_may_not_call_gets_no_lease(till, state):
    till.buy(usd(1))
    till.spend(usd(1))
    till.grant(usd(5))
    till.do(Pause) if state == "paused" else tell(till, disputed("lost"))
    assert open_lease(till) is None


def test_a_lease_ends_with_its_budgets_window_or_its_credit(till):
    till.now = NOON + 12 * HOUR - 5 * SECOND
    till.grant(1000, expires_at=till.now + SECOND)
    till.grant(1000)
    till.budget(1000)
    till.budget(1000, "ever", "lifetime")
    assert open_lease(till).expires_at == till.now + SECOND
    till.wait(SECOND)
    assert open_lease(till, id=LEASE + "b").expires_at == NOON + 12 * HOUR


def test_a_draw_shrinks_the_lease_once_by_at_most_its_own_share(till, lease):
    for number, amount, left in [(0, 10, 90), (0, 10, 90), (1, 50, 60)]:
        assert draw(till, call_on(lease, number=number), amount).amount == amount
        assert till.one(Hold, id=LEASE).amount == left
    assert till.tallied() == (60, 60)
    draw(till, call_on(lease, 70, 2), 70)
    assert till.account.held == 0


def test_a_draw_books_even_if_its_lease_is_closed_gone_or_no_lease(till, lease):
    till.do(Release, hold_id=LEASE)
    ordinary = till.hold(40)
    for number, id in enumerate([LEASE, LEASE + "b", ordinary.id]):
        draw(till, call_on(lease, number=number) | {"lease_id": id}, 10)
    has(till.account, balance=970, held=40)


def test_a_draw_that_is_stored_or_comes_after_a_release_leaves_the_lease_alone(till, lease):
    assert draw(till, call_on(lease), 10, defer=True).status == "pending"
    released = call_on(lease, number=1)
    assert till.refusal(DrawOnLease, used=Used(amount=10), released=True, **released)["code"] == "hold_closed"
    has(till.one(Hold, id=released["hold_id"]), state="released", closed_at=NOON, ttl=900)
    assert (till.one(Review).unbooked.amount, till.account.held) == (10, 100)


def test_a_long_call_gets_a_hold_of_its_own_out_of_the_lease(till, lease):
    call = call_on(lease)
    hold = till.do(HoldFromLease, ttl=60, **call)
    has(hold, id=call["hold_id"], amount=30, state="open", ttl=60, expires_at=NOON + MINUTE)
    assert till.do(HoldFromLease, **call) == replace(hold, replayed=True)
    assert (till.one(Hold, id=LEASE).amount, till.tallied()) == (70, (0, 100))
    draw(till, call, 10)
    assert till.account.held == 70
    till.wait(2 * MINUTE)
    assert till.do(HoldFromLease, ttl=60, **call_on(lease, number=1)).expires_at == till.now + SECOND


def test_a_call_that_has_ended_gets_no_hold_unless_its_draw_waits(till, lease):
    billed, released, stored = (call_on(lease, number=number) for number in range(3))
    draw(till, billed, 10)
    till.database.read("delete from holds where state = 'settled'")
    till.do(Release, hold_id=till.do(HoldFromLease, **released).id)
    assert till.do(HoldFromLease, **billed) is till.do(HoldFromLease, **released) is None
    draw(till, stored, 10, defer=True)
    has(till.do(HoldFromLease, **stored), state="open", closed_at=None, amount=30)


OTHER_TERMS = {
    "amount": 101,
    "byok": True,
    "byok_cost": 1,
    "model": LARGE,
    "alternatives": (LARGE,),
    "price_book": 1,
    "markup_bps": 1,
    "markups": {"*": 1},
    "payees": (Payee("app", "app", "ann", 30_000, 10_000),),
    **dict.fromkeys(("user", "feature", "run", "app", "key_id"), "other"),
}
CONTRADICTIONS = [*OTHER_TERMS.items(), ("placed_at", NOON - DAY), ("placed_at", NOON + 10 * SECOND)]


@pytest.mark.parametrize(("field", "value"), CONTRADICTIONS)
def test_a_call_that_contradicts_its_lease_gets_no_hold_and_is_billed_on_the_leases_terms(till, field, value):
    till.buy(1000)
    till.budget(1000, user="u")
    till.do(SetMarkup, model=SMALL, markup_bps=5000)
    lease = open_lease(till, model=(SMALL,), user="u")
    call = call_on(lease, **{field: value})
    assert till.refusal(HoldFromLease, **call) == invalid(f"terms are not those of this lease: {field}.", "terms")
    charge = till.do(DrawOnLease, used=tokens(10), **call)
    has(charge, amount=15, occurred_at=NOON, price_book=lease.hold.price_book, held=100 if field == "amount" else 30)
    has(charge, user="u", feature=None, run=None, app=None, key_id=None, byok=False, payees=None)
    has(review := till.one(Review), kind="doubtful_terms", charge_id=charge.id)
    assert (f" in {field}, so" in review.message, till.tallied()) == (True, (15, 85))
    till.budget(1000, "later")
    assert till.tallied() == (30, 170)


def test_what_a_call_leaves_out_comes_from_its_lease(till):
    till.grant(1000)
    call = call_on(open_lease(till, model=(SMALL,), user="u"), user=None, model="Small")
    has(till.do(DrawOnLease, used=tokens(10), **call), user="u", model=SMALL)
    assert till.all(Review) == []


def test_a_released_draw_keeps_its_usage_on_the_leases_terms(till, lease):
    call = call_on(lease, payees=OTHER_TERMS["payees"])
    till.refusal(DrawOnLease, used=Used(amount=10), released=True, **call)
    assert till.one(Review, kind="settle_after_release").unbooked.payees is None
    assert till.one(Review, kind="doubtful_terms")


@pytest.mark.parametrize("is_closed", [False, True])
def test_holds_from_a_lease_add_up_to_no_more_than_it_had(till, lease, is_closed):
    if is_closed:
        till.do(Release, hold_id=LEASE)
    till.do(HoldFromLease, **call_on(lease, 60))
    assert till.refusal(HoldFromLease, **call_on(lease, 41, 1))["field"] == "terms"


def test_a_dollars_lease_on_a_paused_account_gives_no_large_hold(till):
    till.grant(usd(10))
    lease = open_lease(till, usd(1))
    till.do(Pause)
    assert till.refusal(HoldFromLease, **call_on(lease, usd(5000)))["field"] == "terms"
    assert till.account.held == usd(1)


def test_a_hold_from_a_closed_lease_is_admitted_beside_a_call_with_a_ceiling(till):
    till.grant(usd(1))
    lease = open_lease(till)
    till.do(Release, hold_id=LEASE)
    assert till.do(Reserve, model=(SMALL,), demand=Demand(input_tokens=1), forwarding=Forwarding()).ceiling
    assert till.do(HoldFromLease, **call_on(lease)).amount == 30


def test_a_hold_from_a_closed_lease_must_fit(till, lease):
    till.do(Release, hold_id=LEASE)
    till.hold(980)
    assert till.refusal(HoldFromLease, **call_on(lease))["code"] == "insufficient_credit"
    till.do(Pause)
    assert till.refusal(HoldFromLease, **call_on(lease, 1))["code"] == "account_paused"


def test_an_ordinary_hold_is_no_lease(till, lease):
    for id in (till.hold(5, description="lease").id, LEASE + "b"):
        assert till.refusal(HoldFromLease, **call_on(lease) | {"lease_id": id}) == not_found(
            naming("no lease", repr(id))
        )


def test_expired_credit_goes_on_waiting_for_a_call_that_leaves_its_lease(till):
    till.grant(400, expires_at=NOON + SECOND)
    call = call_on(open_lease(till), 100)
    till.wait(MINUTE)
    till.do(HoldFromLease, **call)
    assert draw(till, call, 100).draws == (Draw(1, 100),)


def test_a_late_hold_for_a_stored_draw_does_not_fail_the_rest_of_its_batch(till, lease):
    draw(till, call := call_on(lease), 20, defer=True)
    till.catch_up(HOUR)
    hold, charge = till.batch(command(HoldFromLease, **call), command(RecordUsage, used=Used(amount=5)))
    assert (hold.state, charge.amount, till.account.held) == ("open", 5, 30)


def test_a_lease_that_was_billed_as_a_call_can_be_billed_again_after_it_has_shrunk(till, lease):
    till.correct(lease.hold, 10)
    draw(till, call_on(lease), 20)
    has(till.settle(lease.hold, 15), amount=15, held=100)


def test_a_budget_refuses_a_closed_leases_hold_after_its_window_has_ended(till, lease):
    till.do(Release, hold_id=LEASE)
    till.spend(990)
    till.grant(1000)
    till.wait(DAY)
    assert till.refusal(HoldFromLease, **call_on(lease))["code"] == "budget_exceeded"
    assert till.events("budget.refusing") == []


def test_a_released_call_needs_no_share_of_its_lease_and_is_one_item_however_often_it_comes(till, lease):
    call = call_on(lease, 101)
    for _ in range(2):
        till.refusal(DrawOnLease, used=Used(amount=10), released=True, **call)
        till.database.read("delete from holds where state = 'released'")
        till.wait(SECOND)
    has(till.one(Review).unbooked, amount=10, held=101)


def test_a_stored_draws_hold_has_the_terms_of_the_draw(till, lease):
    draw(till, call_on(lease, 30), 10, defer=True)
    assert till.do(HoldFromLease, **call_on(lease, 500)).amount == 30


def test_a_refusal_names_every_term_that_contradicts_the_lease(till, lease):
    refusal = till.refusal(HoldFromLease, **call_on(lease, 101, user="other"))
    assert refusal == invalid(naming("user", "amount"), "terms")
