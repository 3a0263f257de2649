"""What a call earns the owners of its app and its model."""

import pytest

from tests.creators.owners import BIG, LLAMA, MILLION_TOKENS, MODELS, earned, list_app
from tests.db.locks import locked
from tests.payments.reporting import buy, on_both_databases, on_sqlite
from tests.support import chat_response, run_sql
from tillbook import HoldClosed, InvalidRequest, Ledger, NotFound, Usage, usd
from tillbook.core.earnings import queries as earning_queries


@pytest.fixture
def config():
    return {"pricing": {"models": MODELS}}


def hold_a_million(ledger, **terms):
    return ledger.reserve("acme", model=LLAMA, input_tokens=1_000_000, max_output_tokens=0, **terms)


@on_sqlite
@pytest.mark.parametrize(("bps", "price", "share"), [(0, "1", "0"), (2000, "1.20", "0.14"), (30_000, "4", "2.10")])
def test_an_owner_earns_seventy_percent_of_the_markup(funded, bps, price, share):
    list_app(funded, markup_bps=bps)
    assert funded.price(LLAMA, usage=MILLION_TOKENS, app="app").amount == usd(price)
    hold = hold_a_million(funded, app="app")
    charge = funded.settle(hold.id, usage=MILLION_TOKENS)
    assert (hold.amount, charge.amount, charge.cost, earned(funded)) == (usd(price), usd(price), usd(1), usd(share))


@on_sqlite
def test_terms_out_of_range_and_unknown_names_are_refused(funded):
    for terms in [{"markup_bps": 30_001}, {"markup_bps": -1}, {"share_bps": 10_001}, {"hosted": True}]:
        with pytest.raises(InvalidRequest, match=next(iter(terms))):
            list_app(funded, **terms)
    with pytest.raises(NotFound, match="nobody"):
        funded.set_listing("app", owner="nobody")
    with pytest.raises(NotFound, match="no app"):
        funded.charge("acme", amount=1, app="app")


@on_sqlite
def test_a_share_is_rounded_down_once_however_many_grants_paid(ledger):
    list_app(ledger)
    for _ in range(7):
        ledger.grant("acme", 2, reason="bought", kind="purchased")
    ledger.charge("acme", amount=14, app="app")
    assert earned(ledger) == 4  # 35% of 14 is 4.9, and of each grant 0.7.


@pytest.mark.sqlite_is_enough
def test_only_the_part_that_purchased_credit_paid_earns(ledger):
    list_app(ledger)
    ledger.grant("acme", usd(6), reason="welcome")
    buy(ledger, "pi_1", 10)
    charge = ledger.charge("acme", amount=usd(10), app="app")
    assert earned(ledger) == usd("1.40")
    ledger.refund(charge.id, usd(1), reason="slow")
    assert earned(ledger) == usd("1.05")
    ledger.correct(charge.id, amount=usd(15), reason="miscounted")
    assert earned(ledger) == usd("2.80")
    ledger.correct(charge.id, amount=usd(7), reason="miscounted")
    assert earned(ledger) == 0


@on_both_databases
def test_what_went_into_debt_earns_once_purchased_credit_has_repaid_it(ledger):
    list_app(ledger)
    charge = ledger.record("acme", amount=usd(10), app="app")
    ledger.grant("acme", usd(4), reason="sorry")
    ledger.run_due()
    assert earned(ledger) == 0
    buy(ledger, "pi_1", 20)
    for _ in range(2):
        ledger.run_due()
        assert earned(ledger) == usd("2.10")
    ledger.refund(charge.id, reason="mistake")
    assert earned(ledger) == 0


@on_both_databases
def test_late_earnings_reach_every_repaid_call_of_every_account(ledger, monkeypatch):
    monkeypatch.setattr(earning_queries, "PAGE", 2)
    list_app(ledger)
    for account in ("acme", "b", "c"):
        ledger.create_account(account)
        for _ in range(4):
            ledger.record(account, amount=usd(1), app="app")
        buy(ledger, f"pi_{account}", 3, account)
    ledger.run_due()
    assert earned(ledger) == 9 * usd("0.35")


@pytest.mark.parametrize("defer", [False, True])
def test_a_hold_freezes_its_owner_markup_and_share(funded, defer):
    list_app(funded)
    hold = hold_a_million(funded, app="app")
    list_app(funded, "bob", markup_bps=30_000, share_bps=10_000)
    funded.end_listing("app")
    assert funded.settle(hold.id, usage=MILLION_TOKENS, defer=defer).amount == usd(2)
    assert funded.charge("acme", model=LLAMA, usage=MILLION_TOKENS, app="app").amount == usd(1)
    funded.run_due()
    assert (earned(funded), earned(funded, "bob")) == (usd("0.70"), 0)


@on_sqlite
def test_a_spooled_settle_pays_the_owner_of_a_hold_that_is_gone(funded, url, clock, tmp_path):
    list_app(funded)
    spooling = Ledger(url, spool=tmp_path / "spool", clock=clock, background=False)
    with spooling, spooling.meter("acme", amount=usd(2), app="app") as call:
        list_app(funded, "bob")
        clock.advance(days=367)
        funded.balance("acme")
        funded.resolve_review(next(funded.reviews()).id)  # An open item keeps its holds.
        funded.run_due()
        assert run_sql(url, "select * from holds") == []
        call.settle(cost=usd(1))
    assert (earned(funded), earned(funded, "bob")) == (usd("0.70"), 0)


@on_sqlite
def test_an_expired_hold_earns_on_its_heartbeat_and_then_on_its_settle(funded, clock):
    list_app(funded)
    settled, released = (funded.reserve("acme", amount=usd(4), app="app") for _ in range(2))
    for hold in (settled, released):
        funded.heartbeat(hold.id, amount_so_far=usd(2))
    clock.advance(hours=1)
    funded.run_due()
    assert earned(funded) == usd("1.40")
    funded.settle(settled.id, amount=usd(3))
    funded.release(released.id)
    assert earned(funded) == usd("1.05")


@on_sqlite
def test_usage_that_is_booked_after_its_hold_was_purged_and_prices_changed_still_earns(funded, url, clock):
    list_app(funded)
    hold = hold_a_million(funded, app="app")
    funded.release(hold.id)
    with pytest.raises(HoldClosed):
        funded.settle(hold.id, usage=MILLION_TOKENS)
    Ledger(url, config={"pricing": {"markup_bps": 100}}, clock=clock).close()
    clock.advance(days=31)
    funded.run_due()
    [review] = funded.reviews()
    funded.resolve_review(review.id, book=True)
    assert earned(funded) == usd("0.70")


@on_both_databases
@pytest.mark.parametrize("config", [{"pricing": {"models": MODELS, "markup_bps": 1000}}])
def test_markups_of_an_app_and_a_model_add_up_on_top_of_the_operators_price(funded):
    list_app(funded, markup_bps=2000)
    list_app(funded, "bob", "llama", kind="model", markup_bps=5000, share_bps=5000)
    charge = funded.charge("acme", model="llama", usage=MILLION_TOKENS, app="app")
    assert (charge.amount, earned(funded), earned(funded, "bob")) == (usd("1.87"), usd("0.154"), usd("0.275"))


@on_sqlite
def test_of_several_candidates_only_the_model_that_served_pays_its_owner(funded):
    list_app(funded, id=LLAMA, kind="model")
    list_app(funded, "bob", BIG, kind="model")
    hold = funded.reserve("acme", model=[BIG, LLAMA], input_tokens=1000, max_output_tokens=0)
    funded.settle(hold.id, response=chat_response(1_000_000, 0, model="llama"))
    assert (earned(funded), earned(funded, "bob")) == (usd("0.70"), 0)


def test_a_host_shares_in_the_whole_charge_which_is_capped_at_the_hold(funded):
    list_app(funded, id=LLAMA, kind="model", markup_bps=0, hosted=True)
    charge = funded.settle(hold_a_million(funded).id, usage=Usage(input_tokens=9_000_000))
    assert (charge.amount, charge.cost, earned(funded)) == (usd(1), 0, usd("0.70"))


@on_sqlite
def test_a_host_cannot_lift_the_cap_by_naming_another_model(funded):
    list_app(funded, id=LLAMA, kind="model", markup_bps=0, hosted=True)
    charge = funded.settle(hold_a_million(funded).id, response=chat_response(1_000_000, 0, model="big"))
    assert charge.amount == usd(1)


@on_sqlite
def test_a_host_has_no_share_in_an_apps_markup(funded):
    list_app(funded)
    list_app(funded, "bob", LLAMA, kind="model", markup_bps=0, hosted=True)
    charge = funded.settle(hold_a_million(funded, app="app").id, usage=MILLION_TOKENS)
    assert (charge.amount, earned(funded), earned(funded, "bob")) == (usd(2), usd("0.70"), usd("0.70"))


def test_a_key_that_is_bound_to_an_app_cannot_name_another(funded):
    list_app(funded)
    list_app(funded, "bob", "cheap", markup_bps=1)
    key = funded.create_key("acme", app="app").secret
    assert funded.charge(key=key, cost=usd(1), app="cheap").amount == usd(2)
    assert (earned(funded), earned(funded, "bob")) == (usd("0.70"), 0)


@on_sqlite
def test_a_replay_and_a_call_on_the_customers_own_key_earn_nothing(funded):
    list_app(funded)
    for _ in range(2):
        funded.charge("acme", amount=usd(2), app="app", idempotency_key="once")
    funded.settle(hold_a_million(funded, app="app", byok=True).id, usage=MILLION_TOKENS)
    assert earned(funded) == usd("0.70")


@pytest.mark.parametrize("place", ["postgres"])
def test_a_charge_and_its_refund_take_no_lock_on_the_owner(funded, url):
    list_app(funded)
    with locked(url, "ann"):
        funded.refund(funded.charge("acme", amount=usd(3), app="app").id, usd(1), reason="slow")
        assert earned(funded) == usd("0.70")


def test_a_call_that_moves_to_a_model_pays_its_owner_although_the_listing_has_ended(ledger, clock):
    for account in ("acme", "ann"):
        ledger.create_account(account)
    ledger.grant("acme", usd(10), kind="purchased", payment_id="pi_1", reason="bought")
    ledger.set_listing("openai/gpt-4o", kind="model", owner="ann", markup_bps=10_000)
    hold, recorded = ledger.reserve("acme", amount=usd(5)), ledger.record("acme", cost=usd(1))
    clock.advance(seconds=1)
    ledger.end_listing("openai/gpt-4o")
    settled = ledger.settle(hold.id, cost=usd(1), model="gpt-4o")
    corrected = ledger.correct(recorded.id, cost=usd(1), model="gpt-4o", reason="from the log")
    assert [(call.amount, call.earnings[0].amount) for call in (settled, corrected)] == [(usd(2), usd("0.70"))] * 2
