"""Markups by account and by model, and how a hold freezes them."""

import pytest

from tests.backends.network import Network
from tests.pricing.catalogs import USAGE
from tests.servers import in_thread
from tests.support import MINI, chat_response, run_sql
from tillbook import InvalidRequest, Ledger, TooLarge, UnknownModel, Usage
from tillbook.backends import remote
from tillbook.backends.embedded import Embedded
from tillbook.config import load_config
from tillbook.server.app import create_app

on_one_database = pytest.mark.parametrize("place", ["sqlite"])

A, B, C = "local/a", "local/b", "other/c"
MODELS = {name: {"input_mtok": "1", "output_mtok": "10"} for name in (A, B, C)}
"""Each costs 2,000 µ$."""


@pytest.fixture
def config():
    markups = {A: 3000, "local/*": 2000, "gpt-4o-mini": 5000, "gemini/*": 6000}
    return {"pricing": {"markup_bps": 1000, "models": MODELS, "model_markup_bps": markups}}


def amounts(ledger, account="acme"):
    billed = [ledger.charge(account, model=name, usage=USAGE).amount for name in (A, B, C)]
    assert billed == [ledger.price(name, usage=USAGE, account=account).amount for name in (A, B, C)]
    held = [ledger.reserve(account, model=name, input_tokens=1_000, max_output_tokens=100) for name in (A, B, C)]
    assert billed == [hold.amount for hold in held]
    return billed


def change_everything(ledger, url):
    ledger.set_markup("acme", 9000, model=A)
    ledger.set_markup("acme", 9000, model=B)
    with Ledger(url, config={"pricing": {"markup_bps": 9000, "models": MODELS}}, background=False) as reopened:
        assert reopened.price(C, usage=USAGE).amount == 3_800


@pytest.mark.sqlite_is_enough
def test_the_account_comes_before_the_configuration_and_of_each_the_narrowest(funded):
    assert amounts(funded) == [2_600, 2_400, 2_200]
    funded.set_markup("acme", 0)
    assert amounts(funded) == [2_000, 2_000, 2_000]
    funded.set_markup("acme", 200, model=B)
    assert funded.set_markup("acme", 100, model="LOCAL/*").markups == {"*": 0, B: 200, "local/*": 100}
    assert amounts(funded) == [2_020, 2_040, 2_000]
    funded.create_account("other", credit_limit="unlimited")
    assert amounts(funded, "other") == [2_600, 2_400, 2_200]
    funded.set_markup("acme", None)
    assert amounts(funded) == [2_020, 2_040, 2_200]


@on_one_database
def test_any_spelling_of_a_model_has_its_markup(funded):
    assert funded.record("acme", response=chat_response(model="gpt-4o-mini-2024-07-18")).amount == 3_150
    for name, amount in [(MINI, 150), ("gpt-4o-mini", 150), ("Gemini/gemini-2.5-flash", 160), ("local/tool", 120)]:
        assert funded.charge("acme", model=name, cost=100).amount == amount
    assert (funded.charge("acme", cost=100).amount, funded.charge("acme", model=A, amount=100).amount) == (110, 100)


@pytest.mark.parametrize("defer", [False, True])
def test_the_served_model_picks_among_the_markups_that_stood_at_the_hold(funded, url, defer):
    funded.set_markup("acme", 100, model=B)
    holds = [funded.reserve("acme", model=[B, C, A], input_tokens=1_000, max_output_tokens=100) for _ in range(3)]
    assert (holds[0].model, holds[0].amount) == (A, 2_600)
    change_everything(funded, url)
    for hold, name in zip(holds, "abc", strict=True):
        funded.settle(hold.id, response=chat_response(1_000, 100, name), defer=defer)
    funded.run_due()
    charges = [funded.get_charge(hold.id) for hold in holds]
    assert [(charge.status, charge.amount) for charge in charges] == [("booked", n) for n in (2_600, 2_020, 2_200)]
    assert funded.correct(holds[1].charge_id, usage=Usage(input_tokens=1_000), reason="less").amount == 1_010


def test_heartbeat_expiry_and_a_late_settle_keep_the_terms(funded, url, clock):
    funded.set_markup("acme", 100, model="local/*")
    hold = funded.reserve("acme", model=A, input_tokens=1_000)
    change_everything(funded, url)
    assert funded.heartbeat(hold.id, usage_so_far=Usage(input_tokens=1_000)).amount_so_far == 1_010
    clock.advance(hours=1)
    funded.run_due()
    assert funded.get_charge(hold.id).amount == 1_010
    assert funded.settle(hold.id, response=chat_response(1_000, 100, "b")).amount == 2_020


@pytest.mark.parametrize("place", ["sqlite", "postgres"])
def test_a_spooled_settle_keeps_the_terms_of_a_hold_that_is_gone(funded, url, config, clock, tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "RETRY_DELAYS", ())
    funded.set_markup("acme", 100, model=B)
    network = Network(create_app(Embedded(url, load_config(config), clock, background=False)))
    options = {"token": funded.create_token("ops", role="admin").secret, "spool": tmp_path / "spool"}
    with in_thread(network) as server, Ledger(server, background=False, **options) as caller:
        hold = caller.reserve("acme", model=[A, B], input_tokens=1_000)
        network.is_down = True
        assert caller.settle(hold.id, response=chat_response(1_000, 100, "b")).status == "pending"
        change_everything(funded, url)
        for _ in range(2):
            clock.advance(days=367)  # The hold expires, and is then purged.
            funded.run_due()
        assert run_sql(url, "select id from holds") == []
        network.is_down = False
        caller.run_due()
    assert funded.get_charge(hold.charge_id).amount == 2_020


@on_one_database
def test_wrong_markups_are_refused(funded, url):
    for name in ("local/nothing", "nobody/*"):
        with pytest.raises(UnknownModel):
            funded.set_markup("acme", 100, model=name)
    for bps in (-1, 5.5, True, 1_000_001):
        with pytest.raises(InvalidRequest, match="markup_bps"):
            funded.set_markup("acme", bps)
    for markups, cause in [({"opnai/*": 1}, "opnai"), ({MINI: 1, "gpt-4o-mini": 2}, "both mean openai/gpt-4o-mini")]:
        config = {"pricing": {"model_markup_bps": markups}}
        with pytest.raises(InvalidRequest, match=cause), Ledger(url, config=config, background=False):
            pass
    assert (funded.get_account("acme").markups, len(funded.price_books())) == ({}, 1)


@on_one_database
@pytest.mark.parametrize("config", [{"pricing": {"models": {f"local/m{n}": MODELS[A] for n in range(51)}}}])
def test_an_account_has_fifty_markups_and_can_drop_one_whose_model_is_gone(funded, url):
    for n in range(50):
        funded.set_markup("acme", n, model=f"local/m{n}")
    with pytest.raises(TooLarge, match="at most 50"):
        funded.set_markup("acme", 1, model="local/m50")
    with Ledger(url, config={"pricing": {}}, background=False) as reopened:
        assert len(reopened.set_markup("acme", None, model="local/m0").markups) == 49
