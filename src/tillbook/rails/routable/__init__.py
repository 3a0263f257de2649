"""Paying creators by ACH through Routable."""

from tillbook.rails.routable.rail import Routable, Settings

__all__ = ["Routable", "Settings"]
