"""A settle whose hold is gone is billed on the terms that stood when it was placed, whatever its caller claims."""

import pytest
from msgspec.structs import replace

from tests.in_memory.till import DAY, HOUR, LARGE, MINUTE, OTHER, SMALL, card, command, copy_of, has, tokens
from tests.support import NOON
from tests.wording import naming
from tillbook import usd
from tillbook.core.accounts.operations import SetMarkup
from tillbook.core.calls.arguments import HoldCopy
from tillbook.core.calls.operations.holds import Release
from tillbook.core.calls.operations.settling import Settle
from tillbook.core.calls.records.calls import Hold
from tillbook.core.earnings.records import Accrual
from tillbook.creators.operations.listings import EndListing, SetListing
from tillbook.db.records import id_stem
from tillbook.leases.operations import DrawOnLease, HoldFromLease, OpenLease
from tillbook.pricing.estimate import Demand
from tillbook.pricing.payees import Payee
from tillbook.pricing.price import Used
from tillbook.reviews.operations import ResolveReview
from tillbook.reviews.records import Review

SECOND = MINUTE / 60
THIEF = Payee("app", "tutor", "ann", 30_000, 9000, hosted=True)


def lose_holds(till):
    till.catch_up(HOUR)
    till.database.read("delete from holds")


def made_up(till, used, **claimed):
    [(book,)] = till.database.read("select max(number) from price_books")
    terms = HoldCopy(**{"amount": usd(100), "price_book": book, "markup_bps": 0, "placed_at": till.now} | claimed)
    return till.do(Settle, hold_id=f"hold_{id_stem(terms.placed_at)}0", used=used, terms=terms)


def complaint(till):
    return till.one(Review, kind="doubtful_terms").message.partition(" records in ")[2].partition(", so")[0]


@pytest.mark.parametrize("listing", ["none", "ended", "later", "other terms", "another app's call"])
def test_a_made_up_payee_earns_nothing(till, listing):
    till.buy(usd(100))
    thief = replace(THIEF, hosted=False)
    terms = {"account": "ann", "id": "tutor", "markup_bps": 30_000, "share_bps": 9000}
    if listing in ("ended", "other terms", "another app's call"):
        till.do(SetListing, **terms | ({"markup_bps": 0} if listing == "other terms" else {}))
    if listing == "ended":
        till.do(EndListing, account="ann", id="tutor")
    till.wait(HOUR)
    at, app = till.now, None if listing in ("none", "another app's call") else "tutor"
    till.wait(HOUR)
    if listing == "later":
        till.do(SetListing, **terms)
    charge = made_up(
        till, Used(amount=usd(100)), payees=(THIEF if listing == "none" else thief,), app=app, placed_at=at
    )
    assert (charge.amount, till.all(Accrual), complaint(till)) == (usd(100), [], "payees")


@pytest.mark.parametrize("claim", ["left out", "twice", "misspelled"])
def test_a_listed_models_owner_is_paid_once(till, claim):
    payee = till.do(SetListing, account="ann", id=SMALL, kind="model", markup_bps=5000).as_payee()
    till.wait(HOUR)
    model, payees = "Small" if claim == "misspelled" else SMALL, (payee, payee) if claim == "twice" else None
    has(made_up(till, tokens(10), model=model, payees=payees), amount=15, payees=(payee,))
    assert complaint(till) == "payees"


@pytest.mark.parametrize(
    ("claimed", "wrong"),
    [
        ({"markup_bps": 9}, "markup_bps"),
        ({"markups": {"*": 0}, "markup_bps": 0}, "markup_bps, markups"),
        ({"markups": None}, "markups"),
        ({"price_book": "old"}, "price_book"),
        ({"price_book": 999}, "price_book"),
        ({"app": "unlisted"}, "app"),
        ({"placed_at": NOON + DAY}, "placed_at"),
        ({"placed_at": NOON - DAY}, "placed_at"),
    ],
)
def test_terms_that_did_not_stand_give_way_to_the_ledgers(till, claimed, wrong):
    old = till.set_prices(small=7) - 1
    till.do(SetMarkup, model=SMALL, markup_bps=5000)
    till.budget(1000)
    till.wait(HOUR)
    claimed = claimed | ({"price_book": old} if claimed.get("price_book") == "old" else {})
    charge = made_up(till, tokens(10), **{"model": SMALL, "markups": {SMALL: 5000}, "markup_bps": 5000} | claimed)
    has(charge, amount=105, occurred_at=till.now, app=None)
    assert (complaint(till), till.tallied()) == (wrong, (105, 0))


def test_a_price_book_does_not_reach_back_before_its_time(till):
    till.wait(HOUR)
    later = till.set_prices(small=7)
    till.set_prices(small=2)
    assert made_up(till, tokens(10), model=SMALL, placed_at=NOON, price_book=later).amount == 20
    assert complaint(till) == "price_book"


@pytest.mark.parametrize("defer", [False, True])
@pytest.mark.parametrize("is_listed_first", [False, True])
@pytest.mark.parametrize("pause", [0 * MINUTE, HOUR])
def test_an_honest_settle_keeps_its_terms_whatever_has_changed_since(till, pause, is_listed_first, defer):
    def change(bps):
        till.wait(pause)
        till.set_prices(small=bps // 1000)
        till.do(SetMarkup, model="p/*", markup_bps=bps)
        for id, kind in (("tutor", "app"), (SMALL, "model"), (LARGE, "model")):
            if kind == "app" or is_listed_first or bps > 2000:
                till.do(SetListing, account="ann", id=id, kind=kind, markup_bps=bps)

    till.buy(usd(1))
    change(1000)
    change(2000)
    till.wait(pause)
    kept, lost = (till.reserve(SMALL, LARGE, app="tutor", user="u") for _ in range(2))
    change(3000)
    change(4000)
    for id in ("tutor", SMALL, LARGE):
        till.do(EndListing, account="ann", id=id)
    right = till.settle(kept, used := tokens(1000, served_model="small"))
    lose_holds(till)
    charge = till.settle(lost, used, terms=copy_of(lost), defer=defer)
    has(charge, amount=right.amount, payees=right.payees, price_book=right.price_book, occurred_at=right.occurred_at)
    assert "has ended or changed" in (message := till.one(Review).message)
    assert "differ" not in message


@pytest.mark.parametrize("way", ["no hold", "draw", "hold from a lease", "hold for a stored draw"])
@pytest.mark.parametrize(
    ("change", "age", "is_told"),
    [("ended", DAY, True), ("sold", DAY, True), ("none", DAY, False), ("ended", 10 * MINUTE, False)],
)
def test_a_person_is_told_when_an_old_call_pays_a_listing_that_no_longer_stands(till, way, change, age, is_told):
    till.buy(usd(100))
    till.do(SetListing, account="ann", id="tutor", markup_bps=30_000)
    lease = till.do(OpenLease, lease_id="hold_" + 24 * "a", amount=1, app="tutor").hold
    if change == "ended":
        till.do(EndListing, account="ann", id="tutor")
    elif change == "sold":
        till.do(SetListing, id="tutor", markup_bps=30_000)
    till.wait(age)
    call, used = {"hold_id": f"hold_{id_stem(NOON)}0", "terms": copy_of(lease)}, Used(amount=usd(100))
    if way == "hold for a stored draw":
        till.do(DrawOnLease, lease_id=lease.id, used=used, defer=True, **call)
    if way.startswith("hold"):
        till.do(HoldFromLease, lease_id=lease.id, **call)
    if way == "draw":
        till.do(DrawOnLease, lease_id=lease.id, used=used, **call)
    else:
        till.do(Settle, used=used, **call)
    assert till.one(Accrual).owner == "ann"
    assert ["'tutor'" in review.message for review in till.all(Review, kind="doubtful_terms")] == [True] * is_told


def test_claims_of_different_times_are_told_apart_in_one_batch(till):
    till.grant(1000)
    holds = []
    for bps in (1000, 2000, 3000):
        till.do(SetMarkup, model=SMALL, markup_bps=bps)
        holds.append(till.reserve())
        till.wait(HOUR)
    lose_holds(till)
    settles = [command(Settle, hold_id=hold.id, used=tokens(10), terms=copy_of(hold)) for hold in holds]
    assert ([charge.amount for charge in till.batch(*settles)], till.all(Review)) == ([11, 12, 13], [])


@pytest.mark.parametrize(("held", "absorbed"), [(10, 0), (1, 9)])
def test_a_person_is_told_when_an_unchecked_hold_caps_its_charge(till, held, absorbed):
    till.set_prices(overrun="absorb")
    has(made_up(till, tokens(10), model=SMALL, amount=held), amount=held, absorbed=absorbed)
    assert ["Only its caller says" in review.message for review in till.all(Review)] == [True] * bool(absorbed)


@pytest.mark.parametrize("is_from_format_1", [False, True])
def test_an_estimate_is_replaced_on_its_own_terms(till, is_from_format_1):
    till.buy(1000)
    till.set_prices(markups={SMALL: 1000})
    till.do(SetMarkup, model=SMALL, markup_bps=5000)
    till.settle(hold := till.reserve(user="u"), tokens(10, estimated=True))
    lose_holds(till)
    if is_from_format_1:
        till.database.read("update charges set markups = null")
    forged = replace(copy_of(hold), payees=(THIEF,), markups={"*": 0}, markup_bps=0, user="v")
    has(till.settle(hold, tokens(30), terms=forged), amount=45, payees=None, user="u")


def test_a_recorded_estimate_has_no_hold_to_settle(till):
    id = till.spend(tokens(10, model=SMALL, estimated=True)).id.replace("chg", "hold")
    terms = HoldCopy(amount=1, price_book=1, markup_bps=0, placed_at=NOON)
    assert till.refusal(Settle, hold_id=id, used=tokens(1), terms=terms)["code"] == "hold_closed"


def test_kept_usage_is_not_booked_over_a_charge_that_has_other_labels(till):
    till.grant(1000)
    till.do(Release, hold_id=(hold := till.hold(100, user="u")).id)
    till.refusal(Settle, hold_id=hold.id, used=Used(amount=10))
    lose_holds(till)
    till.settle(hold, 20, terms=replace(copy_of(hold), user="v"))
    refusal = till.refusal(ResolveReview, review_id=till.one(Review).id, book=True)
    assert ("on other terms" in refusal["message"], till.account.balance) == (True, 980)


@pytest.mark.parametrize("served", ["small", "other"])
def test_a_lost_holds_estimate_gives_way_to_the_charge_that_the_hold_would_have_made(till, served):
    till.set_prices(models={LARGE: card("large", 10, regions={"eu": (2, 1)})})
    till.do(SetListing, account="ann", id="tutor", markup_bps=1000)
    for model, bps in [(LARGE, 5000), (OTHER, 10_000)]:
        till.do(SetMarkup, model=model, markup_bps=bps)
    till.buy(1000)
    terms = {"model": (LARGE, OTHER), "app": "tutor", "demand": Demand(service_tier="batch", region="eu")}
    kept, lost = (till.hold(5, **terms) for _ in range(2))
    used = tokens(1000, served_model=served)
    right = till.settle(kept, used)
    till.settle(lost, tokens(10, estimated=True))
    lose_holds(till)
    same = ("amount", "model", "service_tier", "region", "markups", "payees")
    has(till.settle(lost, used, terms=copy_of(lost)), **{name: getattr(right, name) for name in same})


def test_a_claims_models_are_kept_once_each_in_the_catalogs_spelling(till):
    made_up(till, tokens(10), model="Small", alternatives=("P/LARGE", "small"))
    has(till.one(Hold), model=SMALL, alternatives=(LARGE,))


def test_a_claim_on_the_customers_own_key_has_no_markup_and_no_payee(till):
    till.set_prices(markup_bps=1000)
    till.do(SetListing, account="ann", id="tutor")
    till.wait(HOUR)
    has(made_up(till, tokens(10), model=SMALL, app="tutor", byok=True), markup_bps=0, payees=None, app="tutor")
    assert till.all(Review) == []


def test_payees_may_be_claimed_in_any_order(till):
    listed = [(SMALL, "model"), ("tutor", "app")]
    payees = tuple(till.do(SetListing, account="ann", id=id, kind=kind).as_payee() for id, kind in listed)
    assert (made_up(till, tokens(10), model=SMALL, app="tutor", payees=payees).payees, till.all(Review)) == (payees, [])


@pytest.mark.parametrize(
    ("claimed", "believed", "is_told"), [(-61, 0, True), (-60, -60, False), (60, 0, False), (61, 0, True)]
)
def test_a_claimed_time_may_be_a_minute_before_the_account_or_ahead_of_the_ledger(till, claimed, believed, is_told):
    charge = made_up(till, Used(amount=1), placed_at=NOON + claimed * SECOND)
    assert (charge.occurred_at, bool(till.all(Review))) == (NOON + believed * SECOND, is_told)


@pytest.mark.parametrize(("seconds", "claimed", "billed"), [(-61, 2, 3), (-60, 2, 2), (60, 1, 1), (61, 1, 3)])
def test_a_price_book_stands_for_a_minute_before_and_after_its_time(till, seconds, claimed, billed):
    numbers = {}
    for price in (1, 2, 3):
        numbers[price] = till.set_prices(small=price)
        till.wait(HOUR)
    at = NOON + HOUR + seconds * SECOND
    assert made_up(till, tokens(1), model=SMALL, placed_at=at, price_book=numbers[claimed]).amount == billed


@pytest.mark.parametrize(("claimed", "billed"), [(1, 4), (2, 2), (3, 3), (4, 4), (5, 5), (6, 6), (7, 4)])
def test_any_markup_that_stood_within_a_minute_is_accepted_or_else_that_of_the_moment(till, claimed, billed):
    at = NOON + HOUR
    for bps, seconds in enumerate([-3600, -61, -60, 0, 30, 60, 61], 1):
        till.now = at + seconds * SECOND
        till.do(SetMarkup, model=SMALL, markup_bps=bps)
    charge = made_up(till, tokens(1), model=SMALL, placed_at=at, markups={SMALL: claimed}, markup_bps=claimed)
    assert charge.markup_bps == billed


@pytest.mark.parametrize(("age", "is_told"), [(15 * MINUTE, False), (15 * MINUTE + SECOND, True)])
def test_a_call_older_than_a_hold_is_reported_for_the_ended_listing_of_the_model_that_served(till, age, is_told):
    till.buy(10_000)
    for model in (SMALL, LARGE):
        till.do(SetListing, account="ann", id=model, kind="model")
    hold = till.reserve(SMALL, LARGE)
    till.wait(age)
    for model in (SMALL, LARGE):
        till.do(EndListing, account="ann", id=model)
    till.settle(replace(hold, id=f"{hold.id}0"), tokens(10, served_model="small"), terms=copy_of(hold))
    told = [(review.message, LARGE in review.message) for review in till.all(Review)]
    assert told == [(naming("A call", "without its hold", "Only", "'ann'", repr(SMALL)), False)] * is_told
