"""A process is killed at each step of moving money, and another takes over. The audit must pass afterwards."""

import os
import signal
from operator import methodcaller

import pytest

from tests.payments.rails.till import on
from tests.payments.rails.workers import FORKS, run_until_killed, worker
from tests.support import journal
from tillbook import usd

at_each_step = pytest.mark.parametrize(
    ("step", "database"),
    [
        ("stored", "sqlite"),  # The provider has yet to get the call.
        ("acted", "sqlite"),  # It has moved the money, and has yet to answer.
        ("acted", "postgres"),
        ("answered", "sqlite"),  # The answer has come, and is not stored.
        ("booked", "sqlite"),  # It is stored, and the errand is not finished.
    ],
    indirect=["database"],
)


def crash(till, provider, step, path_end, action):
    """Afterwards the provider has forgotten its idempotency keys, if it ever does, so that only a look-up can help."""
    with worker(till, run_until_killed, step, go := FORKS.Event(), action) as process:

        def kill(method, path):
            if method != "POST" or not path.endswith(path_end):
                return None
            os.kill(process.pid, signal.SIGKILL)
            return 503

        if hook := {"stored": "before", "acted": "after"}.get(step):
            setattr(provider, hook, kill)
        go.set()
        process.join(60)
        assert process.exitcode == -signal.SIGKILL
    provider.before = provider.after = lambda method, path: None
    if provider.name in ("stripe", "routable"):
        provider.forget_idempotency_keys()
    assert till.ledger.audit().problems == []


@at_each_step
@on("stripe")
def test_a_refill_charges_and_credits_once(till, provider, step):
    till.save_card(provider)
    till.refill()
    crash(till, provider, step, "/payment_intents", methodcaller("run_due"))
    assert len(provider.off_session_charges()) == (step != "stored")
    assert till.balance == (usd("25") if step == "booked" else 0)

    till.wait(minutes=1)
    assert till.balance == usd("25")
    [charge] = provider.off_session_charges()
    till.tell(provider, charge.webhooks)
    till.wait(hours=1)
    assert (provider.off_session_charges(), journal(till.ledger)) == ([charge], [("grant", usd("25"))])
    assert (till.reviews(), till.errands()) == ([], [])


@at_each_step
@on("routable")
def test_a_payout_pays_once(till, provider, step):
    till.earn("400")
    till.onboard(provider)
    pay_out = methodcaller("pay_out", "ada", usd("150"), idempotency_key="k")
    crash(till, provider, step, "/payables", pay_out)
    [payout] = till.ledger.payouts("ada")
    assert (len(provider.payables), bool(payout.reference)) == (step != "stored", step == "booked")
    assert till.earnings == (usd("250"), usd("150"))

    assert pay_out(till.ledger).id == payout.id
    till.wait(minutes=1)
    provider.set_status(payout.id, "completed")
    till.wait(days=15)
    assert [payable["amount"] for payable in provider.payables] == ["150.00"]
    assert (till.ledger.get_payout(payout.id).state, till.earnings) == ("paid", (usd("250"), usd("150")))
    assert (till.reviews(), till.errands()) == ([], [])


def assert_refunds_once(till, provider, step):
    payment = till.buy(provider)
    give_back = methodcaller("refund_payment", payment, usd("10"), reason="asked", idempotency_key="k")
    crash(till, provider, step, ("/refund", "/refunds"), give_back)
    [refund] = till.ledger.get_payment(payment).refunds
    assert (len(provider.refunds(payment)), bool(refund.id)) == (step != "stored", step == "booked")
    assert till.balance == usd("15")

    give_back(till.ledger)
    till.wait(minutes=1)
    [made] = provider.refunds(payment)
    till.tell(provider, made.webhooks)
    [refund] = till.ledger.get_payment(payment).refunds
    assert (refund.id, refund.local_amount, refund.state) == (made.id, 1000, "succeeded")
    assert journal(till.ledger) == [("grant", usd("25")), ("clawback", -usd("10"))]
    assert (till.reviews(), till.errands()) == ([], [])


@at_each_step
@on("stripe")
def test_an_operators_refund_is_made_once(till, provider, step):
    assert_refunds_once(till, provider, step)


@on("paypal", "adyen")
def test_an_operators_refund_is_made_once_on_the_other_rails(till, provider):
    assert_refunds_once(till, provider, "acted")
