"""Corrections above `approval_above`, which is $10 unless it is set."""

import pytest

from tests.reconcile.runs.reports import (
    MILLION,
    MODEL,
    call,
    configured,
    found,
    on_sqlite,
    owed,
    reserve,
    row,
    spent,
    total,
    variance,
    with_source,
)
from tests.support import NOON
from tillbook import InvalidRequest, Ledger, Usage, usd

LARGE = 20 * MILLION


def approve(ledger, review):
    return ledger.resolve_review(review.id, book=True, actor="ann")


@pytest.mark.sqlite_is_enough
@pytest.mark.parametrize("crashed", [False, True])
def test_a_large_correction_waits_and_is_booked_once(ledger, save, crashed):
    reserve(ledger, request_id="req") if crashed else call(ledger, "a")
    report = save(row("a", LARGE, request_id="req"))
    for _ in range(2):
        assert [outcome for _, outcome, *_ in found(ledger.reconcile("openai", file=report))] == ["waiting"]
    [review] = ledger.reviews()
    assert spent(ledger) == (0 if crashed else 1500)
    assert [approve(ledger, review).replayed for _ in range(2)] == [False, True]
    assert (found(ledger.reconcile("openai", file=report)), spent(ledger)) == ([], usd(30))
    assert list(ledger.entries("acme"))[-1].actor == "ann"


@on_sqlite
@with_source(approval_above="0.0015")
def test_the_limit_itself_needs_no_approval(ledger, reconcile):
    call(ledger, "a")
    call(ledger, "b")
    assert found(reconcile(row("a", 2000), row("b", 2001))) == [
        ("usage", "booked", 1500, 1000),
        ("usage", "waiting", 1502, 1001),
    ]


@on_sqlite
@pytest.mark.parametrize("line", [lambda tokens: row("a", tokens), total], ids=["call", "total"])
def test_a_dismissal_holds_while_the_report_says_the_same_whatever_the_limit(ledger, save, reconcile, url, clock, line):
    call(ledger, "a")
    reconcile(line(LARGE))
    ledger.resolve_review(next(ledger.reviews()).id, actor="ann")
    with Ledger(url, config=configured(approval_above="1000"), clock=clock, background=False) as lenient:
        assert [finding.outcome for finding in lenient.reconcile("openai", file=save(line(LARGE))).findings] == [
            "dismissed"
        ]
    assert (list(ledger.reviews()), owed(ledger)) == ([], 1000)
    reconcile(line(LARGE + 1))
    assert len(list(ledger.reviews())) == 1


@pytest.mark.sqlite_is_enough
@pytest.mark.parametrize("line", [lambda tokens: row("a", tokens), total], ids=["call", "total"])
@pytest.mark.parametrize(("revised", "cost", "waiting"), [(1000, 1000, 0), (2000, 2000, 0), (2 * LARGE, 1000, 1)])
def test_an_item_that_a_later_report_has_overtaken_cannot_be_approved(
    ledger, save, reconcile, line, revised, cost, waiting
):
    call(ledger, "a")
    ledger.reconcile("openai", file=(first := save(line(LARGE))))
    [stale] = ledger.reviews()
    reconcile(line(revised))
    ledger.reconcile("openai", file=first)
    with pytest.raises(InvalidRequest, match="overtaken"):
        approve(ledger, stale)
    assert (owed(ledger), len(list(ledger.reviews()))) == (cost, waiting)


@pytest.mark.sqlite_is_enough
def test_an_item_comes_back_when_its_figures_do(ledger, reconcile):
    call(ledger, "a")
    for tokens in (LARGE, 2000, LARGE):
        reconcile(row("a", tokens))
    [review] = ledger.reviews()
    assert "$29.997" in review.message
    approve(ledger, review)
    assert spent(ledger) == usd(30)


@on_sqlite
@with_source(accounts={"own": "acme"})
def test_a_variance_that_a_late_call_has_explained_cannot_be_approved(ledger, reconcile):
    reconcile(total(LARGE, key="own"))
    stale = next(review for review in ledger.reviews() if review.account == "acme")
    ledger.record("acme", model=MODEL, usage=Usage(input_tokens=LARGE), at=NOON)
    with pytest.raises(InvalidRequest, match="overtaken"):
        approve(ledger, stale)
    assert (spent(ledger), list(ledger.reviews())) == (usd(30), [])


@pytest.mark.sqlite_is_enough
@with_source(accounts={"own": "acme"})
def test_approving_a_call_shrinks_the_variances_that_stood_for_it_without_approval(ledger, reconcile):
    call(ledger, "a")
    reconcile(total(LARGE, key="own"))
    for review in list(ledger.reviews()):
        approve(ledger, review)
    assert (spent(ledger), owed(ledger)) == (usd(30), usd(20))
    reconcile(row("a", LARGE))
    [review] = ledger.reviews()
    approve(ledger, review)
    assert (spent(ledger), variance(ledger), list(ledger.reviews())) == (usd(30), 0, [])


@on_sqlite
@with_source(approval_above="1")
def test_approving_one_item_without_the_configuration_approves_no_other(ledger, reconcile, url, clock):
    call(ledger, "a")
    reconcile(total(MILLION // 2, "large"))
    reconcile(row("a", 2 * MILLION))
    with Ledger(url, clock=clock, background=False) as elsewhere:
        approve(elsewhere, next(review for review in ledger.reviews() if review.charge_id))
    assert (spent(ledger), variance(ledger)) == (usd(3), 0)
