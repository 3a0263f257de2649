"""Refunds and disputes on every rail that has them. Each payment is $26.06, which buys $25.00."""

import pytest

from tests.payments.rails.till import BOUGHT, REVOKED, WITH_WEBHOOKS, WITHOUT_WEBHOOKS, on, on_both_databases
from tests.support import journal, run_sql
from tillbook import InvalidRequest, TillbookError, usd

HALF, WHOLE = 1303, 2606


@pytest.fixture
def payment(till, provider):
    return till.buy(provider)


def refunds_of(till, payment):
    return [(refund.id, refund.local_amount, refund.state) for refund in till.ledger.get_payment(payment).refunds]


def inbox_size(till):
    return run_sql(till.database, "select count(*) from inbox")[0][0]


# Made at the provider


@on(*WITH_WEBHOOKS)
def test_refunds_claw_back_pro_rata_and_add_up_to_the_principal(till, provider, payment):
    till.tell(provider, provider.refund(payment, 1000).webhooks * 2)
    assert till.balance == usd("25") - usd("9.593246")  # 25 * 1000 / 2606
    till.tell(provider, provider.refund(payment, 1606).webhooks * 2)
    assert journal(till.ledger) == [*BOUGHT, ("clawback", -usd("9.593246")), ("clawback", -usd("15.406754"))]


@on(*WITH_WEBHOOKS)
def test_a_full_refund_of_spent_credit_leaves_a_debt_that_the_next_payment_repays(till, provider, payment):
    till.ledger.charge("acme", amount=usd("10"))
    till.ledger.grant("acme", usd("5"), reason="welcome")
    till.tell(provider, provider.refund(payment, WHOLE).webhooks)
    assert till.ledger.balance("acme").recovery_debt == usd("10")
    with pytest.raises(TillbookError, match="reversed"):
        till.ledger.reserve("acme", amount=1)

    till.buy(provider)
    assert (till.balance, till.ledger.balance("acme").recovery_debt) == (usd("20"), 0)


@on(*WITH_WEBHOOKS)
def test_a_refund_that_fails_restores_the_credit_for_good(till, provider, payment):
    refund = provider.refund(payment, HALF)
    till.tell(provider, refund.webhooks)
    till.tell(provider, provider.fail_refund(refund.id) * 2 + refund.webhooks)
    assert journal(till.ledger) == [*BOUGHT, ("clawback", -usd("12.50")), ("restoration", usd("12.50"))]


@on(*WITH_WEBHOOKS)
@pytest.mark.parametrize(("outcome", "afterwards"), [("win", [("restoration", usd("25"))]), ("lose", [])])
def test_a_dispute_takes_everything_until_it_is_won(till, provider, payment, outcome, afterwards):
    dispute = provider.dispute(payment)
    till.tell(provider, dispute.webhooks)
    assert (till.balance, till.reviews()) == (0, [("dispute", dispute.id)])
    till.tell(provider, getattr(provider, outcome)(dispute.id) * 2 + dispute.webhooks)
    assert journal(till.ledger) == [*BOUGHT, ("clawback", -usd("25")), *afterwards]


@on_both_databases
@on(*WITH_WEBHOOKS)
def test_a_refund_before_its_payment_waits_raises_an_alert_and_is_applied(till, provider):
    paying = provider.pay(till.top_up(provider))
    till.tell(provider, provider.refund(paying.payment_id, HALF).webhooks * 2)
    assert (inbox_size(till), till.balance) == (1, 0)

    provider.is_down = True  # Or the job would find the payment.
    till.wait(minutes=59)
    assert till.reviews() == []
    till.wait(minutes=1)
    till.wait(hours=1)
    assert (till.reviews(), len(till.notices("review.opened"))) == ([("payment_in_doubt", paying.payment_id)], 1)

    provider.is_down = False
    till.tell(provider, paying.webhooks)
    assert (inbox_size(till), journal(till.ledger)) == (0, [*BOUGHT, ("clawback", -usd("12.50"))])


@on(*WITH_WEBHOOKS)
def test_a_dispute_waits_for_a_payment_that_is_recorded_by_hand(till, provider):
    payment = provider.pay_elsewhere().payment_id
    till.tell(provider, provider.dispute(payment).webhooks)
    recorded = till.ledger.record_payment("acme", usd("25"), payment_id=payment, rail=provider.name)
    assert (recorded.clawed_back, till.balance, inbox_size(till)) == (usd("25"), 0, 0)


# Asked for by an operator


@on(*WITH_WEBHOOKS)
def test_an_operators_refund_takes_the_credit_first_and_exactly_that(till, provider, payment):
    balances = []
    provider.before = lambda method, path: (
        method == "POST"
        and "refund" in path
        and balances.append(run_sql(till.database, "select sum(amount) from entries where kind = 'clawback'"))
    )
    for _ in range(2):
        till.ledger.refund_payment(payment, usd("10"), reason="asked", idempotency_key="k")
    assert balances[0] == [(-usd("10"),)]

    [made] = provider.refunds(payment)
    till.tell(provider, made.webhooks * 2)
    assert refunds_of(till, payment) == [(made.id, 1000, "succeeded")]
    assert journal(till.ledger) == [*BOUGHT, ("clawback", -usd("10"))]


@on(*WITH_WEBHOOKS)
def test_an_operator_can_refund_only_what_is_neither_used_nor_held(till, provider, payment):
    till.ledger.charge("acme", amount=usd("4"))
    till.ledger.reserve("acme", amount=usd("1"))
    with pytest.raises(InvalidRequest, match=r"\$20.00 of payment"):
        till.ledger.refund_payment(payment, usd("20.01"), reason="asked")
    till.ledger.refund_payment(payment, reason="asked")
    [made] = provider.refunds(payment)
    till.tell(provider, made.webhooks)
    assert (refunds_of(till, payment), till.balance) == ([(made.id, 2000, "succeeded")], usd("1"))


@on(*WITH_WEBHOOKS)
def test_an_operators_refund_is_made_at_the_payments_rate(till, provider):
    till.set_rates(USD="1.25", JPY="187.5")
    payment = till.buy(provider, currency="JPY")
    till.clock.advance(days=1)
    till.set_rates(USD="1", JPY="200")
    till.ledger.refund_payment(payment, usd("10"), reason="asked")
    [made] = provider.refunds(payment)
    till.tell(provider, made.webhooks)
    assert (refunds_of(till, payment), till.balance) == ([(made.id, 1500, "succeeded")], usd("15"))


@on(*WITH_WEBHOOKS)
@pytest.mark.parametrize("ending", ["rejected", "failed"])
def test_an_operators_refund_that_is_not_made_restores_the_credit(till, provider, payment, ending):
    provider.rejects_refunds = ending == "rejected"
    [refund] = till.ledger.refund_payment(payment, usd("10"), reason="asked").refunds
    if ending == "failed":
        till.tell(provider, provider.fail_refund(refund.id))
    till.wait(minutes=5)
    assert [state for *_, state in refunds_of(till, payment)] == [ending]
    assert journal(till.ledger) == [*BOUGHT, ("clawback", -usd("10")), ("restoration", usd("10"))]
    assert (till.reviews(), till.errands()) == ([("refund_failed", refund.own_id)], [])


@on(*WITH_WEBHOOKS)
@pytest.mark.parametrize("first", ["job", "webhook"])
def test_an_operators_refund_whose_answer_is_lost_is_made_once(till, provider, payment, first):
    provider.lose_next_answer("POST", "/refund")
    [refund] = till.ledger.refund_payment(payment, usd("10"), reason="asked").refunds
    assert (refund.state, till.balance) == ("requested", usd("15"))

    if first == "job":
        till.wait(minutes=1)
    till.tell(provider, provider.refunds(payment)[0].webhooks)
    till.wait(minutes=1)
    [made] = provider.refunds(payment)
    assert refunds_of(till, payment) == [(made.id, 1000, "succeeded")]
    assert (journal(till.ledger), till.errands()) == ([*BOUGHT, ("clawback", -usd("10"))], [])


@on(*WITH_WEBHOOKS)
@pytest.mark.parametrize(("action", "made", "balance"), [("retry", 1, "15"), ("not_made", 0, "25")])
def test_a_dead_refund_keeps_its_credit_until_it_is_retried_or_dropped(till, provider, payment, action, made, balance):
    till.set_up(provider.name, provider.settings() | REVOKED[provider.name])
    till.ledger.refund_payment(payment, usd("10"), reason="asked")
    dead = till.exhaust_errand()
    assert till.balance == usd("15")

    till.set_up(provider.name, provider.settings())
    if action == "retry":
        till.ledger.retry_outbox(dead.id)
    else:
        till.ledger.resolve_outbox(dead.id, action=action)
    till.wait(minutes=1)
    assert (len(provider.refunds(payment)), till.balance, till.errands()) == (made, usd(balance), [])


@on(*WITH_WEBHOOKS)
def test_a_dropped_refund_that_was_made_after_all_takes_the_credit_again(till, provider, payment):
    provider.lose_next_answer("POST", "/refund")
    till.ledger.refund_payment(payment, usd("10"), reason="asked")
    till.set_up(provider.name, provider.settings() | REVOKED[provider.name])
    till.ledger.resolve_outbox(till.exhaust_errand().id, action="not_made")
    assert till.balance == usd("25")

    till.set_up(provider.name, provider.settings())
    till.tell(provider, provider.refunds(payment)[0].webhooks)
    assert till.balance == usd("15")


@on(*WITHOUT_WEBHOOKS)
def test_where_the_rail_cannot_refund_an_operator_records_their_own_transfer(till, provider, payment):
    with pytest.raises(InvalidRequest, match="Send the money yourself"):
        till.ledger.refund_payment(payment, usd("10"), reason="asked")
    for _ in range(2):
        till.ledger.refund_payment(payment, usd("10"), reason="asked", reference="transfer-1")
    assert journal(till.ledger) == [*BOUGHT, ("clawback", -usd("10"))]
