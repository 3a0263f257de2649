"""A charge whose usage was guessed gives way to the real response, and is told apart from one with a missing price."""

import pytest

from tests.providers.billing import chat
from tests.support import MINI
from tillbook import Ledger, Usage, usd


@pytest.fixture
def funded(ledger):
    ledger.create_account("guessed")
    ledger.grant("guessed", usd("1"), reason="tests")
    return ledger


def metered(ledger, **labels):
    return ledger.meter("guessed", model=MINI, input_tokens=2000, max_output_tokens=500, **labels)


def cut(ledger, **labels):
    with metered(ledger, **labels) as call:
        call.feed({"id": "one", "choices": [{"delta": {"content": "Hi"}}]})
    return call.charge


def record(ledger, response, **labels):
    return ledger.record("guessed", model=MINI, response=response | {"id": "one"}, **labels)


def test_the_real_response_corrects_a_cut_stream_once(funded):
    guess, real = cut(funded), record(funded, chat())
    assert (real.id, real.cost, real.estimated) == (guess.id, 210, False)
    assert record(funded, chat()).replayed
    assert record(funded, chat(completion_tokens=200)).id != guess.id
    assert sorted(charge.cost for charge in funded.charges("guessed")) == [210, 270]


@pytest.mark.sqlite_is_enough
def test_a_response_with_zeros_is_charged_once(funded):
    zeros = chat("word " * 100, prompt_tokens=0, completion_tokens=0)
    with metered(funded) as call:
        first = call.settle(response=zeros | {"id": "one"})
    for again in (record(funded, zeros), record(funded, zeros)):
        assert (again.id, again.amount, again.replayed) == (first.id, first.amount, True)
    assert record(funded, chat("more " * 50, prompt_tokens=0, completion_tokens=0)).id != first.id


@pytest.mark.sqlite_is_enough
def test_an_id_that_a_server_reuses_names_no_guess(funded):
    guesses = {cut(funded).id, cut(funded).id}
    assert record(funded, chat()).id not in guesses


@pytest.mark.sqlite_is_enough
def test_another_request_does_not_correct_a_guess(funded):
    assert cut(funded, request_id="a").id != record(funded, chat(), request_id="b").id


@pytest.mark.parametrize("is_guess", [False, True])
def test_repricing_the_last_missing_rate_leaves_only_a_guess_estimated(tmp_path, is_guess):
    path = str(tmp_path / "ledger.db")
    with Ledger(path, background=False) as ledger:
        ledger.create_account("acme")
        usage = Usage(input_tokens=1000)
        charge = ledger.record("acme", model=MINI, usage=usage, service_tier="scale", estimated=is_guess)
    assert charge.estimated
    config = {"pricing": {"models": {MINI: {"input_mtok": "3", "output_mtok": "12"}}}}
    with Ledger(path, config=config, background=False) as ledger:
        ledger.reprice(1, dry_run=False)
        charge = ledger.get_charge(charge.id)
    assert (charge.cost, charge.estimated) == (3000, is_guess)
