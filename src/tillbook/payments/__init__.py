"""Money that comes in and goes out through the payment rails."""
