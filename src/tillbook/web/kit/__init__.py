"""What the console and the portal share: sign-ins, forms, formats, charts and one style sheet."""
