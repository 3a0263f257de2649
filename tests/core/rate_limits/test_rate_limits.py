"""Rate limits on real databases."""

from contextlib import ExitStack

import pytest

from tests.processes import python, start_together
from tests.support import MINI, NOON, run_sql
from tillbook import InvalidRequest, NotFound, RateLimited

RACER = f"""
    import asyncio, sys
    from datetime import datetime
    from tillbook import AsyncLedger, RateLimited

    async def main(url):
        async with AsyncLedger(url, clock=lambda: datetime.fromisoformat("{NOON}"), background=False) as ledger:
            async def caller(account):
                admitted = 0
                try:
                    while hold := await ledger.reserve(account, amount=1, input_tokens=10, user="ann"):
                        admitted += 1
                        if "slots" not in account:
                            await ledger.settle(hold.id, amount=1, defer=admitted % 3 == 0)
                except RateLimited:
                    return admitted
            input("ready\\n")
            print(*await asyncio.gather(*map(caller, sys.argv[2:])))

    asyncio.run(main(sys.argv[1]))
"""


def test_three_processes_admit_exactly_what_the_limits_allow(ledger, url):
    limits = {
        "requests": {"requests_per_minute": 31},
        "tokens": {"tokens_per_minute": 329},
        "slots": {"concurrent": 33},
        "a user's requests": {"requests_per_minute": 34, "per": "user"},
        "a user's slots": {"concurrent": 35, "user": "ann"},
    }
    ledger.set_rate_limit("default", requests_per_minute=36)
    for account in (accounts := [*limits, "default"]):
        ledger.create_account(account, credit_limit="unlimited")
    for account, terms in limits.items():
        ledger.set_rate_limit("fair", account=account, **terms)
    with ExitStack() as stack:
        outputs = start_together([stack.enter_context(python(RACER, url, *accounts)) for _ in range(3)])
    counts = zip(*(map(int, output.split()) for output in outputs), strict=True)
    assert list(map(sum, counts)) == [31, 32, 33, 34, 35, 36]


def test_limits_are_listed_read_and_deleted(ledger):
    default = ledger.set_rate_limit("fair", per="key", concurrent=2)
    own = ledger.set_rate_limit("fair", account="acme", model="gpt-4o-mini", tokens_per_minute=10**12)
    assert (list(ledger.rate_limits()), list(ledger.rate_limits("acme")), own.model) == ([default], [own], MINI)
    assert ledger.get_rate_limit("fair", account="acme") == ledger.delete_rate_limit("fair", account="acme") == own
    assert (ledger.get_rate_limit("fair"), list(ledger.rate_limits("acme"))) == (default, [])
    for read in (lambda: ledger.get_rate_limit("fair", account="acme"), lambda: list(ledger.rate_limits("nobody"))):
        with pytest.raises(NotFound):
            read()
    with pytest.raises(InvalidRequest, match="concurrent must be a whole number from 1"):
        ledger.set_rate_limit("fair", concurrent=0)


def test_a_deleted_limit_leaves_no_row_and_its_deletion_can_be_replayed(funded, url):
    funded.set_rate_limit("gone", account="acme", user="ann", requests_per_minute=1)
    answers = [funded.delete_rate_limit("gone", account="acme", idempotency_key="once") for _ in range(2)]
    assert [(limit.user, limit.replayed) for limit in answers] == [("ann", False), ("ann", True)]
    assert run_sql(url, "select id from rate_limits") == []


def test_the_purge_drops_the_counters_of_idle_users(funded, url, clock):
    funded.set_rate_limit("each", account="acme", per="user", requests_per_minute=1)
    funded.charge("acme", amount=1, user="idle")
    clock.advance(minutes=61)
    funded.charge("acme", amount=1, user="busy")
    funded.run_due()
    assert run_sql(url, "select scope from rate_counters") == [("user:busy",)]
    with pytest.raises(RateLimited) as refusal, funded.meter("acme", amount=1, user="busy"):
        pass
    assert (refusal.value.retry_after, refusal.value.user) == (60, "busy")
