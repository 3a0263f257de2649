from functools import cache

import pytest
from pydantic import TypeAdapter

from tests.providers.samples import SAMPLES, STOP
from tests.support import MINI

adapter = cache(TypeAdapter)


def streamed(ledger, model, chunks):
    with ledger.meter("acme", model=model, input_tokens=777) as call:
        for chunk in chunks:
            call.feed(chunk)
    return call.charge


@pytest.fixture(params=["dicts", "sdk objects"])
def chunks(request, name):
    sample = SAMPLES[name]
    return (
        sample.chunks if request.param == "dicts" else [*map(adapter(sample.chunk_type).validate_python, sample.chunks)]
    )


@pytest.mark.parametrize("name", SAMPLES)
def test_a_whole_stream_is_billed_like_its_response(offline, name, chunks):
    charge = streamed(offline, SAMPLES[name].model, chunks)
    assert (charge.amount, charge.estimated, charge.provider_request_id) == (SAMPLES[name].amount, False, "call-1")


@pytest.mark.parametrize("name", SAMPLES)
def test_a_stream_cut_short_is_billed_for_what_was_reported_and_seen(offline, name, chunks):
    charge = streamed(offline, SAMPLES[name].model, chunks[:2])
    prompt = 1000 if name in ("messages", "gemini") else 777
    assert (charge.usage.input_tokens, charge.usage.output_tokens) == (prompt, 10)
    assert (charge.estimated, charge.provider_request_id) == (True, "call-1")


def test_anthropics_later_counts_overwrite_and_the_cache_split_stays(offline):
    start = {"input_tokens": 500, "output_tokens": 1, "cache_creation_input_tokens": 30, "service_tier": "batch"}
    start["cache_creation"] = {"ephemeral_5m_input_tokens": 10, "ephemeral_1h_input_tokens": 20}
    end = {"input_tokens": 400, "output_tokens": 300, "cache_creation_input_tokens": None}
    events = [
        {"type": "message_start", "message": {"usage": start}},
        {"type": "ping"},
        {"type": "message_delta", "usage": end},
    ]
    charge = streamed(offline, SAMPLES["messages"].model, events)
    assert (charge.usage.input_tokens, charge.usage.cache_write_1h_tokens, charge.usage.output_tokens) == (430, 20, 300)
    assert charge.service_tier == "batch"


def test_a_running_usage_is_final_only_once_the_answer_has_finished(offline):
    running = [{"choices": [{"delta": {}}], "usage": {"prompt_tokens": 50, "completion_tokens": n}} for n in (1, 2, 3)]
    cut, whole = streamed(offline, MINI, running), streamed(offline, MINI, [*running, running[-1] | STOP])
    assert (cut.usage.output_tokens, cut.estimated) == (3, True)
    assert (whole.usage.output_tokens, whole.estimated) == (3, False)


def test_geminis_searches_count_whichever_chunk_names_them(offline):
    searched = {"candidates": [{"groundingMetadata": {"webSearchQueries": ["tills"]}}]}
    assert streamed(offline, SAMPLES["gemini"].model, [searched, *SAMPLES["gemini"].chunks]).usage.web_searches == 1
