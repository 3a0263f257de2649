"""Nothing is ahead of a refill, and no account can fill a rail's queue."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from tests.payments.rails.till import BACK, on_both_databases
from tests.servers import client
from tillbook import Ledger, TooManyTopUps, usd
from tillbook.core.outbox.jobs import deliveries
from tillbook.core.outbox.jobs.deliveries import Deliveries, Destination
from tillbook.core.outbox.queries import CLAIM_LASTS, Outbox
from tillbook.core.outbox.records import Message
from tillbook.db.connect import database_at
from tillbook.upkeep.model_names import mend_data


def test_a_refill_is_charged_before_any_checkout_is_asked_about(till, connect):
    stripe = connect("stripe")
    till.save_card(stripe)
    for account in ("one", "other"):
        till.ledger.create_account(account)
        for _ in range(9):
            till.top_up(stripe, account=account)
    till.clock.advance(minutes=2)
    till.refill()
    stripe.requests.clear()
    till.wait()
    asked = ["checkout" in path for _, path in stripe.requests if "checkout" in path or "payment_intents" in path]
    assert (asked[-18:], any(asked[:-18]), till.balance) == ([True] * 18, False, usd(25))


def test_a_refill_does_not_wait_for_slow_ones_that_began_before_it(till):
    async def order_of_endings():
        outbox, ended, last_has_ended = Outbox(database := database_at(till.database)), [], asyncio.Event()

        async def add(id):
            await outbox.add(Message(id=id, account="acme", destination="r", body={}, created_at=now, due_at=now))

        async def send(row):
            if row.id == "slow 0":
                await add("late")
            if row.id != "late":
                await last_has_ended.wait()
            ended.append(row.id)
            last_has_ended.set()

        await database.migrate(mend_data)
        for number in range(9):
            await add(f"slow {number}")
        try:
            await asyncio.wait_for(
                Deliveries(None, outbox, till.clock).deliver_urgently(Destination("r", (), send)), 30
            )
        finally:
            await database.close()
        return ended

    now = till.clock()
    till.restart()
    ended = asyncio.run(order_of_endings())
    assert (ended[0], len(ended)) == ("late", 10)


@on_both_databases
def test_a_slow_charge_keeps_its_lease(till, connect, monkeypatch):
    monkeypatch.setattr(deliveries, "_RENEW_EVERY", 0.01)
    stripe, left = connect("stripe"), []
    till.save_card(stripe)

    def lease_left():
        [row] = [row for row in other.outbox() if row.destination == "rail-stripe-refills"]
        return row.due_at - till.clock()

    def slow(*request):
        if request == ("POST", "/v1/payment_intents"):
            till.clock.advance(seconds=40)
            for _ in range(500):
                if lease_left() == CLAIM_LASTS:
                    break
                time.sleep(0.01)
            left.append(lease_left())

    stripe.before = slow
    till.refill()
    with Ledger(till.database, clock=till.clock, background=False) as other:
        till.wait()
    assert (left, till.balance) == ([CLAIM_LASTS], usd(25))


@on_both_databases
def test_a_batch_and_other_ledgers_together_open_ten_checkouts(till, connect):
    stripe = connect("stripe")
    commands = [{"op": "top_up", "account": "acme", "amount": usd(5), "return_url": BACK}] * 8

    def from_another_ledger():
        with Ledger(till.database, config={"rails": till.rails}, clock=till.clock, background=False) as ledger:
            for _ in range(8):
                try:
                    ledger.top_up("acme", usd(5), return_url=BACK)
                except TooManyTopUps:
                    return

    with client(str(till.visitor.base_url), till.token) as api, ThreadPoolExecutor(2) as pool:
        others = [pool.submit(from_another_ledger) for _ in range(2)]
        assert api.post("/v1/batch", json={"commands": commands}).status_code == 200
        for other in others:
            other.result()
        refusal = api.post("/v1/accounts/acme/topups", json={"amount": usd(5), "return_url": BACK})
    assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "1800")
    assert len(stripe.all("checkout.session")) == len(list(till.ledger.top_ups("acme"))) == 10
