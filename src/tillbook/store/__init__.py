"""The batch engine, the two databases, their migrations and the read queries."""
