"""Reading what providers say they served and billed, from their APIs and from the files that they export."""
