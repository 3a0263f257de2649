import asyncio
import gc
from contextlib import ExitStack

import pytest

from tests.db.locks import locked
from tests.postgres_server import free_port
from tests.processes import python
from tests.servers import in_thread, serving
from tests.support import MINI, chat_response, in_a_loop, journal, run_sql
from tillbook import AsyncLedger, InvalidRequest, Ledger, TillbookError, Unauthorized, Unavailable, usd


@in_a_loop
async def test_concurrent_calls_share_one_request_and_not_their_fate(server, token, network):
    async with AsyncLedger(server, token=token) as remote:
        calls = [remote.charge("acme", amount=amount) for amount in (*range(1, 50), usd(11))]
        *charges, refusal = await asyncio.gather(*calls, return_exceptions=True)
    assert ([charge.amount for charge in charges], refusal.code) == (list(range(1, 50)), "insufficient_credit")
    assert network.requests == [["charge"] * 50]


def test_a_lost_answer_is_retried_and_books_once(remote, funded, network):
    def twice_lost(write, *arguments, **options):
        network.requests.clear()
        network.answers_to_lose = 2
        answer = write(*arguments, **options)
        assert (len(network.requests), answer.replayed) == (3, False)
        return answer

    twice_lost(remote.grant, "acme", 1, reason="top-up")
    twice_lost(remote.charge, "acme", amount=2)
    twice_lost(remote.record, "acme", amount=3)
    hold = twice_lost(remote.reserve, "acme", amount=9)
    assert twice_lost(remote.heartbeat, hold.id, grow_to=10).amount == 10
    charge = twice_lost(remote.settle, hold.id, amount=7)
    twice_lost(remote.refund, charge.id, 1, reason="slow")
    twice_lost(remote.release, remote.reserve("acme", amount=9).id)
    twice_lost(remote.set_budget, "cap", limit=5, window="day", account="acme")
    assert [amount for _, amount in journal(funded)[1:]] == [1, -2, -3, -7, 1]
    assert (funded.balance("acme").held, list(funded.reviews())) == (0, [])


def test_when_every_answer_is_lost_the_error_has_the_key_to_retry_with(remote, funded, network):
    network.answers_to_lose = 4
    with pytest.raises(Unavailable) as failure:
        remote.charge("acme", amount=2)
    assert remote.charge("acme", amount=2, idempotency_key=failure.value.idempotency_key).replayed
    assert journal(funded)[1:] == [("charge", -2)]


def test_refusals_are_those_of_a_local_ledger_and_are_not_retried(remote, funded, network):
    funded.set_budget("cap", limit=100, window="day", account="acme", per="user")
    settled = funded.settle(funded.reserve("acme", amount=5, idempotency_key="k").id, amount=5)
    funded.create_account("paused")
    funded.pause("paused")
    codes = []
    for call in (
        lambda ledger: ledger.reserve("acme", amount=usd(11)),
        lambda ledger: ledger.reserve("acme", amount=101, user="ann"),
        lambda ledger: ledger.reserve("acme", amount=91, user="ann", priority="low"),
        lambda ledger: ledger.reserve("acme", amount=6, idempotency_key="k"),
        lambda ledger: ledger.reserve("acme", amount=5, idempotency_key="k"),
        lambda ledger: ledger.reserve("acme", model="openai/none", input_tokens=1),
        lambda ledger: ledger.reserve("paused", amount=1),
        lambda ledger: ledger.reserve(key="tbk_none", amount=1),
        lambda ledger: ledger.refund(settled.id, 6, reason="too much"),
        lambda ledger: ledger.balance("nobody"),
    ):
        refusals = []
        for ledger in (funded, remote):
            with pytest.raises(TillbookError) as refusal:
                call(ledger)
            refusals.append((refusal.type, refusal.value.as_dict()))
        assert refusals[0] == refusals[1]
        codes.append(refusal.value.code)
    assert len(set(codes)) == len(network.requests) == 10


def test_a_wrong_token_is_named_and_not_shown(server, token):
    with Ledger(server, token=f"{token}x") as remote, pytest.raises(Unauthorized, match="not known") as refusal:
        remote.balance("acme")
    assert token not in str(refusal.value)
    for unusable in (None, " ", "two\nlines"):
        with pytest.raises(InvalidRequest, match="needs a token"):
            Ledger(server, token=unusable)


def test_a_url_where_no_ledger_answers_is_unavailable(server, token):
    for wrong, message in ((f"{server}/v1", "answered 404"), (f"http://127.0.0.1:{free_port()}", "cannot be reached")):
        with Ledger(wrong, token=token) as remote, pytest.raises(Unavailable, match=message):
            remote.balance("acme")


@pytest.mark.parametrize("wrong", ["http://", "http://127.0.0.1:port", "http://ann:hunter2@127.0.0.1:{port}"])
def test_a_malformed_url_is_refused_on_opening(server, wrong):
    with pytest.raises(InvalidRequest, match="URL") as refusal:
        Ledger(wrong.format(port=server.rpartition(":")[2]), token="any")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("leave", ["os._exit", "sys.exit"])
def test_it_survives_forks_while_its_threads_are_writing(server, token, funded, network, leave):
    script = f"""
        import os, sys, threading
        from tillbook import Ledger

        ledger = Ledger(sys.argv[1], token=sys.argv[2])

        def write(times):
            for _ in range(times):
                ledger.grant("acme", 1, reason="write")

        write(1)
        writer = threading.Thread(target=write, args=(48,))
        writer.start()
        children = []
        for _ in range(2):
            if not (child := os.fork()):
                write(25)
                ledger.close()
                {leave}(0)
            children.append(child)
        writer.join()
        print([os.waitpid(child, 0)[1] for child in children])
        write(1)
    """
    with python(script, server, token) as process:
        assert (process.communicate(timeout=60)[0], process.returncode) == ("[0, 0]\n", 0)
    assert funded.balance("acme").balance - usd(10) == len(network.requests) == 100


@pytest.mark.filterwarnings("error")
@in_a_loop
async def test_closing_finishes_what_was_accepted_and_leaves_nothing_behind(server, token, funded):
    async with AsyncLedger(server, token=token) as remote:
        writes = [asyncio.create_task(remote.grant("acme", 1, reason="top-up")) for _ in range(1700)]
        await asyncio.sleep(0)
    assert funded.balance("acme").balance - usd(10) == len(await asyncio.gather(*writes))
    with pytest.raises(Unavailable, match="closed"):
        await remote.balance("acme")
    del remote
    gc.collect()
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.mark.parametrize("place", ["sqlite", "postgres"])
def test_its_retry_keys_are_purged_with_their_holds_and_a_callers_keys_are_not(new_url, clock):
    with Ledger(url := new_url(), clock=clock, background=False) as local:
        local.create_account("acme", credit_limit="unlimited")
        token = local.create_token("ops", role="admin").secret
    with serving(url, clock=clock) as server, Ledger(server, token=token) as remote:
        for key in (None, "mine"):
            remote.settle(remote.reserve("acme", amount=5, idempotency_key=key).id, amount=5)
        clock.advance(days=31)
        recent = remote.reserve("acme", amount=5)
        assert len(run_sql(url, "select key from receipts")) == 3
        remote.run_due()
    assert sorted(run_sql(url, "select key from receipts")) == [("mine",), (recent.idempotency_key,)]
    assert run_sql(url, "select id from holds") == [(recent.id,)]


def test_a_locked_account_delays_no_call_that_shares_its_request(new_postgres_url):
    async def calls(server, token, unlock):
        async with AsyncLedger(server, token=token) as remote:
            waiting = []
            for _ in range(12):
                waiting.append(asyncio.create_task(remote.grant("locked", 1, reason="waits")))
                await asyncio.create_task(remote.grant("other", 1, reason="goes on"))
            assert not any(task.done() for task in waiting)
            await asyncio.to_thread(unlock)
            assert sorted(entry.balance_after for entry in await asyncio.gather(*waiting)) == list(range(1, 13))

    with Ledger(url := new_postgres_url()) as ledger, serving(url) as server, ExitStack() as lock:
        ledger.create_account("locked")
        ledger.create_account("other")
        lock.enter_context(locked(url, "locked"))
        asyncio.run(calls(server, ledger.create_token("ops", role="admin").secret, lock.close))


def test_it_reads_what_it_knows_of_a_later_releases_answers(network, funded, token, clock):
    """That release has a new unit of usage, a new field, a new error, and new kinds of entry, grant and limit."""
    news = {
        b'"usage":{': b'"usage":{"input_holograms":3,',
        b'"kind":"charge"': b'"kind":"toll","lane":4',
        b'"kind":"purchased"': b'"kind":"won"',
        b'"credit_limit":0': b'"credit_limit":"shared"',
        b'"code":"not_found"': b'"code":"misplaced"',
    }

    async def later(scope, receive, send):
        async def rewritten(message):
            if message["type"] == "http.response.start":
                message["headers"] = [header for header in message["headers"] if header[0] != b"content-length"]
            for old, new in news.items() if "body" in message else ():
                message["body"] = message["body"].replace(old, new)
            await send(message)

        await network(scope, receive, rewritten)

    with in_thread(later) as server, Ledger(server, token=token, clock=clock) as remote:
        charge = remote.charge("acme", model=MINI, response=chat_response())
        assert [charge] == list(remote.charges("acme")) == list(funded.charges("acme"))
        assert journal(remote) == [("grant", usd(10)), ("toll", -charge.amount)]
        assert [entry.booked_at for entry in remote.entries("acme")] == [clock.now] * 2
        assert [grant.kind for grant in remote.grants("acme")] == ["won"]
        assert remote.balance("acme").credit_limit == "shared"
        with pytest.raises(TillbookError, match="no account") as refusal:
            remote.balance("nobody")
        assert (refusal.value.code, refusal.value.status) == ("misplaced", 404)
