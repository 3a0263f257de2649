"""Running the commands of one transaction: what to load, and what happens around each rule."""
