"""AI providers: their requests, responses and streams in, counts out."""
