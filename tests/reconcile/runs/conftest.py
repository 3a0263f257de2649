from itertools import count

import pytest

from tests.reconcile.runs.reports import configured, write_report
from tillbook import usd


@pytest.fixture
def config():
    return configured()


@pytest.fixture
def ledger(ledger):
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
