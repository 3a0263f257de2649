"""Each usage field is priced, a part of one that is, or free. Anything else marks the charge."""

import typing

import anthropic.types
import anthropic.types.beta
import groq.types.chat.chat_completion
import groq.types.chat.chat_completion_chunk
import openai.types
import openai.types.audio.transcription
import openai.types.images_response
import openai.types.realtime
import openai.types.responses.response
import pytest
from google import genai
from google.genai._gaos.types.interactions.usage import Usage as InteractionUsage
from pydantic import BaseModel

from tests.providers.billing import billed, chat, marks, settled, streamed
from tests.providers.samples import SAMPLES
from tests.support import MINI, recorded_responses
from tillbook import InvalidRequest, Usage
from tillbook.providers.answers import anthropic as messages
from tillbook.providers.answers import gemini, gemini_interactions, openai_chat, openai_responses, openai_tools
from tillbook.providers.answers.accounting import Role

SDK_TYPES = [
    (openai.types.CompletionUsage, openai_chat.FIELDS),
    (openai.types.create_embedding_response.Usage, openai_chat.FIELDS),
    (openai.types.responses.ResponseUsage, openai_responses.FIELDS),
    (openai.types.realtime.RealtimeResponseUsage, openai_responses.FIELDS),
    (openai.types.images_response.Usage, openai_responses.FIELDS),
    (openai.types.audio.transcription.UsageTokens, openai_responses.FIELDS),
    (openai.types.responses.response.ToolUsage, openai_tools.FIELDS),
    (openai.types.images_response.SvgUsage, openai_tools.SVG_FIELDS),
    (anthropic.types.Usage, messages.FIELDS),
    (anthropic.types.MessageDeltaUsage, messages.FIELDS),
    (anthropic.types.beta.BetaUsage, messages.FIELDS),
    (anthropic.types.beta.BetaMessageDeltaUsage, messages.FIELDS),
    (genai.types.GenerateContentResponseUsageMetadata, gemini.FIELDS),
    (genai.types.UsageMetadata, gemini.FIELDS),
    (InteractionUsage, gemini_interactions.FIELDS),
    (groq.types.CompletionUsage, openai_chat.FIELDS),
    (groq.types.chat.chat_completion.XGroqUsage, openai_chat.GROQ_FIELDS),
]


def leaves(annotation):
    """The classes and literal values in an annotation."""
    annotation = getattr(annotation, "__value__", annotation)
    return [leaf for inner in typing.get_args(annotation) for leaf in leaves(inner)] or [annotation]


def unclassified(sdk_type, table):
    sdk_type.model_rebuild()
    for name, field in sdk_type.model_fields.items():
        if (role := table.get(name := field.alias or name)) is None:
            yield name
        elif not isinstance(role, Role):
            inner = [
                leaf for leaf in leaves(field.annotation) if isinstance(leaf, type) and issubclass(leaf, BaseModel)
            ]
            assert inner, f"{name} is no longer an object"
            yield from (f"{name}.{path}" for kind in inner for path in unclassified(kind, role))


@pytest.mark.parametrize(("sdk_type", "table"), SDK_TYPES, ids=[f"{t.__module__}.{t.__name__}" for t, _ in SDK_TYPES])
def test_every_usage_field_of_the_installed_sdks_is_classified(sdk_type, table):
    assert list(unclassified(sdk_type, table)) == []


def test_a_field_that_is_not_classified_is_found():
    table = openai_chat.FIELDS | {"prompt_tokens_details": {}}
    assert "prompt_tokens_details.cached_tokens" in unclassified(openai.types.CompletionUsage, table)


def test_every_category_of_refusal_in_the_installed_sdk_is_classified():
    categories = leaves(anthropic.types.beta.BetaRefusalStopDetails.model_fields["category"].annotation)
    assert {name for name in categories if isinstance(name, str)} == {
        *filter(None, messages.FREE_REFUSALS),
        *messages.BILLED_REFUSALS,
    }


def test_no_recorded_response_is_marked_but_for_a_price_that_the_catalog_lacks(offline):
    prices = [offline.price(provider=row["provider"], response=row["response"]) for row in recorded_responses()]
    marked = [(price.model, price.unpriced) for price in prices if price.unpriced]
    assert (len(prices), marked) == (675, [("google/gemini-2.0-flash", ("Vertex's own price for it",))] * 7)


ANSWERS = {
    **{sample.model: sample.response for sample in SAMPLES.values()},
    "aws/amazon.nova-pro-v1:0": {"usage": {"inputTokens": 1000, "outputTokens": 300}},
    "cohere/command-r": {"usage": {"billed_units": {"input_tokens": 1000, "output_tokens": 300}}},
    "mistral/mistral-large-2512": chat(),
    "mistral/mistral-ocr-latest": {"usage_info": {"pages_processed": 3, "doc_size_bytes": 999}},
    "perplexity/sonar-deep-research": chat(citation_tokens=40, num_search_queries=2, search_context_size="low"),
    "voyageai/voyage-3.5": {"data": [{}], "usage": {"total_tokens": 1000}},
}


@pytest.mark.parametrize("model", ANSWERS)
def test_an_unknown_count_above_zero_marks_the_charge(offline, model):
    answer = ANSWERS[model]
    [root] = answer.keys() & {"usage", "usageMetadata", "usage_info"}
    harmless = {"none": 0, "label": "new", "flag": True, "empty": {"tokens": 0}}
    ordinary = settled(offline, model, answer | {root: answer[root] | harmless})
    odd = settled(offline, model, answer | {root: answer[root] | {"novel": {"tokens": 5}}})
    assert (marks(ordinary), marks(odd)) == ([], [f"{root}.novel"])
    assert odd.amount == ordinary.amount > 0


def test_marks_are_few_and_plain_and_calls_with_one_mark_share_an_item(offline):
    names = {"<b>\n": 1} | {f"count_{number}": 1 for number in range(20)}
    charges = [billed(offline, MINI, chat(prompt_tokens_details=names)) for _ in range(2)]
    assert marks(charges[0])[:2] == ["usage.prompt_tokens_details.(an odd name)", "usage.prompt_tokens_details.count_0"]
    assert len(marks(charges[0])) == 8
    assert [review.marked_calls for review in offline.reviews() if "count_0" in review.message] == [4]


@pytest.mark.parametrize(
    ("model", "answer"),
    [
        (MINI, chat(total_tokens=1500)),
        (MINI, {"usage": {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1500}}),
        ("google/gemini-2.5-flash", {"usageMetadata": {"promptTokenCount": 1000, "totalTokenCount": 1500}}),
        ("aws/amazon.nova-pro-v1:0", {"usage": {"inputTokens": 1000, "outputTokens": 100, "totalTokens": 1500}}),
    ],
)
def test_parts_that_do_not_reach_the_total_mark_the_charge(offline, model, answer):
    assert marks(settled(offline, model, answer)) == ["a total that is more than its parts"]


@pytest.mark.parametrize(
    ("usage", "counts"),
    [
        ({"reasoning_tokens": 400}, {"input_tokens": 1000, "output_tokens": 500, "output_reasoning_tokens": 400}),
        ({"cache_read_input_tokens": 400}, {"input_tokens": 1400, "output_tokens": 100, "cache_read_tokens": 400}),
    ],
)
def test_tokens_that_only_the_total_includes_are_billed(offline, usage, counts):
    charge = billed(offline, MINI, chat(total_tokens=1500, **usage))
    assert (charge.usage, marks(charge)) == (Usage(**counts), [])


def test_cached_tokens_far_above_the_prompt_are_not_billed(offline):
    charge = billed(offline, MINI, chat(prompt_tokens_details={"cached_tokens": 400_000}))
    assert (charge.cost, marks(charge)) == (75 + 60, ["parts that are more than their total"])


def test_parts_that_together_exceed_their_total_mark_the_charge(offline):
    charge = billed(offline, MINI, chat(prompt_tokens_details={"cached_tokens": 600, "cache_write_tokens": 600}))
    assert marks(charge) == ["parts that are more than their total"]


@pytest.mark.parametrize(
    ("usage", "counts"),
    [
        ({"completion_tokens": 0}, (1000, 100)),
        ({"completion_tokens": None}, (1000, 100)),
        ({"prompt_tokens": None, "completion_tokens": 90}, (777, 90)),
        ({"prompt_tokens": 0, "completion_tokens": 0}, (777, 100)),
    ],
)
@pytest.mark.parametrize("is_stream", [False, True])
def test_a_zero_beside_real_text_is_estimated_and_marked(offline, usage, counts, is_stream):
    answer = chat("word" * 100, **usage)
    with offline.meter("acme", model=MINI, input_tokens=777) as call:
        call.feed(answer) if is_stream else call.settle(response=answer)
    assert (call.charge.usage.input_tokens, call.charge.usage.output_tokens) == counts
    assert (call.charge.estimated, marks(call.charge)) == (True, ["a count of zero beside an answer"])


def test_a_programs_tool_call_really_uses_no_tokens(offline):
    call = {"type": "function_call", "arguments": '{"sku": 1}', "caller": {"type": "program"}}
    answer = {"output": [call], "usage": {"input_tokens": 0, "output_tokens": 0}}
    events = [
        {"type": "response.output_item.added", "item": call},
        {"type": "response.function_call_arguments.delta", "delta": call["arguments"]},
        {"type": "response.completed", "response": answer},
    ]
    for charge in (settled(offline, MINI, answer), streamed(offline, MINI, events)):
        assert (charge.amount, charge.estimated) == (0, False)


def test_more_text_than_its_tokens_can_hold_is_marked(offline):
    charge = settled(offline, MINI, chat("word " * 1000, completion_tokens=1))
    assert marks(charge) == ["more text than its count of tokens can hold"]


@pytest.mark.parametrize(("endings", "tokens"), [(["length"] * 4, 200), (["length", "length", "stop", "stop"], 220)])
def test_llama_cpp_counts_one_of_four_choices_and_all_are_billed(offline, endings, tokens):
    choices = [{"message": {"content": "word" * 60}, "finish_reason": ending} for ending in endings]
    charge = settled(offline, MINI, chat(completion_tokens=50) | {"choices": choices, "timings": {"predicted_n": 50}})
    assert charge.usage.output_tokens == tokens
    assert marks(charge) == ["a usage that counts only one of several choices"]


def test_gemini_live(offline):
    usage = {"promptTokenCount": 500, "responseTokenCount": 1000, "totalTokenCount": 1500}
    usage["responseTokensDetails"] = [{"modality": "AUDIO", "tokenCount": 1000}]
    for answer in ({"usageMetadata": usage}, genai.types.LiveServerMessage(usage_metadata=usage)):
        charge = settled(offline, "google/gemini-live-2.5-flash", answer)
        assert (charge.cost, charge.estimated) == (12_250, False)


def test_an_interactions_thoughts_and_searches_are_billed_and_what_search_found_is_not(offline):
    usage = {"total_input_tokens": 1000, "total_output_tokens": 100, "total_thought_tokens": 900}
    usage |= {"total_tool_use_tokens": 500, "total_tokens": 2500}
    steps = [{"type": "google_search_call", "arguments": {"queries": ["tills", "bells"]}}]
    charge = settled(offline, "google/gemini-2.5-flash-lite", {"usage": usage, "steps": steps})
    assert (charge.cost, charge.estimated) == (100 + 400 + 35_000, False)
    steps.append({"type": "url_context_call", "arguments": {"urls": ["https://example.com"]}})
    assert settled(offline, "google/gemini-2.5-flash-lite", {"usage": usage, "steps": steps}).cost == charge.cost + 50


@pytest.mark.parametrize(
    ("model", "cost", "image_tokens"), [("openai/gpt-image-1.5", 133_370, 4160), ("openai/gpt-image-2", 125_050, 0)]
)
def test_an_image_models_output_is_image(offline, model, cost, image_tokens):
    charge = settled(offline, model, {"usage": {"input_tokens": 50, "output_tokens": 4160}})
    assert (charge.cost, charge.usage.output_image_tokens, charge.estimated) == (cost, image_tokens, False)


@pytest.mark.parametrize(
    ("model", "usage", "counts"),
    [
        ("mistral/mistral-small-latest", {"num_cached_tokens": 600}, {"cache_read_tokens": 600}),
        ("moonshotai/kimi-k2.6", {"cached_tokens": 600}, {"cache_read_tokens": 600}),
        ("mistral/voxtral-mini-2602", {"prompt_audio_seconds": 36}, {"audio_seconds": 36, "input_audio_seconds": 36}),
        # These models have no rate for a cache, so the counts stay those that release 0.1.0 stored.
        ("cerebras/llama3.1-8b", {"prompt_tokens_details": {"cached_tokens": 600}}, {}),
        ("avian/Meta-Llama-3.1-8B-Instruct", {"cached_tokens": 600}, {}),
    ],
)
def test_a_count_in_a_vendors_own_place_is_kept_where_it_has_a_rate(offline, model, usage, counts):
    charge = settled(offline, model, chat(**usage))
    assert charge.usage == Usage(input_tokens=1000, output_tokens=100, **counts)
    assert not [mark for mark in marks(charge) if mark.startswith("usage.")]


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": "many"}, {"prompt_tokens": 10**13}])
def test_an_answer_that_cannot_be_read_is_estimated_and_never_costs_the_hold(offline, usage):
    with offline.meter("acme", model=MINI, input_tokens=1000) as call, pytest.raises(InvalidRequest):
        call.settle(response=chat("word" * 100) | {"usage": usage})
    assert (call.charge.amount, marks(call.charge)) == (210, ["an answer with no usage"])
