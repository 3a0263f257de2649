"""Holding, settling and correcting calls."""
