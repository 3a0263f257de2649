"""Accounts, credit, calls and budgets: the one state machine that moves money."""
