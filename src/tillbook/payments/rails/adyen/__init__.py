"""Adyen: payment links, refunds and chargebacks by webhook, and its daily reports for what a webhook missed."""

from tillbook.payments.rails.adyen.client import Settings
from tillbook.payments.rails.adyen.rail import Adyen

__all__ = ["Adyen", "Settings"]
