"""Correcting the charges of a bad price book."""

import pytest

from tests.pricing.catalogs import ONE, TWO, USAGE, lab, model, updater
from tests.support import chat_response, journal
from tillbook import InvalidRequest, Ledger, NotFound, Usage, usd

on_one_database = pytest.mark.parametrize("place", ["sqlite"])


@pytest.fixture
def update(funded, tmp_path):
    return updater(funded, tmp_path)


@pytest.fixture
def configure(url):
    def configure(**pricing):
        with Ledger(url, config={"pricing": pricing}, background=False) as reopened:
            return reopened.price_books()[-1].number

    return configure


def call(ledger, model=ONE, account="acme"):
    return ledger.record(account, model=model, usage=USAGE)


def figures(ledger, *charges):
    return [(now.amount, now.cost) for now in map(ledger.get_charge, (charge.id for charge in charges))]


def test_a_dry_run_shows_what_is_then_booked_once(funded, update):
    good = call(funded)
    update(input_mtok=1.9)
    bad, untouched = call(funded), call(funded, TWO)
    hold = funded.reserve("acme", model=ONE, input_tokens=1_000)
    with pytest.raises(InvalidRequest, match="Roll back or update first"):
        funded.reprice(3)
    funded.roll_back_prices()
    with pytest.raises(NotFound):
        funded.reprice(5)

    trial = funded.reprice(3)
    assert (trial.calls, trial.open_holds, trial.to, len(journal(funded))) == (2, 1, 4, 4)
    assert [(found.about, found.amount, found.cost) for found in trial.findings] == [(bad.id, -900, -900)]
    assert funded.reprice(3, dry_run=False, actor="ann").findings == trial.findings
    *_, entry = funded.entries("acme")
    assert (entry.kind, entry.amount, entry.corrects) == ("adjustment", 900, bad.entry_id)
    assert (entry.reason, entry.actor) == ("repriced from price book 3 to 4", "ann")
    assert (funded.reprice(3, dry_run=False).findings, len(journal(funded))) == ([], 5)

    late = funded.settle(hold.id, usage=USAGE)
    assert (late.amount, funded.reprice(3, dry_run=False).open_holds) == (2_900, 0)
    assert figures(funded, good, bad, late, untouched) == [(2_000, 2_000)] * 3 + [(4_000, 4_000)]
    assert funded.settle(hold.id, usage=USAGE).replayed
    assert funded.balance("acme").balance == usd(10) - 10_000


@on_one_database
def test_calls_that_were_free_are_billed_and_the_callers_prices_stay(funded, update, configure):
    bad = configure(models={ONE: {"input_mtok": "0"}, TWO: {"input_mtok": "9"}})
    free, waived, agreed = call(funded), call(funded, TWO), call(funded, TWO)
    given = funded.charge("acme", model=TWO, amount=70, cost=50)
    funded.correct(waived.id, amount=0, reason="goodwill")
    funded.correct(agreed.id, amount=5, reason="goodwill")
    funded.roll_back_prices()
    funded.reprice(bad, dry_run=False)
    assert [amount for amount, _ in figures(funded, free, waived, agreed, given)] == [2_000, 0, 5, 70]


@on_one_database
def test_the_books_markup_and_discount_are_corrected_and_an_accounts_own_markup_stays(funded, update, configure):
    for account, bps in [("same", 5000), ("less", 100)]:
        funded.create_account(account)
        funded.set_markup(account, bps)
    bad = configure(markup_bps=5000, discount_bps={"lab": 5000})
    charges = [call(funded, account=account) for account in ("acme", "same", "less")]
    funded.set_markup("less", None)
    configure(markup_bps=500, discount_bps={"lab": 500})
    funded.reprice(bad, dry_run=False)
    assert figures(funded, *charges) == [(2_100, 1_900), (3_000, 1_900), (2_020, 1_900)]


@on_one_database
def test_a_cost_that_the_provider_reported_stays(funded, update, tmp_path, clock):
    update(input_mtok=1.9)
    charge = funded.record("acme", model=ONE, usage=USAGE, provider_request_id="r1")
    clock.advance(days=2)
    (report := tmp_path / "report.csv").write_text("provider_request_id,cost\nr1,0.0015\n")
    funded.reconcile("lab", file=report)
    funded.roll_back_prices()
    funded.reprice(3, dry_run=False)
    assert figures(funded, charge) == [(2_000, 1_500)]


@on_one_database
def test_a_later_correction_does_not_bring_the_bad_book_back(funded, update):
    update(output_mtok=19)
    charge = funded.record("acme", model=ONE, usage=Usage(input_tokens=1_000))
    funded.roll_back_prices()
    assert funded.reprice(3, dry_run=False).findings == []
    assert funded.correct(charge.id, usage=USAGE, reason="it had output").amount == 2_000


@on_one_database
def test_a_served_model_that_the_bad_book_lacked_gets_its_own_price(funded, update):
    holds = [funded.reserve("acme", model=ONE, input_tokens=1_000) for _ in range(2)]
    served = [funded.settle(hold.id, response=chat_response(1_000, 100, "three")) for hold in holds]
    funded.correct(served[1].id, response=chat_response(1_000, 100, "two"), reason="it fell back")
    overruled = funded.settle(funded.reserve("acme", model=ONE, amount=9).id, response=chat_response(1_000, 100, "one"))
    funded.correct(overruled.id, model=TWO, usage=USAGE, reason="it fell back")
    update(lab(model("three", {"input_mtok": 3, "output_mtok": 30})))
    funded.reprice(2, dry_run=False)
    assert [amount for amount, _ in figures(funded, *served, overruled)] == [6_000, 4_000, 4_000]


@on_one_database
def test_a_call_that_can_no_longer_be_priced_is_reported_and_stops_no_other(funded, update):
    update(input_mtok=1.9)
    funded.set_price("own/three", {"input_mtok": usd(3), "output_mtok": 0})
    charges = call(funded, "own/three"), call(funded)
    funded.remove_price("own/three")
    funded.roll_back_prices(to=2, everything=True)
    assert [found.kind for found in funded.reprice(4, dry_run=False).findings] == ["unpriced", "price"]
    assert figures(funded, *charges) == [(3_000, 3_000), (2_000, 2_000)]


@on_one_database
def test_a_refund_is_taken_off_the_new_price(funded, update):
    update(input_mtok=1.9)
    funded.refund(call(funded).id, 500, reason="slow")
    funded.roll_back_prices()
    funded.reprice(3, dry_run=False)
    assert funded.balance("acme").balance == usd(10) - 1_500


@on_one_database
@pytest.mark.parametrize("mended_by", ["an update", "an own price"])
def test_a_model_is_repriced_at_the_other_rates_of_each_calls_own_time(funded, update, mended_by):
    charges = [call(funded)]
    for output in (10, 12, 13):
        update(input_mtok=1.9, output_mtok=output)
        charges.append(call(funded))
    if mended_by == "an update":
        update(output_mtok=14)
        update(input_mtok=1.5, output_mtok=15)
    else:
        funded.set_price(ONE, {"input_mtok": usd(1), "output_mtok": usd(14)})
        funded.set_price(ONE, {"input_mtok": usd("1.5"), "output_mtok": usd(15)})
    done = funded.reprice(3, model=ONE, dry_run=False)
    assert (done.price_books, done.to, done.changes) == ([3, 4, 5], 6, ["input_mtok $1.90 → $1.00"])
    assert [amount for amount, _ in figures(funded, *charges)] == [2_000, 2_000, 2_200, 2_300]
    assert funded.correct(charges[1].id, usage=Usage(output_tokens=100), reason="no input").amount == 1_000


@on_one_database
def test_what_changed_after_a_rollback_does_not_reach_back(funded, update, configure):
    update(input_mtok=1.9)
    bad, hold = call(funded), funded.reserve("acme", model=ONE, input_tokens=1_000)
    funded.roll_back_prices(model=ONE)
    good = call(funded)
    funded.resolve_review(update(input_mtok=1.9).held[0].review_id, book=True)
    approved = call(funded)
    update(input_mtok=1.5, output_mtok=12)
    configure(floor_per_mtok="5")
    late = funded.settle(hold.id, usage=USAGE)
    for book in (None, 3):
        assert funded.reprice(book, model=ONE, dry_run=False).price_books == [3]
    assert [amount for amount, _ in figures(funded, bad, late, good, approved)] == [2_000, 2_000, 2_000, 2_900]


@on_one_database
def test_a_rate_that_was_only_replaced_is_not_taken_for_a_bad_one(funded, update):
    charge = call(funded)
    update(input_mtok=1.5)
    with pytest.raises(InvalidRequest, match="No rollback has changed"):
        funded.reprice(model=ONE, dry_run=False)
    assert figures(funded, charge) == [(2_000, 2_000)]


@on_one_database
@pytest.mark.parametrize("order", [(3, 4), (4, 3)])
def test_two_bad_rates_are_repriced_in_either_order(funded, update, order):
    charges = []
    for rates in ((1.9, 10), (1.9, 19), (1, 19), (1, 10)):
        update(input_mtok=rates[0], output_mtok=rates[1])
        charges.append(call(funded))
    for book in order:
        funded.reprice(book, model=ONE, dry_run=False)
    assert figures(funded, *charges) == [(2_000, 2_000)] * 4


@on_one_database
def test_a_wrong_alias_or_own_price_is_repriced_at_the_list_prices_of_its_time(funded, update):
    funded.set_alias("lab/prod", ONE)
    funded.set_alias("lab/prod", TWO)
    aliased, other = call(funded, "lab/prod"), call(funded, TWO)
    funded.set_price(ONE, {"input_mtok": usd(9), "output_mtok": usd(9)})
    own = call(funded)
    update(input_mtok=1.5)
    for name in (ONE, "lab/prod"):
        funded.roll_back_prices(model=name)
    for name in (ONE, "lab/prod"):
        funded.reprice(model=name, dry_run=False)
    assert [amount for amount, _ in figures(funded, aliased, own, other)] == [2_000, 2_000, 4_000]


@on_one_database
def test_a_name_that_got_a_model_of_its_own_is_repriced_alone_and_at_its_own_markup(funded, update):
    funded.set_markup("acme", 5000, model=ONE)
    served = funded.settle(funded.reserve("acme", model=ONE, amount=9).id, response=chat_response(1_000, 100, "one-x"))
    plain = call(funded)
    update(lab(model("one-x", {"input_mtok": 1.5, "output_mtok": 15}), input_mtok=1.1))
    funded.reprice(2, model="lab/one-x", dry_run=False)
    assert [amount for amount, _ in figures(funded, served, plain)] == [3_000, 3_000]
