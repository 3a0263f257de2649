"""A large request is measured in another process, and is treated just as a small one is."""

import gc
import json
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from tests.memory import least_peak
from tests.proxy.apis import CHAT, CLAUDE, FORMATS, GEMINI, LOCAL, RESPONSES
from tests.proxy.test_unknown_fields import UNKNOWN, parts
from tests.support import eventually
from tillbook.providers.endpoints.survey import Survey
from tillbook.proxy import packing
from tillbook.proxy.gate import first_refused
from tillbook.web.bodies.pages import PagedBytes

MIB = 2**20
PADDING = b" " * 300_000
OWN_KEY = {"x-tillbook-provider-key": "sk-the-customers-own-key"}
HEAVY = {"metadata": {"lists": [[]] * 150_000}}


def send(till, api, text, stream=False, headers=()):
    path = f"/proxy/{api.provider}{api.request(stream)[0]}"
    return till.http.post(path, content=text, headers=till.headers | dict(headers))


def text_of(api, stream=False, **more):
    return json.dumps(api.request(stream, **more)[1]).encode()


def file(size):
    return parts({"type": "file", "file": {"file_data": "data:application/pdf;base64," + "A" * size}})


@pytest.mark.parametrize(
    ("api", "stream", "more"),
    [
        *((api, stream, {}) for api in FORMATS for stream in (False, True)),
        (LOCAL, True, {"max_tokens": None, "n_predict": -1, "stream_options": {"include_obfuscation": False}}),
        (LOCAL, True, {"stream_options": {"include_usage": "yes"}}),
        (LOCAL, True, {"stream_options": {"include_usage": True}, "max_tokens": 7, "": None}),
        (LOCAL, True, {"stream_options": ["odd"]}),
        (CHAT, False, file(1000) | {"max_tokens": 5, "user": "猫 😀"}),
        (GEMINI, False, {"generation_config": {"maxOutputTokens": 0, "responseSchema": {"type": "STRING"}}}),
        (GEMINI, False, {"generationConfig": {}}),
    ],
)
def test_the_hold_and_the_forwarded_body_are_those_of_a_small_request(till_with, provider, api, stream, more):
    seen = []
    for padding in (b"", PADDING):
        till, holds = till_with(credit="0.01"), []
        provider.will(before=lambda till=till, holds=holds: holds.extend(till.holds()))
        answer = send(till, api, text_of(api, stream, **more) + padding, stream)
        [hold] = holds
        seen.append((answer.status_code, hold.amount, hold.ceiling, provider.seen[-1].body, till.charge().amount))
    assert seen[0] == seen[1]
    assert seen[0][0] == 200
    assert "transfer-encoding" not in provider.seen[-1].headers


def test_what_is_refused_in_a_small_request_is_refused_in_a_large_one(till_with, provider):
    till = till_with(allow=[f"allowed_{number}" for number in range(20)])
    behind_allowed = {f"allowed_{number}": 1 for number in range(20)} | {"costly": 1}
    cases = [(api, more) for api, more, _ in UNKNOWN]
    cases += [(LOCAL, behind_allowed), (RESPONSES, {"previous_response_id": "resp_1"}), (CLAUDE, {"max_tokens": "9"})]
    for api, text in [*((api, text_of(api, **more)) for api, more in cases), (CHAT, b"{"), (CHAT, b"[" * 3000)]:
        small, large = send(till, api, text), send(till, api, text + PADDING)
        assert (large.status_code, large.json()) == (small.status_code, small.json())
    assert provider.seen == []


def test_of_a_repeated_key_the_provider_sees_only_the_one_that_was_measured():
    text = b'{"model":"o1","n":99,"messages":[{"content":"long","content":"x"}],"n":1,"model":"gpt-4o-mini"}'
    call = packing.measure(bytearray(text), packing.Order("openai", CHAT.path, {}, set()))
    [rest] = call.body.values()
    assert (call.model_names, call.choices) == (["gpt-4o-mini"], 1)
    assert bytes(rest) == b'"model":"gpt-4o-mini","n":1,"messages":[{"content":"x"}]'
    assert packing.model_of(bytearray(text), CHAT.path) == "gpt-4o-mini"


def test_a_key_with_no_credit_is_refused_before_its_body_is_decoded(till_with, provider):
    till = till_with(credit="0", pricing={"models": {"local/gift": {"input_mtok": "0", "output_mtok": "0"}}})
    # Decoding would have found the unknown field first.
    answer = till.post(CHAT, **HEAVY, costly=1)
    assert (answer.status_code, answer.json()["error"]["type"]) == (402, "insufficient_quota")
    assert till.post(GEMINI, labels=HEAVY, costly=1).status_code == 402
    assert till.post(LOCAL, **HEAVY, model="gift").status_code == 200
    stored = [{"role": "assistant", "audio": {"id": f"{number:0300}"}} for number in range(15_000)]
    assert till.post(CHAT, headers=OWN_KEY, **HEAVY, costly=1, messages=stored).status_code == 200


def test_finding_the_model_builds_no_other_value():
    text = bytearray(text_of(CHAT, **HEAVY))
    assert packing.model_of(text, CHAT.path) == CHAT.model
    assert least_peak(lambda: packing.model_of(text, CHAT.path)) < 50_000


@pytest.mark.parametrize("api", [CHAT, CLAUDE, GEMINI])
def test_too_many_values_are_refused_in_the_providers_shape(till, provider, api):
    answer = send(till, api, b'{"tools":[%s[]]}' % (b"[]," * 2 * MIB))
    error = answer.json()["error"]
    assert (answer.status_code, error.get("reason", error["code"]), provider.seen) == (413, "too_large", [])


def test_huge_names_do_not_come_back_to_the_worker(till):
    answer = till.post(CHAT, service_tier="x" * 5 * MIB)
    assert (answer.status_code, "too many or too long" in answer.text) == (400, True)


def test_a_call_that_waits_for_its_answer_has_given_its_room_back(till_with, provider):
    """Together these are more than an account may have in flight."""
    till, gate, text = till_with(credit="100"), provider.gate(), msgspec.json.encode(CHAT.request(**file(3 * MIB))[1])
    provider.will(times=6, before=gate)
    with ThreadPoolExecutor(6) as threads:
        answers = [threads.submit(send, till, CHAT, text) for _ in range(6)]
        eventually(lambda: len(provider.seen) == 6, seconds=25)
        gate.set()
    assert [answer.result().status_code for answer in answers] == [200] * 6


def test_a_survey_keeps_only_so_many_names_and_the_rest_stay_refused():
    survey, names = Survey(), [f"name_{number}" for number in range(30_000)]
    for name in names:
        survey.add_unknown("field", name)
        survey.add_stored(name, is_read=name == names[-1], must_be_own=False)
    assert len(survey.unknown) == len(survey.stored) == 20_001
    assert len(first_refused(survey, allowed=set(names[:-1]))) == 1
    assert [(one.must_be_own, one.times_read) for one in survey.stored.values() if one.times_read] == [(True, 1)]


def test_a_refused_body_is_dropped_without_the_collectors_help(till):
    gc.disable()
    try:
        assert till.post(CHAT, user="x" * MIB, costly=1).status_code == 400
        assert send(till, CHAT, b"[]," * 2 * MIB).status_code == 413
        assert not any(len(one) for one in gc.get_objects() if type(one) is PagedBytes)
    finally:
        gc.enable()
