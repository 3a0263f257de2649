"""Commands for people. No rules live here."""
