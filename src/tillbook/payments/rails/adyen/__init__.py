"""Adyen: payment links, refunds and chargebacks by webhook, and its daily reports for what a webhook missed."""
