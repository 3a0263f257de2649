from datetime import datetime, timedelta

import pytest

from tests.release import stored
from tests.release.test_stored import copy, each_release  # noqa: F401
from tests.statements.month_end.checks import check_months
from tests.support import Clock
from tillbook import Ledger


@each_release
@pytest.mark.parametrize("dialect", ["sqlite", "postgres"])
def test_a_released_ledger_ties_in_every_month(release, dialect, copy):  # noqa: F811
    clock = Clock(datetime.fromisoformat(stored.read_record(release / dialect)["now"]))
    with Ledger(copy, clock=clock, background=False) as ledger:
        first = min(entry.booked_at for entry in ledger.journal())
        clock.advance(days=40)
        days = (first + timedelta(days=days) for days in range((clock() - first).days + 2))
        incomes = check_months(ledger, sorted({f"{day:%Y-%m}" for day in days}), "UTC")
        assert 0 < sum(income.revenue for income in incomes) < ledger.trial_balance().revenue
        assert ledger.audit().problems == []
