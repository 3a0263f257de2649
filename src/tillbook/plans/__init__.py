"""Plans, and the subscriptions of accounts to them."""
