"""An answer that does not settle its own price is priced from its content, or else marked."""

import pytest

from tests.providers.billing import billed, chat, marks, settled, streamed
from tillbook import InvalidRequest, Ledger
from tillbook.pricing import guesses

OPUS, IMAGER = "anthropic/claude-opus-5", "google/gemini-2.5-flash-image"
PICTURE = {"inlineData": {"mimeType": "image/png", "data": "eA=="}}
LONG = "word " * 5000


def message(*content, **usage):
    return {"type": "message", "content": list(content), "usage": {"input_tokens": 1000, "output_tokens": 5} | usage}


def gemini(*parts, **usage):
    counts = {"promptTokenCount": 10, "candidatesTokenCount": 1290} | usage
    return {"candidates": [{"content": {"parts": list(parts)}, "finishReason": "STOP"}], "usageMetadata": counts}


def test_a_hold_for_a_batch_comes_before_the_tier_in_its_result(offline):
    result = chat(completion_tokens=1000) | {"service_tier": "default"}
    first, second = (offline.reserve("acme", model="gpt-4o", service_tier="batch", amount=1) for _ in range(2))
    assert offline.settle(first.id, response=result).cost == 6_250
    assert offline.settle(first.id, response=result).replayed
    assert offline.settle(second.id, response=result, service_tier="default").cost == 12_500


def test_a_line_of_a_batchs_results_is_billed_at_batch_rates(offline):
    answer = chat(completion_tokens=1000) | {"service_tier": "default", "model": "gpt-4o"}
    line = {"id": "batch_req_1", "custom_id": "1", "response": {"status_code": 200, "body": answer}, "error": None}
    assert offline.record("acme", response=line).cost == 6_250
    assert offline.settle(offline.reserve("acme", model="gpt-4o", amount=1).id, response=line).cost == 6_250
    with pytest.raises(InvalidRequest, match="not served"):
        offline.record("acme", response=line | {"response": {"status_code": 400, "body": {"error": {}}}})


@pytest.mark.parametrize("name", [{"model": "azure/pics"}, {"served_model": "gpt-image-1.5"}])
def test_an_images_answer_is_priced_as_images_under_any_name(name):
    config = {"pricing": {"aliases": {"azure/pics": "openai/gpt-image-1.5"}}}
    answer = {"data": [{}], "usage": {"input_tokens": 50, "output_tokens": 4160}}
    with Ledger(":memory:", config=config, background=False) as ledger:
        ledger.create_account("acme")
        charge = ledger.record("acme", response=answer, **name)
    assert (charge.cost, charge.estimated) == (133_370, False)


def test_geminis_output_without_a_split_is_images_or_is_marked(offline):
    for charge in (settled(offline, IMAGER, gemini(PICTURE)), streamed(offline, IMAGER, [gemini(PICTURE)])):
        assert (charge.cost, charge.estimated) == (38_703, False)
    for answer in (gemini(PICTURE, {"text": "Here."}), chat()):
        assert marks(settled(offline, IMAGER, answer)) == ["output that is not split into text and images"]


@pytest.mark.parametrize(
    ("tool", "effort", "is_marked"),
    [("web_search_preview", None, True), ("web_search_preview", "low", False), ("web_search", None, False)],
)
def test_the_preview_search_of_a_model_that_does_not_reason_is_marked(offline, tool, effort, is_marked):
    answer = {"output": [{"type": "web_search_call"}], "tools": [{"type": tool}], "reasoning": {"effort": effort}}
    answer["usage"] = {"input_tokens": 100, "output_tokens": 10}
    assert billed(offline, "openai/o3" if effort else "openai/gpt-4o", answer).estimated is is_marked


@pytest.mark.parametrize("traffic", ["PROVISIONED_THROUGHPUT", "ON_DEMAND_ULTRA"])
def test_a_traffic_type_without_rates_is_marked(offline, traffic):
    charge = settled(offline, "google/gemini-2.5-flash", gemini(trafficType=traffic))
    assert marks(charge) == [f"service tier {traffic.lower()}"]


def test_an_unknown_speed_and_an_unknown_count_in_quotes_are_marked(offline):
    assert marks(billed(offline, OPUS, message(speed="warp"))) == ["service tier warp"]
    assert marks(billed(offline, OPUS, message(new_tokens="500", old_tokens="0"))) == ["usage.new_tokens"]


def test_more_text_than_the_count_can_hold_is_marked_unless_a_tool_returned_it(offline):
    assert marks(billed(offline, "openai/gpt-4o", chat(LONG, completion_tokens=5))) == [guesses.TOO_MUCH_TEXT]
    text = {"type": "text", "text": LONG}
    assert marks(settled(offline, OPUS, message(text))) == [guesses.TOO_MUCH_TEXT]
    assert marks(settled(offline, OPUS, message({"type": "mcp_tool_result", "content": [text]}))) == []


def test_a_refusal_that_counts_output_tokens_is_billed_and_marked(offline):
    refusal = message(output_tokens=800) | {"stop_reason": "refusal", "stop_details": {"category": "cyber"}}
    charge = billed(offline, OPUS, refusal)
    assert (charge.cost, marks(charge)) == (25_000, ["a refusal with output tokens and no content"])
