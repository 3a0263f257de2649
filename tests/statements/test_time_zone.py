"""Whatever cuts a day or a month follows the configured time zone."""

from datetime import UTC, datetime

import pytest

from tillbook import Ledger


@pytest.fixture
def config():
    return {"timezone": "Asia/Tokyo"}


@pytest.mark.sqlite_is_enough
def test_budgets_and_allowances_take_it_unless_they_name_another(ledger):
    terms = {"account": "acme", "limit": 5, "window": "month"}
    assert ledger.set_budget("cap", **terms).resets_at == datetime(2026, 12, 31, 15, tzinfo=UTC)
    assert ledger.set_budget("cap", **terms, timezone="UTC").resets_at == datetime(2027, 1, 1, tzinfo=UTC)
    assert ledger.set_allowance("acme", 5).renews_at == datetime(2026, 12, 31, 15, tzinfo=UTC)
    assert ledger.set_allowance("acme", 5, timezone="UTC").timezone == "UTC"


@pytest.mark.parametrize("as_booked", [False, True])
def test_a_days_provider_cost_is_that_of_its_day(funded, clock, as_booked):
    for hour, cost in ((14, 1), (16, 10), (23, 100)):
        clock.now = datetime(2027, 3, 31, hour, tzinfo=UTC)
        funded.record("acme", model="openai/gpt-4o", cost=cost)
    clock.now = datetime(2027, 4, 3, tzinfo=UTC)
    funded.run_due()
    costs = [moved for moved in funded.transfers(as_booked=as_booked) if moved.id.startswith("cost_")]
    assert [(moved.id, moved.amount) for moved in costs] == [
        ("cost_2027-03-31_openai", 1),
        ("cost_2027-04-01_openai", 110),
    ]
    assert costs[1].booked_at == datetime(2027, 4, 1, tzinfo=UTC)


def test_a_process_with_no_configuration_takes_the_ledgers(url, clock):
    def opened(config=None):
        return Ledger(url, clock=clock, config=config, background=False)

    with opened() as script:
        script.create_account("early", credit_limit=5)
        with opened({"timezone": "Asia/Tokyo"}) as server:
            server.set_plan("free", price=0, credit=5, default=True, budgets=[{"limit": 5, "window": "day"}])
            server.create_account("acme")
        script.reserve("acme", amount=1)
        assert [budget.timezone for budget in script.budgets("acme")] == ["Asia/Tokyo"]
        with opened({"timezone": "America/Lima"}):
            assert script.set_allowance("early", 5).timezone == "America/Lima"
        with opened({"timezone": "UTC"}):
            assert script.statement("acme").timezone == script.timezone() == "UTC"
