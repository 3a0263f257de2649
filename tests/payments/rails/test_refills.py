"""Auto-refill against Stripe's stand-in. Acme has $10, and buys $25 for $26.06 when it has less than $5."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.payments.rails.stand_ins.stripe import DECLINED
from tests.payments.rails.till import on_both_databases
from tests.payments.rails.workers import FORKS, settle_in_step, worker
from tests.support import journal
from tillbook import InvalidRequest, usd

CHARGING = ("POST", "/v1/payment_intents")
VISA, MASTERCARD = "4242424242424242", "5555555555554444"


@pytest.fixture
def stripe(till, connect):
    till.clock.now = datetime(2026, 12, 10, 12, tzinfo=UTC)
    stripe = connect("stripe")
    till.ledger.grant("acme", usd("10"), reason="welcome")
    till.save_card(stripe)
    till.refill()
    return stripe


def spend_all(till):
    till.ledger.charge("acme", amount=till.balance)
    till.wait(seconds=1)  # Attempts are listed in the order of their times.


def refill(till):
    return till.ledger.get_account("acme").auto_refill


def attempts(till):
    return [top_up.state for top_up in till.ledger.top_ups("acme") if top_up.kind == "refill"]


def charged(stripe):
    return [stripe.objects[paying.payment_id]["amount"] for paying in stripe.off_session_charges()]


def keys_sent(stripe):
    return [headers["idempotency-key"] for headers, form in stripe.received if "off_session" in form]


# When


@on_both_databases
def test_the_card_is_charged_below_the_threshold_and_not_at_it(till, stripe):
    till.ledger.charge("acme", amount=usd("5"))
    till.wait(hours=1)
    assert attempts(till) == []

    till.ledger.charge("acme", amount=1)
    till.wait()
    assert (charged(stripe), till.balance) == ([2606], usd("30") - 1)

    till.tell(stripe, stripe.off_session_charges()[0].webhooks * 2)
    till.wait(hours=1)
    assert (charged(stripe), till.balance, attempts(till)) == ([2606], usd("30") - 1, ["paid"])
    assert (till.reviews(), till.errands()) == ([], [])


def test_open_holds_count_towards_the_threshold(till, stripe):
    till.ledger.reserve("acme", amount=usd("6"))
    till.wait()
    assert (charged(stripe), till.balance) == ([2606], usd("35"))


def test_credit_that_expires_is_refilled(till, stripe):
    till.ledger.charge("acme", amount=usd("10"))
    till.ledger.grant("acme", usd("10"), reason="trial", expires_at=till.clock.after(days=1))
    till.wait(days=1)
    assert (charged(stripe), till.balance) == ([2606], usd("25"))


def test_known_fault_auto_refill_reads_a_stale_balance(till, stripe):
    till.ledger.charge("acme", amount=usd("6"))
    till.ledger.grant("acme", usd("1"), reason="sorry")
    till.wait(hours=1)
    assert attempts(till) == []


def test_a_paused_account_is_refilled_only_once_it_is_resumed(till, stripe):
    till.ledger.charge("acme", amount=usd("10"))
    till.ledger.pause("acme")
    till.wait(hours=1)
    assert attempts(till) == []
    till.ledger.resume("acme")
    till.wait()
    assert charged(stripe) == [2606]


def test_there_is_no_refill_without_a_card(till, stripe):
    till.ledger.forget_card("acme")
    spend_all(till)
    with pytest.raises(InvalidRequest, match="no saved card"):
        till.refill()
    assert attempts(till) == []


# One attempt at a time


@on_both_databases
def test_known_fault_auto_refill_fires_once_per_concurrent_settle(till, stripe):
    stripe.is_slow = True  # So the balance stays low while both processes go on.
    barrier = FORKS.Barrier(2)
    with worker(till, settle_in_step, barrier) as one, worker(till, settle_in_step, barrier) as other:
        for process in (one, other):
            process.join(60)
            assert process.exitcode == 0
    till.wait(hours=1)
    [intent] = stripe.all("payment_intent")
    assert (attempts(till), till.balance) == (["pending"], usd("0.40"))

    till.tell(stripe, stripe.clear_ach(intent["id"]))
    till.wait(hours=1)
    assert (attempts(till), charged(stripe), till.balance) == (["paid"], [2606], usd("25.40"))


def test_new_terms_start_no_second_attempt(till, stripe):
    stripe.is_slow = True
    spend_all(till)
    till.ledger.end_auto_refill("acme")
    till.refill(amount="30")
    till.wait(days=2)
    assert attempts(till) == ["pending"]


# An unknown outcome


def test_a_charge_of_unknown_outcome_is_repeated_with_the_same_key(till, stripe):
    till.wait()  # The day's reconciliation would find the charge.
    stripe.lose_next_answer(*CHARGING)
    spend_all(till)
    [intent] = stripe.all("payment_intent")
    assert (till.balance, refill(till).declines) == (0, 0)

    customer, intent["customer"] = intent["customer"], None  # The look-up misses it, so only the key can help.
    till.wait(minutes=1)
    intent["customer"] = customer
    [payment] = till.ledger.payments("acme")
    assert keys_sent(stripe) == [payment.top_up] * 2
    assert (charged(stripe), till.balance) == ([2606], usd("25"))


@pytest.mark.parametrize("first", ["job", "webhook"])
def test_a_charge_of_unknown_outcome_is_not_repeated_once_its_key_is_forgotten(till, stripe, first):
    stripe.lose_next_answer(*CHARGING)
    spend_all(till)
    stripe.is_down = True
    for _ in range(10):
        till.wait(hours=6)
    stripe.is_down = False
    stripe.forget_idempotency_keys()

    if first == "job":
        till.wait(minutes=1)
        assert till.balance == usd("25")
    till.tell(stripe, stripe.off_session_charges()[0].webhooks)
    till.wait(minutes=1)
    assert (len(keys_sent(stripe)), attempts(till), till.balance, till.errands()) == (1, ["paid"], usd("25"), [])


WITHDRAWALS = {
    "ended": lambda till: till.ledger.end_auto_refill("acme"),
    "card forgotten": lambda till: till.ledger.forget_card("acme"),
    "account paused": lambda till: till.ledger.pause("acme"),
}


@pytest.mark.parametrize("withdrawal", WITHDRAWALS)
@pytest.mark.parametrize("hook", ["before", "after"], ids=["not charged", "charged"])
def test_an_attempt_that_is_no_longer_allowed_is_looked_up_but_not_made(till, stripe, withdrawal, hook):
    setattr(stripe, hook, lambda *request: 504 if request == CHARGING else None)
    spend_all(till)
    setattr(stripe, hook, lambda *request: None)
    WITHDRAWALS[withdrawal](till)
    till.wait(minutes=1)
    assert attempts(till) == (["paid"] if hook == "after" else ["new"]), "Stripe may still be making the charge"
    till.wait(hours=1)
    assert (charged(stripe), till.balance) == (([2606], usd("25")) if hook == "after" else ([], 0))
    assert (refill(till).attempt, refill(till).declines, till.notices("refill.paused")) == (None, 0, [])


def test_a_charge_that_stripe_does_not_list_yet_keeps_its_place_under_the_cap(till, stripe):
    till.refill(monthly_cap="26.06")
    till.wait()  # The day's reconciliation would find the charge.
    stripe.lose_next_answer(*CHARGING)
    spend_all(till)
    [intent] = stripe.all("payment_intent")
    customer, intent["customer"] = intent["customer"], None  # Stripe is still making it, so no list has it.
    till.save_card(stripe, number=MASTERCARD)
    for _ in range(2):
        till.wait(minutes=1)
    intent["customer"] = customer
    till.wait(minutes=1)
    assert (charged(stripe), attempts(till), till.balance) == ([2606], ["paid"], usd("25"))


def test_a_card_that_was_replaced_during_an_outage_is_not_charged(till, stripe):
    stripe.is_down = True
    spend_all(till)
    stripe.is_down = False
    card = till.save_card(stripe)
    for _ in range(2):
        till.wait(minutes=1)
    assert [form["payment_method"] for _, form in stripe.received if "off_session" in form] == [card.method]
    assert till.balance == usd("25")


# Declines


def test_a_decline_pauses_for_six_hours_whatever_is_spent_meanwhile(till, stripe):
    stripe.declines = True
    spend_all(till)
    stripe.declines = False
    [notice] = till.notices("refill.paused")
    assert "until 2026-12-10T18:00Z" in notice
    assert "Your card was declined." in notice

    till.ledger.record("acme", amount=usd("1"))
    till.wait(hours=6, seconds=-1)
    assert attempts(till) == ["failed"]
    till.wait(seconds=1)
    assert (attempts(till), till.balance, len(set(keys_sent(stripe)))) == (["failed", "paid"], usd("24"), 2)


def test_the_third_decline_switches_refills_off_with_a_notice(till, stripe):
    stripe.declines = True
    spend_all(till)
    till.wait(hours=6)
    assert (refill(till).enabled, till.notices("refill.stopped")) == (True, [])
    till.wait(hours=6)
    assert till.notices("refill.stopped") == ["Auto-refill of 'acme' is switched off: the card was declined 3 times."]
    stripe.declines = False
    till.wait(days=40)
    assert (attempts(till), refill(till).enabled) == (["failed"] * 3, False)

    till.refill()
    till.wait()
    assert till.balance == usd("25")


def test_only_declines_in_a_row_count(till, stripe):
    for _ in range(2):
        stripe.declines = True
        spend_all(till)
        till.wait(hours=6)
        stripe.declines = False
        till.wait(hours=6)
    assert (attempts(till), refill(till).enabled) == (["failed", "failed", "paid"] * 2, True)


def test_a_decline_whose_answer_is_lost_counts_once(till, stripe):
    stripe.declines = True
    stripe.lose_next_answer(*CHARGING)
    spend_all(till)
    for _ in range(3):
        till.wait(minutes=1)
    assert (attempts(till), refill(till).declines, len(keys_sent(stripe))) == (["failed"], 1, 1)


def test_another_card_ends_the_pause(till, stripe):
    stripe.declines = True
    spend_all(till)
    stripe.declines = False
    till.save_card(stripe)
    till.wait()
    assert till.balance == 0
    till.save_card(stripe, number="4000056655664242")
    till.wait()
    assert till.balance == usd("25")


@pytest.mark.parametrize(
    ("number", "codes", "hours"),
    [
        (VISA, {"decline_code": "insufficient_funds", "network_advice_code": "03"}, 6),
        (MASTERCARD, {"decline_code": "insufficient_funds", "network_advice_code": "26"}, 48),
        (VISA, {"decline_code": "stolen_card"}, None),
        (VISA, {"decline_code": "do_not_honor", "advice_code": "do_not_try_again"}, None),
        (MASTERCARD, {"decline_code": "generic_decline", "network_advice_code": "21"}, None),
    ],
)
@pytest.mark.parametrize("is_answered", [True, False])
def test_the_banks_advice_on_a_decline_is_followed(till, stripe, number, codes, hours, is_answered):
    till.save_card(stripe, number=number)
    stripe.declines = DECLINED | codes
    if not is_answered:
        stripe.lose_next_answer(*CHARGING)
    spend_all(till)
    till.wait(minutes=1)
    till.save_card(stripe, number=number)
    if hours:
        assert round((refill(till).paused_until - till.clock()) / timedelta(hours=1)) == hours
    else:
        with pytest.raises(InvalidRequest, match="Save another card"):
            till.refill()
        till.wait(days=40)
        assert attempts(till) == ["failed"]


# The monthly cap


def test_the_cap_can_be_reached_but_not_passed_until_the_next_month(till, stripe):
    till.refill(monthly_cap="52.12")
    for _ in range(3):
        spend_all(till)
    assert (charged(stripe), till.balance) == ([2606] * 2, 0)
    [notice] = till.notices("refill.paused")
    assert "until 2027-01-01T00:00Z. Another refill would pass its monthly cap of $52.12." in notice

    till.clock.now = datetime(2027, 1, 1, tzinfo=UTC)
    till.wait(seconds=-1)
    assert till.balance == 0
    till.wait(seconds=1)
    assert (till.balance, refill(till).spent) == (usd("25"), usd("25"))


def test_new_terms_and_a_new_card_keep_the_months_count(till, stripe):
    till.refill(monthly_cap="26.06")
    spend_all(till)
    till.ledger.forget_card("acme")
    till.save_card(stripe)
    till.refill(monthly_cap="52.11")
    spend_all(till)
    assert charged(stripe) == [2606]
    till.refill(monthly_cap="52.12")
    till.wait()
    assert charged(stripe) == [2606] * 2


def test_a_declined_refill_does_not_count_towards_the_cap(till, stripe):
    till.refill(monthly_cap="26.06")
    stripe.declines = True
    spend_all(till)
    stripe.declines = False
    till.wait(hours=6)
    assert till.balance == usd("25")


@pytest.mark.parametrize(("days_later", "refills"), [(0, 2), (31, 3)])
def test_a_refill_that_is_paid_after_it_failed_counts_towards_its_months_cap(till, stripe, days_later, refills):
    till.refill(monthly_cap="52.12")
    stripe.declines = True
    spend_all(till)
    [failed] = stripe.all("payment_intent")
    stripe.declines = False
    till.wait(days=days_later, hours=6)
    till.tell(stripe, stripe.clear_ach(failed["id"]) * 2)
    assert till.balance == usd("50")
    for _ in range(2):
        spend_all(till)
    assert charged(stripe) == [2606] * refills


# Disputes


@pytest.mark.parametrize("disputed", ["refill", "checkout"])
def test_a_dispute_switches_refills_off_and_winning_it_does_not_switch_them_on(till, stripe, disputed):
    if disputed == "checkout":
        till.buy(stripe)
    else:
        spend_all(till)
    [payment], before = till.ledger.payments("acme"), attempts(till)
    dispute = stripe.dispute(payment.id)
    till.tell(stripe, dispute.webhooks)
    till.wait(hours=1)
    assert journal(till.ledger)[-1] == ("clawback", -usd("25"))

    till.tell(stripe, stripe.win(dispute.id))
    spend_all(till)
    assert (attempts(till), refill(till).enabled) == (before, False)
    [notice] = till.notices("refill.stopped")
    assert notice.endswith(f"payment {payment.id} is disputed.")


def test_a_dispute_that_is_first_heard_of_as_won_switches_refills_off_too(till, stripe):
    dispute = stripe.dispute(till.buy(stripe))
    assert refill(till).enabled
    till.tell(stripe, stripe.win(dispute.id))
    assert not refill(till).enabled


def test_a_dispute_stops_an_attempt_that_has_not_reached_stripe(till, stripe):
    payment = till.buy(stripe)
    stripe.is_down = True
    spend_all(till)
    stripe.is_down = False
    till.tell(stripe, stripe.dispute(payment).webhooks)
    till.wait(minutes=1)
    assert (attempts(till), charged(stripe)) == (["failed"], [])
