"""Keeping a staging copy from reaching whatever production's configuration names."""

import logging

from msgspec.structs import replace

from tillbook.config import Config
from tillbook.errors import InvalidRequest
from tillbook.payments.rails.registry import Rails

log = logging.getLogger("tillbook")


def safe_for_staging(config: Config, rails: Rails) -> Config:
    """Return the configuration without its receivers and rails, unless it says that it is meant for staging."""
    if config.staging:
        if live := [name for name in rails.names if rails.any_named(name).is_live]:
            raise InvalidRequest(f"This ledger is a staging copy, and [rails.{live[0]}] is live. Use its test mode.")
        return config
    if config.rails or config.webhooks or config.mail or config.reconcile:
        log.warning(
            "This ledger is a staging copy, so the configuration's rails, webhooks, mail and providers' reports are "
            "left off. A configuration that is meant for staging says `staging = true`."
        )
    invoices = config.invoices and replace(config.invoices, rail="bank")
    return replace(config, rails={}, webhooks={}, mail=None, reconcile={}, invoices=invoices)
