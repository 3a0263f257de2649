"""What `tillbook demo` runs. Nothing else imports it."""
