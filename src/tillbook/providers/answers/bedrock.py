"""Amazon Bedrock's Converse."""

from typing import Any

from tillbook.providers.answers.accounting import SHORT_OF_TOTAL, fields, plain, unknown_counts
from tillbook.providers.answers.costs import COST_FIELDS
from tillbook.providers.wire import Json, Piece, Reading, count, has_any, items, part, present

FIELDS = COST_FIELDS | fields(
    priced="inputTokens outputTokens cacheReadInputTokens cacheWriteInputTokens",
    parts="totalTokens cacheReadInputTokenCount cacheWriteInputTokenCount",
    cacheDetails=fields(priced="inputTokens ttl"),
)

_EVENTS = ("messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop")


def is_response(body: Json) -> bool:
    return has_any(part(body, "usage"), "inputTokens", "outputTokens")


def read(body: Json, model: str) -> Reading:
    usage = part(body, "usage")
    cached, written = count(usage, "cacheReadInputTokens"), count(usage, "cacheWriteInputTokens")
    counts = {
        "input_tokens": count(usage, "inputTokens") + cached + written,
        "cache_read_tokens": cached,
        "cache_write_tokens": written,
        "output_tokens": count(usage, "outputTokens"),
    }
    unrated = unknown_counts(usage, FIELDS)
    for detail in items(usage, "cacheDetails"):
        if detail.get("ttl") in ("5m", "1h"):
            counts[f"cache_write_{detail['ttl']}_tokens"] = count(detail, "inputTokens")
        else:
            unrated.append(f"cache writes that last {plain(detail.get('ttl'))}")
    if counts["input_tokens"] + counts["output_tokens"] < count(usage, "totalTokens"):
        unrated.append(SHORT_OF_TOTAL)
    if part(body, "trace").get("guardrail"):
        unrated.append("the fees of a guardrail")
    tier = part(body, "serviceTier").get("type")
    return Reading(counts=counts, served_model=body.get("model"), service_tier=tier, unrated=tuple(unrated))


def is_chunk(chunk: Json) -> bool:
    return has_any(chunk, *_EVENTS) or is_response(part(chunk, "metadata"))


def gather(response: dict[str, Any], event: Json) -> Piece:
    last = part(event, "metadata")
    response.update(present(last, "usage", "serviceTier", "trace"), role="assistant")
    return Piece(event.get("contentBlockDelta"), is_final=is_response(last), finishes="messageStop" in event)
