"""Several runs at once."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta

import pytest

from tests.payments.reporting import reporting
from tests.reconcile.runs.reports import (
    DAY,
    MILLION,
    MODEL,
    call,
    owed,
    reserve,
    row,
    spent,
    total,
    variance,
    with_source,
)
from tests.support import NOON
from tillbook import InvalidRequest, Ledger, usd
from tillbook.reconcile.operations.totals import ReconcileTotal
from tillbook.reconcile.records import Figures


@pytest.fixture
def together(ledger, url, config, clock):
    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        ledgers = [stack.enter_context(Ledger(url, config=config, clock=clock, background=False)) for _ in range(4)]
        yield lambda work: list(pool.map(work, ledgers))


@with_source(accounts={"own": "acme"})
def test_runs_at_once_book_everything_once(ledger, together, save, clock):
    for n in range(10):
        call(ledger, f"a{n}")
        reserve(ledger, request_id=f"req{n}")
    clock.advance(days=30)
    totals = save(
        total(30_000, key="own"), *(total(1000, key="own", day=DAY + timedelta(days=n)) for n in range(1, 30))
    )
    calls = save(*(r for n in range(10) for r in (row(f"a{n}", 2000), row(f"b{n}", request_id=f"req{n}"))))
    for report, bookings in [(totals, 60), (calls, 22)]:
        results = together(lambda ledger, report=report: ledger.reconcile("openai", file=report))
        assert sum(len(result.findings) for result in results) == bookings
        assert (spent(ledger), owed(ledger)) == (88_500, 59_000)


def test_a_run_that_another_overtakes_does_not_bill_a_second_attempt(ledger, save, url, clock):
    for _ in range(2):
        reserve(ledger, request_id="req")
    report = save(row("a", request_id="req"))
    with Ledger(url, clock=clock, background=False) as other, ThreadPoolExecutor() as pool:

        def overtake(done):
            if done > 0.5:  # The look-up by the provider's id has found nothing.
                pool.submit(other.reconcile, "openai", file=report).result()

        assert ledger.reconcile("openai", file=report, progress=overtake).findings == []
    assert spent(ledger) == 1500


def test_runs_at_once_ask_once_and_approvals_at_once_book_once(ledger, together, save):
    report = save(total(20 * MILLION))
    together(lambda ledger: ledger.reconcile("openai", file=report))
    [review] = ledger.reviews()

    def approve(ledger):
        try:
            return not ledger.resolve_review(review.id, book=True).replayed
        except InvalidRequest:
            return False

    assert (sum(together(approve)), variance(ledger)) == (1, usd(20))


def test_a_slow_run_does_not_put_back_an_older_total(ledger, reconcile, url, clock):
    reconcile(total(cost="2"))
    older = {"reported": Figures(cost=usd(1)), "reported_at": NOON, "ours": Figures(cost=0)}
    with reporting(url, clock) as engine:
        engine.submit(ReconcileTotal(provider="openai", day=str(DAY), model=MODEL, price_book=1, **older))
    assert variance(ledger) == usd(2)
