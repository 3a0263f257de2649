"""A running Tillbook in the current folder, as the reference pages and the runbook take for granted."""

import json
from pathlib import Path

from tests.payments.rails.till import Till
from tests.server.outside import catalog
from tillbook import Ledger, Usage, usd
from tillbook.backends.embedded import Embedded
from tillbook.config import load_config


def save_config(config):
    def lines(section, path):
        for key, value in section.items():
            name = f"{path}{json.dumps(key)}"
            yield from lines(value, f"{name}.") if isinstance(value, dict) else [f"{name} = {json.dumps(value)}\n"]

    Path("tillbook.toml").write_text("".join(lines(config, "")))


class Business(Till):
    """Its `ledger` is embedded, and the server takes the rails' webhooks."""

    def __init__(self, host, outside, clock, stack, database="tillbook.db"):
        super().__init__(host, database, clock, None, Path())
        self.stripe, self.routable, self.reports = outside.stripe, outside.routable, outside.reports
        self.config, self.stack = outside.config() | {"public_url": host.url}, stack
        self.configure()
        self.ledger.create_account("acme")

    def configure(self, **settings):
        self.config |= settings
        save_config(self.config)
        # Reports are read in the background only where a test asks for that.
        config = self.config if "reconcile" in settings else self.config | {"reconcile": {}}
        ledger = Ledger(self.database, config=config, clock=self.clock, background=False)
        self.ledger = self.stack.enter_context(ledger)
        self._host.serve(Embedded(self.database, load_config(config), self.clock, background=False))

    def fund(self, amount="100"):
        self.ledger.grant("acme", usd(amount), reason="bought", kind="purchased")

    def quote(self, input_mtok):
        """A price update for one model, which acme then calls."""
        (file := Path("prices.json")).write_text(catalog(input_mtok))
        update = self.ledger.update_prices(file=file)
        self.ledger.record("acme", model="corner/tiny", usage=Usage(input_tokens=1_000_000))
        return update
