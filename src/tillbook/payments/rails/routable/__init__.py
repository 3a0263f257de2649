"""Paying creators by ACH through Routable."""

from tillbook.payments.rails.routable.rail import Routable, Settings

__all__ = ["Routable", "Settings"]
