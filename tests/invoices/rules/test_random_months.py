"""Whatever happens to an account, its invoices ask for exactly what it owes, and never change."""

from random import Random

import pytest

from tests.in_memory.invoicing import draft, invoices, run_jobs
from tests.in_memory.plans import set_plan, subscribe
from tests.in_memory.random_commands import INVOICING, RandomCommands
from tests.in_memory.till import DAY
from tests.invoices.rules.months import accrue_repaid
from tests.support import IS_SOAK
from tillbook import usd
from tillbook.core.accounts.operations import SetCreditLimit
from tillbook.creators.operations.listings import SetListing
from tillbook.invoices.operations.invoices import SetInvoicing

FIXED = ("number", "period_start", "period_end", "lines", "total", "carried")


@pytest.mark.parametrize("seed", range(300 if IS_SOAK else 5))
def test_no_debt_is_invoiced_twice_or_missed(till, seed):
    random, issued = Random(seed), {}
    till.do(SetListing, account="ann", id="tutor", markup_bps=5000)
    if seed % 2:
        set_plan(till, "enterprise", price=0, credit=usd(5), rollover_cap=usd(2))
        subscribe(till, "enterprise", None)
    for _ in range(60):
        till.spend(random.randrange(1, usd(9)), app="tutor" if seed % 3 else None)
        maker = RandomCommands(till, random, "acme")
        till.batch(*(maker.command(INVOICING) for _ in range(random.choice((1, 3)))))
        till.wait(random.choice((0, 0, 1, 9, 20)) * DAY)
        if random.random() < 0.4:
            run_jobs(till, invoices={"rail": random.choice(("bank", "stripe")), "pause_overdue": True})
            accrue_repaid(till)
            for invoice in invoices(till):
                figures = [getattr(invoice, name) for name in FIXED]
                assert issued.setdefault(invoice.month, figures) == figures
    till.do(SetCreditLimit, credit_limit="unlimited")
    till.do(SetInvoicing, enabled=True)
    last = draft(till)
    credited = sum(line.amount for line in last.lines if line.kind == "credited")
    assert sum(each.due for each in invoices(till)) - credited + last.total + last.carried == till.account.all_debt
    assert issued
