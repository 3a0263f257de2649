"""While a worker is down, only its accounts wait. The worker that fails here also has the service's own rows."""

import asyncio
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from tests import servers
from tests.citus_cluster import CitusCluster, silent
from tests.db.locks import holding
from tests.engine.commits import backend_of
from tests.payments.rails.stand_ins.stripe import StripeStandIn
from tests.payments.rails.till import BACK
from tests.proxy import provider as providers
from tests.proxy.apis import LOCAL
from tests.proxy.till import Till, configuration
from tests.server.pages.browser import operator
from tests.server.receivers import webhook_receiver
from tests.support import eventually, run_sql
from tillbook import Ledger, RateLimited, Unavailable, usd
from tillbook.backends import room
from tillbook.core.budgets.operations.changes import SetBudget
from tillbook.db.citus import batches, locks
from tillbook.db.citus.reach import owners_in
from tillbook.db.database import WORKER_DOWN
from tillbook.server.processes import first_token

_numbers = count()
_PORT_OF = """
    select nodeport from pg_dist_placement join pg_dist_node using (groupid)
    where shardid = get_shard_id_for_distribution_column('accounts', '{}'::text)
"""
_WAITING_FOR_A_STANDBY = "select pid from pg_stat_activity where wait_event = 'SyncRep'"


@pytest.fixture(scope="module")
def cluster(citus_binaries):
    """Citus itself never finishes a commit here, and there is no disk to wait for."""
    with CitusCluster(citus_binaries, "citus.recover_2pc_interval = -1\nfsync = off\n", shards=4) as cluster:
        Ledger(cluster.url, background=False).close()
        [(port,)] = run_sql(cluster.url, _PORT_OF.format(""))
        [cluster.failing] = [worker for worker in cluster.workers if worker.port == port]
        yield cluster


@pytest.fixture(scope="module")
def stripe():
    with StripeStandIn().running() as stripe:
        yield stripe


@pytest.fixture
def shop(cluster, stripe, monkeypatch, tmp_path):
    """A server with its background work, a proxy, a rail and a webhook."""
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(room, "PLENTY", 2**62)  # On a small disk, each process counts all accounts' holds.
    with ExitStack() as stack:
        receiver = stack.enter_context(webhook_receiver())
        config = configuration(stack.enter_context(providers.running()).url)
        config |= {"public_url": BACK, "rails": {"stripe": stripe.settings()}, "webhooks": {"ops": receiver.settings}}
        ledger = stack.enter_context(Ledger(cluster.url, config=config, spool=tmp_path / "spool"))
        http = stack.enter_context(servers.client(stack.enter_context(servers.serving(cluster.url, config)), None))
        yield SimpleNamespace(ledger=ledger, http=http, stripe=stripe, receiver=receiver, config=config, stack=stack)


def name_on(cluster, is_failing):
    names = (f"customer-{number}" for number in _numbers)
    is_there = lambda name: run_sql(cluster.url, _PORT_OF.format(name)) == [(cluster.failing.port,)]  # noqa: E731
    return next(name for name in names if is_there(name) == is_failing)


def tell(shop, webhooks):
    for webhook in webhooks:
        answer = shop.http.post("/webhooks/stripe", headers=webhook.headers, content=webhook.body)
        assert answer.status_code == 200, answer.text


@contextmanager
def killed(worker):
    worker.kill()
    try:
        yield
    finally:
        worker.start()


@pytest.mark.parametrize("down", [killed, silent])
def test_only_the_accounts_of_a_worker_that_is_down_wait(cluster, shop, down, caplog, tmp_path):
    ledger, stripe, stack = shop.ledger, shop.stripe, shop.stack
    ill, well = (Till(ledger, shop.http, cluster.url, name_on(cluster, fails), "10") for fails in (True, False))
    tell(shop, stripe.save_card(ledger.save_card(well.account, return_url=BACK)))
    stranded = [ledger.reserve(ill.account, amount=100).id for _ in range(2)]
    token = ledger.create_token(down.__name__, role="admin").secret
    caplog.clear()

    with ThreadPoolExecutor(20) as threads, down(cluster.failing):
        # These would take every connection for reads, and keep it until their time is up.
        reads = [threads.submit(read, ill.account) for read in (ledger.balance, ledger.grants) * 10]
        assert ledger.balance(well.account).balance == usd("10")
        assert {str(read.exception()) for read in reads} == {WORKER_DOWN}
        eventually(lambda: f"worker 127.0.0.1:{cluster.failing.port} is down" in caplog.text)
        with pytest.raises(Unavailable, match=WORKER_DOWN):
            ledger.reserve(ill.account, amount=100)
        assert ledger.settle(stranded[0], amount=7).status == "pending"

        url = stack.enter_context(servers.serving(cluster.url, shop.config))
        remote = stack.enter_context(Ledger(url, token=token, spool=tmp_path / "spool" / "remote", leases=True))
        assert servers.is_ready(url)
        assert remote.settle(ledger.reserve(well.account, amount=100).id, amount=5).status == "booked"
        assert remote.settle(stranded[1], amount=8).status == "pending"
        eventually(lambda: draws_on_a_lease(remote, well.account))
        make_calls(shop, well)
        take_payments(shop, well)
        do_background_work(shop, well)

    eventually(lambda: not any((tmp_path / "spool").rglob("*.json")))
    eventually(lambda: balance_of(ledger, ill.account))
    assert sorted(charge.amount for charge in ledger.charges(ill.account)) == [7, 8]
    assert (ledger.balance(ill.account).available, ledger.audit().problems) == (usd("10") - 15, [])
    failures = [record.getMessage() for record in caplog.records if " failed: " in record.getMessage()]
    assert len(failures) == len(set(failures))


def test_a_process_that_starts_during_an_outage_applies_the_default_rate_limits(cluster):
    with Ledger(cluster.url, background=False) as ledger:
        well = ledger.create_account(name_on(cluster, False)).id
        ledger.set_rate_limit("everyone", concurrent=1)
    try:
        with killed(cluster.failing), Ledger(cluster.url, background=False) as later:
            later.grant(well, usd("2"), reason="welcome")
            later.reserve(well, amount=5)
            with pytest.raises(RateLimited):
                later.reserve(well, amount=5)
    finally:
        with Ledger(cluster.url, background=False) as ledger:
            ledger.delete_rate_limit("everyone")


def test_a_server_with_a_given_admin_token_starts_again_during_an_outage(cluster):
    def start():
        return asyncio.run(first_token(cluster.url, None, "the admin token that the operator has chosen"))

    start()
    with killed(cluster.failing):
        assert start() is None


def test_an_operator_reaches_the_other_accounts_by_the_console_and_the_command_line(cluster):
    with Ledger(cluster.url, background=False) as ledger, servers.serving(cluster.url) as url:
        ill, well = (ledger.create_account(name_on(cluster, fails)).id for fails in (True, False))
        ledger.grant(well, usd("2"), reason="wire", kind="purchased", payment_id=f"wire of {well}")
        ledger.record(well, amount=usd("1.25"))
        console, token = operator(url, ledger), ledger.create_token("cli", role="admin").secret

        with killed(cluster.failing):
            assert console.open(f"/console/search?q={well}").path == f"/console/accounts/{well}"
            # An account on the worker that is down may match, so these must not say that nothing does.
            for text in (ill, name_on(cluster, False)):
                assert WORKER_DOWN in console.open(f"/console/search?q={text}").text

            payments = console.open(f"/console/accounts/{well}/payments").text
            assert "$2.00" in payments
            assert "Earnings and payouts cannot be shown" in payments

            with pytest.raises(Unavailable):
                ledger.audit()
            assert f"could not be finished. {WORKER_DOWN}" in console.open("/console/audit").text

            for target in (cluster.url, url):
                options = {"env": {"TILLBOOK_TOKEN": token}, "stdout": subprocess.PIPE}
                with servers.tillbook("--database", target, "usage", well, **options) as command:
                    assert "$1.25" in command.communicate()[0]


def draws_on_a_lease(ledger, account):
    ledger.settle(ledger.reserve(account, amount=10).id, amount=1)
    return any(hold.description == "lease" for hold in ledger.holds(account))


def make_calls(shop, till):
    assert shop.ledger.record(till.account, amount=3).status == "booked"
    assert till.post(LOCAL).status_code == 200
    eventually(lambda: any(charge.model == "local/llama" for charge in till.charges()))
    key = shop.ledger.create_key(till.account)
    shop.ledger.release(shop.ledger.reserve(key=key.secret, amount=10).id)
    assert shop.ledger.revoke_key(key.id).revoked_at


def take_payments(shop, till):
    ledger, account, before = shop.ledger, till.account, shop.ledger.balance(till.account).balance
    ledger.grant(account, usd("1"), reason="gift")
    ledger.grant(account, usd("2"), reason="wire", kind="purchased", payment_id=f"wire of {account}")
    tell(shop, shop.stripe.pay(ledger.top_up(account, usd("25"), rail="stripe", return_url=BACK)).webhooks)
    assert ledger.balance(account).balance == before + usd("28")


def do_background_work(shop, till):
    """The hold is read with plain SQL, since the ledger's own read would book its expiry."""
    ledger, account = shop.ledger, till.account
    hold = ledger.reserve(account, amount=10, ttl=1)
    state = f"select state from holds where account = '{account}' and id = '{hold.id}'"
    eventually(lambda: run_sql(till.database, state) == [("expired",)])
    ledger.set_low_balance(account, usd("5"))
    ledger.set_auto_refill(account, threshold=usd("5"), amount=usd("25"), monthly_cap=usd("25"))
    earlier = len(shop.stripe.off_session_charges())
    ledger.record(account, amount=usd("35"))
    eventually(lambda: "balance.low" in shop.receiver.types() and shop.stripe.off_session_charges()[earlier:])


def test_a_commit_that_a_crash_left_half_done_is_finished_when_the_worker_is_back(cluster):
    """The coordinator waits for a standby that it does not have, and so stays between the two phases."""

    def set_standby(name):
        cluster.coordinator.execute(f"alter system set synchronous_standby_names = '{name}'", "select pg_reload_conf()")

    with Ledger(cluster.url, background=False) as ledger, ThreadPoolExecutor() as threads:
        account = ledger.create_account(name_on(cluster, True)).id
        set_standby("nobody")
        eventually(lambda: run_sql(cluster.url, "show synchronous_standby_names") == [("nobody",)])
        time.sleep(0.5)  # No view shows when the checkpointer has passed the setting on.
        granting = threads.submit(ledger.grant, account, 50, reason="wire", kind="purchased", payment_id="in doubt")
        eventually(lambda: run_sql(cluster.url, _WAITING_FOR_A_STANDBY))
        assert run_sql(cluster.failing.url, "select count(*) from pg_prepared_xacts") == [(1,)]
        with killed(cluster.failing):
            set_standby("")
            with suppress(Unavailable):
                granting.result()
        eventually(lambda: not run_sql(cluster.failing.url, "select from pg_prepared_xacts"))
        assert (eventually(lambda: balance_of(ledger, account)), ledger.audit().problems) == (50, [])


def test_a_commit_in_doubt_is_not_answered_before_the_workers_standby_has_it(cluster):
    """The worker's own setting would wait for no standby."""

    def configure(statement):
        cluster.failing.execute(*statement.split(";"), "select pg_reload_conf()")

    def waiting():
        return {pid for (pid,) in run_sql(cluster.failing.url, _WAITING_FOR_A_STANDBY)}

    with Ledger(cluster.url, background=False) as ledger, ThreadPoolExecutor() as threads:
        account = ledger.create_account(name_on(cluster, True), credit_limit=100).id
        configure("alter system set synchronous_commit = local; alter system set synchronous_standby_names = nobody")
        try:
            time.sleep(0.5)  # No view shows when the checkpointer has passed the setting on.
            charging = threads.submit(ledger.charge, account, amount=7)
            [first] = eventually(waiting)
            run_sql(cluster.failing.url, f"select pg_terminate_backend({first})")
            eventually(lambda: charging.done() or waiting() - {first})
            assert not charging.done()
        finally:
            configure("alter system reset all")
        assert (charging.result().status, ledger.balance(account).balance) == ("booked", -7)


def test_a_worker_that_falls_silent_during_a_commit_holds_up_no_other_workers_queue(cluster, monkeypatch):
    """The commit is on both workers, so neither can say whether it was stored. The queue goes on with its answer."""
    monkeypatch.setattr("tillbook.db.postgres.batches.PATIENCE", 3600)
    write = batches._Transaction.write
    with Ledger(cluster.url, background=False, spool=False) as ledger, ThreadPoolExecutor() as threads:
        one = ledger.create_account(name_on(cluster, False), credit_limit=100).id
        ledger.set_budget("all", window="lifetime", limit=100, feature="chat", alert_only=True)
        with ExitStack() as outage:

            async def write_and_fall_silent(transaction, noting):
                is_written = await write(transaction, noting)
                monkeypatch.setattr(batches._Transaction, "write", write)
                outage.enter_context(silent(cluster.failing))
                return is_written

            monkeypatch.setattr(batches._Transaction, "write", write_and_fall_silent)
            in_doubt = threads.submit(ledger.record, one, amount=7, feature="chat", idempotency_key="once")
            assert "may or may not" in str(in_doubt.exception(timeout=25))
        eventually(lambda: not backend_of(ledger).database.cluster.outages.down)
        ledger.record(one, amount=7, feature="chat", idempotency_key="once")
        assert (ledger.balance(one).balance, ledger.delete_budget("all").id) == (-7, "all")


def test_the_service_locks_nobody_out_while_the_other_worker_is_down(cluster, monkeypatch):
    """A token can be revoked. A budget is refused, even if the worker failed just after its calls were counted."""
    monkeypatch.setattr(SetBudget, "count_beforehand", AsyncMock())
    [other] = set(cluster.workers) - {cluster.failing}
    with Ledger(cluster.url, background=False) as ledger:
        token, account = ledger.create_token("leaked", role="admin"), ledger.create_account(name_on(cluster, False)).id
        with killed(other), holding(cluster.url, locks.TO_LOCK_ACCOUNTS):  # A batch is under way.
            eventually(lambda: balance_of(ledger, account) is None and backend_of(ledger).database.cluster.outages.down)
            assert ledger.revoke_key(token.id).revoked_at
            with pytest.raises(Unavailable, match=WORKER_DOWN):
                ledger.set_budget("all", window="day", limit=100)


def balance_of(ledger, account):
    with suppress(Unavailable):
        return ledger.balance(account).balance


@pytest.mark.parametrize(
    ("sql", "owners"),
    [
        ("select * from keys where account = $1", []),
        ("select * from price_books order by number", []),
        ("select * from accounts where id = $2", ["b"]),
        ("select * from holds where id = $1 and account || '' = $2", ["b"]),
        ("select * from receipts where scope = $1 and key = $2", ["a"]),
        ("select * from budgets where account = '' and id = $1", [""]),
        ("select * from holds join accounts on accounts.id = account where holds.id = $1 and account = $2", ["b"]),
        ("select * from holds where id = $1", None),
        ("select * from accounts where due_at <= $1", None),
        ("update rates set rate = $1", None),
    ],
)
def test_whose_workers_a_statement_needs(sql, owners):
    assert owners_in(sql, ["a", "b"]) == owners
