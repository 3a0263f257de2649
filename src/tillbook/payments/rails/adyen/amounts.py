"""Adyen's minor units, which for two currencies are not those of ISO 4217."""

from msgspec import Struct

from tillbook.errors import Refusal
from tillbook.money.currencies import NATIONAL

DECIMALS = NATIONAL | {"IDR": 0, "ISK": 2}


class Amount(Struct):
    value: int
    currency: str

    @classmethod
    def of(cls, local_amount: int, currency: str) -> "Amount":
        value, rest = divmod(local_amount * 10 ** DECIMALS[currency], 10 ** NATIONAL[currency])
        if rest:
            raise Refusal(f"Adyen moves only whole {currency}.")
        return cls(value, currency)

    @property
    def local(self) -> int:
        """Return the amount in our minor units, rounded down. A currency that we lack keeps Adyen's."""
        return int(self.value * 10 ** NATIONAL.get(self.currency, 0) // 10 ** DECIMALS.get(self.currency, 0))
