import asyncio
import os
from contextlib import ExitStack, suppress

import pytest

from tests.processes import python, start_together
from tests.support import MINI, chat_response, eventually, in_a_loop, journal, run_sql
from tillbook import AsyncLedger, HoldClosed, Ledger, TillbookError, Unauthorized, Unavailable
from tillbook.backends import remote as remote_module
from tillbook.backends.embedded import Embedded
from tillbook.backends.spool import delivery
from tillbook.core.calls.operations.settling import Settle


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "spool"


@pytest.fixture
def connect(server, token, folder):
    return lambda **options: Ledger(server, **{"token": token, "spool": folder, "background": False} | options)


@pytest.fixture
def spool(connect, network):
    """Leaves settles of 7 in the folder, as a process that ended during an outage would. Answers with their holds."""

    def spool(count=1):
        with connect() as remote:
            holds = [remote.reserve("acme", amount=9, user="ann") for _ in range(count)]
            network.is_down = True
            assert {remote.settle(hold.id, amount=7).status for hold in holds} == {"pending"}
        network.is_down = False
        return holds

    return spool


def kept(folder):
    return sorted(path.suffix for path in folder.iterdir())


def age(folder):
    for path in folder.iterdir():
        os.utime(path, (0, 0))


def test_a_settle_that_arrives_or_is_refused_leaves_no_file(connect, folder):
    with connect() as remote:
        hold = remote.reserve("acme", amount=9)
        assert remote.settle(hold.id, amount=7).status == "booked"
        with pytest.raises(HoldClosed):
            remote.settle(hold.id, amount=8)
    assert kept(folder) == []


def test_a_settle_is_pending_while_the_server_is_down_and_delivered_in_the_background(connect, funded, network, folder):
    with connect(background=True) as remote:
        with remote.meter("acme", model=MINI, input_tokens=10_000) as call:
            network.is_down = True
            charge = call.settle(response=chat_response(choices=[{"message": {"content": "a private answer"}}]))
        assert (charge.id, charge.status, charge.amount) == (call.hold.charge_id, "pending", 0)
        assert [b"private" in path.read_bytes() for path in folder.iterdir()] == [False]
        with pytest.raises(Unavailable):
            remote.run_due()
        age(folder)
        network.is_down = False
        eventually(lambda: not kept(folder))
    assert journal(funded)[1:] == [("charge", -2100)]


@in_a_loop
async def test_many_files_that_the_ledger_has_failed_to_take_are_left_alone_for_a_while(url, folder, monkeypatch):
    """A cluster fails them at once while their worker is down."""

    async def fail(self, operation):
        tries.append(operation)
        raise Unavailable("A worker is down.")

    tries = []
    monkeypatch.setattr(delivery, "_AT_ONCE", 1)
    async with AsyncLedger(url, spool=folder, background=False) as ledger:
        await ledger.create_account("ann")
        with monkeypatch.context() as outage:
            outage.setattr(Embedded, "_run", fail)
            for _ in range(60):
                await ledger.record("ann", amount=1)
            for _ in range(3):
                with suppress(Unavailable):
                    await ledger._backend.spool.delivery.deliver_waiting()
        await ledger.run_due()
        assert (len(tries), (await ledger.balance("ann")).balance, kept(folder)) == (120, -60, [])


def test_it_is_delivered_after_a_restart_and_booked_once_though_its_file_comes_back(spool, connect, funded, folder):
    spool()
    [(path, content)] = [(path, path.read_bytes()) for path in folder.iterdir()]
    for _ in range(2):
        path.write_bytes(content)
        with connect() as remote:
            remote.run_due()
        assert (kept(folder), journal(funded)[1:], funded.balance("acme").held) == ([], [("charge", -7)], 0)


@pytest.mark.parametrize("estimate", [None, 2])
def test_it_is_booked_once_when_its_hold_is_gone(spool, connect, funded, folder, clock, url, estimate):
    funded.set_budget("cap", limit=100, window="lifetime", account="acme", per="user")
    [hold] = spool()
    funded.heartbeat(hold.id, amount_so_far=estimate)
    [(path, content)] = [(path, path.read_bytes()) for path in folder.iterdir()]
    for _ in range(2):
        clock.advance(days=367)
        funded.balance("acme")
        for review in funded.reviews():  # An open item keeps its holds.
            funded.resolve_review(review.id)
        funded.run_due()
        assert run_sql(url, "select id from holds") == []
        path.write_bytes(content)
        with connect() as remote:
            remote.run_due()
        [charge], [budget] = funded.charges("acme"), funded.budgets("acme", user="ann")
        assert (kept(folder), charge.id, charge.amount, budget.spent) == ([], hold.charge_id, 7, 7)


@pytest.mark.parametrize("days", [0, 367], ids=["hold open", "hold purged"])
def test_it_keeps_its_payees(connect, funded, network, clock, days):
    """The model's price is 2,100. Ann's 20% is 420, and 70% of that is hers."""
    funded.set_listing("tutor", owner=funded.create_account("ann").id, markup_bps=2000)
    with connect() as remote:
        hold = remote.reserve("acme", model=MINI, input_tokens=10_000, app="tutor")
        network.is_down = True
        assert remote.settle(hold.id, response=chat_response()).status == "pending"
    network.is_down = False
    funded.set_listing("tutor", owner=funded.create_account("bob").id, markup_bps=9000)
    for _ in range(2):
        clock.advance(days=days)
        funded.run_due()
    with connect() as remote:
        remote.run_due()
    earned = [earnings.available + earnings.maturing for earnings in map(funded.earnings, ("ann", "bob"))]
    assert (journal(funded)[1:], earned) == ([("charge", -2520)], [294, 0])


def test_a_refused_file_is_kept_aside_and_the_others_are_delivered(spool, connect, funded, folder):
    funded.release(spool(2)[0].id)
    with connect() as remote:
        remote.run_due()
    assert (kept(folder), journal(funded)[1:]) == ([".refused"], [("charge", -7)])
    assert [review.unbooked.amount for review in funded.reviews()] == [7]


@pytest.mark.parametrize("content", [b"", b'{"op":"settle","hold_', b"[]", b'{"op":"settle","hold_id":"\xff"}'])
def test_a_corrupt_file_is_kept_aside_once_nobody_can_be_writing_it(spool, connect, funded, folder, content):
    spool()
    (folder / "0.json").write_bytes(content)
    with connect() as remote:
        remote.run_due()
        assert (kept(folder), journal(funded)[1:]) == ([".json"], [("charge", -7)])
        age(folder)
        remote.run_due()
    assert [(path.name, path.read_bytes()) for path in folder.iterdir()] == [("0.refused", content)]


def test_a_wrong_token_leaves_the_files_for_the_right_one(spool, connect, funded, folder):
    spool()
    with connect(token="wrong") as remote, pytest.raises(Unauthorized):
        remote.run_due()
    assert kept(folder) == [".json"]


def test_a_settle_that_the_server_fails_on_is_kept(connect, funded, folder, monkeypatch):
    with connect() as remote:
        hold = remote.reserve("acme", amount=9)
        with monkeypatch.context() as broken:
            broken.setattr(Settle, "apply", lambda command, account: 1 / 0)
            for attempt in (lambda: remote.settle(hold.id, amount=7), remote.run_due):
                with pytest.raises(TillbookError, match="Nothing was changed"):
                    attempt()
        remote.run_due()
    assert (kept(folder), journal(funded)[1:]) == ([], [("charge", -7)])


@in_a_loop
async def test_a_settle_that_waits_to_be_retried_when_the_ledger_closes_is_pending(
    server, token, network, folder, monkeypatch
):
    async def pause_until_closed(delay):
        pausing.set()
        await closed.wait()

    pausing, closed = asyncio.Event(), asyncio.Event()
    async with AsyncLedger(server, token=token, spool=folder, background=False) as remote:
        hold = await remote.reserve("acme", amount=9)
        network.is_down = True
        monkeypatch.setattr(
            remote_module, "asyncio", type("Asyncio", (), vars(asyncio) | {"sleep": pause_until_closed})
        )
        settling = asyncio.create_task(remote.settle(hold.id, amount=7))
        await pausing.wait()
    closed.set()
    assert ((await settling).status, kept(folder)) == ("pending", [".json"])


def test_two_processes_on_one_folder_book_each_settle_once(spool, server, token, funded, folder):
    spool(60)
    script = """
        import sys
        from tillbook import Ledger
        with Ledger(sys.argv[1], token=sys.argv[2], spool=sys.argv[3], background=False) as ledger:
            input("ready\\n")
            ledger.run_due()
    """
    with ExitStack() as stack:
        start_together([stack.enter_context(python(script, server, token, folder)) for _ in range(2)])
    assert (kept(folder), journal(funded)[1:], list(funded.reviews())) == ([], [("charge", -7)] * 60, [])


@pytest.mark.parametrize(
    ("held", "given", "billed"), [(" Batch", None, "batch"), ("flex", None, "default"), ("batch", "default", "default")]
)
def test_a_result_keeps_its_tier_though_the_hold_cannot_be_read(connect, funded, network, folder, held, given, billed):
    """Another process placed the hold, and OpenAI's result does not say that it is a batch's."""
    hold = funded.reserve("acme", model=MINI, input_tokens=10_000, max_output_tokens=1000, service_tier=held)
    with connect() as remote:
        network.is_down = True
        for _ in range(2):
            remote.settle(hold.id, response=chat_response() | {"service_tier": "default"}, service_tier=given)
        network.is_down = False
        remote.run_due()
        assert (funded.get_charge(hold.charge_id).service_tier, kept(folder)) == (billed, [])
