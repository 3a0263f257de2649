"""An event's way through the outbox to a webhook."""

import asyncio
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
import standardwebhooks

from tests.postgres_server import free_port
from tests.server.calls import on_both_databases
from tests.server.receivers import SECRET, self_signed, webhook_receiver
from tests.servers import tillbook
from tests.support import eventually, is_postgres, run_sql
from tillbook import BudgetExceeded, Ledger
from tillbook.core.outbox.jobs.deliveries import Deliveries, Destination
from tillbook.core.outbox.queries import Outbox
from tillbook.db.connect import database_at


@pytest.fixture
def receiver():
    with webhook_receiver() as receiver:
        yield receiver


@pytest.fixture
def config(receiver):
    return {"webhooks": {"ops": receiver.settings}}


def run_into_debt(ledger, account="acme"):
    """Raises one event."""
    ledger.record(ledger.create_account(account).id, amount=5)


def run_for_days(ledger, clock, rounds):
    for _ in range(rounds):
        ledger.run_due()
        clock.advance(hours=24)


@on_both_databases
def test_every_kind_of_event_arrives_once_and_verifies(ledger, receiver):
    ledger.grant("acme", 100, reason="gift")
    ledger.set_low_balance("acme", 50)
    ledger.set_budget("café", limit=100, window="day", notify_at=[50])
    ledger.settle(hold := ledger.reserve("acme", amount=60).id, amount=60)
    ledger.release(hold)
    ledger.create_account("rich", credit_limit="unlimited")
    with pytest.raises(BudgetExceeded):
        ledger.reserve("rich", amount=50)
    ledger.record("acme", amount=50)
    ledger.run_due()
    ledger.run_due()

    events = {e["type"]: e for e in (standardwebhooks.Webhook(SECRET).verify(*sent) for sent in receiver.requests)}
    kinds = ["balance.debt", "balance.low", "budget.refusing", "budget.threshold", "review.opened"]
    assert (sorted(receiver.types()), list(ledger.outbox())) == (kinds, [])
    assert events["budget.threshold"]["data"].items() >= {"budget": "café", "percent": 50, "account": None}.items()
    assert events["balance.debt"]["timestamp"] == "2026-12-25T12:00:00Z"


def test_a_destination_gets_only_the_events_that_it_names(url, receiver):
    with webhook_receiver() as picky:
        config = {"webhooks": {"all": receiver.settings, "picky": picky.settings | {"events": ["balance.low"]}}}
        with Ledger(url, config=config, background=False) as ledger:
            ledger.create_account("acme", low_balance=0)
            run_into_debt(ledger)
            ledger.run_due()
    assert (sorted(receiver.types()), picky.types()) == (["balance.debt", "balance.low"], ["balance.low"])


def test_each_refusal_waits_longer(ledger, receiver, clock, caplog):
    receiver.status = 500
    run_into_debt(ledger)
    for attempts, seconds in enumerate([5, 300, 1800], 1):
        ledger.run_due()
        clock.advance(seconds=seconds * 0.89)
        ledger.run_due()
        assert (len(receiver.requests), next(ledger.outbox()).attempts) == (attempts, attempts)
        clock.advance(seconds=seconds * 0.11)
    receiver.status = 204
    ledger.run_due()
    assert (len(receiver.requests), len(set(receiver.ids())), list(ledger.outbox())) == (4, 1, [])
    assert ("answered 500" in caplog.text, "private-path" in caplog.text) == (True, False)


def test_an_untrusted_certificate_is_named_and_is_no_outage(url, tmp_path):
    with (
        webhook_receiver(self_signed(tmp_path)[0]) as receiver,
        Ledger(url, config={"webhooks": {"ops": receiver.settings}}, background=False) as ledger,
    ):
        run_into_debt(ledger)
        ledger.run_due()
        [row] = ledger.outbox()
    assert (row.attempts, "certificate is not trusted (self" in row.error) == (1, True)


def test_an_event_outlasts_a_weekend(ledger, receiver, clock):
    receiver.status = 500
    run_into_debt(ledger)
    for _ in range(66):
        ledger.run_due()
        clock.advance(hours=1)
    assert [row.state for row in ledger.outbox()] == ["pending"]


@pytest.mark.parametrize(("status", "attempts"), [(429, 0), (503, 0), (500, 1)])
@pytest.mark.parametrize("as_date", [False, True])
def test_a_receiver_gets_the_rest_that_it_asks_for(ledger, receiver, clock, status, attempts, as_date):
    wait = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True) if as_date else "3600"
    receiver.status, receiver.headers = status, {"retry-after": wait}
    run_into_debt(ledger)
    ledger.run_due()
    run_into_debt(ledger, "other")
    clock.advance(minutes=55)
    ledger.run_due()
    assert (len(receiver.requests), sum(row.attempts for row in ledger.outbox())) == (1, attempts)
    receiver.status = 200
    clock.advance(minutes=5)
    ledger.run_due()
    assert (len(receiver.requests), list(ledger.outbox())) == (3, [])


@pytest.mark.parametrize("odd", ["soon", "-5", "9" * 400, "Thu, 01 Jan 1970 00:00:00 GMT", "1 Jan 2999 00:00"])
def test_no_retry_after_holds_an_event_back_for_over_a_day(ledger, receiver, clock, odd):
    receiver.status, receiver.headers = 503, {"retry-after": odd}
    run_into_debt(ledger)
    run_for_days(ledger, clock, 2)
    assert (len(receiver.requests), next(ledger.outbox()).attempts) == (2, 0)


@on_both_databases
def test_a_receiver_that_is_gone_gets_nothing_until_a_person_retries(ledger, receiver, clock):
    receiver.status = 410
    for number in range(12):
        run_into_debt(ledger, str(number))
    run_for_days(ledger, clock, 3)
    [dead], [item] = ledger.outbox(state="dead"), ledger.reviews()
    assert (len(receiver.requests), "answered 410" in item.message) == (8, True)
    receiver.status, receiver.requests = 200, []
    ledger.retry_outbox(dead.id)
    ledger.run_due()
    assert (receiver.types().count("balance.debt"), list(ledger.outbox())) == (12, [])


@on_both_databases
def test_an_outage_parks_the_rows_and_spends_no_attempts(ledger, receiver, clock):
    receiver.status = 503
    for number in range(20):
        run_into_debt(ledger, str(number))
    ledger.run_due()
    ledger.run_due()
    assert len(receiver.requests) == 8, "the others were not even tried"
    run_for_days(ledger, clock, 10)
    assert {(row.state, row.attempts) for row in ledger.outbox()} == {("pending", 0)}
    receiver.status, receiver.requests = 200, []
    ledger.run_due()
    assert (len(receiver.requests), list(ledger.outbox())) == (20, [])


@pytest.mark.parametrize(("port", "attempts"), [(None, 0), ("port", 1)], ids=["closed", "malformed"])
def test_only_an_address_that_can_never_work_spends_attempts(url, port, attempts):
    config = {"webhooks": {"ops": {"url": f"http://127.0.0.1:{port or free_port()}/private-path", "secret": SECRET}}}
    with Ledger(url, config=config, background=False) as ledger:
        run_into_debt(ledger)
        ledger.run_due()
        [row] = ledger.outbox()
    assert (row.attempts, "private-path" in row.error) == (attempts, False)


@on_both_databases
@pytest.mark.parametrize("account", ["acme", None])
def test_dead_rows_call_for_a_person_and_do_not_breed(funded, receiver, clock, account):
    receiver.status = 400
    funded.set_budget("cap", limit=10, window="lifetime", account=account)
    funded.charge("acme", amount=5)
    run_for_days(funded, clock, 22)
    event, alert = funded.outbox()
    assert [(row.body["type"], row.state) for row in (event, alert)] == [
        ("budget.threshold", "dead"),
        ("outbox.dead", "dead"),
    ]
    assert (len(receiver.requests), alert.body["data"]["id"]) == (20, event.id)
    assert [(item.kind, item.message_id) for item in funded.reviews()] == [
        ("dead_delivery", row.id) for row in (event, alert)
    ]

    receiver.status, receiver.requests = 200, []
    funded.retry_outbox(event.id)
    funded.resolve_outbox(alert.id, "drop")
    funded.run_due()
    assert (receiver.ids(), list(funded.outbox()), list(funded.reviews())) == ([event.id], [], [])


@on_both_databases
@pytest.mark.parametrize(("late", "failures"), [(200, 0), (400, 0), (400, 9)], ids=["done", "failed", "dead"])
def test_a_worker_that_lost_its_lease_has_no_say(ledger, receiver, clock, late, failures):
    receiver.status = 400
    run_into_debt(ledger)
    run_for_days(ledger, clock, failures)
    receiver.status, receiver.requests = late, []
    stuck = receiver.gate
    stuck.clear()
    with ThreadPoolExecutor() as threads:
        first = threads.submit(ledger.run_due)
        eventually(lambda: receiver.requests)
        ledger.run_due()
        assert len(receiver.requests) == 1, "the lease keeps others away"

        clock.advance(seconds=61)
        receiver.status, receiver.gate = 200, threading.Event()
        second = threads.submit(ledger.run_due)
        eventually(lambda: len(receiver.requests) == 2)
        leased = list(ledger.outbox())
        stuck.set()
        first.result()
        assert list(ledger.outbox()) == leased
        receiver.gate.set()
        second.result()
    assert (list(ledger.outbox()), list(ledger.reviews())) == ([], [])


@pytest.mark.parametrize("background", [True, False])
def test_a_slow_receiver_delays_nothing_else(url, clock, receiver, background):
    receiver.gate.clear()
    with webhook_receiver() as quick, ThreadPoolExecutor() as threads:
        config = {"webhooks": {"slow": receiver.settings, "quick": quick.settings}}
        with Ledger(url, config=config, clock=clock, background=background) as ledger:
            run_into_debt(ledger)
            if not background:
                threads.submit(ledger.run_due)
            eventually(lambda: receiver.requests and quick.requests)
            if background:
                ledger.create_account("rich", credit_limit="unlimited")
                ledger.settle(hold := ledger.reserve("rich", amount=5).id, amount=5, defer=True)
                run_into_debt(ledger, "other")
                eventually(lambda: len(quick.requests) == 2 and ledger.get_charge(hold).status == "booked")
            assert [row.error for row in ledger.outbox() if row.error] == [], "it did not take a timeout"
            receiver.gate.set()
            eventually(lambda: not list(ledger.outbox()))


async def route_events(url, destination):
    database = database_at(url)
    deliveries = Deliveries(None, Outbox(database), lambda: datetime.now(UTC))
    await deliveries.fan_out([Destination(destination, None, None)])
    await database.close()


@on_both_databases
def test_several_workers_deliver_each_row_once(url, receiver, tmp_path):
    (config := tmp_path / "tillbook.toml").write_text(
        '[webhooks.ops]\nurl = "{url}"\nsecret = "{secret}"'.format(**receiver.settings)
    )
    with Ledger(url, background=False) as ledger, ExitStack() as stack:
        command = ("--database", url, "--config", config, "worker")
        receiver.gate.clear()
        for number in range(60):
            run_into_debt(ledger, str(number))
        # All rows come due at once, when every worker has started. A worker that found only a few would wait at the
        # gate with fewer than 8, and one that started early would give up on its sends and repeat them.
        asyncio.run(route_events(url, "webhook-ops"))
        day = "interval '1 day'" if is_postgres(url) else 86_400 * 10**6
        run_sql(url, f"update outbox set due_at = due_at + {day}")
        workers = [stack.enter_context(tillbook(*command, stderr=subprocess.PIPE)) for _ in range(3)]
        greetings = [worker.stderr.readline() for worker in workers]
        run_sql(url, f"update outbox set due_at = due_at - {day}")
        eventually(lambda: len(receiver.requests) > 16)  # Each takes at most 8 at once, so all three have some.
        receiver.gate.set()
        ledger.grant("0", 10, reason="gift")
        ledger.settle(ledger.reserve("0", amount=5).id, amount=5, defer=True)
        eventually(lambda: not list(ledger.outbox()))
        for worker, greeting in zip(workers, greetings, strict=True):
            worker.terminate()
            levels = {json.loads(line)["level"] for line in [greeting, *worker.stderr]}
            assert (worker.wait(30), levels) == (0, {"info"})
        assert (len(receiver.ids()), len(set(receiver.ids())), ledger.balance("0").balance) == (60, 60, 0)
