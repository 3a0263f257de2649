"""Rate cards, markups and estimates. Pure: no I/O, clock or randomness."""
