import pytest
from msgspec.structs import replace

from tests.in_memory.paying import CARDS, disputed, open_top_up, paid, pay, refunded, tell
from tests.in_memory.till import DAY, HOUR, command, has
from tests.support import NOON
from tests.wording import naming
from tillbook import usd
from tillbook.core.accounts.operations import SetCreditLimit, SetCurrency
from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.credit.records import Grant
from tillbook.payments.operations.facts import Observe
from tillbook.payments.operations.payments import RecordPayment, RefundPayment
from tillbook.payments.records.payments import Payment, RefundNews
from tillbook.reviews.records import Review


def ask_refund(till, dollars):
    return till.do(RefundPayment, payment_id="pi_1", amount=usd(dollars), reason="asked").refunds[-1].own_id


def remaining(till):
    return [grant.remaining // usd(1) for grant in till.all(Grant, account="acme")]


def test_a_refund_at_the_rail_takes_its_share_of_the_principal_and_of_the_fee(till):
    pay(till)
    first = till.entry
    for id in ("re_1", "re_1", "re_2"):
        tell(till, refunded(275, id))
    has(till.one(Payment), clawed_back=usd(5), fee_returned=usd("0.50"), local_clawed_back=500)
    has(till.entry, kind="clawback", house="cash:stripe", payment_id="pi_1", corrects=first.id)
    has(till.entry, reason="payment refunded", actor="tillbook")
    message = naming("'acme'", "-$2.50", "refunded")
    told = {"account": "acme", "message": message, "payment": "pi_1", "amount": -usd("2.50"), "recovery_debt": 0}
    assert till.events("payment.reversed") == [told, told]


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_first_payment_that_repays_debt_is_refunded_in_its_own_batch(till, by_hand):
    till.spend(usd(4))
    if by_hand:
        payment = command(RecordPayment, amount=usd(10), payment_id="pi_1", rail="stripe")
    else:
        payment = command(Observe, rail="stripe", fact=paid(open_top_up(till)))
    till.batch(payment, command(Observe, rail="stripe", fact=refunded(1000 if by_hand else 1100)))
    has(till.entry, kind="clawback", amount=-usd(10), balance_after=-usd(4))


def test_a_refund_never_goes_back_to_an_earlier_state_or_a_smaller_amount(till):
    pay(till)
    for cents, state, balance in [
        (110, "succeeded", 9),
        (550, "pending", 9),
        (220, "succeeded", 8),
        (110, "succeeded", 8),
    ]:
        tell(till, refunded(cents, state=state))
        assert till.account.balance == usd(balance)
    tell(till, refunded(220, state="failed"))
    has(till.entry, kind="restoration", amount=usd(2), reason="refund failed")
    assert till.all(Review) == []


def test_refunds_beyond_the_payment_take_only_what_it_bought(till):
    pay(till)
    ask_refund(till, 6)
    tell(till, refunded(1100))
    has(till.one(Payment), clawed_back=usd(10), fee_returned=usd(1), local_clawed_back=1000)


def test_our_own_refund_is_recognised_and_keeps_the_fee(till):
    pay(till)
    own, other = ask_refund(till, 4), ask_refund(till, 1)
    tell(till, refunded(400, own_id=own, state="pending"))
    tell(till, refunded(400))
    payment = till.one(Payment)
    has(payment, clawed_back=usd(5), fee_returned=0, local_clawed_back=500)
    assert {(r.own_id, r.id, r.state) for r in payment.refunds} == {
        (own, "re_1", "succeeded"),
        (other, None, "requested"),
    }
    tell(till, refunded(110, "re_2", own_id=own))
    has(till.one(Payment), clawed_back=usd(6), fee_returned=usd("0.10"), local_clawed_back=600)


def test_our_own_refund_that_fails_gives_the_credit_back_and_is_flagged(till):
    pay(till)
    own = ask_refund(till, 4)
    tell(till, refunded(400, own_id=own, state="pending"))
    assert till.all(Review) == []
    tell(till, refunded(400, None, "failed", own_id=own))
    message = naming(own, "pi_1", "not made, so", "restored.")
    has(till.one(Review), kind="refund_failed", about=own, message=message)
    has(till.one(Payment).refunds[0], id="re_1", state="failed")
    assert till.account.balance == usd(10)


@pytest.mark.parametrize(
    ("fact", "rail", "what"),
    [
        (refunded(100), "paypal", "A refund in USD from paypal"),
        (refunded(100, currency="EUR"), "stripe", "A refund in EUR from stripe"),
        (disputed("lost"), "paypal", "A dispute from paypal"),
    ],
)
def test_a_reversal_from_another_rail_or_in_another_currency_moves_nothing(till, fact, rail, what):
    pay(till)
    tell(till, fact, rail)
    message = f"{what} names payment pi_1, which came by stripe in USD. Nothing moved."
    has(till.one(Review), kind="unmatched_reversal", about="pi_1", message=message)
    assert till.account.balance == usd(10)


@pytest.mark.parametrize(("state", "balance"), [("inquiry", 10), ("open", 0)])
def test_a_dispute_that_can_be_answered_is_flagged(till, state, balance):
    pay(till)
    tell(till, disputed(state))
    message = naming("pi_1", "$10.00", "questioned", "dp_1")
    has(till.one(Review), kind="dispute", about="dp_1", message=message)
    assert till.account.balance == usd(balance)


def test_a_dispute_takes_everything_until_it_is_won_and_only_a_later_step_reopens_it(till):
    pay(till)
    tell(till, disputed("lost"))
    has(till.entry, amount=-usd(10), reason="payment disputed")
    assert till.one(Payment).fee_returned == usd(1)
    for state in ("won", "lost", "open"):
        tell(till, disputed(state))
    has(till.entry, amount=usd(10), reason="dispute won")
    assert till.all(Review) == []
    tell(till, disputed("lost", step=1))
    tell(till, disputed("won", id="dp_2"))
    assert till.account.balance == 0


def test_a_clawback_takes_its_own_credit_then_other_purchased_credit_and_the_rest_is_owed(till):
    till.buy(usd(10))
    till.spend(usd(8))
    for number in (2, 3):
        till.buy(usd(number), f"pi_{number}")
    till.grant(usd(7))
    tell(till, disputed("lost"))
    assert remaining(till) == [0, 0, 0, 7]
    has(till.one(Payment, id="pi_1"), owed=usd(3), shortfall=usd(8))
    assert till.events("payment.reversed")[0]["recovery_debt"] == usd(3)
    tell(till, disputed("won"))
    assert remaining(till) == [2, 2, 3, 7]


def test_part_of_a_restoration_forgives_the_debt_then_frees_the_latest_grant(till):
    till.buy(usd(10))
    till.spend(usd(8))
    till.buy(usd(3), "pi_2")
    till.buy(usd(3), "pi_3")
    tell(till, refunded(600))
    tell(till, refunded(400, "re_2"))
    tell(till, refunded(400, "re_2", "failed"))
    assert (remaining(till), till.account.recovery_debt) == ([0, 0, 2], 0)


def test_a_clawback_leaves_expired_credit_to_the_hold_that_it_waits_for(till):
    till.buy(usd(10))
    till.spend(usd(10))
    till.buy(usd(5), "pi_2", expires_at=NOON + HOUR)
    till.hold(usd(5), ttl=7200)
    till.wait(HOUR)
    tell(till, disputed("lost"))
    assert (remaining(till), till.account.recovery_debt) == ([0, 5], usd(10))


def test_only_purchased_credit_repays_a_reversal_oldest_first_and_until_then_calls_are_refused(till):
    for id in ("pi_1", "pi_2", "pi_3"):
        till.buy(usd(3), id)
    till.spend(usd(9))
    for id in ("pi_1", "pi_2", "pi_3"):
        tell(till, disputed("lost", id))
    till.buy(usd(7), "pi_4")
    assert [payment.owed for payment in till.all(Payment)] == [0, 0, usd(2), 0]
    assert till.refusal(Reserve, amount=5) == {
        "code": "insufficient_credit",
        "message": naming("'acme'", "$2.00"),
        "required": 5,
        "available": -usd(2),
        "recovery_debt": usd(2),
        "retryable": False,
    }
    till.grant(usd(50))
    assert till.refusal(Reserve, amount=5)["available"] == 0
    till.do(SetCreditLimit, credit_limit="unlimited")
    assert till.refusal(Reserve, amount=5)["available"] == 0
    till.buy(usd(3), "pi_5")
    assert remaining(till)[-2:] == [50, 1]


def test_a_refund_to_a_reversed_payments_credit_frees_what_paid_in_its_place(till):
    till.buy(usd(10))
    charge = till.spend(usd(10))
    till.buy(usd(4), "pi_2")
    tell(till, refunded(600))
    till.refund(charge, usd(3))
    assert (remaining(till), till.account.recovery_debt) == ([0, 1], 0)
    till.refund(charge)
    assert remaining(till) == [4, 4]


def test_a_clawback_is_shown_at_its_payments_rate(till):
    till.set_rate("EUR", 0.5)
    till.do(SetCurrency, currency="EUR")
    pay(till)
    till.wait(DAY)
    till.set_rate("EUR", 2)
    tell(till, fact := refunded(110, currency="EUR"))
    has(till.entry, amount=-usd(2), local_amount=-100, rate=5 * 10**9)
    tell(till, replace(fact, state="failed"))
    has(till.entry, amount=usd(2), local_amount=100)


def test_a_clawback_is_exact_to_the_micro_dollar(till):
    till.buy(1)
    tell(till, disputed("lost"))
    has(till.entry, kind="clawback", amount=-1, moves=((1, -1),))
    pay(till, payment_id="pi_2", offer=replace(CARDS, decimals={"EUR": 2}, rate=7 * 10**9, fee_fixed=0, fee_floor=1))
    tell(till, refunded(100, payment_id="pi_2", currency="EUR"))
    has(till.one(Payment, id="pi_2"), fee=14_285, clawed_back=1_426_533, fee_returned=2038)


def test_word_of_a_dispute_that_is_known_raises_nothing_again(till):
    pay(till)
    tell(till, disputed("open"))
    till.database.read("delete from outbox")
    tell(till, disputed("open"))
    assert till.events("review.opened") == []


def test_a_refund_flows_through_a_chain_of_reversed_payments(till):
    till.buy(usd(10))
    charge = till.spend(usd(10))
    till.buy(usd(4), "pi_2")
    tell(till, refunded(400))
    tell(till, disputed("lost", "pi_2"))
    till.refund(charge)
    assert (remaining(till), till.account.recovery_debt) == ([6, 0], 0)


def test_a_lost_refund_can_be_booked_and_fail_in_one_batch(till):
    pay(till)
    facts = [refunded(400, state=state, own_id="ref_lost") for state in ("succeeded", "failed")]
    till.batch(*(command(Observe, rail="stripe", fact=fact) for fact in facts))
    assert (till.one(Review).about, till.account.balance) == ("ref_lost", usd(10))


def test_a_failed_refund_of_a_disputed_payment_restores_nothing_and_says_so(till):
    pay(till)
    own = ask_refund(till, 4)
    tell(till, disputed("lost"))
    tell(till, refunded(400, own_id=own, state="failed"))
    assert (till.one(Review).message, till.account.balance) == (naming(own, "not made, and the", "charged back."), 0)


def test_the_item_of_a_failed_refund_closes_once_that_much_has_gone_back_otherwise(till):
    pay(till)
    failed = [ask_refund(till, 2) for _ in range(3)]
    for own in failed:
        tell(till, refunded(200, own, "failed", own_id=own))
    ask_refund(till, 1)
    assert len(till.all(Review, resolution=None)) == 3
    till.do(RefundPayment, payment_id="pi_1", amount=usd(4), reason="again", actor="eve")
    assert [till.one(Review, about=own).resolved_by for own in failed] == ["eve", "eve", None]
    tell(till, refunded(220))
    has(till.one(Review, about=failed[2]), resolution="mended", resolved_by="tillbook")


@pytest.mark.parametrize(
    ("reports", "state"),
    [
        ("a+", "pending"),
        ("a-", "failed"),
        ("a- a+", "succeeded"),
        ("a+ a- a-", "failed"),
        ("a- a+ a-", "failed"),
        ("a- a+ b-", "succeeded"),
        ("a- b- b+", "succeeded"),
        ("a- b+", "failed"),
    ],
)
def test_a_refund_that_is_retried_follows_the_source_that_saw_most_changes(till, reports, state):
    """Each report is a source's letter, with a minus if the refund has failed."""
    pay(till)
    own = ask_refund(till, 4)
    for hours, (source, sign) in enumerate(reports.split()):
        news = RefundNews(source, NOON + hours * HOUR, has_failed=sign == "-")
        tell(till, refunded(400, state="pending", own_id=own, news=news))
    assert till.one(Payment).refunds[0].state == state
    assert len(till.all(Review, resolution=None)) == (state == "failed")


def test_each_reversal_that_does_not_fit_is_an_item_of_its_own(till):
    pay(till)
    for id in ("1", "2"):
        tell(till, refunded(100, f"re_{id}"), "paypal")
        tell(till, disputed("lost", id=f"pp_{id}"), "paypal")
        tell(till, disputed("lost", id=f"dp_{id}", local_amount=100, currency="XYZ"))
    messages = [review.message for review in till.all(Review, kind="unmatched_reversal")]
    assert (len(messages), messages.count(naming("an amount in XYZ", "stripe"))) == (6, 2)


def test_a_dismissed_dispute_is_raised_again_when_its_state_changes_and_a_verdict_closes_it(till):
    pay(till)
    for state, step, items in [("inquiry", 0, 1), ("inquiry", 1, 1), ("open", 1, 2)]:
        till.database.read("update reviews set resolution = 'dismissed'")
        tell(till, disputed(state, step=step))
        assert len(till.all(Review)) == items
    tell(till, disputed("lost", step=1))
    assert till.all(Review, resolution=None) == []
