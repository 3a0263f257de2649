"""A real ledger, the official client and facilitator, and a receipt that is slow or an answer that is lost."""

import asyncio
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from tests.payments.rails.stand_ins.x402 import PAY_TO, decoded
from tests.payments.rails.till import BOUGHT, on_both_databases
from tests.support import eventually, journal
from tillbook import Ledger, usd
from tillbook import outside as http
from tillbook.errors import Unavailable
from tillbook.payments.jobs.fact_router import FactRouter
from tillbook.payments.rails.x402.rail import X402
from tillbook.payments.records.facts import Paid

TOTAL = 26_055_613
STRANGER = "0x" + "11" * 20
SETTLE = ("POST", "/settle")


@pytest.fixture
def x402(till, connect):
    provider = connect("x402")
    provider.chain.clock = till.clock
    return provider


@pytest.fixture
def chain(till, x402):
    """With `rpc_url` set."""
    till.set_up("x402", till.rails["x402"] | {"rpc_url": f"{x402.url}/rpc"})
    return x402.chain


@contextmanager
def receipt_held(x402, start):
    """Inside, `start` has moved the money and the facilitator waits for its receipt."""
    is_waiting, has_come = threading.Event(), threading.Event()
    x402.chain.before_receipt = lambda: (is_waiting.set(), has_come.wait(60))
    with ThreadPoolExecutor(1) as pool:
        started = pool.submit(start)
        try:
            assert is_waiting.wait(60)
            started.let_go = has_come.set
            yield started
        finally:
            has_come.set()


def another_process(till):
    config = {"public_url": str(till.visitor.base_url), "rails": till.rails}
    return Ledger(till.database, config=config, clock=till.clock, background=False)


def unsettled(till, x402):
    """A pending top-up whose settles never reach the facilitator, and its nonce."""
    x402.before = lambda *request: 503 if request == SETTLE else None
    signature = x402.sign(top_up := till.top_up(x402))
    assert x402.visit(top_up, signature).status_code == 202
    return top_up, bytes.fromhex(decoded(signature)["payload"]["authorization"]["nonce"][2:])


def test_we_outwait_the_official_packages():
    from x402.http.facilitator_client_base import DEFAULT_TIMEOUT
    from x402.mechanisms.evm.signers import _DEFAULT_CONFIRMATION_TIMEOUT_SECONDS

    assert http.TIMEOUTS[http.FACILITATOR] > max(DEFAULT_TIMEOUT, _DEFAULT_CONFIRMATION_TIMEOUT_SECONDS)


def test_a_slow_receipt_credits_and_nothing_settles_meanwhile(till, x402):
    signature = x402.sign(top_up := till.top_up(x402))
    with receipt_held(x402, lambda: x402.visit(top_up, signature)) as paying, another_process(till) as other:
        assert x402.visit(top_up, signature).status_code == 202
        till.wait(seconds=60)
        till.clock.advance(seconds=60)
        other.run_due()
        assert x402.requests.count(SETTLE) == 1
    assert decoded(paying.result().headers["PAYMENT-RESPONSE"])["success"]
    assert (journal(till.ledger), till.reviews(), x402.received) == (BOUGHT, [], TOTAL)


@on_both_databases
def test_an_errand_that_outlasts_its_lease_has_no_rival(till, x402):
    top_up, _ = unsettled(till, x402)
    x402.before = lambda *request: None
    with another_process(till) as other, receipt_held(x402, lambda: till.wait(seconds=30)):
        till.clock.advance(seconds=120)
        other.run_due()
        assert x402.requests.count(SETTLE) == 2
    assert (till.state_of(top_up), journal(till.ledger), till.reviews()) == ("paid", BOUGHT, [])


def test_of_two_that_read_the_same_top_up_only_one_settles(till, x402):
    top_up, _ = unsettled(till, x402)
    x402.before = lambda *request: None
    server, stale = till._host._ledger, till.ledger.get_top_up(top_up.id)

    def check():
        return asyncio.run_coroutine_threadsafe(server.services[FactRouter].check(stale), till._host._loop).result()

    with receipt_held(x402, check):
        assert (check().state, x402.requests.count(SETTLE)) == ("pending", 2)
    assert journal(till.ledger) == BOUGHT


def test_a_client_that_hangs_up_is_credited(till, x402):
    signature = x402.sign(top_up := till.top_up(x402))
    url = urlsplit(top_up.url)
    request = f"GET {url.path} HTTP/1.1\r\nhost: {url.netloc}\r\npayment-signature: {signature}\r\n\r\n"
    with socket.create_connection((url.hostname, url.port)) as client:  # noqa: SIM117
        with receipt_held(x402, lambda: client.sendall(request.encode())):
            client.close()
            assert till.state_of(top_up) == "pending"
    eventually(lambda: till.balance == usd("25"))


def test_a_shutdown_waits_for_a_settle_whose_caller_it_has_canceled(till, x402, monkeypatch):
    top_up, _ = unsettled(till, x402)
    x402.before = lambda *request: None
    server, stored, finish = till._host._ledger, till.ledger.get_top_up(top_up.id), X402.finish

    def check():
        return asyncio.run_coroutine_threadsafe(server.services[FactRouter].check(stored), till._host._loop)

    with receipt_held(x402, check) as held:
        assert held.result().cancel()
        monkeypatch.setattr(X402, "finish", lambda rail: held.let_go() or finish(rail))
        till.restart()
        assert journal(till.ledger) == BOUGHT


def test_a_success_outlasts_an_outage_of_the_database(till, x402, monkeypatch):
    observe, outages = FactRouter.observe, [Unavailable("The database is down.")]

    async def fail_once(router, rail, fact):
        if isinstance(fact, Paid) and outages:
            raise outages.pop()
        return await observe(router, rail, fact)

    monkeypatch.setattr(FactRouter, "observe", fail_once)
    x402.pay(till.top_up(x402))
    assert (outages, journal(till.ledger)) == ([], BOUGHT)


def test_a_success_that_comes_late_credits_and_closes_the_doubt(till, x402):
    top_up = till.top_up(x402)
    with receipt_held(x402, lambda: x402.pay(top_up)):
        till.wait(minutes=10)  # As if its process had stalled.
        assert [kind for kind, _ in till.reviews()] == ["payment_in_doubt"]
    till.wait(seconds=10)
    assert (till.state_of(top_up), journal(till.ledger), till.reviews()) == ("paid", BOUGHT, [])


@pytest.mark.parametrize("is_confirmed", [True, False])
def test_a_pending_settlement_is_followed_past_the_authorizations_end(till, x402, is_confirmed):
    x402.chain.is_slow = True
    x402.pay(top_up := till.top_up(x402))
    till.wait(minutes=10)
    assert (till.state_of(top_up), till.reviews()) == ("pending", [])
    x402.chain.is_slow = not is_confirmed
    till.wait(hours=1)
    clues = [x402.chain.logs[0]["transactionHash"] in item.message for item in till.ledger.reviews()]
    assert (journal(till.ledger), clues) == ((BOUGHT, []) if is_confirmed else ([], [True]))


def test_a_reference_is_still_the_payment_as_the_last_release_stored_it(till, x402):
    top_up, _ = unsettled(till, x402)
    assert set(json.loads(till.ledger.get_top_up(top_up.id).reference)) == {"x402Version", "payload", "accepted"}


# The chain


def test_a_lost_answer_is_credited_from_the_chain_once_its_block_is_safe(till, x402, chain):
    x402.lose_next_answer(*SETTLE)
    paying = x402.pay(top_up := till.top_up(x402))
    chain.unsafe_blocks = 300
    till.wait(minutes=8)
    assert (till.state_of(top_up), till.reviews()) == ("pending", [])
    till.wait(minutes=3)
    assert (journal(till.ledger), till.reviews()) == (BOUGHT, [])
    assert till.ledger.get_top_up(top_up.id).payment_id == paying.payment_id


@pytest.mark.parametrize("fate", ["canceled", "paid a stranger", "paid a stranger in a batch", "paid us less"])
def test_a_used_nonce_is_no_payment_by_itself(till, x402, chain, fate):
    top_up, nonce = unsettled(till, x402)
    if fate == "canceled":
        chain.cancel(x402.payer, nonce)
    elif fate == "paid us less":
        chain.transfer(x402.payer, PAY_TO, 1, nonce)
    else:
        transaction = chain.transfer(x402.payer, STRANGER, TOTAL, nonce)
        if "batch" in fate:
            chain.transfer(x402.payer, PAY_TO, TOTAL, b"\1" * 32, transaction)
    till.wait(minutes=3)
    assert (till.state_of(top_up), till.balance) == ("review" if fate == "paid us less" else "failed", 0)


def test_an_unused_authorization_fails_only_when_a_safe_block_is_past_its_end(till, x402, chain):
    top_up, _ = unsettled(till, x402)
    till.wait(minutes=6)
    assert till.state_of(top_up) == "pending"
    till.wait(minutes=3)
    assert (till.state_of(top_up), till.reviews()) == ("failed", [])


def test_a_node_that_lacks_the_logs_fails_nothing_and_reconciling_credits_later(till, x402, chain):
    x402.lose_next_answer(*SETTLE)
    paying = x402.pay(till.top_up(x402))
    logs, chain.logs = chain.logs, []
    till.wait(hours=2)
    assert till.reviews() == [("payment_in_doubt", paying.payment_id)]
    chain.logs = logs
    till.ledger.reconcile_rails("x402")
    till.wait(seconds=10)
    assert (journal(till.ledger), till.reviews()) == (BOUGHT, [])


def test_a_transfer_of_no_top_up_raises_one_item_and_dust_none(till, x402, chain):
    x402.pay(till.top_up(x402))
    plain = chain.transfer(STRANGER, PAY_TO, usd("7"))
    till.clock.advance(hours=1)
    chain.transfer(STRANGER, PAY_TO, usd("9"), b"\2" * 32)
    for to, value in [(PAY_TO, 0), (PAY_TO, 9_999), (STRANGER, usd("5"))]:
        chain.transfer(x402.payer, to, value)
    till.clock.advance(minutes=3)
    chain.transfer(STRANGER, PAY_TO, usd("11"))  # Not yet safe.
    [report] = till.ledger.reconcile_rails("x402")
    signed = f"eip155:84532:{chain.usdc}:{STRANGER}:0x{'02' * 32}"
    assert (report.read, report.gap) == (3, None)
    assert set(till.reviews()) == {("unmatched_payment", id) for id in (f"eip155:84532:{plain}:2", signed)}
    for item in till.ledger.reviews():
        till.ledger.resolve_review(item.id)
    till.ledger.reconcile_rails("x402")
    assert (journal(till.ledger), till.reviews()) == (BOUGHT, [])


def test_a_node_of_another_chain_or_far_behind_is_not_believed(till, chain):
    chain.unsafe_blocks = 20_000
    assert "hours behind" in till.ledger.reconcile_rails("x402")[0].error
    chain.id = 8453
    assert "is on eip155:8453, and not on eip155:84532" in till.ledger.reconcile_rails("x402")[0].error


def test_without_a_node_the_report_says_so_and_only_a_stuck_top_up_is_raised(till, x402):
    x402.pay(till.top_up(x402))
    unsettled(till, x402)
    [report] = till.ledger.reconcile_rails("x402")
    assert ("chain was not read" in report.gap, till.reviews(), till.notices("review.opened")) == (True, [], [])
    till.clock.advance(hours=2)
    till.ledger.reconcile_rails("x402")
    assert [kind for kind, _ in till.reviews()] == ["payment_in_doubt"]
