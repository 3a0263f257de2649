"""A rate limit in words, for refusals, the command line and the console."""

from tillbook.core.rate_limits.records import MEASURES, RateLimit

_UNITS = dict(zip(MEASURES, ("request{} a minute", "token{} a minute", "call{} at once"), strict=True))


def figure(measure: str, most: int) -> str:
    return f"{most:,} {_UNITS[measure].format('s' if most > 1 else '')}"


def allowance(limit: object) -> str:
    return ", ".join(figure(measure, most) for measure in MEASURES if (most := getattr(limit, measure)))


def calls_of(limit: RateLimit) -> str:
    part = (limit.per and f"each {limit.per}") or (limit.user and f"user {limit.user}") or limit.key
    owner = limit.account or "each account"
    return (f"{part} of {owner}" if part else owner) + (f", on {limit.model}" if limit.model else "")
