"""A hold that covers a slice of its output, and grows as the answer does."""

from tillbook.core.calls.records.calls import Slices
from tillbook.money.amounts import divide_up
from tillbook.pricing.cards import MILLION

_TOKENS_BETWEEN_TRIES = 128


class GrowingHold:
    def __init__(self, first_amount: int, slices: Slices) -> None:
        self._first_amount = first_amount
        self._slices = slices
        self._covered = slices.held_tokens
        self._next_try = 0

    def next_amount(self, generated: int, held: int) -> int | None:
        """Return what to hold from now on, once no more than a quarter of a slice is left.

        Growth that was not granted is asked for again soon, so that the stream stops close to where its credit ends.
        """
        size, most = self._slices.held_tokens, self._slices.most_tokens
        if self._covered < most and generated >= self._covered - size // 4:
            self._covered = min(most, max(self._covered, generated) + size)
        elif held >= self._amount() or generated < self._next_try:
            return None
        self._next_try = generated + _TOKENS_BETWEEN_TRIES
        return self._amount()

    def _amount(self) -> int:
        size = self._slices.held_tokens
        return self._first_amount + divide_up((self._covered - size) * self._slices.output_rate, MILLION)
