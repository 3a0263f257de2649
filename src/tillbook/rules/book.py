"""One account's records, in memory, for the length of a batch. Rules read and change nothing else."""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from hashlib import blake2b
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from tillbook.errors import NotFound
from tillbook.pricing.book import PriceBook
from tillbook.rules.records import (
    AccountState,
    Charge,
    Entry,
    Grant,
    Hold,
    HouseEntry,
    Receipt,
    Repayment,
    Review,
    id_stem,
)

Record = TypeVar("Record", bound=msgspec.Struct)


def digest(content: object) -> int:
    """A 64-bit fingerprint. It is stored, so its recipe never changes."""
    text = msgspec.json.encode(content, order="sorted")
    return int.from_bytes(blake2b(text, digest_size=8).digest(), signed=True)


class World:
    """What all books of a batch share: the time, new ids, prices and idempotency keys."""

    def __init__(self, now: datetime, entropy: str, prices: Mapping[int, PriceBook], current: int) -> None:
        self.now = now
        self.price_books = prices
        self.current_price_book = current
        self.receipts: dict[tuple[str, str, str], Receipt] = {}
        self._stem = id_stem(now) + entropy
        self._issued = 0

    def new_id(self, prefix: str) -> str:
        self._issued += 1
        return f"{prefix}_{self._stem}{self._issued:04x}"


class Book:
    def __init__(self, world: World, account: AccountState, *, exists: bool = True) -> None:
        self.world = world
        self.account = account
        self.exists = exists
        self.moment = world.now
        """When the cause of the current change occurred: now, or when something fell due."""
        self.holds: dict[str, Hold] = {}
        self.charges: dict[str, Charge] = {}
        self.grants: dict[int, Grant] = {}
        self.repayments: dict[int, Repayment] = {}
        self.entries: dict[int, Entry] = {}
        self.house_entries: dict[str, HouseEntry] = {}
        self.reviews: dict[str, Review] = {}
        self.reports: dict[tuple[str | None, int], str] = {}
        """Charge ids by the provider's request id and the digest of the usage."""
        self.moves: dict[int, int] = {}
        """Changes to grants and debt that the next entry will record."""
        self._as_loaded = replace(account) if exists else None
        self._undo: list[tuple[dict[Any, Any], object, object]] = []

    def hold(self, id: str) -> Hold:
        if id not in self.holds:
            raise NotFound(f"There is no hold {id!r}.")
        return self.holds[id]

    def charge(self, id: str) -> Charge:
        if id not in self.charges:
            raise NotFound(f"There is no charge {id!r}.")
        return self.charges[id]

    def load(self, record: msgspec.Struct) -> None:
        shelf, key = self._place_of(record)
        shelf[key] = record

    def put(self, record: Record) -> Record:
        shelf, key = self._place_of(record)
        self._undo.append((shelf, key, shelf.get(key)))
        shelf[key] = record
        return record

    def due_by(self, time: datetime | None) -> None:
        if time and (self.account.due_at is None or time < self.account.due_at):
            self.account.due_at = time

    def all_or_nothing(self, rule: Callable[..., Any], *arguments: object) -> Any:
        """Run a rule. If it raises, the book is as it was."""
        account, exists, mark = replace(self.account), self.exists, len(self._undo)
        try:
            return rule(self, *arguments)
        except Exception:
            self.account, self.exists, self.moment = account, exists, self.world.now
            self.moves.clear()
            while len(self._undo) > mark:
                shelf, key, before = self._undo.pop()
                if before is None:
                    del shelf[key]
                else:
                    shelf[key] = before
            raise

    def changes(self) -> Iterator[tuple[msgspec.Struct, bool]]:
        """Each record that has to be written, and whether it is new."""
        if self.exists and self.account != self._as_loaded:
            yield self.account, self._as_loaded is None
        seen = set()
        for shelf, key, before in self._undo:
            if id(record := shelf[key]) not in seen:
                seen.add(id(record))
                yield record, before is None

    def _place_of(self, record: msgspec.Struct) -> tuple[dict[Any, Any], object]:
        match record:
            case Hold():
                return self.holds, record.id
            case Grant():
                return self.grants, record.number
            case Entry():
                return self.entries, record.sequence
            case Charge():
                if record.provider_request_id:
                    self.reports[record.provider_request_id, record.digest] = record.id
                return self.charges, record.id
            case Receipt():
                return self.world.receipts, (record.scope, record.operation, record.key)
            case Repayment():
                return self.repayments, record.stop
            case Review():
                return self.reviews, record.id
            case HouseEntry():
                return self.house_entries, record.id
        raise TypeError(f"A book has no place for {type(record).__name__}.")
