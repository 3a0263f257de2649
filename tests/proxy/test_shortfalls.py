"""What a customer reads when credit or a budget does not cover a call."""

import pytest

from tests.proxy.apis import CHAT

DEAR = {"max_tokens": 16_000}


def refusal_of(till, **headers):
    answer = till.post(CHAT, headers=headers, **DEAR)
    assert "secret-plan" not in answer.text
    return answer.status_code, answer.json()["error"]


@pytest.fixture
def till(till_with):
    return till_with("0.005")


def test_a_lack_of_credit_is_told_in_the_accounts_currency(till):
    _, in_dollars = refusal_of(till)
    assert in_dollars["message"].startswith("This account has $0.005 available, and this call needs $0.009")
    till.ledger.set_currency(till.account, "credits", credit_value=100)
    status, error = refusal_of(till)
    needed = f"{error['required'] / 100:g} credits"
    assert error["message"].startswith(f"This account has 50 credits available, and this call needs {needed}. ")
    assert (status, error["available"], error["local_available"]) == (402, 5000, 50)


def test_a_subscriber_is_told_when_the_plans_credit_renews(till):
    till.ledger.set_plan(plan := f"small-{till.account}", price=1_000_000, credit=1)
    renews_at = till.ledger.subscribe(till.account, plan, payment_id=plan).period_end
    assert refusal_of(till)[1]["message"].endswith(f" renews at {renews_at:%Y-%m-%dT%H:%MZ}.")
    till.ledger.cancel_subscription(till.account)
    assert "renews" not in refusal_of(till)[1]["message"]


def test_what_is_required_never_seems_to_fit(till):
    till.ledger.set_currency(till.account, "credits", credit_name="gems", credit_value=8000)
    _, error = refusal_of(till)
    assert error["message"].startswith("This account has 0.625 gems available, and this call needs 1.2")
    assert (error["local_available"], error["local_required"]) == (0, 2)


@pytest.mark.parametrize(("prefix", "name"), [("", "A spending limit"), ("portal:", "Your budget")])
def test_a_budget_is_described_and_not_named(till, prefix, name):
    till.ledger.grant(till.account, 1_000_000, reason="more")
    till.ledger.set_currency(till.account, "credits", credit_value=100)
    till.ledger.set_budget(f"{prefix}secret-plan-{till.account}", limit=2000, window="lifetime", account=till.account)
    status, error = refusal_of(till)
    assert error["message"].startswith(f"{name} of 20 credits has 20 credits left, and this call needs ")
    assert (status, error["code"], error["local_limit"], "$" in error["message"]) == (402, "budget_exceeded", 20, False)


def test_a_throttled_call_is_not_told_the_budgets_id(till):
    till.ledger.grant(till.account, 1_000_000, reason="more")
    terms = {"limit": 100_000, "window": "lifetime", "throttle_at": 1}
    till.ledger.set_budget(f"secret-plan-{till.account}", account=till.account, **terms)
    status, error = refusal_of(till, **{"x-tillbook-priority": "low"})
    assert (status, error["code"], error["retry_after"]) == (429, "throttled", 60)
