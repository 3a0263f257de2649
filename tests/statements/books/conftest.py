import pytest

from tests.cli.conftest import tillbook  # noqa: F401
from tests.statements.books.business import CONFIG, run_business
from tests.support import NOON, Clock


@pytest.fixture
def config():
    return CONFIG


@pytest.fixture
def clock():
    """Early in a month that is past, so that the command line's own clock is later."""
    return Clock(NOON.replace(year=2025, month=3, day=5))


@pytest.fixture
def business(ledger, url, clock, tmp_path):
    for _ in run_business(ledger, url, clock, tmp_path):
        clock.advance(hours=7)
    return ledger
