"""The arithmetic of a price: rate cards, markups and estimates. It is pure, with no I/O, clock or randomness.

`providers` supplies the counts and list prices that it works on, and `prices` stores and changes the price books.
"""
