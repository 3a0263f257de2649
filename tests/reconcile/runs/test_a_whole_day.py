"""Every kind of mismatch in one busy day. What each account should pay is worked out here, without the ledger."""

import asyncio
import json
import shutil
import signal
from collections import Counter
from datetime import timedelta

import pytest

from tests.processes import python
from tests.reconcile.runs.reports import DAY, MODEL, configured, owed, total, write_report
from tests.support import IS_SOAK, NOON, Clock, run_sql
from tillbook import AsyncLedger, Ledger, Usage, usd

LATER = NOON + timedelta(days=2)
ACCOUNTS = [f"account{n}" for n in range(7)]
PLANTED = [
    "more",
    "less",
    "cost",
    "estimated",
    "crashed",
    "twice",
    "retried",
    "unseen",
    "absent",
    "ambiguous",
    "unpriced",
]
KINDS = {"more": "usage", "less": "usage", "twice": "orphan", "retried": "orphan"}
CREDIT, UNEXPLAINED = usd(1000), 2000

KILLED = """
    import json, sys, time
    from datetime import datetime
    from tillbook import Ledger

    def progress(done):
        if done > 0.6:
            print(flush=True)
        if done > 0.8:
            time.sleep(60)  # However late the kill comes, the run has not ended.

    url, config, now = sys.argv[1:]
    with Ledger(url, config=json.loads(config), clock=lambda: datetime.fromisoformat(now), background=False) as ledger:
        ledger.reconcile("openai", progress=progress)
"""


class Day:
    def __init__(self, calls, folder):
        self.calls, self.folder = calls, folder
        self.config = configured(files=str(folder / "*.csv"), complete=True, accounts={"own": ACCOUNTS[0]})
        self.rows, self.kinds, self.balances = [], Counter(), dict.fromkeys(ACCOUNTS, CREDIT)
        self.tokens, self.cost = Counter(), 0

    async def play(self, url):
        clock = Clock(Clock().after(days=-1))
        async with AsyncLedger(url, config=self.config, clock=clock, background=False) as ledger:
            for account in ACCOUNTS:
                await ledger.create_account(account)
                await ledger.grant(account, CREDIT, reason="bought", kind="purchased")
            clock.advance(days=1)
            for start in range(0, self.calls, 1000):
                await asyncio.gather(*(self._call(ledger, n) for n in range(start, start + 1000)))

        # One account has a key of its own, on which the totals show more than the calls explain.
        own = self.tokens.pop(ACCOUNTS[0]) + UNEXPLAINED
        self.balances[ACCOUNTS[0]] -= UNEXPLAINED * 3 // 2
        self.kinds["variance"], self.cost = 2, self.cost + UNEXPLAINED
        totals = [
            total(own, key="own", cost=0),
            total(self.tokens.total(), key="shared", cost=f"{self.cost / 1e6:.6f}"),
        ]
        write_report(self.folder / "totals.csv", totals, LATER)
        write_report(self.folder / "calls.csv", self.rows, LATER)

    async def _call(self, ledger, n):
        account, tokens, id = ACCOUNTS[n % 7], 200 + 2 * (n % 499), f"resp_{n:06}"
        case = PLANTED[n % 500] if n % 500 < len(PLANTED) else None
        labels = {"model": MODEL, "request_id": f"req_{n}"}
        if case in ("estimated", "crashed"):
            hold = await ledger.reserve(account, input_tokens=100, max_output_tokens=0, **labels)
            if case == "estimated":
                await ledger.heartbeat(hold.id, usage_so_far=Usage(input_tokens=50), provider_request_id=id)
        elif case == "unpriced":
            await ledger.reserve(account, amount=1, request_id=f"req_{n}")
        elif case != "unseen":
            usage = Usage(input_tokens=tokens + {"more": -100, "less": 100}.get(case, 0))
            for their_id in {"twice": [id, id], "retried": [f"lost_{n}", id]}.get(case, [id]):
                await ledger.charge(account, usage=usage, provider_request_id=their_id, **labels)

        row = {"provider_request_id": id, "request_id": f"req_{n}", "input_tokens": tokens, "at": DAY}
        row["model"] = "unheard-of" if case == "unpriced" else "small"
        if case == "cost":
            row["cost"] = f"{(tokens + 50) / 1e6:.6f}"
        self.rows += {"absent": [], "ambiguous": [row, row | {"input_tokens": 1}]}.get(case, [row])
        if case:
            self.kinds[KINDS.get(case, case)] += 1
        if case != "unpriced":
            is_served, is_billed = case != "absent", case != "unseen"
            self.tokens[account] += tokens * is_served
            self.cost += tokens * is_served + 50 * (case == "cost")
            self.balances[account] -= tokens * 3 // 2 * (is_served if account == ACCOUNTS[0] else is_billed)

    def open(self, url):
        return Ledger(url, config=self.config, clock=Clock(LATER), background=False)


def corrections(url):
    its_charge = "charges.account = entries.account and charges.id = charge_id"
    entries = f"from entries left join charges on {its_charge} where reason = 'reconciliation'"
    return sorted(run_sql(url, f"select entries.account, coalesce(request_id, ''), entries.amount {entries}"))


@pytest.mark.parametrize(("place", "calls"), [("sqlite", 100_000 if IS_SOAK else 3000), ("postgres", 3000)])
def test_one_run_corrects_everything_a_second_nothing_and_a_killed_one_the_rest(new_url, calls, tmp_path):
    day, whole, killed = Day(calls, tmp_path), new_url(), new_url()
    asyncio.run(day.play(whole))
    if whole.endswith(".db"):
        shutil.copy(whole, killed)
    else:
        asyncio.run(Day(calls, tmp_path).play(killed))

    with day.open(whole) as ledger:
        assert {total.kind: total.count for total in ledger.reconcile("openai").sums} == day.kinds
        assert {account: ledger.balance(account).balance for account in ACCOUNTS} == day.balances
        assert owed(ledger) == day.cost
        books = ledger.trial_balance(), ledger.size()
        assert {total.outcome for total in ledger.reconcile("openai").sums} == {"reported"}
        assert (ledger.trial_balance(), ledger.size()) == books

    with python(KILLED, killed, json.dumps(day.config), LATER.isoformat()) as process:
        assert process.stdout.readline()
        process.kill()
        assert process.wait() == -signal.SIGKILL
    assert 0 < len(corrections(killed)) < len(corrections(whole))
    with day.open(killed) as ledger:
        ledger.reconcile("openai")
        assert (ledger.trial_balance(), ledger.size()) == books
        assert corrections(killed) == corrections(whole)
        assert ledger.audit().problems == []
