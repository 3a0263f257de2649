"""What calls earn the owners of apps and models."""
