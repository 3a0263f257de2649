import pytest

from tests.in_memory.paying import disputed, refunded, tell
from tests.in_memory.till import DAY, LARGE, SMALL, command, has, invalid, not_found, tokens
from tests.support import NOON
from tests.wording import naming
from tillbook import usd
from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.calls.operations.charges import RecordUsage
from tillbook.core.calls.records.calls import Charge, Earning
from tillbook.core.earnings.operations import Accrue
from tillbook.core.earnings.records import Accrual
from tillbook.creators.operations.listings import EndListing, SetListing
from tillbook.creators.records import Listing
from tillbook.db.records import EPOCH
from tillbook.payments.operations.facts import Observe
from tillbook.pricing.price import Used


def list_app(till, id="app", **terms):
    """It doubles the price, and its owner gets half of that markup: a quarter of what the customer pays."""
    return till.do(SetListing, id=id, **{"account": "ann", "markup_bps": 10_000, "share_bps": 5000} | terms)


def accrued(till):
    return [(accrual.kind, accrual.amount) for accrual in sorted(till.all(Accrual), key=lambda a: a.booked_at)]


def earned(till):
    return sum(accrual.amount for accrual in till.all(Accrual))


def test_only_purchased_credit_earns_and_the_share_is_rounded_once(till):
    list_app(till)
    till.grant(100)
    for id in ("pi_1", "pi_2", "pi_3"):
        till.buy(10, id)
    charge = till.spend(130, app="app")
    matures_at = NOON + 30 * DAY
    assert charge.earnings == tuple(Earning("app", g, "ann", n, matures_at) for g, n in [(2, 2), (3, 3), (4, 2)])
    accrual = till.one(Accrual, grant=3)
    assert accrual.id.startswith("acr_")
    has(accrual, account="acme", owner="ann", kind="charge", amount=3, house="revenue", about=charge.id)
    has(accrual, listing="app", matures_at=matures_at, booked_at=NOON)


def test_a_refund_takes_back_earnings_as_of_their_first_maturity(till):
    list_app(till)
    till.buy(400)
    charge = till.spend(400, app="app")
    for amount in (100, 300):
        till.wait(DAY)
        till.refund(charge, amount)
    assert accrued(till) == [("charge", 100), ("charge", -25), ("charge", -75)]
    assert {accrual.matures_at for accrual in till.all(Accrual)} == {NOON + 30 * DAY}
    assert till.one(Charge).earnings is None


def test_a_call_on_credit_earns_as_purchases_repay_it(till):
    list_app(till)
    till.spend(100)
    charge = till.spend(400, app="app")
    assert (charge.owed_until, earned(till)) == (500, 0)
    for id, owed_until, total in [("pi_1", 500, 37), ("pi_2", None, 100)]:
        till.buy(250, id)
        till.do(Accrue, charge_id=charge.id)
        assert (till.one(Charge, id=charge.id).owed_until, earned(till)) == (owed_until, total)


def test_owners_lose_the_part_that_was_clawed_back_of_spent_credit_and_regain_it(till):
    list_app(till)
    till.buy(usd(10))
    charge = till.spend(usd(8), app="app")
    tell(till, refunded(200))
    assert earned(till) == usd(2)
    tell(till, refunded(200, "re_2"))
    back = till.one(Accrual, kind="chargeback")
    has(back, amount=-usd("0.50"), owner="ann", house="revenue", about="pi_1", grant=1, matures_at=EPOCH)
    tell(till, disputed("open"))
    assert earned(till) == 0
    till.refund(charge, usd(1))
    assert earned(till) == 0
    tell(till, disputed("won"))
    assert earned(till) == usd("1.50")


def test_a_chargeback_counts_what_its_own_batch_has_earned_and_lost(till):
    list_app(till)
    till.buy(usd(10))
    till.buy(usd(1), "pi_2")
    till.spend(usd(2), app="app")
    till.batch(
        command(RecordUsage, used=Used(amount=usd(9)), app="app"),
        *(command(Observe, rail="stripe", fact=refunded(200, id)) for id in ("re_1", "re_2")),
    )
    assert earned(till) == usd("1.75")


def test_of_several_listed_models_only_the_one_that_served_is_paid(till):
    till.buy(10_000)
    assert list_app(till, "SMALL", kind="model").id == SMALL
    list_app(till, LARGE, kind="model", markup_bps=20_000)
    hold = till.reserve(SMALL, LARGE)
    assert hold.amount == 6000
    charge = till.settle(hold, tokens(100, served_model="small"))
    assert (charge.amount, [(e.listing, e.amount) for e in charge.earnings]) == (200, [(SMALL, 50)])
    assert till.spend(tokens(100, model="small")).amount == till.spend(Used(cost=100, model=SMALL)).amount == 200
    assert till.spend(tokens(100, model=SMALL), byok=True).payees is None


def test_a_host_shares_in_the_whole_price_and_is_paid_no_more_than_the_hold(till):
    till.buy(10_000)
    assert list_app(till, SMALL, kind="model", hosted=True).hosted
    charge = till.settle(till.reserve(), tokens(1000))
    has(charge, amount=400, absorbed=1600, cost=0)
    has(charge.lines[0], cost=0, cost_rate=0)
    assert earned(till) == 200


def test_an_ended_listing_earns_nothing_and_only_its_owner_ends_it(till):
    list_app(till)
    for id, account in [("app", "acme"), ("none", "ann")]:
        assert till.refusal(EndListing, id=id, account=account) == not_found(naming("no app", repr(id)))
    assert till.do(EndListing, id="app", account="ann") == till.one(Listing, active=False)
    has(till.spend(Used(cost=100), app="app"), amount=100, payees=None)


@pytest.mark.parametrize("app", ["none", SMALL])
def test_an_app_must_be_listed_as_one(till, app):
    list_app(till, SMALL, kind="model")
    assert till.refusal(Reserve, amount=0, app=app) == not_found(naming("no app", repr(app)))


def test_an_app_with_a_models_name_is_no_listing_of_that_model(till):
    list_app(till, SMALL)
    assert till.spend(tokens(100, model=SMALL), app=SMALL).amount == 200
    taken = invalid("'p/small' is listed with kind='app'; choose another id.", "id")
    assert till.refusal(SetListing, id="small", kind="model") == taken
    assert list_app(till, SMALL, markup_bps=1).markup_bps == 1


def test_a_chargeback_is_rounded_in_the_owners_favour(till):
    list_app(till)
    till.buy(30_000)
    assert till.spend(30_000 - 4, app="app").owed_until is None
    till.spend(4)
    tell(till, refunded(1))
    assert till.one(Accrual, kind="chargeback").amount == -2499


def test_a_payment_whose_calls_were_all_refunded_goes_back_without_a_chargeback(till):
    list_app(till)
    till.buy(400)
    till.refund(till.spend(400, app="app"))
    tell(till, disputed("lost"))
    assert till.all(Accrual, kind="chargeback") == []


def test_a_refund_lessens_the_chargeback_of_its_payment(till):
    list_app(till)
    till.buy(usd(4))
    till.spend(usd(2), app="app")
    other = till.spend(usd(2))
    tell(till, refunded(200))
    till.refund(other)
    assert earned(till) == usd("0.50")


def test_an_unknown_model_is_refused_alone_in_its_batch(till):
    list_app(till, SMALL, kind="model")
    *refusals, hold = till.batch(
        command(Reserve, amount=0, model=("p/new",)),
        command(RecordUsage, used=tokens(1, model="p/new")),
        command(SetListing, id="p/new", kind="model"),
        command(Reserve, amount=0),
    )
    assert ([refusal.code for refusal in refusals], hold.state) == (3 * ["unknown_model"], "open")


def test_an_app_is_checked_although_nothing_is_listed(till):
    assert till.refusal(Reserve, amount=0, app="none") == not_found(naming("no app", "'none'"))


def test_the_first_listed_model_earns_from_its_own_batch(till):
    listing = command(SetListing, id=SMALL, kind="model", markup_bps=10_000)
    assert till.batch(listing, command(RecordUsage, used=tokens(100, model=SMALL)))[1].amount == 200


def test_a_chargeback_reaches_what_the_accounts_latest_entry_has_earned(till):
    list_app(till)
    charge = till.spend(400, app="app")
    till.buy(400)
    till.do(Accrue, charge_id=charge.id)
    tell(till, disputed("lost"))
    assert sorted(accrued(till)) == [("charge", 100), ("chargeback", -100)]
