"""HTTP in, operations out."""
