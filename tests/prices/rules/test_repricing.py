import pytest

from tests.in_memory.till import LARGE, SMALL, card, has, price_book, tokens
from tillbook.core.accounts.operations import SetMarkup
from tillbook.core.calls.records.calls import Charge
from tillbook.prices.operations.repricing import RepriceCall
from tillbook.pricing.price import Used
from tillbook.reconcile.operations.calls import ReconcileCall
from tillbook.reconcile.records import Finding


def reprice(till, call, **terms):
    return till.do(RepriceCall, charge_id=call.id, price_book=call.price_book, **terms)


def test_a_call_is_billed_again_at_the_current_rates_once(till):
    call = till.spend(tokens(10, model=SMALL, estimated=True))
    new = till.set_prices(small=3)
    found = Finding(kind="price", outcome="booked", about=call.id, account="acme", amount=20, cost=20)
    assert reprice(till, call, dry_run=True) == reprice(till, call, actor="eve") == found
    has(till.entry, kind="adjustment", amount=-20, actor="eve", reason=f"repriced from price book {new - 1} to {new}")
    has(till.one(Charge), price_book=new, estimated=True, digest=call.digest)
    till.set_prices(small=4)
    assert reprice(till, call) is None


def test_a_call_that_was_free_by_mistake_is_billed_by_an_adjustment(till):
    till.set_prices(small=0)
    call = till.spend(tokens(10, model=SMALL))
    till.set_prices()
    reprice(till, call)
    assert till.journal() == [("adjustment", -10)]


def test_a_call_at_the_same_price_moves_to_the_new_book_and_keeps_its_first_report(till):
    call = till.spend(tokens(10, model=SMALL))
    till.correct(call, tokens(20))
    new = till.set_prices()
    assert reprice(till, call) is None
    has(till.one(Charge), price_book=new, digest=call.digest)


def test_a_price_or_a_cost_that_did_not_come_from_the_bad_book_stays(till):
    by_cost, by_hand, reported = (
        till.spend(used) for used in (Used(cost=5, model=SMALL), *2 * [tokens(10, model=SMALL)])
    )
    till.correct(by_hand, 7)
    till.do(ReconcileCall, charge_id=reported.id, provider="p", as_of=till.now, cost=99)
    till.set_prices(small=3, markup_bps=10_000)
    assert reprice(till, by_cost) is reprice(till, by_hand) is None
    has(reprice(till, reported), amount=50, cost=0)


def test_the_served_name_is_read_again_unless_a_correction_overruled_it(till):
    mistaken, overruled = (till.spend(tokens(10, model=SMALL, served_model=name)) for name in ("new", "small"))
    till.correct(overruled, tokens(10, model=LARGE))
    till.set_prices(models={"p/new": card("new", 2)}, markups={"p/new": 10_000})
    assert reprice(till, mistaken).amount == 30
    assert reprice(till, overruled) is None


@pytest.mark.parametrize(("own", "is_removed", "markup"), [(None, False, 700), (500, False, 500), (600, True, 600)])
def test_the_books_markup_is_corrected_and_an_accounts_own_is_not(till, own, is_removed, markup):
    till.set_prices(markups={SMALL: 500})
    till.do(SetMarkup, model=SMALL, markup_bps=own)
    call = till.spend(tokens(1000, model=SMALL))
    if is_removed:
        till.do(SetMarkup, model=SMALL)
    till.set_prices(markups={SMALL: 700})
    reprice(till, call)
    assert till.one(Charge).markup_bps == markup


@pytest.mark.parametrize(("right", "moves_to"), [(3, 0), (4, 1), (5, 0)])
def test_a_mended_call_keeps_its_markup_and_moves_to_a_book_that_gives_its_new_price(till, right, moves_to):
    call = till.spend(tokens(10, model=SMALL))
    successors = till.set_prices(small=3, markup_bps=500), till.set_prices(small=4, markup_bps=500)
    reprice(till, call, mended=price_book(small=right), successors=successors)
    has(till.one(Charge), amount=10 * right, price_book=successors[moves_to], markups={"*": 0})


def test_a_call_on_the_customers_own_key_gets_no_markup(till):
    call = till.spend(tokens(10, model=SMALL), byok=True)
    till.set_prices(markup_bps=500)
    reprice(till, call)
    assert till.one(Charge).markup_bps == 0


def test_a_discount_is_worked_out_again_only_if_its_terms_changed(till):
    tiers = {"p": ((0, 0), (50, 5000))}
    till.set_prices(discounts=tiers)
    call = till.spend(tokens(100, model=SMALL))
    till.set_prices(discounts=tiers)
    assert reprice(till, call, dry_run=True) is None
    till.set_prices(discounts={"p": ((0, 1000),)})
    assert reprice(till, call).cost == -10
    call = till.one(Charge)
    till.set_prices()
    assert reprice(till, call).cost == 10


def test_a_call_whose_model_was_corrected_is_repriced_as_that_model(till):
    call = till.spend(tokens(10, model=SMALL, served_model="small"))
    till.correct(call, tokens(10, model=LARGE))
    till.set_prices(markups={LARGE: 10_000})
    assert reprice(till, call).amount == 100


def test_a_call_that_was_given_away_is_left_as_it_is(till):
    call = till.spend(Used(amount=0, model=SMALL))
    till.set_prices(markup_bps=500)
    assert (reprice(till, call), till.one(Charge)) == (None, call)
