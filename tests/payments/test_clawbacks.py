"""Refunds and disputes that a rail reports: what they take, what is then owed, and what comes back."""

import pytest

from tests.payments.reporting import buy, disputed, on_both_databases, on_sqlite, owing, reporting
from tests.support import journal, remaining
from tillbook import InsufficientCredit, Usage, usd
from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.calls.operations.corrections import Refund
from tillbook.payments.operations.payments import RecordPayment


@pytest.fixture
def rail(ledger, url, clock):
    with reporting(url, clock) as rail:
        yield rail


def unspent(ledger):
    """Of each payment that has credit left."""
    left = {grant.number: grant.remaining for grant in ledger.grants("acme")}
    return {payment.id: left[payment.grant] for payment in ledger.payments("acme") if left.get(payment.grant)}


def buy_and_spend(ledger, payment_id, dollars):
    buy(ledger, payment_id, dollars)
    return ledger.charge("acme", amount=usd(dollars))


def buy_until(ledger, payment_id, dollars, expires_at):
    ledger.grant("acme", usd(dollars), reason="pass", kind="purchased", payment_id=payment_id, expires_at=expires_at)


def test_a_clawback_takes_its_own_credit_then_other_purchases_and_never_promotions(ledger, rail):
    ledger.grant("acme", usd(50), reason="welcome", draw_order=1)
    buy(ledger, "older", 10)
    buy(ledger, "newer", 10)
    ledger.charge("acme", amount=usd(3))
    rail.refund("newer", 400)
    assert unspent(ledger) == {"older": usd(7), "newer": usd(6)}
    rail.refund("older", 900)
    assert unspent(ledger) == {"newer": usd(4)}
    rail.dispute("newer")
    assert (remaining(ledger), owing(ledger)) == ([("promotional", usd(50))], (usd(48), 0, usd(2)))


@on_sqlite
def test_refunds_are_pro_rata_with_the_fee_and_never_take_more_than_was_credited(ledger, rail):
    rail.pay(rail.open(usd(25), fee_bps=290, fee_fixed=usd("0.30")), "pi_1")
    rail.refund("pi_1", 1303, "pending")
    rail.refund("pi_1", 1303)
    assert (ledger.balance("acme").balance, ledger.get_payment("pi_1").fee_returned) == (usd("12.50"), usd("0.53"))
    rail.dispute("pi_1")
    rail.refund("pi_1", 2606, id="re_2")
    rail.dispute("pi_1", "won")
    assert (ledger.balance("acme").balance, ledger.get_payment("pi_1").fee_returned) == (0, usd("1.06"))
    rail.refund("pi_1", 2606, "failed", id="re_2")
    assert [amount for _, amount in journal(ledger)[1:]] == [-usd("12.50"), -usd("12.50"), usd("12.50")]


@on_sqlite
def test_an_inquiry_takes_nothing(ledger, rail):
    buy(ledger, "pi_1", 10)
    rail.dispute("pi_1", "inquiry")
    assert (owing(ledger), [review.kind for review in ledger.reviews()]) == ((usd(10), 0, 0), ["dispute"])


@on_both_databases
def test_only_purchased_credit_repays_recovery_debt_and_does_so_before_other_debt(ledger, rail):
    buy_and_spend(ledger, "pi_1", 10)
    ledger.record("acme", amount=usd(5))
    rail.dispute("pi_1", "lost")
    assert owing(ledger) == (-usd(15), usd(5), usd(10))
    ledger.grant("acme", usd(1), reason="sorry")
    ledger.adjust("acme", usd(1), reason="sorry", actor="ann")
    ledger.set_allowance("acme", usd(1))
    assert owing(ledger) == (-usd(12), usd(2), usd(10))
    ledger.grant("acme", usd(4), reason="cheque", kind="purchased")
    assert owing(ledger) == (-usd(8), usd(2), usd(6))
    buy(ledger, "pi_2", 9)
    assert (owing(ledger), unspent(ledger)) == ((usd(1), 0, 0), {"pi_2": usd(1)})
    assert ledger.reserve("acme", amount=usd(1)).state == "open"


@pytest.mark.parametrize("config", [{"pricing": {"models": {"local/free": {"input_mtok": "0", "output_mtok": "0"}}}}])
def test_recovery_debt_refuses_every_new_call_while_those_under_way_are_billed(ledger, rail):
    ledger.set_credit_limit("acme", "unlimited")
    buy_and_spend(ledger, "pi_1", 10)
    ledger.grant("acme", usd(100), reason="welcome")
    now, later = (ledger.reserve("acme", amount=usd(1)) for _ in range(2))
    rail.dispute("pi_1")
    for call in [
        lambda: ledger.reserve("acme", amount=0),
        lambda: ledger.reserve("acme", amount=1, byok=True),
        lambda: ledger.reserve("acme", model="local/free", input_tokens=1),
        lambda: ledger.charge("acme", model="local/free", usage=Usage(input_tokens=1)),
        lambda: ledger.charge("acme", amount=1),
    ]:
        with pytest.raises(InsufficientCredit, match=r"owes \$10.00") as refusal:
            call()
        assert not refusal.value.retryable
    assert ledger.heartbeat(now.id, grow_to=usd(2)).grow_refused == "insufficient_credit"
    ledger.settle(now.id, amount=usd(2))
    ledger.settle(later.id, amount=usd(1), defer=True)
    ledger.record("acme", amount=usd(4))
    ledger.run_due()
    assert owing(ledger) == (usd(83), 0, usd(10))


@on_both_databases
def test_known_fault_winning_one_dispute_lifts_the_debt_of_another(ledger, rail):
    buy_and_spend(ledger, "pi_1", 10)
    buy_and_spend(ledger, "pi_2", 7)
    rail.dispute("pi_1")
    rail.dispute("pi_2")
    for _ in range(2):
        rail.dispute("pi_1", "won")
    assert (owing(ledger), [p.owed for p in ledger.payments("acme")]) == ((-usd(7), 0, usd(7)), [0, usd(7)])
    with pytest.raises(InsufficientCredit):
        ledger.reserve("acme", amount=0)


@on_sqlite
def test_a_payment_with_two_disputes_is_taken_once_and_restored_when_both_are_won(ledger, rail):
    buy(ledger, "pi_1", 10)
    rail.dispute("pi_1", id="dp_1")
    rail.dispute("pi_1", id="dp_2")
    rail.dispute("pi_1", "won", id="dp_1")
    assert ledger.balance("acme").balance == 0
    rail.dispute("pi_1", "won", id="dp_2")
    assert journal(ledger)[1:] == [("clawback", -usd(10)), ("restoration", usd(10))]


@on_both_databases
def test_a_restoration_goes_back_to_the_grants_that_paid_even_after_the_dispute(ledger, rail):
    buy(ledger, "pi_1", 10)
    ledger.charge("acme", amount=usd(8))
    buy(ledger, "before", 3)
    rail.dispute("pi_1")
    buy(ledger, "after", 4)
    assert owing(ledger) == (-usd(1), 0, usd(1))
    rail.dispute("pi_1", "won")
    assert unspent(ledger) == {"pi_1": usd(2), "before": usd(3), "after": usd(4)}


@on_sqlite
def test_a_restoration_repays_what_was_borrowed_meanwhile(ledger, rail):
    buy(ledger, "pi_1", 10)
    hold = ledger.reserve("acme", amount=usd(4))
    rail.dispute("pi_1")
    ledger.settle(hold.id, amount=usd(4))
    assert owing(ledger) == (-usd(4), usd(4), 0)
    rail.dispute("pi_1", "won")
    assert (owing(ledger), unspent(ledger)) == ((usd(6), 0, 0), {"pi_1": usd(6)})


@on_both_databases
def test_a_refunded_charge_pays_for_its_payments_clawback_and_frees_the_credit_that_stood_in(ledger, rail):
    charge = buy_and_spend(ledger, "stolen", 10)
    buy(ledger, "honest", 6)
    rail.dispute("stolen", "lost")
    ledger.refund(charge.id, usd(7), reason="fraud")
    assert (owing(ledger), unspent(ledger)) == ((usd(3), 0, 0), {"honest": usd(3)})
    ledger.refund(charge.id, reason="fraud")
    assert ledger.refund_payment("honest", reason="asked", reference="back").clawed_back == usd(6)


@on_sqlite
def test_credit_that_stood_in_does_not_lapse_with_the_disputed_grant(ledger, rail, clock):
    buy_until(ledger, "pass", 10, clock.after(days=1))
    charge = ledger.charge("acme", amount=usd(10))
    buy(ledger, "honest", 6)
    rail.dispute("pass", "lost")
    clock.advance(days=2)
    ledger.refund(charge.id, reason="fraud")
    assert (owing(ledger), unspent(ledger)) == ((usd(6), 0, 0), {"honest": usd(6)})


@on_both_databases
def test_credit_that_expired_during_a_dispute_is_restored_as_promotional_credit(ledger, rail, clock):
    buy_until(ledger, "pass", 10, clock.after(minutes=5))
    hold = ledger.reserve("acme", amount=usd(4))
    rail.dispute("pass")
    clock.advance(minutes=10)
    rail.dispute("pass", "won")
    ledger.settle(hold.id, amount=usd(4))
    assert journal(ledger)[2:] == [("restoration", usd(10)), ("rollover", 0), ("charge", -usd(4))]
    assert remaining(ledger) == [("promotional", usd(6))]


@on_sqlite
def test_expired_credit_of_another_payment_pays_for_no_clawback(ledger, rail, clock):
    buy_and_spend(ledger, "pi_1", 10)
    buy_until(ledger, "pass", 10, clock.after(minutes=5))
    ledger.reserve("acme", amount=usd(4))
    clock.advance(minutes=10)
    rail.dispute("pi_1")
    assert (owing(ledger), unspent(ledger)) == ((-usd(6), 0, usd(10)), {"pass": usd(4)})


@on_both_databases
def test_each_command_of_a_batch_sees_the_clawbacks_before_it(ledger, rail):
    charge = buy_and_spend(ledger, "pi_1", 10)
    answers = rail.batch(
        disputed("pi_1"),
        Reserve(account="acme", amount=0),
        RecordPayment(account="acme", amount=usd(12), payment_id="pi_2", rail="stripe"),
        Reserve(account="acme", amount=0),
        disputed("pi_2"),
        Refund(account="acme", charge_id=charge.id, amount=usd(1), reason="slow"),
        disputed("pi_1", "won"),
    )
    assert [i for i, answer in enumerate(answers) if isinstance(answer, Exception)] == [1]
    assert (owing(ledger), unspent(ledger)) == ((usd(1), 0, 0), {"pi_1": usd(1)})


@on_sqlite
def test_a_restoration_unwinds_a_long_chain_of_clawbacks_that_each_took_the_next_payment(ledger, rail):
    buy_and_spend(ledger, "pi_0", 1)
    paid = [RecordPayment(account="acme", amount=usd(1), payment_id=f"pi_{n + 1}", rail="stripe") for n in range(500)]
    rail.batch(*paid)
    rail.batch(*(disputed(f"pi_{n}") for n in range(500)))
    rail.dispute("pi_0", "won")
    assert (owing(ledger), unspent(ledger)) == ((usd(1), 0, 0), {"pi_500": usd(1)})
