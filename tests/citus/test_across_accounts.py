"""What must hold between accounts that are on different workers."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count, cycle

import pytest

from tests.payments.reporting import buy, reporting
from tests.reused_schemas import ReusedSchema
from tests.support import MINI, eventually, run_sql
from tillbook import BudgetExceeded, IdempotencyConflict, InvalidRequest, Ledger, Unavailable, Usage, usd
from tillbook.core.accounts.catching_up import CatchUp
from tillbook.creators.operations.payouts import PayOut
from tillbook.db.citus import batches, outages
from tillbook.payments.operations.facts import Observe
from tillbook.payments.records.facts import Paid
from tillbook.reconcile.queries.calls import BillQueries

_PORT = "select nodeport from pg_dist_shard_placement where shardid = get_shard_id_for_distribution_column{}"
_STALLED = "from pg_stat_activity where wait_event = 'SyncRep'"


@pytest.fixture(scope="module")
def schema(citus):
    with closing(ReusedSchema(citus.coordinator, citus.workers)) as schema:
        yield schema


@pytest.fixture
def url(schema):
    return schema.emptied()


@pytest.fixture
def config():
    return {"pricing": {"earnings_mature_days": 0}}


@pytest.fixture
def rail(ledger, url, clock):
    with reporting(url, clock) as rail:
        yield rail


@pytest.fixture
def account_on(citus, ledger, url):
    """Makes an account on the first worker or the second."""

    def make(name, worker):
        ids = (f"{name}{number}" for number in count())
        id = next(id for id in ids if run_sql(url, _PORT.format(("accounts", id))) == [(citus.workers[worker].port,)])
        return ledger.create_account(id).id

    return make


def at_once(*calls):
    """Answers with each result or error."""
    with ThreadPoolExecutor(len(calls)) as threads:
        return [future.exception() or future.result() for future in [threads.submit(call) for call in calls]]


@contextmanager
def loading_together(monkeypatch):
    """Two batches have both read what they need before either writes."""
    write, arrived, both = batches._Transaction.write, [], asyncio.Event()

    async def meet_first(self, *arguments):
        arrived.append(self)
        if len(arrived) == 2:
            both.set()
        await both.wait()
        return await write(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(batches._Transaction, "write", meet_first)
        yield


def spend_on(ledger, customer, owner, dollars):
    """The owner earns 35% of it."""
    ledger.set_listing(f"app-of-{owner}", owner=owner, markup_bps=10_000)
    return ledger.charge(customer, amount=usd(dollars), app=f"app-of-{owner}")


def by_hand(ledger, owner, reference="wire"):
    return ledger.pay_out(owner, method="manual", reference=reference)


def test_a_payment_credits_once_when_two_workers_book_it_at_the_same_moment(ledger, url, account_on, monkeypatch):
    ann, bob = account_on("ann", 0), account_on("bob", 1)
    with loading_together(monkeypatch):
        results = at_once(lambda: buy(ledger, "pi_1", 10, ann), lambda: buy(ledger, "pi_1", 10, bob))
    [won] = [result for result in results if not isinstance(result, IdempotencyConflict)]
    assert ledger.get_payment("pi_1") == won
    assert sorted(ledger.balance(id).balance for id in (ann, bob)) == [0, usd(10)]
    assert run_sql(url, "select key, target from service_receipts") == [("pi_1", won.account)]


def test_a_payment_that_learns_its_id_does_not_take_that_of_another_accounts(
    ledger, url, rail, account_on, monkeypatch
):
    ann, bob = account_on("ann", 0), account_on("bob", 1)

    def paid(top_up, id, **more):
        fact = Paid(top_up=top_up.id, payment_id=id, local_amount=1000, currency="USD", live=True, **more)
        return Observe(account=top_up.account, rail="stripe", fact=fact)

    top_ups = [rail.open(usd(10), account=id) for id in (ann, bob)]
    for top_up in top_ups:
        rail.submit(paid(top_up, f"link_of_{top_up.account}", is_provisional=True))
    with loading_together(monkeypatch):
        results = rail.batch(*(paid(top_up, "pi_1") for top_up in top_ups))
    [renamed] = [top_up.account for top_up in results if top_up.payment_id == "pi_1"]
    assert run_sql(url, "select account from payments where id = 'pi_1'") == [(renamed,)]
    assert [item.account for item in ledger.reviews()] == [bob if renamed == ann else ann]
    with pytest.raises(IdempotencyConflict):
        buy(ledger, f"link_of_{renamed}", 10)


def test_a_top_up_is_paid_and_disputed_while_the_other_worker_is_down(citus, ledger, rail, account_on):
    ann = account_on("ann", 0)
    citus.workers[1].stop()
    try:
        rail.pay(top_up := rail.open(usd(10), account=ann), "pi_1")
        rail.dispute("pi_1", "lost")
        assert (ledger.get_top_up(top_up.id).state, ledger.get_payment("pi_1").clawed_back) == ("paid", usd(10))
    finally:
        citus.workers[1].start()
    eventually(lambda: not isinstance(at_once(ledger.size)[0], Unavailable))


def test_the_same_requests_of_two_accounts_get_different_ids(ledger, url, rail, account_on):
    """The primary keys have the account, so only the way in which ids are made keeps these apart."""
    ann, bob = account_on("ann", 0), account_on("bob", 1)
    for customer, owner in [(ann, bob), (bob, ann)]:
        rail.pay(top_up := rail.open(usd(10), account=customer), f"pi_of_{customer}")
        assert ledger.get_top_up(top_up.id).account == customer
        spend_on(ledger, customer, owner, 10)
        payout = ledger.pay_out(owner, method="manual", reference="wire", idempotency_key="same")
        assert ledger.get_payout(payout.id).account == owner
    for table, rows in {"top_ups": 2, "payouts": 2, "accruals": 4}.items():
        assert len({id for (id,) in run_sql(url, f"select id from {table}")}) == rows


def test_two_processes_cannot_pay_out_the_same_earnings(ledger, url, clock, account_on):
    ann = account_on("ann", 0)
    for worker in (0, 1):
        buy(ledger, f"pi_{worker}", 10, fan := account_on(f"fan-{worker}-", worker))
        spend_on(ledger, fan, ann, 10)
    with Ledger(url, clock=clock, background=False) as other:
        results = at_once(
            lambda: by_hand(ledger, ann),
            lambda: by_hand(other, ann, "another wire"),
            lambda: other.pay_out(ann, method="credit"),
        )
    assert [result.amount for result in results if not isinstance(result, InvalidRequest)] == [usd(7)]
    assert (ledger.earnings(ann).available, ledger.earnings(ann).paid_out) == (0, usd(7))


def test_pages_of_all_accounts_calls_miss_none_however_they_bunch(ledger, rail, clock, account_on, monkeypatch):
    async def ids_in(pages):
        return [call.id async for page in pages for call in page]

    monkeypatch.setattr("tillbook.reconcile.queries.calls.PAGE", 2)
    accounts = [buy(ledger, f"pi_{worker}", 1, account_on("ann", worker)).account for worker in (0, 1)]
    start, made = clock.now, []
    for seconds, account in zip((0, 0, 0, 1, 1, 1, 1, 900, 1, 5, 900), cycle(accounts)):
        clock.advance(seconds=seconds)
        made.append(ledger.charge(account, model=MINI, usage=Usage(input_tokens=1000)).id)
    queries = BillQueries(rail._backend.services.database)
    assert rail._runner.run(ids_in(queries.priced([MINI], start))) == sorted(made)
    assert rail._runner.run(ids_in(queries.placed(start, clock.now))) == sorted(made)[:-1]


@pytest.fixture
def chain(ledger, account_on):
    """A fan's payment earned Ann $35. She took that as credit and spent it, which earned Bob $12.25."""
    fan, ann, bob = account_on("fan", 0), account_on("ann", 1), account_on("bob", 0)
    buy(ledger, "pi_1", 100, fan)
    spend_on(ledger, fan, ann, 100)
    ledger.pay_out(ann, method="credit")
    spend_on(ledger, ann, bob, 35)
    assert ledger.earnings(bob).available == usd("12.25")
    return ann, bob


def test_no_money_is_sent_while_an_owner_on_another_worker_has_a_setback(ledger, rail, chain, monkeypatch):
    ann, bob = chain
    with monkeypatch.context() as crash:
        crash.setattr("tillbook.core.batches.batch.Batch.follow_up_commands", lambda batch: {})
        rail.dispute("pi_1", "lost")
    with pytest.raises(Unavailable, match="still being passed on"):
        rail.submit(PayOut(account=bob, method="manual", reference="wire"))
    rail.submit(CatchUp(account=ann))
    with pytest.raises(InvalidRequest, match=r"has \$0.00 of mature earnings"):
        by_hand(ledger, bob)


@contextmanager
def setting(node, name, value):
    node.execute(f"alter system set {name} = '{value}'", "select pg_reload_conf()")
    try:
        yield
    finally:
        node.execute(f"alter system reset {name}", "select pg_reload_conf()")


@contextmanager
def commit_cut_short(citus, worker, write):
    """Meanwhile, the write is committed, but a worker has lost the word to make it visible, as in a crash."""

    def stalls(future):
        run_sql(citus.url, f"select pg_cancel_backend(pid) {_STALLED} and query not like 'commit%'")
        return future.done() or run_sql(citus.url, f"select 1 {_STALLED} and query like 'commit%'")

    def holds_up_commits():
        probe = threads.submit(run_sql, citus.url, "select pg_logical_emit_message(true, '', '')")
        eventually(lambda: probe.done() or run_sql(citus.url, f"select 1 {_STALLED}"))
        return not probe.done()

    with setting(citus.coordinator, "citus.recover_2pc_interval", -1), ThreadPoolExecutor() as threads:
        try:
            # The coordinator's commit comes between the two phases, and waits for a standby that does not exist.
            with setting(citus.coordinator, "synchronous_standby_names", "nobody"):
                eventually(holds_up_commits)
                writing = threads.submit(write)
                eventually(lambda: stalls(writing))
                preparing = "from pg_stat_activity where query like 'PREPARE TRANSACTION%'"
                assert run_sql(worker.url, f"select pg_terminate_backend(pid, 9000) {preparing}") == [(True,)]
            writing.result()
            yield
        finally:
            citus.coordinator.execute("select recover_prepared_transactions()")


@pytest.mark.parametrize("worker", [0, 1], ids=["without its accrual", "without its setback"])
def test_half_a_reversal_is_neither_booked_nor_overlooked(citus, ledger, rail, chain, worker, monkeypatch):
    ann, bob = chain
    monkeypatch.setattr(outages, "MAY_RECOVER", "select false")  # As for a role that may not finish the commit itself.
    with commit_cut_short(citus, citus.workers[worker], lambda: rail.dispute("pi_1", "lost")):
        assert ledger.earnings(ann).available == (usd(-35) if worker else 0)
        with pytest.raises(Unavailable, match="has yet to finish storing a reversal"):
            by_hand(ledger, bob)
    rail.submit(CatchUp(account=ann))
    assert (ledger.balance(ann).recovery_debt, ledger.earnings(bob).available) == (usd(35), 0)


def test_a_commit_cut_short_hides_nothing_from_the_services_budget(citus, ledger, url, account_on, monkeypatch):
    monkeypatch.setattr(outages, "MAY_RECOVER", "select false")
    [(port,)] = run_sql(url, _PORT.format("('accounts', ''::text)"))
    with_the_tallies = [worker.port for worker in citus.workers].index(port)
    ledger.set_credit_limit(ann := account_on("ann", 1 - with_the_tallies), 100)
    ledger.set_budget("all", window="lifetime", limit=10)
    with commit_cut_short(citus, citus.workers[with_the_tallies], lambda: ledger.record(ann, amount=10)):
        assert ledger.balance(ann).balance == -10
        with pytest.raises(Unavailable, match="has yet to finish a commit"):
            ledger.reserve(ann, amount=5)
    with pytest.raises(BudgetExceeded):
        ledger.reserve(ann, amount=5)
