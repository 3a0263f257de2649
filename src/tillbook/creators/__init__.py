"""Apps and models that have an owner, and what their owners are paid."""
