"""What each provider's own SDK does when it meets a rate limit."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from google.genai import errors as genai_errors

from tests import servers
from tests.proxy.apis import CHAT, CLAUDE, GEMINI, GROQ, ask
from tests.proxy.formats import OUTPUT, PROMPT, TEXT
from tillbook import Ledger, RateLimited


@pytest.fixture
def till(till_with):
    """These settings give it a server of its own, whose clock it may move."""
    return till_with(proxy={"wait_seconds": 0})


@pytest.fixture
def limited(till):
    """The account has used all of its 7 requests, so the next may go in 8.572 seconds."""
    till.ledger.set_rate_limit("fair", account=till.account, requests_per_minute=7)
    for _ in range(7):
        till.ledger.charge(till.account, amount=0)
    return till


@pytest.fixture
def waits(till, monkeypatch):
    """The long sleeps of an SDK, which move the server's clock and take no time."""
    waits, sleep = [], time.sleep

    def pass_time(seconds):
        if seconds < 0.3:
            sleep(seconds)
        else:
            waits.append(seconds)
            till.ledger._async._backend._clock.advance(seconds=seconds)

    monkeypatch.setattr(time, "sleep", pass_time)
    return waits


@pytest.mark.parametrize("api", [CHAT, CLAUDE, GROQ])
def test_an_sdk_waits_as_long_as_it_is_told_and_succeeds(limited, provider, waits, api):
    assert ask(api, limited.sdk(api, max_retries=1), stream=False, is_async=False) == TEXT
    assert (waits, len(provider.seen)) == ([8.572], 1)


def test_geminis_sdk_is_given_the_delay_and_retries_on_its_own_schedule(limited, waits):
    with pytest.raises(genai_errors.ClientError) as refusal:
        ask(GEMINI, limited.sdk(GEMINI), stream=False, is_async=False)
    assert (refusal.value.code, refusal.value.status) == (429, "RESOURCE_EXHAUSTED")
    retry_info = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "9s"}
    assert refusal.value.details["error"]["details"] == [retry_info]
    assert ask(GEMINI, limited.sdk(GEMINI, retry_options={"attempts": 5}), stream=False, is_async=False) == TEXT


@pytest.mark.parametrize("api", [CHAT, CLAUDE])
def test_an_sdk_does_not_sleep_for_more_than_a_minute(till, waits, api):
    till.ledger.set_rate_limit("fair", account=till.account, tokens_per_minute=(PROMPT + OUTPUT) // 3)
    assert till.post(api).status_code == 200
    with pytest.raises(api.sdk.RateLimitError) as refusal:
        ask(api, till.sdk(api), stream=False, is_async=False)
    headers = refusal.value.response.headers
    assert (waits, int(headers["retry-after"]) >= 180, headers["x-ratelimit-remaining-tokens"]) == ([], True, "0")


def test_each_refusal_has_its_providers_shape_and_headers(limited):
    before = datetime.now(UTC)
    openai, anthropic = limited.post(CHAT), limited.post(CLAUDE)
    for answer in (openai, anthropic):
        error = answer.json()["error"]
        assert (answer.status_code, error["type"], error["code"]) == (429, "rate_limit_error", "rate_limited")
    figures = [openai.headers[f"x-ratelimit-{name}-requests"] for name in ("limit", "remaining", "reset")]
    assert figures == ["7", "0", "60.000s"]
    most, left, reset = (
        anthropic.headers[f"anthropic-ratelimit-requests-{n}"] for n in ("limit", "remaining", "reset")
    )
    assert (most, left) == ("7", "0")
    assert before <= datetime.fromisoformat(reset) - timedelta(minutes=1) <= datetime.now(UTC) + timedelta(seconds=1)


def test_a_stream_has_its_slot_until_it_ends(till, provider):
    till.ledger.set_rate_limit("fair", account=till.account, per="key", concurrent=1)
    gate = provider.will_pause(after=2)
    with till.stream(CHAT) as stream:
        refusal = till.post(CLAUDE)
        assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "1")
        gate.set()
        stream.read()
    assert till.post(CHAT).status_code == 200


@pytest.mark.parametrize("api", [CHAT, CLAUDE, GEMINI])
def test_wrap_raises_the_refusal_and_sends_nothing(limited, provider, api):
    with pytest.raises(RateLimited) as refusal:
        ask(
            api,
            api.client(provider.url, "sk-own"),
            False,
            False,
            lambda c: limited.ledger.wrap(c, account=limited.account),
        )
    assert (refusal.value.retry_after, provider.seen) == (9, [])


def test_the_api_answers_429_and_a_remote_ledger_raises(limited):
    token = limited.ledger.create_token("gate", role="gateway").secret
    with servers.client(limited.url, token) as api:
        answer = api.post("/v1/holds", json={"account": limited.account, "amount": 1})
    headers = [answer.headers[name] for name in ("retry-after", "retry-after-ms", "x-should-retry")]
    assert (answer.status_code, headers) == (429, ["9", "8572", "true"])
    with Ledger(limited.url, token=token, spool=False) as remote, pytest.raises(RateLimited) as refusal:
        remote.reserve(limited.account, amount=1)
    assert (refusal.value.retry_after, refusal.value.limit) == (9, 7)
