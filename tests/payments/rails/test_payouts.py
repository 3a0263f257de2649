"""Payouts through Routable's stand-in. Ada has $250.005 of mature earnings, and a bank account."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.payments.rails.till import on_both_databases
from tests.support import journal, run_sql
from tillbook import InvalidRequest, usd

CREATING = ("POST", "/v1/payables")
UNTOUCHED, TAKEN = (usd("250.005"), 0), (usd("100.005"), usd("150"))


@pytest.fixture
def routable(till, connect):
    routable = connect("routable")
    till.earn("250.005")
    till.onboard(routable)
    return routable


@pytest.fixture
def payout(till, routable):
    return till.ledger.pay_out("ada", usd("150"))


def sent(routable):
    return [payable["amount"] for payable in routable.payables]


def standing(till):
    [payout] = till.ledger.payouts("ada")
    return payout.state, till.earnings


@pytest.fixture(params=["webhook", "poll"])
def move(request, till, routable, payout):
    """Routable changes the payout's status, and Tillbook hears of it one way or the other."""

    def move(status):
        webhook = routable.set_status(payout.id, status)
        if request.param == "webhook":
            till.tell(routable, [webhook] * 2)
        else:
            till.wait(hours=1)
        return standing(till)

    return move


# What can be paid


def test_a_payout_reaches_the_bank_account_that_was_given_at_the_link(till, routable):
    payout = till.ledger.pay_out("ada")
    [company], [payable] = routable.companies, routable.payables
    [bank] = routable.methods[company["id"]]
    assert (payable["amount"], payable["pay_to_payment_method"]) == ("250.00", bank["id"])
    assert (payout.state, payout.reference) == ("pending", payable["id"])

    till.tell(routable, [routable.set_status(payout.id, "completed")])
    assert standing(till) == ("paid", (usd("0.005"), usd("250")))


@pytest.mark.parametrize(
    ("amount", "cause"),
    [("99.99", r"at least \$100.00"), ("100.001", "whole number of cents"), ("250.01", r"has \$250.005 of mature")],
)
def test_a_payout_is_at_least_100_dollars_in_whole_cents_of_what_there_is(till, routable, amount, cause):
    with pytest.raises(InvalidRequest, match=cause):
        till.ledger.pay_out("ada", usd(amount))
    assert till.earnings == UNTOUCHED
    till.ledger.pay_out("ada", usd("100"))
    assert sent(routable) == ["100.00"]


@pytest.mark.parametrize("method", ["routable", "manual", "credit"])
def test_earnings_are_paid_by_any_method_only_once_they_are_mature(till, routable, method):
    terms = {"method": method, "reference": "wire-1" if method == "manual" else None}
    till.clock.advance(days=-1, seconds=-1)
    with pytest.raises(InvalidRequest, match=r"has \$0.00 of mature earnings"):
        till.ledger.pay_out("ada", usd("150"), **terms)
    till.clock.advance(seconds=1)
    till.ledger.pay_out("ada", usd("150"), **terms)
    till.wait(hours=1)
    assert till.earnings == TAKEN
    assert sent(routable) == (["150.00"] if method == "routable" else [])
    assert journal(till.ledger, "ada") == ([("grant", usd("150"))] if method == "credit" else [])


def test_a_creator_is_paid_only_after_onboarding(till, connect):
    routable = connect("routable")
    till.earn("250.005")
    with pytest.raises(InvalidRequest, match="onboard it first"):
        till.ledger.pay_out("ada")

    till.ledger.onboard_creator("ada", name="Ada Example", email="ada@example.com")
    early = till.ledger.pay_out("ada")
    assert (early.state, till.earnings) == ("canceled", UNTOUCHED)
    assert "no valid bank account" in early.failure

    till.onboard(routable)
    till.ledger.pay_out("ada")
    assert (len(routable.companies), sent(routable)) == (1, ["250.00"])


# Held first, and paid once


def test_the_funds_are_taken_before_routable_hears_of_the_payout(till, routable):
    taken = []
    routable.before = lambda method, path: (
        method == "POST" and taken.append(run_sql(till.database, "select amount from accruals where kind = 'payout'"))
    )
    till.ledger.pay_out("ada", usd("150"))
    assert taken[0] == [(-usd("150"),)]


@on_both_databases
@pytest.mark.parametrize("key", [None, "k"])
def test_payouts_at_the_same_time_pay_the_earnings_once(till, routable, key):
    with ThreadPoolExecutor(4) as pool:
        tries = [pool.submit(till.ledger.pay_out, "ada", usd("150"), idempotency_key=key) for _ in range(4)]
    assert sum(isinstance(tried.exception(), InvalidRequest) for tried in tries) == (0 if key else 3)
    assert (sent(routable), standing(till)) == (["150.00"], ("pending", TAKEN))


@pytest.mark.parametrize("hook", ["before", "after"], ids=["not made", "made"])
def test_a_payout_of_unknown_outcome_keeps_its_funds_and_is_looked_up_before_a_retry(till, routable, hook):
    setattr(routable, hook, lambda *request: 504 if request == CREATING else None)
    assert till.ledger.pay_out("ada", usd("150")).reference is None
    setattr(routable, hook, lambda *request: None)
    routable.is_down = True
    for _ in range(10):
        till.wait(hours=6)
    assert standing(till) == ("pending", TAKEN)

    routable.is_down = False
    routable.forget_idempotency_keys()
    routable.requests.clear()
    till.wait(minutes=1)
    [payout], [payable] = till.ledger.payouts("ada"), routable.payables
    assert (routable.requests[0], CREATING in routable.requests) == (("GET", "/v1/payables"), hook == "before")
    assert (payout.reference, till.earnings) == (payable["id"], TAKEN)


# What frees the funds


def test_a_rejection_frees_the_funds_for_another_payout(till, routable):
    routable.rejects_payables = True
    assert "The balance is too low." in till.ledger.pay_out("ada", usd("150")).failure
    routable.rejects_payables = False
    till.wait(hours=1)
    assert (standing(till), sent(routable), till.errands()) == (("canceled", UNTOUCHED), [], [])
    till.ledger.pay_out("ada")
    assert sent(routable) == ["250.00"]


def test_only_a_cancellation_at_routable_frees_the_funds_of_a_payable(till, payout, move):
    with pytest.raises(InvalidRequest, match="Cancel this payout at Routable"):
        till.ledger.cancel_payout(payout.id, reason="a mistake")
    assert [move(status) for status in ("needs_approval", "issue", "failed", "canceled", "canceled")] == [
        ("pending", TAKEN),
        ("stalled", TAKEN),
        ("stalled", TAKEN),
        ("canceled", UNTOUCHED),
        ("canceled", UNTOUCHED),
    ]


def test_a_payout_that_cannot_be_looked_up_keeps_its_funds_and_goes_to_a_person(till, routable):
    routable.lose_next_answer(*CREATING)
    till.ledger.pay_out("ada", usd("150"))
    till.set_up("routable", routable.settings() | {"api_token": "revoked"})
    dead = till.exhaust_errand()
    assert (standing(till), [kind for kind, _ in till.reviews()]) == (("pending", TAKEN), ["dead_delivery"])

    till.set_up("routable", routable.settings())
    routable.forget_idempotency_keys()
    till.ledger.retry_outbox(dead.id)
    till.wait()
    assert (sent(routable), till.earnings, till.reviews()) == (["150.00"], TAKEN, [])


def test_a_dropped_payout_that_was_made_after_all_takes_its_funds_again(till, routable):
    routable.lose_next_answer(*CREATING)
    payout = till.ledger.pay_out("ada", usd("150"))
    till.set_up("routable", routable.settings() | {"api_token": "revoked"})
    till.ledger.resolve_outbox(till.exhaust_errand().id, action="not_made")
    assert standing(till) == ("canceled", UNTOUCHED)

    till.set_up("routable", routable.settings())
    till.tell(routable, [routable.set_status(payout.id, "completed")])
    assert (standing(till), [kind for kind, _ in till.reviews()]) == (("paid", TAKEN), ["payout_failed"])


def test_a_cancellation_that_is_taken_for_old_news_is_asked_for_again(till, routable, payout):
    till.clock.advance(minutes=10)  # As a server whose clock is ahead.
    till.tell(routable, [routable.set_status(payout.id, "pending")])
    routable.set_status(payout.id, "canceled")
    till.wait(minutes=-5)
    till.wait(hours=1)
    assert (standing(till), till.errands()) == (("canceled", UNTOUCHED), [])


# A completed payment that fails


@pytest.mark.parametrize(("ending", "end"), [("completed", ("paid", TAKEN)), ("canceled", ("canceled", UNTOUCHED))])
def test_a_completed_payment_that_fails_waits_for_a_person_and_is_not_sent_anew(
    till, routable, payout, move, ending, end
):
    assert move("completed") == ("paid", TAKEN)
    till.wait(days=3)
    assert move("failed") == ("stalled", TAKEN)
    assert " is stalled." in till.notices("payout.changed")[-1]
    till.wait(days=30)
    assert till.reviews() == [("payout_failed", payout.id)]
    assert (move(ending), sent(routable)) == (end, ["150.00"])


def test_a_paid_payout_is_polled_for_14_days_and_a_webhook_counts_even_later(till, routable, payout):
    routable.set_status(payout.id, "completed")
    till.wait(days=14)
    assert len(till.errands()) == 1
    till.wait(hours=1)
    assert till.errands() == []
    till.tell(routable, [routable.set_status(payout.id, "failed")])
    assert (standing(till), till.reviews()) == (("stalled", TAKEN), [("payout_failed", payout.id)])


def test_a_forged_webhook_is_401_and_frees_nothing(till, routable, payout):
    assert till.post("routable", routable.forge(routable.set_status(payout.id, "canceled"))).status_code == 401
    assert standing(till) == ("pending", TAKEN)
