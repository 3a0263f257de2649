"""Reconciling with PayPal, within the limits of its lists."""

from datetime import timedelta

import pytest

from tests.payments.rails.stand_ins.paypal import SEARCH
from tillbook import InvalidRequest, usd


@pytest.fixture
def paypal(till, connect):
    paypal = connect("paypal")
    till.set_up("paypal", paypal.settings())  # Without a fee, the figures are round.
    return paypal


def unheard(till, paypal):
    """A payment of $25 of which no webhook comes."""
    return paypal.capture(paypal.approve(till.top_up(paypal)).payment_id)["id"]


def pass_time(till, paypal, **duration):
    till.clock.advance(**duration)
    paypal.time += timedelta(**duration)


def reconcile(till, **options):
    """Answers with why the run fell short, if it did."""
    [report] = till.ledger.reconcile_rails("paypal", **options)
    return report.error


def test_lost_webhooks_are_found_across_ranges_pages_and_the_cap(till, paypal):
    paypal.most_results, paypal.longest_page = 2, 1
    for _ in range(3):
        payment = unheard(till, paypal)
        paypal.refund(payment, 300)
        paypal.dispute(payment, local_amount=500)
        paypal.reverse(unheard(till, paypal), 100)
        pass_time(till, paypal, days=25)
    assert (reconcile(till), till.balance) == (None, 3 * usd(50 - 3 - 5 - 1))


def test_reading_captures_nothing_and_leaves_other_sales_alone(till, paypal):
    paypal.refreshed_at = paypal.time + timedelta(minutes=5)
    paypal.approve(till.top_up(paypal))
    paypal.lose(paypal.dispute(paypal.pay_elsewhere("order 7").payment_id).id)
    paypal.requests.clear()
    assert reconcile(till) is None
    assert {method for method, _ in paypal.requests} == {"GET"}
    assert (till.balance, till.reviews(), len(paypal.captures)) == (0, [], 1)


def test_the_capture_is_believed_and_not_the_list(till, paypal):
    paypal.captures[unheard(till, paypal)]["status"] = "DECLINED"
    assert (reconcile(till), till.balance) == (None, 0)


def test_a_payment_that_is_credited_by_hand_is_checked_and_its_refund_found(till, paypal):
    payment = paypal.pay_elsewhere().payment_id
    for id, amount, problem in (("UNKNOWN", 25, "no completed payment"), (payment, 2500, r"is of 25\.00 USD")):
        with pytest.raises(InvalidRequest, match=problem):
            till.ledger.record_payment("acme", usd(amount), payment_id=id, rail="paypal")
    till.ledger.record_payment("acme", usd(25), payment_id=payment, rail="paypal")
    paypal.refund(payment, 1000)
    assert (reconcile(till), till.balance) == (None, usd(15))


def test_what_the_search_has_yet_to_list_is_asked_about_or_read_by_the_next_run(till, paypal):
    old = till.buy(paypal)
    pass_time(till, paypal, days=3)
    assert reconcile(till) is None
    paypal.refreshed_at = paypal.time - timedelta(hours=2)
    paypal.refund(old, 1000)
    paypal.refund(unheard(till, paypal), 100)
    assert (reconcile(till), till.balance) == (None, usd(49))
    pass_time(till, paypal, days=1)
    paypal.refreshed_at = None
    assert (reconcile(till), till.balance) == (None, usd(39))


def test_a_search_that_is_days_behind_is_no_clean_run(till, paypal):
    paypal.refreshed_at = paypal.time - timedelta(days=2)
    assert "only up to" in reconcile(till)


@pytest.mark.parametrize(
    ("features", "missing", "left"),
    [
        (["Disputes"], "Transaction search", 34),
        (["Transaction search"], "Disputes", 39),
        ([], "Transaction search and Disputes", 39),
    ],
)
def test_without_a_permission_the_rest_is_found_and_the_feature_is_named(till, paypal, features, missing, left):
    old = till.buy(paypal)
    pass_time(till, paypal, days=30)
    assert reconcile(till) is None
    paypal.features = features
    paypal.refund(old, 1000)
    paypal.dispute(old, local_amount=500)
    paypal.reverse(unheard(till, paypal), 100)
    assert (f"Switch on {missing} among" in reconcile(till), till.balance) == (True, usd(left))
    pass_time(till, paypal, days=5)
    del paypal.features
    assert (reconcile(till), till.balance) == (None, usd(34))


def test_without_the_search_old_payments_are_fetched_only_once_a_day(till, paypal):
    old, paypal.features = till.buy(paypal), ["Disputes"]
    pass_time(till, paypal, days=30)
    fetches = []
    for hours in (1, 1, 22, 1):
        pass_time(till, paypal, hours=hours)
        paypal.requests.clear()
        assert "Switch on" in reconcile(till)
        fetches.append(sum(old in path for _, path in paypal.requests))
    assert fetches == [1, 0, 0, 1]


def test_a_person_is_told_of_a_time_that_paypal_no_longer_lists(till, paypal):
    payment = till.buy(paypal)
    pass_time(till, paypal, days=1200)
    assert (reconcile(till), till.reviews()) == (None, [("payment_in_doubt", payment)])
    assert paypal.requests.count(("GET", SEARCH)) == 36


@pytest.mark.parametrize(("code", "is_doubted"), [("T1201", True), ("T9900", True), ("T0106", False), ("T1110", False)])
def test_a_transaction_that_nothing_explains_raises_an_item(till, paypal, code, is_doubted):
    paypal.list_transaction(code, "1AB23456CD789012E", paypal_reference_id=(payment := till.buy(paypal)))
    assert (reconcile(till), till.balance) == (None, usd(25))
    assert till.reviews() == [("payment_in_doubt", payment)] * is_doubted
