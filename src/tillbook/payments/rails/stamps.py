"""A stamp goes to the rail with each top-up, and comes back with its payment.

It says which ledger asked for the money, for whom and on what terms. A ledger that has lost the top-up, as in a
restore, can then still place the payment. It is signed, because on some rails a payer can write the same field.
"""

import base64
import hmac
from hashlib import blake2b
from typing import NamedTuple

import msgspec

from tillbook.money.currencies import to_usd
from tillbook.payments.records.payments import Priced, TopUp

_MARK, _SIGNATURE = 3, 7


class Stamp(NamedTuple):
    account: int
    """The account's digest, since its id may be private or too long for a rail."""
    is_refill: bool
    price: Priced


class Stamper:
    def __init__(self, key: str) -> None:
        self._key = key.encode()
        self._mark = hmac.digest(self._key.partition(b".")[0], b"mark", "sha256")[:_MARK]
        self.mark = self._mark.hex()
        """A short name that tells this ledger from another, for places where no stamp fits."""

    def stamp(self, top_up: TopUp) -> str:
        """Make a stamp that is safe in a URL, and within the 80 characters that Adyen's metadata takes."""
        figures = (top_up.amount, top_up.rate, top_up.local_amount, top_up.local_fee, top_up.local_step)
        terms = msgspec.msgpack.encode((account_digest(top_up.account), top_up.kind == "refill", *figures))
        signature = self._signature(top_up.id, top_up.currency, terms)
        return base64.urlsafe_b64encode(self._mark + signature + terms).decode().rstrip("=")

    def is_another_ledgers(self, stamp: str | None) -> bool:
        raw = _decoded(stamp)
        return len(raw) > _MARK + _SIGNATURE and not raw.startswith(self._mark)

    def read(self, stamp: str | None, top_up: str, currency: str) -> Stamp | None:
        """Return the stamp's terms, or `None` unless this ledger made it for this top-up."""
        raw = _decoded(stamp)
        signature, terms = raw[_MARK : _MARK + _SIGNATURE], raw[_MARK + _SIGNATURE :]
        if not hmac.compare_digest(signature, self._signature(top_up, currency, terms)):
            return None
        account, is_refill, amount, rate, local_amount, local_fee, local_step = msgspec.msgpack.decode(terms)
        local = {"local_amount": local_amount, "local_fee": local_fee, "local_step": local_step}
        price = Priced(amount=amount, fee=to_usd(local_fee, currency, rate), currency=currency, rate=rate, **local)
        return Stamp(account, is_refill, price)

    def _signature(self, top_up: str, currency: str, terms: bytes) -> bytes:
        return hmac.digest(self._key, msgspec.json.encode((top_up, currency, terms)), "sha256")[:_SIGNATURE]


def account_digest(account: str) -> int:
    return int.from_bytes(blake2b(account.encode(), digest_size=8).digest())


def _decoded(stamp: str | None) -> bytes:
    try:
        return base64.urlsafe_b64decode(f"{stamp or ''}==")
    except ValueError:
        return b""
