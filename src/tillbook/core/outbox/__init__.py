"""Work that must follow a commit."""
