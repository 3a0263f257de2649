"""Reports that have a row for each call."""

import pytest

from tests.creators.owners import earned, list_app
from tests.reconcile.runs.reports import (
    DAY,
    DEAR,
    MODEL,
    NEXT_DAY,
    call,
    found,
    on_sqlite,
    owed,
    reserve,
    row,
    spent,
    with_source,
    write_report,
)
from tests.support import MINI, NOON
from tillbook import InvalidRequest, Usage, usd


@pytest.mark.sqlite_is_enough
def test_other_usage_is_billed_once_on_its_original_terms(ledger, save):
    charge = call(ledger, "a")
    call(ledger, "b")
    ledger.set_markup("acme", 90_000)
    report = save(row("a", 3000), row("b"))
    result = ledger.reconcile("openai", file=report)
    assert (result.rows, result.matched, found(result)) == (2, 2, [("usage", "booked", 3000, 2000)])
    entry = list(ledger.entries("acme"))[-1]
    assert (entry.kind, entry.reason, entry.amount) == ("adjustment", "reconciliation", -3000)
    assert (entry.charge_id, entry.corrects) == (charge.id, charge.entry_id)
    assert (found(ledger.reconcile("openai", file=report)), spent(ledger)) == ([], 6000)


@on_sqlite
def test_a_dry_run_finds_the_same_and_leaves_no_trace(ledger, save):
    call(ledger, "a")
    call(ledger, "b")
    report = save(row("a", 3000), row("b", 10**7))
    dry = ledger.reconcile("openai", file=report, dry_run=True)
    assert (spent(ledger), list(ledger.reviews()), list(ledger.runs("reconciliation"))) == (3000, [], [])
    assert found(dry) == found(ledger.reconcile("openai", file=report)) != []
    [run] = ledger.runs("reconciliation")
    assert (run.subject, run.error, run.result["matched"]) == ("openai", None, 2)


@on_sqlite
def test_nothing_is_booked_from_a_report_whose_last_line_is_bad(ledger, reconcile):
    call(ledger, "a")
    with pytest.raises(InvalidRequest, match="ine 3"):
        reconcile(row("a", 3000), row("b", "lots"))
    assert spent(ledger) == 1500


@on_sqlite
@pytest.mark.parametrize("figures", [{"input_tokens": 1000}, {"cost": "0.01"}])
def test_another_model_sets_the_price(ledger, reconcile, figures):
    charge = call(ledger, "a")
    assert found(reconcile({"provider_request_id": "a", "model": "large", **figures})) == [
        ("usage", "booked", 13_500, 9000)
    ]
    assert ledger.get_charge(charge.id).model == DEAR


@on_sqlite
def test_another_tier_sets_the_price(ledger, reconcile):
    charge = ledger.charge("acme", model=MINI, usage=Usage(input_tokens=10**6), provider_request_id="a")
    reconcile(row("a", 10**6, service_tier="batch"))
    assert spent(ledger) == charge.amount // 2


@on_sqlite
def test_units_that_a_report_leaves_out_stay(ledger, reconcile):
    usage = Usage(input_tokens=1000, cache_read_tokens=400, output_tokens=10)
    charge = ledger.charge("acme", model=MODEL, usage=usage, provider_request_id="a")
    reconcile(row("a", 2000))
    assert ledger.get_charge(charge.id).usage == Usage(input_tokens=2000, cache_read_tokens=400, output_tokens=10)


@on_sqlite
@pytest.mark.parametrize("amount", [0, 777])
def test_a_price_that_the_caller_set_stays(ledger, reconcile, amount):
    ledger.settle(reserve(ledger).id, amount=amount, provider_request_id="a")
    ledger.correct(call(ledger, "b").id, amount=amount, reason="goodwill")
    reconcile(row("a", 5000), row("b", 5000))
    assert spent(ledger) == 2 * amount


@on_sqlite
def test_another_cost_leaves_the_price_and_rounding_leaves_both(ledger, reconcile):
    call(ledger, "a")
    call(ledger, "b")
    assert found(reconcile(row("a", cost="0.001004"), row("b", cost="0.001003"))) == [("cost", "booked", 0, 4)]
    assert (spent(ledger), owed(ledger)) == (3000, 2004)


@pytest.mark.sqlite_is_enough
def test_a_revision_books_the_change_and_an_older_report_never_undoes_it(ledger, save):
    call(ledger, "a")
    first, second, third, fourth = (save(row("a", tokens)) for tokens in (3000, 400, 9000, 400))
    ledger.reconcile("openai", file=first)
    assert found(ledger.reconcile("openai", file=second)) == [("usage", "booked", -3900, -2600)]
    for report in (first, fourth, third):
        assert found(ledger.reconcile("openai", file=report)) == []
    assert spent(ledger) == 600


@on_sqlite
def test_a_report_does_not_overrule_a_person_who_corrected_it(ledger, save):
    charge = call(ledger, "a")
    ledger.reconcile("openai", file=(report := save(row("a", 3000))))
    ledger.correct(charge.id, usage=Usage(input_tokens=2000), reason="agreed")
    assert (found(ledger.reconcile("openai", file=report)), spent(ledger)) == ([], 3000)


@pytest.mark.sqlite_is_enough
def test_an_estimate_is_billed_for_the_real_usage(ledger, reconcile):
    ledger.heartbeat(reserve(ledger).id, usage_so_far=Usage(input_tokens=200), provider_request_id="a")
    assert found(reconcile(row("a"))) == [("estimated", "booked", 1200, 800)]
    assert spent(ledger) == 1500


def test_a_crash_is_found_by_its_heartbeat_its_request_or_its_hold(ledger, save):
    ledger.heartbeat(reserve(ledger).id, provider_request_id="a")
    reserve(ledger, request_id="req")
    hold = reserve(ledger)
    reserve(ledger, request_id="never served")
    ledger.set_markup("acme", 90_000)
    report = save(row("a"), row("b", request_id="req"), row("c", request_id=hold.id))
    assert found(ledger.reconcile("openai", file=report)) == [("crashed", "booked", 1500, 1000)] * 3
    assert {(entry.kind, entry.reason) for entry in list(ledger.entries("acme"))[1:]} == {
        ("adjustment", "reconciliation")
    }
    assert (found(ledger.reconcile("openai", file=report)), spent(ledger)) == ([], 4500)


@pytest.mark.sqlite_is_enough
@pytest.mark.parametrize("late", ["settle", "settle with no id", "release", "record"])
def test_what_arrives_after_a_reconciled_crash_neither_doubles_nor_loses_it(ledger, save, late):
    hold, usage = reserve(ledger, request_id="req"), Usage(input_tokens=1000)
    ledger.reconcile("openai", file=(report := save(row("a", request_id="req"))))
    if late == "release":
        ledger.release(hold.id)
    elif late == "record":
        ledger.record("acme", model=MODEL, usage=usage, provider_request_id="a")
    else:
        ledger.settle(hold.id, usage=usage, provider_request_id="a" if late == "settle" else None)
    assert spent(ledger) == 1500
    assert (found(ledger.reconcile("openai", file=report)), spent(ledger)) == ([], 1500)


@on_sqlite
def test_a_slow_attempt_that_settles_after_its_retry_was_billed_for_it_is_reversed(ledger, save, clock):
    slow = reserve(ledger, request_id="req", ttl=86_400)
    clock.advance(seconds=1)
    reserve(ledger, request_id="req")
    clock.advance(hours=-47)
    ledger.reconcile("openai", file=(report := save(row("a", request_id="req"))))
    ledger.settle(slow.id, usage=Usage(input_tokens=1000), provider_request_id="a")
    assert found(ledger.reconcile("openai", file=report)) == [("orphan", "booked", -1500, -1000)]
    assert spent(ledger) == 1500


@on_sqlite
def test_a_fee_under_the_same_request_id_does_not_hide_a_crash(ledger, reconcile):
    ledger.charge("acme", amount=7, request_id="req")
    reserve(ledger, request_id="req")
    assert found(reconcile(row("a", request_id="req"))) == [("crashed", "booked", 1500, 1000)]


@on_sqlite
def test_charges_without_an_id_take_the_rows_that_fit_them(ledger, reconcile):
    for tokens in (100, 200):
        call(ledger, tokens=tokens, request_id="req")
    result = reconcile(row("a", 300, request_id="req"), row("b", 100, request_id="req"))
    assert found(result) == [("usage", "booked", 150, 100)]


@pytest.mark.sqlite_is_enough
def test_a_retry_with_the_same_providers_id_is_reversed(ledger, save):
    for _ in range(3):
        call(ledger, "a", request_id="req")
    report = save(row("a"))
    assert found(ledger.reconcile("openai", file=report)) == [("orphan", "booked", -1500, -1000)] * 2
    assert (found(ledger.reconcile("openai", file=report)), spent(ledger)) == ([], 1500)


@on_sqlite
@pytest.mark.parametrize("refunded", [0, 1])
def test_a_duplicate_that_was_refunded_is_not_given_back_twice(ledger, reconcile, refunded):
    charges = [call(ledger, "a", request_id="req") for _ in range(2)]
    ledger.refund(charges[refunded].id, reason="charged twice")
    assert found(reconcile(row("a"))) == [("orphan", "booked", 0, -1000)]
    assert spent(ledger) == 1500


def test_absence_proves_something_only_in_a_complete_report(ledger, reconcile):
    call(ledger, "a", request_id="req")
    call(ledger, "b", request_id="req")
    call(ledger, "c", request_id="other")
    assert found(reconcile(row("a", at=NOON))) == []
    result = reconcile(row("a", at=NOON), complete=True)
    assert found(result) == [("absent", "reported", 0, -1000), ("orphan", "booked", -1500, -1000)]
    assert (result.days, spent(ledger)) == ([DAY], 3000)
    reconcile(row("a", at=NOON), row("b", at=NOON))
    assert spent(ledger) == 4500


@on_sqlite
@with_source(complete=True)
def test_a_complete_report_without_times_needs_its_days(ledger, reconcile):
    call(ledger, "a")
    call(ledger, "b")
    with pytest.raises(InvalidRequest, match="since and until"):
        reconcile(row("a"))
    assert found(reconcile(row("a"), since=DAY, until=NEXT_DAY)) == [("absent", "reported", 0, -1000)]


@on_sqlite
def test_a_call_that_was_served_after_midnight_is_no_orphan(ledger, reconcile, clock):
    clock.now = NOON.replace(hour=23, minute=59, second=59)
    call(ledger, "a", request_id="req")
    call(ledger, "b", request_id="req")
    rows = row("a", at=clock()), row("b", at=clock.after(seconds=2))
    assert found(reconcile(*rows, complete=True, since=DAY, until=NEXT_DAY)) == []


@on_sqlite
def test_a_day_that_was_open_when_a_file_was_saved_proves_no_absence(ledger, clock, tmp_path):
    call(ledger, "a", request_id="req")
    report = write_report(tmp_path / "early.csv", [row("a", at=NOON)], clock())
    call(ledger, "b", request_id="req")
    clock.advance(days=5)
    result = ledger.reconcile("openai", file=report, complete=True)
    assert (found(result), result.skipped_days) == ([], [DAY])


@on_sqlite
def test_calls_that_we_never_saw_or_released_are_only_reported(ledger, reconcile):
    ledger.release(reserve(ledger, request_id="req").id)
    result = reconcile(row("a", model="small"), row("b", request_id="req", cost="2"))
    assert (found(result), spent(ledger)) == ([("unseen", "reported", 0, 1000), ("unseen", "reported", 0, usd(2))], 0)


@on_sqlite
@pytest.mark.parametrize("days", [1, 31])
def test_an_estimate_that_was_released_stays_free_even_once_its_hold_is_purged(ledger, reconcile, clock, days):
    hold = reserve(ledger)
    ledger.heartbeat(hold.id, usage_so_far=Usage(input_tokens=200), provider_request_id="a")
    clock.advance(hours=1)
    ledger.release(hold.id)
    clock.advance(days=days)
    ledger.run_due()
    assert (found(reconcile(row("a"))), spent(ledger)) == ([("unseen", "reported", 0, 0)], 0)


@on_sqlite
@pytest.mark.parametrize(("days", "kind", "billed"), [(365, "crashed", 1500), (367, "unseen", 0)])
def test_a_crash_is_billed_on_its_holds_terms_for_a_year(ledger, reconcile, clock, days, kind, billed):
    reserve(ledger, request_id="req")
    clock.advance(days=days)
    ledger.run_due()
    assert (found(reconcile(row("a", request_id="req")))[0][0], spent(ledger)) == (kind, billed)


@on_sqlite
def test_what_is_ambiguous_or_has_no_price_is_only_reported(ledger, reconcile):
    ledger.create_account("other", credit_limit="unlimited")
    call(ledger, "a")
    for name in ("one", "two"):
        call(ledger, "b", request_id=name)
    for account in ("acme", "other"):
        reserve(ledger, account, request_id="shared")
    ledger.reserve("acme", amount=5, request_id="req")
    rows = row("a", 1), row("a", 2), row("b", 3), row("c", request_id="shared"), row("d", request_id="req", model="new")
    assert found(reconcile(*rows)) == [("ambiguous", "reported", 0, 0)] * 3 + [("unpriced", "reported", 0, 0)]
    assert spent(ledger) == 4500


@on_sqlite
def test_calls_on_own_keys_and_to_other_providers_are_left_out(ledger, reconcile):
    call(ledger, "a", byok=True)
    ledger.charge("acme", model="anthropic/claude-haiku-4-5", usage=Usage(input_tokens=1), provider_request_id="b")
    result = reconcile(row("a", 5000, at=NOON), row("b", 5000, at=NOON), complete=True)
    assert (result.matched, {finding.kind for finding in result.findings}) == (0, {"unseen"})


@on_sqlite
@pytest.mark.parametrize(("tokens", "paid"), [(2000, 2400), (600, 300), (200, 0)])
def test_a_refund_still_counts_after_a_correction(ledger, reconcile, tokens, paid):
    ledger.refund(call(ledger, "a").id, 600, reason="slow")
    [finding] = reconcile(row("a", tokens)).findings
    assert (finding.amount, spent(ledger)) == (paid - 900, paid)


def test_budgets_and_earnings_follow_corrections(ledger, reconcile):
    list_app(ledger)
    ledger.set_budget("all", limit=usd(1), window="lifetime")
    ledger.set_budget("each", account="acme", per="user", limit=usd(1), window="month")
    for id in ("a", "b", "b"):
        call(ledger, id, app="app", user="u", request_id=id)
    reserve(ledger, app="app", user="u", request_id="req")
    reconcile(row("a", 4000), row("b"), row("c", 2000, request_id="req"))
    assert (spent(ledger), earned(ledger)) == (21_000, 7350)
    assert [budget.spent for budget in ledger.budgets("acme", user="u") + ledger.budgets()][:2] == [21_000] * 2


@on_sqlite
def test_a_crash_is_billed_when_a_fallback_at_this_provider_served_it(ledger, reconcile):
    models = ["anthropic/claude-opus-4-1", MODEL]
    ledger.reserve("acme", model=models, input_tokens=1000, max_output_tokens=10, request_id="req")
    assert found(reconcile(row("a", request_id="req"))) == [("crashed", "booked", 1500, 1000)]


@pytest.mark.parametrize("known_by", [{"id": "a"}, {"request_id": "req"}], ids=["its id", "its request"])
def test_an_older_file_does_not_correct_a_call_that_a_newer_one_agreed_with(ledger, save, known_by):
    call(ledger, **known_by)
    call(ledger, "b")
    oldest, older = save(row("a", request_id="req")), save(row("a", 3000, request_id="req"), row("b", 2000))
    newer, newest = save(row("a", request_id="req")), save(row("a", 4000, request_id="req"))
    ledger.reconcile("openai", file=newest, dry_run=True)
    for report in (newer, oldest):
        assert found(ledger.reconcile("openai", file=report)) == []
    assert found(ledger.reconcile("openai", file=older)) == [("usage", "booked", 1500, 1000)]
    assert found(ledger.reconcile("openai", file=newest)) == [("usage", "booked", 4500, 3000)]


@on_sqlite
def test_an_open_difference_is_overtaken_by_a_newer_report_that_agrees(ledger, reconcile):
    call(ledger, "a")
    asked = reconcile(row("a", 3000), ask_first=True)
    reconcile(row("a"))
    assert (ledger.resolve_differences(asked.run_id, book=True).overtaken, spent(ledger)) == (1, 1500)


@on_sqlite
def test_a_file_that_agreed_with_a_call_does_not_undo_a_later_correction(ledger, save):
    charge, report = call(ledger, "a"), save(row("a"))
    ledger.reconcile("openai", file=report)
    ledger.correct(charge.id, usage=Usage(input_tokens=400), reason="from the provider's support")
    assert (found(ledger.reconcile("openai", file=report)), spent(ledger)) == ([], 600)


@on_sqlite
def test_an_older_complete_file_does_not_reverse_a_call_that_a_newer_one_has(ledger, save):
    call(ledger, "a", request_id="req")
    call(ledger, "b", request_id="req")
    older, newer = save(row("a", at=NOON)), save(row("b", at=NOON))
    ledger.reconcile("openai", file=newer)
    assert (found(ledger.reconcile("openai", file=older, complete=True)), spent(ledger)) == ([], 3000)
