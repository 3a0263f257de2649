"""Adyen: payment links, refunds and chargebacks by webhook, and its daily reports for what a webhook missed."""

from tillbook.rails.adyen.client import Settings
from tillbook.rails.adyen.rail import Adyen

__all__ = ["Adyen", "Settings"]
