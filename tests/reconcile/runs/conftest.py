from datetime import timedelta
from itertools import count

import pytest

from tests.reconcile.runs.reports import configured, write_report
from tests.support import NOON, Clock
from tillbook import usd


@pytest.fixture
def config():
    return configured()


@pytest.fixture
def clock():
    return Clock(NOON - timedelta(days=1))


@pytest.fixture
def ledger(ledger, clock):
    """The account is a day old, since its first day's totals are not compared."""
    clock.advance(days=1)
    ledger.record_payment("acme", usd(100), payment_id="pi_1", rail="stripe")
    return ledger


@pytest.fixture
def save(tmp_path, clock):
    """Each report is made two days after the last, so the first finds the calls' day closed and their holds expired."""
    numbers = count()

    def save(*rows):
        clock.advance(days=2)
        return write_report(tmp_path / f"report{next(numbers)}.csv", rows, clock())

    return save


@pytest.fixture
def reconcile(ledger, save):
    return lambda *rows, **terms: ledger.reconcile("openai", file=save(*rows), **terms)
