from tests.in_memory.paying import disputed, tell
from tests.in_memory.till import DAY, HOUR, command, has
from tests.support import NOON
from tillbook import usd
from tillbook.core.calls.operations.corrections import Refund
from tillbook.core.credit.records import Grant
from tillbook.core.credit.rules.purchases import in_dollars
from tillbook.payments.operations.facts import Observe


def test_a_payment_in_dollars_counts_whole_cents():
    has(in_dollars(usd("1.015")), local_amount=101)


def test_an_expired_grant_that_is_used_up_waits_for_no_other_hold(till):
    till.buy(10, expires_at=NOON + HOUR)
    till.grant(100)
    first = till.hold(10, ttl=26 * 3600)
    till.hold(10, ttl=26 * 3600)
    till.wait(DAY)
    till.settle(first, 10)
    has(till.one(Grant, kind="purchased"), remaining=0, awaited=0)


def test_a_refund_frees_every_grant_that_paid_for_a_clawback(till):
    till.buy(usd(10))
    call = till.spend(usd(10))
    till.buy(usd(5), "pi_2")
    till.spend(usd(1))
    tell(till, disputed("lost", "pi_2", "dp_2"))
    till.buy(usd(4), "pi_3")
    till.buy(usd(20), "pi_4")
    tell(till, disputed("lost"))
    till.refund(call)
    has(till.account, balance=usd(23), recovery_debt=0)


def test_a_refund_in_the_batch_of_a_clawback_repays_it(till):
    till.buy(usd(10))
    call = till.spend(usd(4))
    dispute = command(Observe, rail="stripe", fact=disputed("lost"))
    till.batch(dispute, command(Refund, charge_id=call.id, reason="why"))
    has(till.account, balance=0, recovery_debt=0)
