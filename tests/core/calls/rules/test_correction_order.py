"""What a call costs depends on its last correction and the sum of its refunds, and not on the way there."""

import random

import pytest
from msgspec.structs import replace

from tests.in_memory.till import DAY, HOUR, LARGE, OTHER, SMALL, command, copy_of, has, price_book, tokens
from tests.support import NOON
from tillbook import Usage, usd
from tillbook.core.accounts.operations import SetMarkup
from tillbook.core.calls.operations.holds import Heartbeat, Release
from tillbook.core.calls.operations.settling import Settle
from tillbook.core.calls.records.calls import Charge
from tillbook.core.earnings.records import Accrual
from tillbook.creators.operations.listings import EndListing, SetListing
from tillbook.prices.operations.repricing import RepriceCall
from tillbook.pricing.price import Used
from tillbook.reconcile.operations.calls import ReconcileCall
from tillbook.reviews.operations import ResolveReview
from tillbook.reviews.records import Review


def reconcile(till, call, input, **terms):
    till.wait(HOUR)
    return till.do(
        ReconcileCall, charge_id=call.id, provider="p", as_of=till.now, counts={"input_tokens": input}, **terms
    )


def list_model(till, model, markup_bps=10_000, account="ann", **terms):
    till.do(SetListing, account=account, id=model, kind="model", markup_bps=markup_bps, share_bps=10_000, **terms)


def earned(till):
    return sum(accrual.amount for accrual in till.all(Accrual))


def test_a_refund_outlasts_a_correction_below_it(till):
    charge = till.spend(usd(10))
    till.refund(charge, usd(4))
    has(till.correct(charge, usd(1)), refunded=usd(1), refund_surplus=usd(3))
    has(till.correct(charge, usd(10)), refunded=usd(4), refund_surplus=None)
    assert till.account.balance == -usd(6)


def test_a_refund_outlasts_a_release_and_a_repricing(till):
    till.grant(1000)
    hold = till.reserve()
    till.do(Heartbeat, hold_id=hold.id, usage_so_far=Usage(input_tokens=10))
    till.catch_up(HOUR)
    till.refund(till.one(Charge), 4)
    till.do(Release, hold_id=hold.id)
    [refusal] = till.batch(command(Settle, hold_id=hold.id, used=tokens(10)))
    assert refusal.code == "hold_closed"
    till.do(ResolveReview, review_id=till.one(Review, kind="settle_after_release").id, book=True)
    assert till.account.balance == 994
    for price, balance in [(0, 1000), (1, 994)]:
        till.set_prices(small=price)
        till.do(RepriceCall, charge_id=hold.charge_id, price_book=till.one(Charge).price_book)
        assert till.account.balance == balance


@pytest.mark.parametrize("seed", range(20))
def test_only_the_last_correction_and_the_sum_of_the_refunds_count(till, seed):
    draw = random.Random(seed)
    till.set_prices(markups={SMALL: 10_000})
    till.do(SetMarkup, model=LARGE, markup_bps=5_000)
    list_model(till, LARGE)
    per_token = {"small": 2, "large": 30}
    till.buy(draw.randint(1, 3000), expires_at=draw.choice([None, NOON + HOUR]))
    call = till.spend(tokens(100, model=SMALL))
    till.do(SetMarkup, model="*", markup_bps=0)
    till.do(SetMarkup, model=LARGE, markup_bps=0)
    till.catch_up(DAY)
    opening, total, refunds = till.account.balance + 200, 200, 0
    for _ in range(12):
        step, model, input = draw.randrange(3), draw.choice(list(per_token)), draw.choice([1, 7, 100])
        if step == 0 and total > refunds:
            refunds += till.refund(call, draw.randint(1, total - refunds)).amount
        elif step == 1:
            till.correct(call, tokens(input, model=f"p/{model}", served_model=model))
            total = input * per_token[model]
        elif step == 2:
            before, finding = till.account.balance, reconcile(till, call, input, model=model)
            assert (finding.amount if finding else 0) == before - till.account.balance
            total = input * per_token[model]
        has(till.one(Charge), amount=total, refunded=min(refunds, total))
        assert till.account.balance == opening - max(0, total - refunds)


@pytest.mark.parametrize("is_held", [False, True])
def test_a_call_corrected_to_another_model_gets_the_markup_that_it_would_have_had(till, is_held):
    till.grant(1000)
    till.set_prices(markups={OTHER: 10_000})
    till.do(SetMarkup, model=LARGE, markup_bps=5_000)
    call = till.settle(till.reserve(), tokens(10)) if is_held else till.spend(tokens(10, model=SMALL))
    till.set_prices(markup_bps=90_000)
    till.do(SetMarkup, model=LARGE, markup_bps=70_000)
    assert [till.correct(call, tokens(10, model=model)).amount for model in (LARGE, OTHER, SMALL)] == [150, 60, 10]
    assert till.correct(call, Used(cost=10, model=LARGE)).amount == 15


def test_a_model_pays_its_owner_only_if_it_was_listed_when_the_call_was_made(till):
    till.buy(1000)
    list_model(till, LARGE)
    call = till.spend(tokens(10, model=SMALL))
    till.wait(HOUR)
    list_model(till, OTHER)
    list_model(till, SMALL)
    assert (till.correct(call, tokens(10, model=LARGE)).amount, earned(till)) == (200, 100)
    list_model(till, LARGE, markup_bps=30_000)
    for model, amount, share in [(OTHER, 30, 0), (LARGE, 200, 100), (SMALL, 10, 0)]:
        assert (till.correct(call, tokens(10, model=model)).amount, earned(till)) == (amount, share)


def test_a_late_settle_takes_back_what_a_correction_paid_another_models_owner(till):
    till.buy(1000)
    list_model(till, LARGE)
    hold = till.reserve()
    assert (till.correct(hold, tokens(10, model=LARGE)).amount, earned(till)) == (200, 100)
    assert (till.settle(hold, tokens(10)).amount, earned(till)) == (10, 0)


@pytest.mark.parametrize("change", ["markup", "owner", "end"])
@pytest.mark.parametrize("way", ["correction", "reconciliation", "settle", "stored settle", "settle with terms"])
def test_the_owner_of_a_model_that_the_hold_did_not_name_is_paid_on_the_terms_of_that_time(till, change, way):
    till.buy(1000)
    list_model(till, LARGE)
    hold = till.reserve(ttl=7200)
    if "settle" not in way:
        call = till.settle(hold, tokens(10))
    for markup_bps in (30_000, 0):
        till.wait(HOUR / 2)
        if change == "end":
            till.do(EndListing, account="ann", id=LARGE)
        else:
            list_model(till, LARGE, markup_bps, "acme" if change == "owner" else "ann")
    used = tokens(10, served_model="large")
    if way == "correction":
        till.correct(call, used)
    elif way == "reconciliation":
        reconcile(till, call, 10, model="large")
    elif way == "settle with terms":
        till.settle(replace(hold, id=f"{hold.id[:-4]}ffff"), used, terms=copy_of(hold))
    else:
        till.settle(hold, used, defer=way == "stored settle")
        till.settle(hold, used)
    charge = till.one(Charge)
    assert (charge.amount, [(earning.owner, earning.amount) for earning in charge.earnings]) == (200, [("ann", 100)])


def test_a_hold_for_an_amount_pays_the_owner_of_the_model_that_its_settle_names(till):
    till.buy(1000)
    list_model(till, LARGE)
    assert (till.settle(till.hold(500), Used(cost=100, model="LARGE")).amount, earned(till)) == (200, 100)


def test_usage_that_is_recorded_late_is_corrected_on_the_terms_of_its_booking(till):
    till.buy(1000)
    till.wait(HOUR)
    list_model(till, LARGE)
    direct, corrected = (till.spend(tokens(10, model=model), at=NOON) for model in (LARGE, SMALL))
    assert till.correct(corrected, tokens(10, model=LARGE)).amount == direct.amount == 200


def test_a_correction_to_a_hosted_model_that_is_undone_leaves_no_cap_behind(till):
    till.buy(10_000)
    list_model(till, OTHER, hosted=True)
    call = till.settle(till.reserve(), tokens(1000))
    has(till.correct(call, tokens(1000, model=OTHER)), amount=200, absorbed=5800)
    has(till.correct(call, tokens(1000, model=SMALL)), amount=1000, absorbed=0, payees=None)


def test_a_call_that_was_repriced_with_its_markup_still_gets_another_models_markup_of_that_time(till):
    till.set_prices(markups={SMALL: 10_000, LARGE: 5_000, OTHER: 30_000})
    till.do(SetMarkup, model="q/*", markup_bps=20_000)
    call = till.spend(tokens(10, model=SMALL))
    till.set_prices(small=2, markup_bps=90_000)
    till.do(
        RepriceCall,
        charge_id=call.id,
        price_book=call.price_book,
        mended=price_book(small=2),
        successors=(call.price_book + 1,),
    )
    assert [till.correct(call, tokens(10, model=model)).amount for model in (LARGE, OTHER, SMALL)] == [150, 90, 40]


def test_a_call_on_the_customers_own_key_gets_no_markup_or_payee_from_another_model(till):
    till.set_prices(markups={LARGE: 5_000})
    list_model(till, LARGE)
    settled = till.settle(till.reserve(byok=True), tokens(10, served_model="large"))
    corrected = till.correct(till.spend(tokens(10, model=SMALL), byok=True), tokens(10, model=LARGE))
    for charge in (settled, corrected):
        has(charge, model=LARGE, markup_bps=0, payees=None)


def test_a_models_owner_joins_and_leaves_the_calls_first_payees(till):
    till.buy(10_000)
    till.do(SetListing, account="ann", id="tutor")
    list_model(till, LARGE)
    list_model(till, OTHER)
    call = till.settle(till.reserve(SMALL, OTHER, app="tutor"), tokens(10, served_model="small"))
    for model, added in [(LARGE, [LARGE]), (SMALL, []), (OTHER, [])]:
        charge = till.correct(call, tokens(10, model=model))
        assert [payee.listing for payee in charge.payees] == ["tutor", OTHER, *added]
        assert charge.added_payee == (model if added else None)


def test_a_fallback_that_is_listed_after_its_hold_pays_nobody(till):
    till.buy(10_000)
    hold = till.reserve(LARGE, SMALL)
    list_model(till, SMALL)
    has(till.settle(hold, tokens(10, served_model="small")), amount=10, payees=None)


def test_a_crashed_call_that_a_report_bills_is_an_adjustment(till):
    till.grant(1000)
    reconcile(till, replace(hold := till.reserve(), id=hold.charge_id), 10)
    has(till.entry, kind="adjustment", amount=-10)
