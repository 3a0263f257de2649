"""Reports of daily totals, alone and together with reports of calls."""

from datetime import timedelta

import pytest

from tests.creators.owners import earned, list_app
from tests.payments.reporting import owing, reporting
from tests.reconcile.runs.reports import (
    DAY,
    MILLION,
    MODEL,
    NEXT_DAY,
    call,
    found,
    on_sqlite,
    owed,
    reserve,
    row,
    spent,
    total,
    variance,
    with_source,
    write_report,
)
from tests.support import NOON, remaining
from tillbook import InvalidRequest, NotFound, Usage, usd

mapped = with_source(accounts={"own": "acme"})


@pytest.mark.sqlite_is_enough
def test_a_difference_in_cost_goes_to_the_house_and_revisions_book_the_change(ledger, save):
    call(ledger)
    first, second, third, fourth = (save(total(cost=cost)) for cost in ("0.005", "0.002", "0.009", "0.002"))
    assert found(ledger.reconcile("openai", file=first)) == [("variance", "booked", 0, 4000)]
    assert found(ledger.reconcile("openai", file=second)) == [("variance", "booked", 0, -3000)]
    for report in (second, first, fourth, third):
        assert found(ledger.reconcile("openai", file=report)) == []
    assert (variance(ledger), owed(ledger), spent(ledger)) == (1000, 2000, 1500)


@on_sqlite
def test_without_a_cost_the_difference_in_tokens_is_priced(ledger, reconcile):
    call(ledger)
    reconcile(total(1000, output_tokens=50, cache_read_tokens=0), total(500, cache_read_tokens=200))
    assert variance(ledger) == 300 + 100 + 100


@on_sqlite
def test_a_model_with_no_calls_of_ours_is_unseen(ledger, reconcile):
    assert found(reconcile(total(100, "large"), total(100, "new"))) == [
        ("unseen", "booked", 0, 1000),
        ("unseen", "reported", 0, 0),
    ]


@on_sqlite
def test_a_model_that_a_report_lacks_counts_only_if_it_is_complete(ledger, reconcile):
    call(ledger)
    reconcile(total(100, "large"))
    assert variance(ledger) == 1000
    reconcile(total(100, "large"), complete=True)
    assert variance(ledger) == 0


@on_sqlite
def test_a_variance_ends_when_a_complete_revision_drops_its_model(ledger, reconcile):
    call(ledger)
    reconcile(total(1000), total(100, "large"), complete=True)
    assert variance(ledger) == 1000
    reconcile(total(1000), complete=True)
    assert variance(ledger) == 0


@on_sqlite
def test_a_cost_that_is_not_reported_is_not_zero(ledger, reconcile):
    call(ledger)
    assert found(reconcile(total(1000), total(100, "large", cost="0.001"), complete=True)) == [
        ("unseen", "booked", 0, 1000)
    ]


@on_sqlite
def test_totals_without_models_are_not_counted_on_top_of_our_calls(ledger, reconcile):
    call(ledger)
    with pytest.raises(InvalidRequest, match="names no model"):
        reconcile({"day": DAY, "cost": "0.003"})
    reconcile({"day": DAY, "cost": "0.003"}, complete=True)
    assert owed(ledger) == 3000


@on_sqlite
def test_calls_without_the_providers_id_do_not_pass_for_totals(reconcile):
    with pytest.raises(InvalidRequest, match="no provider_request_id"):
        reconcile(total(10, request_id="a"))


@on_sqlite
def test_days_that_are_open_or_before_the_ledger_are_skipped(ledger, clock, tmp_path):
    days = [DAY - timedelta(days=2), DAY, NEXT_DAY]
    report = write_report(tmp_path / "a.csv", [total(10, day=day) for day in days], clock.after(days=2))
    clock.advance(days=9)
    result = ledger.reconcile("openai", file=report)
    assert (result.days, result.skipped_days, variance(ledger)) == ([DAY], [days[0], NEXT_DAY], 10)


@on_sqlite
def test_a_call_that_crosses_midnight_makes_two_variances_that_cancel_out(ledger, reconcile, clock):
    call(ledger)
    clock.advance(days=1)
    assert [cost for *_, cost in found(reconcile(total(0), total(1000, day=NEXT_DAY)))] == [1000, -1000]


@pytest.mark.sqlite_is_enough
@mapped
def test_a_mapped_account_pays_for_its_own_tokens_and_gets_back_what_it_paid(ledger, reconcile):
    ledger.create_account("other", credit_limit="unlimited")
    call(ledger)
    call(ledger, account="other")
    reconcile(total(3000, key="own"), total(1100, key="shared"))
    assert (spent(ledger), spent(ledger, "other"), owed(ledger)) == (4500, 1500, 4100)
    entry = list(ledger.entries("acme"))[-1]
    assert (entry.kind, entry.reason, entry.corrects) == ("adjustment", "reconciliation", f"{DAY} {MODEL}")
    reconcile(total(400, key="own"), total(1100, key="shared"))
    assert remaining(ledger) == [("purchased", usd(100) - 1500), ("promotional", 900)]


@on_sqlite
@mapped
def test_a_wrong_rate_and_cost_without_a_model_stay_with_the_house(ledger, reconcile):
    call(ledger)
    reconcile(total(1000, key="own", cost="0.003"), total(model="", key="own", cost="0.5"))
    assert (spent(ledger), variance(ledger)) == (1500, 502_000)


@on_sqlite
@mapped
def test_a_model_reported_by_cost_alone_is_not_taken_for_unused(ledger, reconcile):
    call(ledger)
    reconcile(total(key="own", cost="0.001"), total(0, "large", key="own", cost="0"), complete=True)
    assert spent(ledger) == 1500
    reconcile(total(key="own", cost="0.003"))
    assert spent(ledger) == 4500


@on_sqlite
@mapped
def test_an_account_is_not_credited_for_days_before_it_had_its_key(ledger, reconcile, clock):
    call(ledger)
    clock.advance(days=1)
    call(ledger)
    assert found(reconcile(total(1000, key="shared"), total(1000, key="own", day=NEXT_DAY), complete=True)) == []


@on_sqlite
@with_source(accounts={"own": "new"})
def test_an_account_must_exist_and_is_not_billed_for_days_before_it_did(ledger, reconcile):
    with pytest.raises(NotFound, match="new"):
        reconcile(total(1000, key="own"))
    ledger.create_account("new")
    reconcile(total(1000, key="own"))
    assert (spent(ledger, "new"), variance(ledger)) == (0, 1000)


@on_sqlite
@mapped
def test_an_account_gets_back_a_day_that_a_complete_revision_drops(ledger, reconcile):
    reconcile(total(1000, key="own"), complete=True)
    assert spent(ledger) == 1500
    reconcile(total(0, "large", key="shared"), complete=True)
    assert (spent(ledger), variance(ledger)) == (0, 0)


@mapped
@pytest.mark.parametrize("repaid", [0, 20, 200])
def test_a_variance_may_run_an_account_into_debt_and_out_again(ledger, reconcile, repaid):
    ledger.charge("acme", amount=usd(99))
    reconcile(total(2 * MILLION, key="own"))
    assert owing(ledger) == (-usd(2), usd(2), 0)
    if repaid:
        ledger.record_payment("acme", usd(repaid) // 100, payment_id="pi_2")
    reconcile(total(0, key="own"))
    assert owing(ledger) == (usd(1) + usd(repaid) // 100, 0, 0)
    assert {kind for kind, _ in remaining(ledger)} == {"purchased"}


@mapped
def test_a_variance_that_is_given_back_shrinks_a_clawback_and_its_chargebacks(ledger, reconcile, url, clock):
    list_app(ledger)
    ledger.charge("acme", amount=usd(3), app="app")
    reconcile(total(2 * MILLION, key="own"))
    with reporting(url, clock) as rail:
        rail.refund("pi_1", 9700)
    assert (owing(ledger), earned(ledger)) == ((-usd(3), 0, usd(3)), usd("0.525"))
    reconcile(total(0, key="own"))
    assert (owing(ledger), earned(ledger)) == ((0, 0, 0), usd("1.05"))


@mapped
@pytest.mark.parametrize("order", [1, -1], ids=["totals first", "calls first"])
def test_nothing_is_counted_by_both_methods(ledger, reconcile, order):
    call(ledger, "a")
    reserve(ledger, request_id="req")
    calls = row("a", 2000), row("b", 3000, request_id="req"), row("c", 400, model="small")
    for rows in [[total(5400, key="own")], calls][::order]:
        reconcile(*rows)
    assert (spent(ledger), owed(ledger)) == (8100, 5400)
    assert sum(charge.amount for charge in ledger.calls()) == 7500


@on_sqlite
@mapped
def test_a_late_record_takes_the_place_of_a_variance_at_the_next_run(ledger, save):
    ledger.reconcile("openai", file=(report := save(total(1000, key="own"))))
    ledger.record("acme", model=MODEL, usage=Usage(input_tokens=1000), at=NOON)
    ledger.reconcile("openai", file=report)
    assert (spent(ledger), variance(ledger), owed(ledger)) == (1500, 0, 1000)


@on_sqlite
@with_source(accounts={"own": "new"})
def test_an_account_does_not_pay_for_what_its_keys_used_on_the_day_that_it_began(ledger, reconcile, clock):
    ledger.create_account("new", credit_limit="unlimited")
    call(ledger, account="new")
    clock.advance(days=1)
    reconcile(total(9000, key="own"), total(100, key="own", day=NEXT_DAY))
    assert (spent(ledger, "new"), owed(ledger)) == (1500 + 150, 9100)


@mapped
@pytest.mark.parametrize(
    ("rows", "billed"),
    [
        ([total(1000, key="own", day=NEXT_DAY)], []),
        ([total(0, key="own"), total(1000, key="own", day=NEXT_DAY)], []),
        ([total(key="own", cost="0"), total(key="own", cost="0.001", day=NEXT_DAY)], []),
        ([total(key="own", cost="0.003", day=NEXT_DAY)], [3000]),
        ([total(1200, key="own", day=NEXT_DAY)], [300]),
        ([total(1000, key="own"), total(400, key="own", cache_read_tokens=400, day=NEXT_DAY)], [300]),
        ([total(1200, key="own")], [300]),
    ],
)
def test_an_account_pays_once_for_a_call_that_crosses_midnight(ledger, reconcile, clock, rows, billed):
    clock.advance(hours=11, minutes=59)
    hold = reserve(ledger)
    clock.advance(minutes=2)
    ledger.settle(hold.id, usage=Usage(input_tokens=1000))
    reconcile(*rows)
    assert [-entry.amount for entry in ledger.entries("acme") if entry.kind == "adjustment"] == billed


@on_sqlite
@mapped
@pytest.mark.parametrize(
    ("terms", "counted_on", "billed"),
    [
        ({"at": NOON + timedelta(hours=12, minutes=1)}, DAY, 0),
        ({"at": NOON + timedelta(hours=13)}, DAY, 1500),
        ({"at": NOON, "service_tier": "batch"}, NEXT_DAY, 0),
        ({"at": NOON}, NEXT_DAY, 1500),
    ],
    ids=["billed just after midnight", "billed later", "in a batch", "in no batch"],
)
def test_only_some_calls_explain_another_days_tokens(ledger, reconcile, clock, terms, counted_on, billed):
    clock.advance(days=1)
    charge = ledger.record("acme", model=MODEL, usage=Usage(input_tokens=1000), **terms)
    reconcile(total(1000, key="own", day=counted_on))
    assert spent(ledger) == charge.amount + billed
