"""Gemini's generateContent, and the messages of a Live session."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tillbook.pricing.cards import VERTEX
from tillbook.providers.answers.accounting import SHORT_OF_TOTAL, added, fields, plain, unknown_counts
from tillbook.providers.answers.costs import COST_FIELDS
from tillbook.providers.wire import Json, Piece, Reading, count, has_any, items, part, present

_BY_MODALITY = fields(priced="modality tokenCount")

FIELDS = COST_FIELDS | fields(
    priced="promptTokenCount cachedContentTokenCount candidatesTokenCount responseTokenCount thoughtsTokenCount "
    "toolUsePromptTokenCount serviceTier trafficType",
    parts="totalTokenCount pydanticAiGateway",
    promptTokenDetails=_BY_MODALITY,  # Embeddings spell this list without the plural.
    promptTokensDetails=_BY_MODALITY,
    cacheTokensDetails=_BY_MODALITY,
    candidatesTokensDetails=_BY_MODALITY,
    responseTokensDetails=_BY_MODALITY,
    toolUsePromptTokensDetails=_BY_MODALITY,
)

_MODALITIES = {"TEXT": "text", "AUDIO": "audio", "IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video"}
_VERTEX_TIERS = {
    "TRAFFIC_TYPE_UNSPECIFIED": "",
    "ON_DEMAND": "standard",
    "ON_DEMAND_PRIORITY": "priority",
    "ON_DEMAND_FLEX": "flex",
    "ON_DEMAND_OFFPEAK": "offpeak",
}
_BILLS_SEARCH_BY_PROMPT = re.compile(r"gemini-(live-)?[12]\.")
_LIVE_FIELDS = frozenset(
    {"serverContent", "setupComplete", "toolCall", "server_content", "setup_complete", "tool_call"}
)
_CHUNK_FIELDS = ("candidates", "usageMetadata", "promptFeedback", "prompt_feedback", "modelVersion", *_LIVE_FIELDS)


def is_response(body: Json) -> bool:
    usage = part(body, "usageMetadata") or _in_camel_case(part(body, "usage_metadata"))
    return has_any(usage, "promptTokenCount", "candidatesTokenCount", "responseTokenCount", "thoughtsTokenCount")


def read(body: Json, model: str) -> Reading:
    if "usageMetadata" not in body:
        body = _in_camel_case(body)
    usage, candidates = part(body, "usageMetadata"), items(body, "candidates")
    thoughts = count(usage, "thoughtsTokenCount")
    counts = Counter(
        input_tokens=count(usage, "promptTokenCount"),
        cache_read_tokens=count(usage, "cachedContentTokenCount"),
        output_tokens=count(usage, "candidatesTokenCount") + count(usage, "responseTokenCount") + thoughts,
        output_reasoning_tokens=thoughts,
    )
    units_by_list = {
        "promptTokensDetails": ["input_{}_tokens"],
        "promptTokenDetails": ["input_{}_tokens"],
        "cacheTokensDetails": ["cache_{}_read_tokens"],
        "candidatesTokensDetails": ["output_{}_tokens"],
        "responseTokensDetails": ["output_{}_tokens"],
    }
    unrated = [*unknown_counts(usage, FIELDS, "usageMetadata"), *_unpriced_grounding(candidates)]
    tool_use = count(usage, "toolUsePromptTokenCount")
    if counts["input_tokens"] + counts["output_tokens"] + tool_use < count(usage, "totalTokenCount"):
        unrated.append(SHORT_OF_TOTAL)
    if usage.get("responseTokenCount") and not usage.get("responseTokensDetails"):
        unrated.append("a Live response of no stated modality")

    queries = set(_queries(candidates))
    counts["web_searches"] = billed_searches(len(queries), str(body.get("modelVersion") or model))
    # What Search retrieves is paid for by the search. What other tools return is input.
    if not queries or any(candidate.get("urlContextMetadata") for candidate in candidates):
        counts["input_tool_tokens"] = tool_use
        counts["input_tokens"] += tool_use
        units_by_list["toolUsePromptTokensDetails"] = ["input_{}_tokens", "input_{}_tool_tokens"]

    for name, units in units_by_list.items():
        for detail in items(usage, name):
            if modality := _MODALITIES.get(detail.get("modality", "")):
                for unit in units:
                    counts[unit.format(modality)] += count(detail, "tokenCount")
            elif detail.get("modality") not in (None, "MODALITY_UNSPECIFIED") and detail.get("tokenCount"):
                unrated.append(f"tokens of the modality {plain(detail['modality'])}")

    # Without a split, the output is priced as an image only if the answer has nothing else.
    if not usage.get("candidatesTokensDetails") and set(body.get("modalities") or _modalities(candidates)) == {"image"}:
        counts["output_image_tokens"] = count(usage, "candidatesTokenCount")

    traffic = usage.get("trafficType") or ""
    # A traffic type that is not listed, such as provisioned throughput, is a tier without rates and marks the charge.
    tier = usage.get("serviceTier") or _VERTEX_TIERS.get(traffic)
    if traffic and traffic not in _VERTEX_TIERS:
        tier = plain(traffic)
    return Reading(
        counts=counts,
        served_model=(body.get("modelVersion") or "").removeprefix("models/"),
        service_tier=tier and tier.lower(),
        provider_request_id=body.get("responseId"),
        provider="google",
        region=VERTEX if usage.get("trafficType") else None,  # The Gemini API has no such field.
        unrated=tuple(unrated),
    )


def billed_searches(queries: int, model: str) -> int:
    """Return the searches to bill. Older models are billed once for a prompt, and newer ones for each query."""
    return min(queries, 1) if queries and _BILLS_SEARCH_BY_PROMPT.search(model) else queries


def is_chunk(chunk: Json) -> bool:
    # LangChain's chunks also have a `usage_metadata`, with other fields in it.
    return has_any(chunk, *_CHUNK_FIELDS) or ("usage_metadata" in chunk and is_response(chunk))


def gather(response: dict[str, Any], chunk: Json) -> Piece:
    if "usageMetadata" not in chunk:
        chunk = _in_camel_case(chunk)
    if not _LIVE_FIELDS.isdisjoint(chunk) or "responseTokenCount" in part(chunk, "usageMetadata") or "live" in response:
        return _gather_live(response, chunk)
    candidates = items(chunk, "candidates")
    response.update(present(chunk, "responseId", "modelVersion"))
    if modalities := set(_modalities(candidates)):
        response["modalities"] = modalities.union(response.get("modalities", ()))
    for candidate in candidates:
        if grounding := present(candidate, "groundingMetadata", "urlContextMetadata"):
            response.setdefault("candidates", []).append(grounding)
    finishes = any(c.get("finishReason") for c in candidates) or has_any(part(chunk, "promptFeedback"), "blockReason")
    if finishes:
        response["finished"] = True
    if has_usage := is_response(chunk):
        response["usageMetadata"] = chunk["usageMetadata"]
    return Piece([part(c, "content") for c in candidates], has_usage and "finished" in response, finishes)


def _gather_live(response: dict[str, Any], message: Json) -> Piece:
    """Add a Live message to the session. A session has many turns, and each reports only its own usage."""
    response["live"] = True
    content = part(message, "serverContent")
    if grounding := present(content, "groundingMetadata", "urlContextMetadata"):
        response.setdefault("candidates", []).append(grounding)
    if has_usage := is_response(message):
        response["usageMetadata"] = added(response.get("usageMetadata"), message["usageMetadata"])
    return Piece([part(content, "modelTurn"), part(content, "outputTranscription")], has_usage)


def _unpriced_grounding(candidates: list[Json]) -> Iterator[str]:
    """Name the sources that Google bills for, and that the catalog has no rates for."""
    for candidate in candidates:
        if grounding := part(candidate, "groundingMetadata"):
            for name in present(grounding, "imageSearchQueries", "retrievalQueries"):
                yield f"groundingMetadata.{name}"
            if any(source.get("maps") for source in items(grounding, "groundingChunks")):
                yield "grounding with Google Maps"


def _modalities(candidates: list[Json]) -> Iterator[str]:
    for candidate in candidates:
        for piece in items(part(candidate, "content"), "parts"):
            if media := part(piece, "inlineData"):
                yield str(media.get("mimeType")).partition("/")[0]
            elif piece.get("text") and not piece.get("thought"):
                yield "text"


def _queries(candidates: list[Json]) -> Iterator[str]:
    for candidate in candidates:
        yield from filter(None, part(candidate, "groundingMetadata").get("webSearchQueries") or ())


def _in_camel_case(value: Any) -> Any:
    """Respell the fields in camel case. The SDK's own dumps have them in snake case."""
    if isinstance(value, list):
        return [_in_camel_case(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {re.sub("_(.)", lambda m: m[1].upper(), name): _in_camel_case(item) for name, item in value.items()}
