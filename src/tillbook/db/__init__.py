"""Storing records in SQLite and PostgreSQL."""
