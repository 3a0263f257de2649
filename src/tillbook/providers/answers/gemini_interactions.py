"""Gemini's Interactions."""

from typing import Any

from tillbook.providers.answers.accounting import SHORT_OF_TOTAL, fields, plain, reading_of
from tillbook.providers.answers.gemini import billed_searches
from tillbook.providers.wire import Json, Piece, Reading, count, has_any, items, part, present

_UNITS_BY_LIST = {
    "input_tokens_by_modality": "input_{}_tokens",
    "tool_use_tokens_by_modality": "input_{}_tokens",
    "cached_tokens_by_modality": "cache_{}_read_tokens",
    "output_tokens_by_modality": "output_{}_tokens",
}
_MEDIA = {"audio": "audio", "image": "image", "document": "image", "video": "video"}

FIELDS = fields(
    priced="total_input_tokens total_cached_tokens total_tool_use_tokens total_output_tokens total_thought_tokens",
    parts="total_tokens initial_input_tokens",
    unpriced="total_audio_seconds total_audio_video_seconds total_standby_seconds",
    grounding_tool_count=fields(priced="type count"),
) | dict.fromkeys(_UNITS_BY_LIST, fields(priced="modality tokens"))


def is_response(body: Json) -> bool:
    return has_any(part(body, "usage"), "total_input_tokens", "total_output_tokens")


def read(body: Json, model: str) -> Reading:
    usage = part(body, "usage")
    thoughts, tool_use = count(usage, "total_thought_tokens"), count(usage, "total_tool_use_tokens")
    grounding = {tool.get("type"): count(tool, "count") for tool in items(usage, "grounding_tool_count")}
    queries = grounding.pop("google_search", 0) or len(_queries(items(body, "steps")))
    counts = {
        "input_tokens": count(usage, "total_input_tokens") + tool_use,
        "output_tokens": count(usage, "total_output_tokens") + thoughts,
        "output_reasoning_tokens": thoughts,
        "cache_read_tokens": count(usage, "total_cached_tokens"),
        "web_searches": billed_searches(queries, model),
    }
    reading = reading_of(body, counts, FIELDS)
    if counts["input_tokens"] + counts["output_tokens"] < count(usage, "total_tokens"):
        reading.unrated += (SHORT_OF_TOTAL,)
    reading.unrated += tuple(f"grounding with {plain(tool)}" for tool, uses in grounding.items() if uses)
    # What Search retrieves is paid for by the search. A page that was fetched by its URL is input.
    if queries and all(step.get("type") != "url_context_call" for step in items(body, "steps")):
        counts["input_tokens"] -= tool_use
    for name, pattern in _UNITS_BY_LIST.items():
        for detail in items(usage, name):
            if modality := _MEDIA.get(detail.get("modality", "")):
                unit = pattern.format(modality)
                reading.counts_if_rated[unit] = reading.counts_if_rated.get(unit, 0) + count(detail, "tokens")
    return reading


def is_chunk(chunk: Json) -> bool:
    return str(chunk.get("event_type")).startswith(("interaction.", "step.", "content."))


def gather(response: dict[str, Any], event: Json) -> Piece:
    latest = part(event, "interaction")
    response.update(present(latest, "id", "model", "service_tier", "usage"))
    delta = part(event, "delta")
    if delta.get("type") in ("google_search_call", "url_context_call"):
        response.setdefault("steps", []).append(delta)
    is_last = event["event_type"].startswith("interaction.complete")
    return Piece(delta, is_final=is_last and is_response(latest), finishes=is_last)


def _queries(steps: list[Json]) -> set[str]:
    calls = (step for step in steps if step.get("type") == "google_search_call")
    return {query for call in calls for query in part(call, "arguments").get("queries") or () if query}
