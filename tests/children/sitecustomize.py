"""Runs first in each Python process that a test starts. Collecting garbage would take a sixth of its start-up."""

import gc

gc.set_threshold(100_000)
