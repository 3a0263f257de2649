"""Statements, usage reports and exports."""
