"""One odd value fails its own command, and never stops the billing of a response that has it."""

import json

import pytest

from tests.support import MINI, chat_response

ODD = {
    "half an emoji": rb'"\ud83d"',
    "cut UTF-8": b'"\xf0\x9f"',
    "out of range": b"1e400",
    "not a number": b"NaN",
    "a long integer": b"9" * 5000,
    "a broken key": rb'{"\ud83d": 1}',
    **{f"{depth} deep": b"[" * depth + b"]" * depth for depth in (40, 300, 480, 700, 930, 960, 985, 3000)},
}
HERE = "the odd value goes here"


def send(api, path, body, odd):
    return api.post(path, content=json.dumps(body).encode().replace(json.dumps(HERE).encode(), odd))


@pytest.mark.parametrize("filler", [0, 40_000], ids=["small", "large"])
def test_each_command_fails_alone(api, ledger, filler):
    charge = {"op": "charge", "account": "acme", "amount": 1}
    large = {"op": "record", "account": "acme", "model": MINI, "response": chat_response(1, 0, choices=[0] * filler)}
    spoiled = [{**charge, "metadata": {"a": HERE}}, {**charge, "user": HERE}, {**charge, "op": HERE}, HERE]
    for name, odd in ODD.items():
        results = send(api, "/v1/batch", {"commands": [charge, *spoiled, large, charge]}, odd).json()["results"]
        assert [result["status"] for result in results] == [200, 400, 400, 400, 400, 200, 200], name
        assert [result["error"].get("field") for result in results[1:3]] == ["metadata", "user"], name


def test_an_odd_name_of_an_argument_fails_alone_too(api):
    commands = [{"op": "charge", "account": "acme", "amount": 1, **more} for more in ({HERE: 1}, {})]
    results = send(api, "/v1/batch", {"commands": commands}, ODD["half an emoji"]).json()["results"]
    assert [result["status"] for result in results] == [400, 200]


@pytest.mark.parametrize("filler", [0, 40_000], ids=["small", "large"])
def test_a_response_with_an_odd_value_is_billed_by_its_usage(api, ledger, filler):
    choices = [{"message": {"content": HERE, "tool_calls": [{"input": HERE, "args": HERE}]}, "logprobs": [0] * filler}]
    request = {"messages": [{"role": "user", "content": HERE}], "max_tokens": 1000}
    for name, odd in ODD.items():
        hold = ledger.reserve("acme", model=MINI, input_tokens=10_000, max_output_tokens=1000)
        settled = send(api, f"/v1/holds/{hold.id}/settle", {"response": chat_response(choices=choices)}, odd)
        assert (settled.json().get("amount"), settled.json().get("estimated")) == (2100, False), (name, settled.text)
    held = send(api, "/v1/holds", {"account": "acme", "model": MINI, "request": request}, ODD["half an emoji"])
    assert held.json()["amount"] > 600


def test_a_count_that_cannot_be_used_is_never_billed_as_zero_in_silence(api, ledger):
    def charge(odd, **usage):
        response = {"usage": {"prompt_tokens": 10, "completion_tokens": 5} | usage}
        return send(api, "/v1/charges", {"account": "acme", "model": MINI, "response": response}, odd).json()

    for name in ("prompt_tokens", "completion_tokens"):
        for odd in (b"1e400", b"NaN"):
            assert charge(odd, **{name: HERE})["error"]["field"] == name
    assert charge(b"null", prompt_tokens=HERE)["unpriced"]
