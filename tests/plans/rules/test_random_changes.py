"""Plans under random batches of changes, payments, reversals and calls. The audit follows each run."""

from random import Random

import pytest

from tests.in_memory import plans
from tests.in_memory.paying import disputed, refunded
from tests.in_memory.till import DAY, HOUR, MINUTE, SMALL, command
from tests.support import IS_SOAK
from tillbook import usd
from tillbook.core.accounts.catching_up import CatchUp
from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.calls.operations.charges import RecordUsage
from tillbook.core.calls.operations.corrections import Refund
from tillbook.core.calls.records.calls import Charge
from tillbook.core.credit.operations.grants import GrantCredit
from tillbook.core.earnings.records import Accrual
from tillbook.creators.operations.listings import SetListing
from tillbook.db.records import SERVICE
from tillbook.payments.operations.facts import Observe
from tillbook.payments.operations.payments import RefundPayment
from tillbook.payments.records.payments import Payment
from tillbook.plans.operations.plans import SetPlan
from tillbook.plans.operations.subscribers import MarkMove
from tillbook.plans.operations.subscriptions import CancelSubscription, ChangePlan, Renew, ResumeSubscription
from tillbook.pricing.price import Used


def any_command(random, payments, calls, reverses):
    pick, new = random.choice, f"pi_{random.getrandbits(40)}"
    plan, paid = pick([*plans.PLANS, "yearly"]), pick(payments or ["none"])
    seats = pick((1, 2, 3)) if plan == "team" else None
    reversals = [
        command(
            Observe, rail="stripe", fact=disputed(pick(("open", "won")), paid, new, local_amount=pick((None, 333)))
        ),
        command(Observe, rail="stripe", fact=disputed(pick(("open", "won")), paid, f"dp {paid}", step=len(calls))),
        command(Observe, rail="stripe", fact=refunded(777, new, payment_id=paid)),
        command(RefundPayment, payment_id=paid, amount=pick((None, usd(3))), reason="r", reference=new),
    ]
    return pick(
        [
            *[command(ChangePlan, plan=plan, seats=seats, payment_id=pick((new, new, None)))] * 4,
            *[command(Renew, payment_id=new)] * 2,
            *[command(RecordUsage, used=Used(amount=usd(pick((1, 7, 30))) + 1, model=SMALL))] * 3,
            command(CancelSubscription, now=pick((True, False))),
            command(ResumeSubscription),
            command(Reserve, amount=usd(3), ttl=26 * 3600),
            command(Refund, charge_id=pick(calls or ["chg_0"]), reason="r"),
            command(GrantCredit, amount=usd(9), kind="purchased", payment_id=new, reason="r"),
            command(SetPlan, account=SERVICE, **plans.at_random(random)),
            command(MarkMove, account=SERVICE, id=plan),
            command(CatchUp),
            *(reversals if reverses else ()),
        ]
    )


@pytest.mark.parametrize("seed", range(400 if IS_SOAK else 6))
def test_creators_earn_no_more_than_was_paid(till, seed):
    random = Random(seed)
    till.do(SetListing, account="ann", id=SMALL, kind="model", hosted=True, share_bps=10_000)
    for _ in range(50):
        known = [payment.id for payment in till.all(Payment)[-4:]], [call.id for call in till.all(Charge)[-4:]]
        till.batch(*(any_command(random, *known, reverses=seed % 3) for _ in range(random.choice((1, 1, 3)))))
        till.wait(random.choice((MINUTE, MINUTE, HOUR, 3 * DAY, 13 * DAY, 29 * DAY)))
    earned = sum(accrual.amount for accrual in till.all(Accrual))
    assert earned <= sum(payment.amount for payment in till.all(Payment))
    plans.books(till)
