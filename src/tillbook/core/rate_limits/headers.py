"""The HTTP headers of a refusal, as the providers send them."""

from datetime import UTC, datetime, timedelta

from tillbook.errors import RateLimited

_LONGEST_WAIT = 60
"""The seconds that an SDK is asked to wait at most. Anthropic's would sleep for any time, and Groq's not past this."""


def rate_limit_headers(refusal: RateLimited) -> dict[str, str]:
    headers = {
        "retry-after": str(refusal.retry_after),
        "retry-after-ms": str(refusal.retry_after_ms),
        "x-should-retry": "true" if refusal.retry_after <= _LONGEST_WAIT else "false",
    }
    if refusal.resets_in_ms is None:
        return headers
    figures = _figures(refusal, f"{refusal.resets_in_ms / 1000:.3f}s")
    return headers | {f"x-ratelimit-{name}-{_unit(refusal)}": value for name, value in figures.items()}


def anthropic_headers(refusal: RateLimited) -> dict[str, str]:
    if refusal.resets_in_ms is None:
        return {}
    resets_at = datetime.now(UTC) + timedelta(milliseconds=refusal.resets_in_ms + 999)
    figures = _figures(refusal, f"{resets_at:%Y-%m-%dT%H:%M:%SZ}")
    return {f"anthropic-ratelimit-{_unit(refusal)}-{name}": value for name, value in figures.items()}


def _figures(refusal: RateLimited, reset: str) -> dict[str, str]:
    return {"limit": str(refusal.limit), "remaining": str(refusal.remaining), "reset": reset}


def _unit(refusal: RateLimited) -> str:
    return refusal.measure.removesuffix("_per_minute")
