"""The `tillbook` command. Each domain declares its own verbs, and this package mounts them."""
