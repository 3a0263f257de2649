"""Stripe, Routable and a source of exchange rates on loopback, for the tests of the API, the CLI and remote ledgers."""

from contextlib import contextmanager
from typing import NamedTuple

from starlette.responses import Response

from tests.rails.stand_ins.routable import RoutableStandIn
from tests.rails.stand_ins.stripe import StripeStandIn
from tests.servers import in_thread

BACK = "http://127.0.0.1/thanks"
"""Where a customer would go after paying. Nothing follows it."""


class Outside(NamedTuple):
    stripe: StripeStandIn
    routable: RoutableStandIn
    rates_url: str

    def config(self):
        """It leaves no default outside address in force. Earnings mature at once."""
        return {
            "rails": {"stripe": self.stripe.settings(), "routable": self.routable.settings()},
            "rates": {"url": self.rates_url},
            "pricing": {"earnings_mature_days": 0},
        }

    def empty(self):
        """Which is quicker than new servers."""
        assert self.stripe.violations + self.routable.violations == []
        self.stripe.__init__()
        self.routable.__init__()


@contextmanager
def running(day):
    """On that day, a dollar is 150 yen."""
    rates = Response(f"date,currency,per_usd\n{day},JPY,150\n")

    async def source(scope, receive, send):
        if scope["type"] == "http":
            await rates(scope, receive, send)

    with StripeStandIn().running() as stripe, RoutableStandIn().running() as routable, in_thread(source) as rates_url:
        yield Outside(stripe, routable, rates_url)
