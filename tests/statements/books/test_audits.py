import asyncio
from datetime import timedelta, timezone

import pytest

from tests.processes import python, start_together
from tests.support import events, run_sql
from tillbook import Ledger
from tillbook.upkeep.rebuild import rebuild

AUDITOR = """
import sys
from datetime import datetime
from tillbook import Ledger
now = datetime.fromisoformat(sys.argv[2])
with Ledger(sys.argv[1], config={"audit_every_hours": 24}, clock=lambda: now, background=False) as ledger:
    print("ready", flush=True)
    input()
    ledger.run_due()
"""


def rebuilt(url, **options):
    changes = []
    asyncio.run(rebuild(url, changes.append, lambda done: None, **options))
    return {(change.account, change.counter, change.item) for change in changes}


@pytest.mark.sqlite_is_enough
def test_the_audit_finds_wrong_rollups_and_rebuild_mends_them(business, url):
    right = business.trial_balance()
    for account, period, tampering in [
        (None, "2025-03", "update rollups set cost = cost + 1 where account = '' and grain = 'month'"),
        ("eve", "2025-03", "update rollups set input_tokens = 7 where account = 'eve' and grain = 'month'"),
        ("acme", "2025-03-05", "delete from rollups where account = 'acme' and period = '2025-03-05'"),
        ("bob", "2020-01", "insert into rollups values ('bob', 'month', '2020-01', '', '', false, 0, 1,0,0,0,0,0,5)"),
    ]:
        run_sql(url, tampering)
        who = f"Account {account!r}" if account else "The ledger"
        problems = [f"{who}: its usage sums for {period} do not agree with its calls."]
        assert rebuilt(url, dry_run=True) == {(account, "rollups", period)}
        assert business.audit().problems == problems
        assert rebuilt(url) == {(account, "rollups", period)}
        assert business.audit().problems == []
    assert business.trial_balance() == right


@pytest.mark.sqlite_is_enough
def test_rollups_keep_to_utc_whatever_the_callers_zone(funded, url, clock):
    clock.now = clock.now.astimezone(timezone(timedelta(hours=13)))
    funded.charge("acme", amount=1)
    funded.record("acme", amount=2, at=clock())
    assert run_sql(url, "select period, amount from rollups where account = 'acme' and grain = 'day'") == [
        ("2025-03-05", 3)
    ]


@pytest.mark.sqlite_is_enough
def test_the_audit_finds_a_wrong_variance(business, url):
    run_sql(url, "update variances set amount = amount + 1")
    assert sorted(business.audit().problems) == [
        "Account 'eve': its variances stand at 500001, but the journal has booked 500000.",
        "The ledger: its variances stand at 750001, but the journal has booked 750000.",
    ]
    run_sql(url, "update variances set amount = amount - 1")


def test_of_several_processes_one_audits_and_alerts(funded, url, clock):
    def alerts():
        return [data["message"] for kind, data in events(funded) if kind == "audit.failed"]

    run_sql(url, "update accounts set held = 1")
    with python(AUDITOR, url, clock().isoformat()) as one, python(AUDITOR, url, clock().isoformat()) as other:
        start_together([one, other])
    [alert], [run] = alerts(), funded.runs("audit")
    assert ("counts 1 as held" in alert, run.result["ok"]) == (True, False)

    with Ledger(url, config={"audit_every_hours": 24}, clock=clock, background=False) as auditor:
        for hours, count in ((11, 1), (1, 2)):
            clock.advance(hours=hours)
            auditor.run_due()
            assert len(alerts()) == count
        run_sql(url, "update accounts set held = 0")
        clock.advance(days=1)
        auditor.run_due()
    clock.advance(days=1)
    funded.run_due()
    assert (len(alerts()), [run.result["ok"] for run in funded.runs("audit")]) == (2, [True, False, False])
