"""Keys, tokens and sign-ins."""
