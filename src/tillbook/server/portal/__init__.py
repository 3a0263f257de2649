"""A customer's own pages. The account comes from the sign-in alone, and never from a request."""

ROOT = "/portal"
