"""Bad input gets an error that names its cause, and changes nothing."""

from datetime import datetime

import pytest

from tests.support import MINI, NOON, chat_response, journal
from tillbook import InvalidRequest, NotFound, UnknownModel, Usage, usd

NAIVE = datetime(2030, 1, 1)  # noqa: DTZ001

CASES = [
    ("grant", ("acme", 1.5), {"reason": "r"}, InvalidRequest, "amount must be an integer"),
    ("grant", ("acme", 2.0), {"reason": "r"}, InvalidRequest, "amount must be an integer"),
    ("grant", ("acme", True), {"reason": "r"}, InvalidRequest, "amount must be an integer"),
    ("grant", ("acme", "5"), {"reason": "r"}, InvalidRequest, "amount must be an integer"),
    ("grant", ("acme", -1), {"reason": "r"}, InvalidRequest, "above zero"),
    ("grant", ("acme", 10**15 + 1), {"reason": "r"}, InvalidRequest, r"at most \$1,000,000,000"),
    ("grant", ("acme", 10**5000), {"reason": "r"}, InvalidRequest, r"at most \$1,000,000,000"),
    ("grant", ("acme", 1), {"reason": ""}, InvalidRequest, "reason must be text"),
    ("grant", ("acme", 1), {"reason": "r", "expires_at": NAIVE}, InvalidRequest, "expires_at .* time zone"),
    ("grant", ("acme", 1), {"reason": "r", "expires_at": NOON}, InvalidRequest, "in the future"),
    ("grant", ("acme", 1), {"reason": "r", "kind": "gift"}, InvalidRequest, "kind must be"),
    ("grant", ("nobody", 1), {"reason": "r"}, NotFound, "no account 'nobody'"),
    ("create_account", ("a" * 256,), {}, InvalidRequest, "255 characters"),
    ("create_account", ("a\n",), {}, InvalidRequest, "control characters"),
    ("create_account", ("\ud800",), {}, InvalidRequest, "Unicode"),
    ("balance", ("nobody",), {}, NotFound, "no account 'nobody'"),
    ("balance", (None,), {}, InvalidRequest, "account is required"),
    ("entries", ("nobody",), {}, NotFound, "no account 'nobody'"),
    ("adjust", ("acme", 1), {"reason": "r", "actor": ""}, InvalidRequest, "actor"),
    ("set_allowance", ("acme", 1), {"timezone": "Mars/Olympus"}, InvalidRequest, "timezone"),
    ("reserve", ("acme",), {}, InvalidRequest, "Say what to hold"),
    ("reserve", ("acme",), {"amount": 1, "ttl": 27 * 3600}, InvalidRequest, "26 hours"),
    ("reserve", ("acme",), {"amount": 1, "usr": "u"}, InvalidRequest, "usr is not a known argument"),
    ("reserve", ("acme",), {"amount": 1, "metadata": {"a": "\0"}}, InvalidRequest, "NUL"),
    ("reserve", ("acme",), {"amount": 1, "metadata": {"a": "x" * 9000}}, InvalidRequest, "8 KiB"),
    ("reserve", ("acme",), {"amount": 1, "metadata": dict.fromkeys(map(str, range(51)))}, InvalidRequest, "50 keys"),
    ("reserve", ("acme",), {"model": MINI, "input_tokens": 10**12 + 1}, InvalidRequest, r"10\^12"),
    ("reserve", ("acme",), {"model": "openai/no-such", "input_tokens": 1}, UnknownModel, "no-such"),
    ("reserve", ("acme",), {"model": "openai/no-such", "amount": 1}, UnknownModel, "no-such"),
    ("record", ("acme",), {"model": MINI, "response": {"id": "x"}}, InvalidRequest, "no usage"),
    ("record", ("acme",), {"model": MINI, "response": "text"}, InvalidRequest, "response must be a dict"),
    ("record", ("acme",), {"amount": 1, "response": chat_response()}, InvalidRequest, "exactly one way"),
    ("record", ("acme",), {"amount": 1, "at": NAIVE}, InvalidRequest, "at must be a datetime with a time zone"),
    ("record", ("acme",), {"usage": Usage(input_tokens=1)}, UnknownModel, "which model"),
    ("settle", ("hold_nothing",), {"amount": 1}, NotFound, "no hold"),
    ("release", ("nonsense",), {}, NotFound, "no hold"),
    ("refund", ("chg_nothing",), {"reason": "r"}, NotFound, "no charge"),
    ("resolve_review", ("rev_nothing",), {}, NotFound, "no review item"),
]


def test_each_gets_a_clear_error_and_changes_nothing(funded, subtests):
    for method, arguments, keywords, error, message in CASES:
        with subtests.test(f"{method}: {message}"), pytest.raises(error, match=message):
            getattr(funded, method)(*arguments, **keywords)
    assert (journal(funded), funded.balance("acme").held) == ([("grant", usd(10))], 0)
    assert [account.id for account in funded.accounts()] == ["acme"]


def test_a_settle_that_cannot_be_priced_leaves_the_hold_to_be_released(funded):
    hold = funded.reserve("acme", amount=usd(1))
    with pytest.raises(UnknownModel):
        funded.settle(hold.id, response=chat_response(model="no-such"))
    assert funded.release(hold.id).state == "released"


def test_parts_larger_than_their_total_are_refused():
    with pytest.raises(InvalidRequest, match="part of input_tokens"):
        Usage(input_tokens=1, cache_read_tokens=2)
