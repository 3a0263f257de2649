"""The upgrade gives the calls of release 0.1.0 the names of their models, and changes no amount."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest

from tests.release import stored
from tests.release.spellings import mend, spellings_kept
from tests.support import run_sql
from tillbook import HoldClosed, Ledger, Usage, usd
from tillbook.db.migrations import VERSION_TABLE
from tillbook.upkeep import model_names

GPT, SNAPSHOT = "openai/gpt-4o", "openai/gpt-4o-2024-05-13"
HOLD = {"model": ["gpt-4o-mini", "gpt-4o"], "input_tokens": 1000, "max_output_tokens": 10}


def store_calls(ledger, clock):
    """Answers with a charge whose hold has a payee, and with a review item that keeps a call."""
    for account in ("acme", "ada"):
        ledger.create_account(account)
    ledger.grant("acme", usd(100), kind="purchased", reason="bought")
    ledger.set_listing(GPT, owner="ada", kind="model", markup_bps=5000)
    ledger.set_budget("daily", account="acme", limit=usd(50), window="day", timezone="Asia/Tokyo", model=GPT)
    ledger.set_budget("users", account="acme", limit=usd(50), window="lifetime", per="user", model=GPT)
    ledger.set_budget("service", limit=usd(50), window="lifetime", model=GPT)
    for spelling in ("gpt-4o", "GPT-4o", "OpenAI/gpt-4o-2024-08-06", "FAL/Flux"):
        ledger.charge("acme", cost=usd(1), model=spelling, user="ann", idempotency_key=spelling)
    clock.advance(days=1)
    held = ledger.settle(ledger.reserve("acme", **HOLD).id, cost=usd(2), model="gpt-4o")
    ledger.settle(ledger.reserve("acme", **HOLD).id, usage=Usage(input_tokens=1000), served_model="gpt-4o-2024-05-13")
    with pytest.raises(HoldClosed):
        ledger.settle(ledger.release(ledger.reserve("acme", **HOLD).id).id, amount=10, model="GPT-4O")
    [kept] = ledger.reviews()
    ledger.settle(ledger.reserve("acme", **HOLD).id, amount=20, model="GPT-4o-2024-05-13", defer=True)
    return held, kept


@pytest.mark.not_on_citus("A ledger of format 1 is upgraded before it is distributed")
def test_reports_and_budgets_come_right_and_nobody_is_billed_or_paid(url, clock, monkeypatch):
    monkeypatch.setattr(model_names, "_ROWS_AT_ONCE", 2)
    with spellings_kept(), Ledger(url, clock=clock, background=False) as ledger:
        held, kept = store_calls(ledger, clock)
        assert ledger.get_budget("service").spent == 0
    assert run_sql(url, "select count(*) from outbox where destination = 'settles' and state = 'pending'") == [(1,)]
    journal = run_sql(url, "select id, amount from entries order by id")
    mend(url)
    assert run_sql(url, "select id, amount from entries order by id") == journal
    assert {model for (model,) in run_sql(url, "select model from month_costs")} == {GPT, SNAPSHOT, "fal/flux"}

    with Ledger(url, clock=clock, background=False) as ledger:
        assert ledger.audit().problems == []
        ledger.run_due()
        ledger.resolve_review(kept.id, book=True)
        ledger.refund(held.id, usd(1), reason="goodwill")
        by_model = {row.model: row.amount for row in ledger.usage(by=["model"])}
        assert by_model == {GPT: usd(4) + 10, SNAPSHOT: 5020, "fal/flux": usd(1)}
        spent = [ledger.get_budget(id).spent for id in ("daily", "users", "service")]
        assert spent == [usd(1) + 5030, usd(3), usd(4) + 5030]
        assert run_sql(url, "select * from accruals") == []
        [item] = ledger.reviews()
        assert (item.kind, item.account, item.about) == ("missed_earnings", "ada", GPT)
        assert "4, billed $5.00 in all" in item.message
        assert ledger.charge("acme", cost=usd(1), model="GPT-4o", user="ann", idempotency_key="GPT-4o").replayed
        assert ledger.audit().problems == []


@pytest.mark.not_on_citus("A ledger of format 1 is upgraded before it is distributed")
def test_a_stored_key_allows_its_provider_and_its_calls_replay(url):
    with spellings_kept(), Ledger(url, background=False) as ledger:
        ledger.create_account("acme", credit_limit="unlimited")
        key = ledger.create_key("acme", models=["gemini/*"])
        call = {"key": key.secret, "amount": 5, "model": "gemini/gemini-2.5-flash", "idempotency_key": "first"}
        ledger.charge(**call)
    mend(url)
    with Ledger(url, background=False) as ledger:
        assert ledger.charge(**call).replayed
        assert ledger.reserve(key=key.secret, model="gemini-2.5-flash", input_tokens=1).model.startswith("google/")


@pytest.mark.parametrize("dialect", ["sqlite", "postgres"])
def test_an_upgrade_that_stops_changes_nothing_and_two_at_once_mend_once(dialect, request, tmp_path):
    copy = stored.copy_of(stored.STORED / "0.1.0", dialect, request, tmp_path)
    run_sql(copy, "update charges set model = 'LAB/One' where model is null")
    misspelled = "select id from charges where model = 'LAB/One' order by id"
    before = run_sql(copy, misspelled)

    stop = patch.object(model_names.ModelNameUpgrade, "_requested", side_effect=ZeroDivisionError)
    with stop, pytest.raises(ZeroDivisionError):
        Ledger(copy, background=False).balance("acme")
    assert (run_sql(copy, misspelled), run_sql(copy, f"select max(version) from {VERSION_TABLE}")) == (before, [(1,)])

    def models(_):
        with Ledger(copy, background=False) as ledger:
            return {ledger.get_charge(id).model for (id,) in before}

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(models, range(2))) == [{"lab/one"}] * 2
