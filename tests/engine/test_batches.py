"""Commands that share a batch do not share their fate."""

import asyncio
import dataclasses
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import in_a_loop, poison_entries
from tillbook import AsyncLedger, Unavailable
from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.credit.operations.grants import Adjust


async def outcomes(*calls):
    answers = await asyncio.gather(*calls, return_exceptions=True)
    return [getattr(answer, "code", "done") for answer in answers]


@in_a_loop
async def test_commands_run_in_order_and_a_refusal_affects_no_other(ledger, url):
    async with AsyncLedger(url) as batched:
        assert await outcomes(
            batched.charge("acme", amount=1),
            batched.grant("acme", 5, reason="top-up"),
            batched.charge("nobody", amount=1),
            batched.charge("acme", amount=6),
            batched.charge("acme", amount=5, idempotency_key="k"),
            batched.charge("acme", amount=5, idempotency_key="k"),
        ) == ["insufficient_credit", "done", "not_found", "insufficient_credit", "done", "done"]
    assert len({entry.booked_at for entry in ledger.entries("acme")}) == 1
    assert ledger.balance("acme").balance == 0


@pytest.fixture
def poisoned(ledger, url):
    with poison_entries(url, "reason"):
        yield ledger


@in_a_loop
async def test_a_command_that_the_database_rejects_fails_alone(poisoned, url):
    reasons = ["fine"] * 5 + ["poison"] + ["fine"] * 5
    async with AsyncLedger(url) as batched:
        answers = await outcomes(*(batched.grant("acme", 1, reason=reason) for reason in reasons))
    assert answers == ["done"] * 5 + ["invalid_request"] + ["done"] * 5
    assert poisoned.balance("acme").balance == 10


@in_a_loop
async def test_a_rule_that_crashes_halfway_leaves_no_trace(ledger, url, monkeypatch):
    adjust = Adjust.apply
    monkeypatch.setattr(Adjust, "apply", lambda command, account: (adjust(command, account), 1 / 0))
    async with AsyncLedger(url) as batched:
        assert await outcomes(
            batched.grant("acme", 1, reason="before"),
            batched.adjust("acme", 100, reason="crashes", actor="ops"),
            batched.grant("acme", 1, reason="after"),
        ) == ["done", "internal_error", "done"]
    assert [entry.balance_after for entry in ledger.entries("acme")] == [1, 2]


@in_a_loop
async def test_a_cancelled_caller_does_not_cancel_its_batch(ledger, url):
    async with AsyncLedger(url) as batched:
        first, second = (asyncio.create_task(batched.grant("acme", n, reason="top-up")) for n in (1, 2))
        await asyncio.sleep(0)
        first.cancel()
        assert (await second).balance_after == 3


@pytest.mark.parametrize("served", [False, True])
@in_a_loop
async def test_a_cancelled_metered_call_closes_its_hold(funded, url, served):
    async def call(ledger):
        async with ledger.meter("acme", amount=5) as metered:
            await metered.feed({"choices": [{"delta": {"content": "Hello"}}]})
            streaming.set()
            await asyncio.Future()

    streaming = asyncio.Event()
    async with AsyncLedger(url) as batched:
        task = asyncio.create_task(call(batched))
        await (streaming.wait() if served else asyncio.sleep(0))
        task.cancel()
        await asyncio.wait([task])
    assert (funded.balance("acme").held, [charge.amount for charge in funded.charges("acme")]) == (0, [5] * served)


@in_a_loop
async def test_a_full_queue_turns_new_holds_away_before_settles(funded, url, monkeypatch):
    monkeypatch.setattr(Reserve, "spec", dataclasses.replace(Reserve.spec, queue_limit=8))
    async with AsyncLedger(url) as batched:
        hold = await batched.reserve("acme", amount=1)
        holds = [batched.reserve("acme", amount=1) for _ in range(9)]
        assert await outcomes(*holds, batched.settle(hold.id, amount=1)) == ["done"] * 8 + ["unavailable", "done"]


@in_a_loop
async def test_closing_finishes_what_was_accepted(ledger, url):
    async with AsyncLedger(url) as batched:
        writes = [asyncio.create_task(batched.grant("acme", 1, reason="top-up")) for _ in range(1200)]
        await asyncio.sleep(0)
    assert ledger.balance("acme").balance == len(await asyncio.gather(*writes))
    with pytest.raises(Unavailable):
        await batched.balance("acme")


def test_threads_share_one_ledger(ledger):
    ledger.grant("acme", 400, reason="top-up")
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(lambda _: ledger.settle(ledger.reserve("acme", amount=2).id, amount=2), range(200)))
    assert ledger.balance("acme").balance == 0
