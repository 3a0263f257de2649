"""The operator hears of the operator's troubles at a provider, and a customer of the customer's."""

import pytest

from tests import servers
from tests.proxy.apis import CHAT, RESPONSES
from tests.proxy.till import OPERATOR_KEY, Till, configuration
from tests.support import events
from tillbook import Ledger
from tillbook.providers.answers.failures import trouble_in


def error(message="", **fields):
    return {"error": {"message": message, **fields}}


FLAGGED = error("Your chosen model requires moderation and your input was flagged", code=403)
NO_FUNDS = error("You exceeded your current quota", type="insufficient_quota", code="credit_balance_exhausted")


@pytest.mark.parametrize(
    ("status", "body", "trouble"),
    [
        (429, NO_FUNDS, "funds"),
        (429, error(code="project_spend_limit_exceeded"), "funds"),
        (400, error("Your credit balance is too low to access the API.", type="invalid_request_error"), "funds"),
        (400, error("You have reached your specified workspace API usage limits."), "funds"),
        (400, error(code="blocked_api_access"), "funds"),
        (429, error("Your prepayment credits are depleted.", status="RESOURCE_EXHAUSTED"), "funds"),
        (403, error("Key limit exceeded (total limit)", code=403), "funds"),
        (200, error("Insufficient credits", code=402), "funds"),
        (200, {"type": "response.failed", "response": NO_FUNDS}, "funds"),
        (402, {}, "funds"),
        (401, {}, "key"),
        (400, error(code=400, details=[{"reason": "API_KEY_INVALID"}]), "key"),
        (400, {"code": "Client specified an invalid argument", "error": "Incorrect API key provided: xa***"}, "key"),
        (403, error("Your API key was reported as leaked.", status="PERMISSION_DENIED"), "key"),
        (308, {}, "redirect"),
        (403, FLAGGED, None),
        (403, error("You do not have permission to access the File abc.", status="PERMISSION_DENIED"), None),
        (429, error("Rate limit reached", code="rate_limit_exceeded"), None),
        (400, error("Invalid value: 'Your credit balance is too low'"), None),
        (400, error(code=["odd"], details="odd"), None),
    ],
)
def test_whose_trouble_an_error_is(status, body, trouble):
    assert trouble_in(status, body) == trouble


def test_the_operator_gets_one_alert_an_hour_and_the_customer_none_of_the_providers_words(tmp_path, clock, provider):
    url = str(tmp_path / "ledger.db")
    with (
        Ledger(url, clock=clock, background=False) as ledger,
        servers.serving(url, configuration(provider.url), clock) as address,
        servers.client(address, None) as http,
    ):
        till = Till(ledger, http, url, "acme", "10")
        provider.will(status=429, body=NO_FUNDS)
        provider.will(status=200, body=NO_FUNDS)
        provider.will(steps=lambda events: [events[0], {"type": "error", **NO_FUNDS}])
        provider.will(status=403, body=error(f"{OPERATOR_KEY[:14]}*** may not do that"))
        answers = [till.post(CHAT), till.post(CHAT), till.post(RESPONSES, stream=True), till.post(CHAT)]
        assert [answer.status_code for answer in answers] == [502, 502, 200, 502]
        assert all(
            "provider_refused" in one.text and "quota" not in one.text and "***" not in one.text for one in answers
        )
        till.assert_free()

        provider.will(status=403, body=FLAGGED)
        provider.will(status=429, body=NO_FUNDS)
        assert till.post(CHAT).json() == FLAGGED
        assert till.post(CHAT, headers={"x-tillbook-provider-key": "sk-mine"}).json() == NO_FUNDS
        alerts = [data["message"] for type, data in events(ledger) if type == "provider.refusing"]
        assert sorted("funds" in message for message in alerts) == [False, True]
        assert [(item.kind, item.about) for item in ledger.reviews()] == [("provider_trouble", "openai")] * 2
