"""What Tillbook knows of each AI provider: its requests, its answers and its list prices. Nothing here is stored.

This package reduces those formats to counts and rate cards. `pricing` turns them into money, and `prices` decides
which rates are in force.
"""
