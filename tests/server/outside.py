"""Stripe, Routable and sources of rates and prices on loopback, for tests of the API, the CLI and remote ledgers."""

import json
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from starlette.responses import Response

from tests.payments.rails.stand_ins.routable import RoutableStandIn
from tests.payments.rails.stand_ins.stripe import StripeStandIn
from tests.servers import in_thread

BACK = "http://127.0.0.1/thanks"
"""Where a customer would go after paying. Nothing follows it."""


def catalog(input_mtok):
    """One model of a provider that is in no other catalog."""
    model = {"id": "tiny", "match": {"equals": "tiny"}, "prices": {"input_mtok": input_mtok}}
    return json.dumps([{"id": "corner", "name": "Corner", "api_pattern": "corner", "models": [model]}])


class Outside(NamedTuple):
    stripe: StripeStandIn
    routable: RoutableStandIn
    data_url: str
    reports: Path

    def config(self):
        """It leaves no default outside address in force. Earnings mature at once."""
        return {
            "rails": {"stripe": self.stripe.settings(), "routable": self.routable.settings()},
            "rates": {"url": f"{self.data_url}/rates"},
            "price_updates": {"url": f"{self.data_url}/prices"},
            "reconcile": {"groq": {"files": str(self.reports / "*.csv")}},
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
    pages = {"/rates": Response(f"date,currency,per_usd\n{day},JPY,150\n"), "/prices": Response(catalog(1))}

    async def source(scope, receive, send):
        if scope["type"] == "http":
            await pages[scope["path"]](scope, receive, send)

    with (
        StripeStandIn().running() as stripe,
        RoutableStandIn().running() as routable,
        in_thread(source) as data_url,
        TemporaryDirectory() as reports,
    ):
        yield Outside(stripe, routable, data_url, Path(reports))
