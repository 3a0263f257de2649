"""A report has only some of what a response said about its call. It must not undo the rest."""

import pytest

from tests.reconcile.runs.reports import MODEL, found, on_sqlite, owed, row, spent, total, variance, with_source
from tillbook import Usage
from tillbook.pricing.price import OtherModel

ADVICE = (OtherModel("large", Usage(input_tokens=500)),)


def record(ledger, **more):
    return ledger.record("acme", model=MODEL, usage=Usage(input_tokens=1000), provider_request_id="a", **more)


@pytest.mark.sqlite_is_enough
@with_source(accounts={"own": "acme"})
def test_an_advisors_tokens_are_compared_under_the_advisor(ledger, reconcile):
    record(ledger, other_models=ADVICE)
    assert found(reconcile(total(1000, key="own"), total(500, "large", key="own"), complete=True)) == []
    assert found(reconcile(total(cost="0.001", key="own"), total(None, "large", cost="0.005", key="own"))) == []
    reconcile(total(600, "large", cost="0.006", key="own"))
    assert (spent(ledger), variance(ledger)) == (10_500, 1000)


@on_sqlite
def test_a_corrected_call_keeps_its_advisor(ledger, reconcile):
    record(ledger, other_models=ADVICE)
    reconcile(row("a", 2000))
    assert (spent(ledger), owed(ledger)) == (10_500, 7000)


@on_sqlite
@pytest.mark.parametrize("reported", [row("a"), row("a", None, cost="0.001")], ids=["tokens", "cost"])
def test_a_report_does_not_clear_the_mark_of_a_field_that_it_cannot_show(ledger, reconcile, reported):
    charge = record(ledger, unrated=("mystery_tokens",))
    assert found(reconcile(reported)) == []
    assert ledger.get_charge(charge.id).unpriced == ("openai: mystery_tokens",)


@on_sqlite
def test_a_report_of_the_real_counts_clears_the_mark_of_a_guess(ledger, reconcile):
    with ledger.meter("acme", model=MODEL, input_tokens=900, max_output_tokens=10) as call:
        call.feed({"id": "a", "choices": [{"index": 0, "delta": {"content": "Hi"}}]})
    assert call.charge.unpriced == ("openai: a call that ended before its usage",)
    assert [kind for kind, *_ in found(reconcile(row("a", output_tokens=5)))] == ["estimated"]
    charge = ledger.get_charge(call.charge.id)
    assert (charge.cost, charge.estimated, charge.unpriced) == (1010, False, None)


@on_sqlite
@pytest.mark.parametrize(
    ("reported", "findings"),
    [
        (row("a", cost="0.0004", model="large"), []),
        (row("a", None, cost="0.0004"), []),
        (row("a", cost="0.0003"), [("usage", "booked", -150, -100)]),
        (row("a", 0, cost="0.0003"), [("cost", "booked", 0, -100)]),
        (row("a", 1200, cost="0.0004"), [("usage", "booked", 0, 0)]),
        (row("a", 1200), [("usage", "booked", 0, 0)]),
        (row("a", 2000, cost="0.0008"), [("usage", "booked", 600, 400)]),
    ],
)
def test_a_call_priced_by_the_providers_figure_is_never_priced_by_the_catalog(ledger, save, reported, findings):
    used = {"usage": Usage(input_tokens=1000), "reported_cost": 400, "provider_request_id": "a"}
    assert ledger.record("acme", model="openrouter/openai/gpt-4o", **used).amount == 600
    assert found(ledger.reconcile("openrouter", file=save(reported))) == findings


@on_sqlite
@pytest.mark.parametrize("is_estimated", [False, True])
def test_a_call_whose_response_we_missed_is_priced_by_openrouters_figure_too(ledger, save, is_estimated):
    hold = ledger.reserve("acme", model="openrouter/openai/gpt-4o", input_tokens=1000, request_id="req")
    if is_estimated:
        ledger.heartbeat(hold.id, usage_so_far=Usage(input_tokens=900), provider_request_id="a")
    ledger.reconcile("openrouter", file=save(row("a", cost="0.0004", request_id="req")))
    assert (spent(ledger), owed(ledger)) == (600, 400)
