"""Shorthands for rate limits. The figures are for requests a minute, tokens a minute and calls at once."""

from tests.in_memory.till import SMALL, command
from tillbook import RateLimited
from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.rate_limits.operations import SetRateLimit


def limit(till, requests=None, tokens=None, concurrent=None, id="fair", **terms):
    figures = {"requests_per_minute": requests, "tokens_per_minute": tokens, "concurrent": concurrent}
    return till.do(SetRateLimit, id=id, **figures, **terms)


def admitted(till, tries=12, model=(SMALL,), **labels):
    """How many of a burst of calls get a hold."""
    results = till.batch(*(command(Reserve, amount=0, model=model, **labels) for _ in range(tries)))
    assert all(isinstance(result, RateLimited) for result in results if isinstance(result, Exception))
    return sum(not isinstance(result, Exception) for result in results)
