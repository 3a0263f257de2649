"""Anthropic's Messages."""

from functools import reduce
from itertools import groupby
from typing import Any

from tillbook.providers.answers.accounting import added, fields, other_models, plain, reading_of
from tillbook.providers.answers.costs import COST_FIELDS
from tillbook.providers.wire import Json, Piece, Reading, count, has_any, items, part, present

_TOKEN_FIELDS = fields(
    priced="input_tokens output_tokens cache_creation_input_tokens cache_read_input_tokens",
    cache_creation=fields(priced="ephemeral_5m_input_tokens ephemeral_1h_input_tokens"),
    output_tokens_details=fields(priced="thinking_tokens"),
)

FIELDS = (COST_FIELDS | _TOKEN_FIELDS) | fields(
    priced="service_tier speed inference_geo",
    parts="fallback_credit total_tokens",
    server_tool_use=fields(priced="web_search_requests", free="web_fetch_requests tool_search_requests"),
    iterations=_TOKEN_FIELDS | fields(priced="type model"),
)

# Anthropic's page "Refusals and fallback pricing" says which refusals before any output it bills.
FREE_REFUSALS = (None, "cyber", "cryptanalysis", "general_harms")
BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")

_OWN_FIELDS = frozenset(
    {"cache_creation_input_tokens", "cache_read_input_tokens", "cache_creation"}
    | {"server_tool_use", "service_tier", "speed", "iterations"}
)
_SOME_OUTPUT = {"type": "output"}
"""A stream keeps this in place of the blocks that the model wrote."""


def is_response(body: Json) -> bool:
    usage = part(body, "usage")
    is_own = body.get("type") == "message" or not _OWN_FIELDS.isdisjoint(usage)
    return is_own and has_any(usage, "input_tokens", "output_tokens")


def read(body: Json, model: str) -> Reading:
    usage = part(body, "usage")
    region, speed = usage.get("inference_geo"), usage.get("speed")
    reading = reading_of(body, _counts(usage), FIELDS)
    reading.service_tier = usage.get("service_tier") if speed in (None, "standard") else speed
    reading.region = None if region == "not_available" else region
    iterations = items(usage, "iterations")
    if any(iteration.get("type") == "fallback_message" for iteration in iterations):
        _read_fallbacks(reading, iterations, items(body, "content"))
    is_refused = body.get("stop_reason") == "refusal" and "claude" in model and not _has_output(body, reading)
    if is_refused and _is_free_refusal(reading, part(body, "stop_details")):
        if reading.counts["output_tokens"]:
            reading.unrated += ("a refusal with output tokens and no content",)
        else:
            reading.counts, reading.is_waived = {}, True
    if iterations:
        _read_work_beside_the_totals(reading, iterations)
    if body.get("container") and not any(part(usage, "server_tool_use").values()):
        # A container is free beside the web tools. Otherwise it is billed by the hour, which no answer reports.
        reading.unrated += ("the time of a code execution container",)
    return reading


def is_chunk(chunk: Json) -> bool:
    return str(chunk.get("type")).startswith(("message_", "content_block_"))


def gather(response: dict[str, Any], event: Json) -> Piece:
    kind, content = event["type"], response.setdefault("content", [])
    if kind.startswith("content_block_"):
        block = part(event, "content_block")
        if block.get("type") == "fallback":
            content.append(block)
            response.update(present(part(block, "to"), "model"))
        elif content[-1:] != [_SOME_OUTPUT] and (kind == "content_block_delta" or _is_output(block)):
            content.append(_SOME_OUTPUT)
        return Piece(event.get("delta"))
    message = part(event, "message") if kind == "message_start" else {}
    response.update(present(message, "id", "model", "container"), **present(event, "copilot_usage"), type="message")
    response.update(present(part(event, "delta"), "stop_reason", "stop_details", "container"))
    # Later counts are cumulative, so they replace earlier ones. What they leave out stays from the start.
    usage = part(message, "usage") or part(event, "usage")
    response.setdefault("usage", {}).update({name: value for name, value in usage.items() if value is not None})
    is_last = kind == "message_delta"
    return Piece(is_final=is_last and usage.get("output_tokens") is not None, finishes=is_last)


def _counts(usage: Json) -> dict[str, int]:
    lifetimes = part(usage, "cache_creation")
    short, long = count(lifetimes, "ephemeral_5m_input_tokens"), count(lifetimes, "ephemeral_1h_input_tokens")
    written = max(count(usage, "cache_creation_input_tokens"), short + long)
    cached = count(usage, "cache_read_input_tokens")
    return {
        "input_tokens": count(usage, "input_tokens") + written + cached,
        "cache_read_tokens": cached,
        "cache_write_tokens": written,
        "cache_write_5m_tokens": short,
        "cache_write_1h_tokens": long,
        "output_tokens": count(usage, "output_tokens"),
        "output_reasoning_tokens": count(part(usage, "output_tokens_details"), "thinking_tokens"),
        "web_searches": count(part(usage, "server_tool_use"), "web_search_requests"),
    }


def _read_fallbacks(reading: Reading, iterations: list[Json], content: list[Json]) -> None:
    """Bill each model's attempt at its own rates. The totals describe only the last attempt."""
    turns = [iteration for iteration in iterations if iteration.get("type") in ("message", "fallback_message")]
    *declined, (model, last) = [(model, list(run)) for model, run in groupby(turns, lambda turn: turn.get("model"))]
    reading.served_model = model or reading.served_model
    # In a stream, the totals may still hold the first attempt's split of cache writes.
    own, totals = reduce(added, map(_counts, last)), reading.counts
    if (own["input_tokens"], own["output_tokens"]) != (totals["input_tokens"], totals["output_tokens"]):
        reading.counts = own | {name: totals[name] for name in ("web_searches", "output_reasoning_tokens")}
    handovers = iter([block for block in content if block.get("type") == "fallback"])
    for model, attempt in declined:
        handover = next(handovers, {})
        if not any(count(turn, "output_tokens") for turn in attempt):
            if not handover:
                reading.unrated += ("a declined attempt with no category",)
            if _is_free_refusal(reading, part(handover, "trigger")):
                continue
        _add_other_model(reading, model or part(handover, "from").get("model"), attempt)


def _read_work_beside_the_totals(reading: Reading, iterations: list[Json]) -> None:
    for iteration in iterations:
        kind = iteration.get("type")
        if kind == "compaction":
            reading.counts = added(reading.counts, _counts(iteration))
        elif kind == "advisor_message":
            _add_other_model(reading, iteration.get("model"), [iteration])
        elif kind not in ("message", "fallback_message"):
            reading.unrated += (f"usage.iterations of type {plain(kind)}",)
    reading.other_models = other_models((other.model, other.usage.counts()) for other in reading.other_models)


def _add_other_model(reading: Reading, model: object, iterations: list[Json]) -> None:
    if isinstance(model, str):
        reading.other_models += other_models((model, _counts(iteration)) for iteration in iterations)
    else:
        reading.unrated += ("the tokens of an advisor or an attempt that names no model",)


def _is_free_refusal(reading: Reading, details: Json) -> bool:
    """Return whether a refusal is free. A category that is new is billed, and marks the reading."""
    category = details.get("category")
    if category not in (*FREE_REFUSALS, *BILLED_REFUSALS):
        reading.unrated += (f"a refusal in the category {plain(category)}",)
    return category in FREE_REFUSALS


def _has_output(body: Json, reading: Reading) -> bool:
    """Return whether the last attempt wrote anything. A log may have left out the content."""
    if "content" not in body:
        return reading.counts["output_tokens"] > 0
    has_output = False
    for block in items(body, "content"):
        has_output = block.get("type") != "fallback" and (has_output or _is_output(block))
    return has_output


def _is_output(block: Json) -> bool:
    return bool(block) and (block.get("type") != "text" or bool(block.get("text")))
