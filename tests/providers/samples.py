"""One call in each format, whole and as a stream. Each used 1,000 tokens in, 600 of them cached, and 300 out."""

from typing import Any, NamedTuple

import anthropic.types
import openai.types.chat
import openai.types.responses
from google.genai.types import GenerateContentResponse

WORDS = "Forty bytes of text, which make 10 token"


class Sample(NamedTuple):
    model: str
    amount: int
    response: dict
    chunks: list
    """The text comes in the first two, and the final usage after them."""
    response_type: Any
    chunk_type: Any


def chat(model, amount, usage, ending):
    head = {"id": "call-1", "created": 1, "model": model.partition("/")[2]}
    usage = {"prompt_tokens": 1000, "completion_tokens": 300, "total_tokens": 1300, **usage}
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": WORDS}}
    response = head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    texts = [{"choices": [{"index": 0, "delta": delta}]} for delta in ({"role": "assistant"}, {"content": WORDS})]
    chunks = [head | {"object": "chat.completion.chunk"} | chunk for chunk in (*texts, *ending(usage))]
    return Sample(
        model, amount, response, chunks, openai.types.chat.ChatCompletion, openai.types.chat.ChatCompletionChunk
    )


def responses():
    head = {"id": "call-1", "object": "response", "created_at": 1, "model": "gpt-4o-mini", "output": []}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    usage = {"input_tokens": 1000, "output_tokens": 300, "total_tokens": 1300}
    usage["input_tokens_details"] = {"cached_tokens": 600, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    place = {"item_id": "item", "output_index": 0, "content_index": 0, "logprobs": []}
    events = [
        {"type": "response.created", "response": head | {"usage": None}},
        {"type": "response.output_text.delta", "delta": WORDS, **place},
        {"type": "response.output_text.done", "text": WORDS, **place},
        {"type": "response.completed", "response": head | {"usage": usage}},
    ]
    events = [event | {"sequence_number": number} for number, event in enumerate(events)]
    types = openai.types.responses
    return Sample("openai/gpt-4o-mini", 285, head | {"usage": usage}, events, types.Response, types.ResponseStreamEvent)


def messages():
    head = {"id": "call-1", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5", "content": []}
    usage = {"input_tokens": 400, "cache_read_input_tokens": 600, "output_tokens": 300}
    events = [
        {"type": "message_start", "message": head | {"usage": usage | {"output_tokens": 1}}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": WORDS}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 300}},
        {"type": "message_stop"},
    ]
    types = anthropic.types.Message, anthropic.types.RawMessageStreamEvent
    return Sample("anthropic/claude-sonnet-4-5", 5_880, head | {"usage": usage}, events, *types)


def gemini():
    head = {"responseId": "call-1", "modelVersion": "gemini-2.5-flash"}
    prompt = {"promptTokenCount": 1000, "cachedContentTokenCount": 600, "trafficType": "ON_DEMAND"}
    prompt["promptTokensDetails"] = [{"modality": "AUDIO", "tokenCount": 100}]
    usage = prompt | {"candidatesTokenCount": 100, "thoughtsTokenCount": 200}
    response = head | {"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage}
    text = {"candidates": [{"content": {"parts": [{"text": WORDS[:20]}]}}], "usageMetadata": prompt}
    chunks = [head | text, head | text, response]
    return Sample("google/gemini-2.5-flash", 958, response, chunks, GenerateContentResponse, GenerateContentResponse)


CACHED = {"prompt_tokens_details": {"cached_tokens": 600}}
STOP = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}

SAMPLES = {
    "chat": chat("openai/gpt-4o-mini", 285, CACHED, lambda usage: [STOP, {"choices": [], "usage": usage}]),
    "groq": chat("groq/openai/gpt-oss-120b", 447, CACHED, lambda usage: [STOP | {"x_groq": {"usage": usage}}]),
    "deepseek": chat(
        "deepseek/deepseek-v4-flash", 242, {"prompt_cache_hit_tokens": 600}, lambda usage: [STOP | {"usage": usage}]
    ),
    "responses": responses(),
    "messages": messages(),
    "gemini": gemini(),
}
