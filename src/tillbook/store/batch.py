"""One transaction's work, apart from its I/O: what to lock, what to load, what to write and what to answer."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct

from tillbook.pricing.book import PriceBook
from tillbook.rules.apply import apply
from tillbook.rules.book import Book, World
from tillbook.rules.commands import Command
from tillbook.rules.needs import Need, first_needs, further_needs, price_books_needed
from tillbook.rules.records import AccountState, Receipt
from tillbook.store.tables import TABLES, Table

Keys = dict[Need, list[tuple[str | int, ...]]]
Changes = dict[tuple[Table[Any], bool], list[Struct]]
"""Records by their table, and by whether they are new."""

BUSY = object()
"""The result of a command whose account is locked elsewhere."""

_CACHED_PRICE_BOOKS = 16


class Batch:
    def __init__(
        self, commands: Sequence[Command[Any]], clock: Callable[[], datetime], cache: dict[int, PriceBook]
    ) -> None:
        self.results: list[Any] = [BUSY] * len(commands)
        self._commands = commands
        self._clock = clock
        self._cache = cache
        self._prices: dict[int, PriceBook] = {}
        self._by_account: dict[str, list[Command[Any]]] = defaultdict(list)
        for command in commands:
            self._by_account[command.account].append(command)
        self.accounts = sorted(self._by_account)
        self._asked: set[tuple[Need, tuple[str | int, ...]]] = set()
        self._is_first_load = True

    def open(self, locked: Iterable[AccountState], price_book: int, busy: Collection[str] = ()) -> None:
        """The time is read here, under the locks, so that an account's entries are booked in order."""
        self._world = world = World(self._clock(), secrets.token_hex(5), self._prices, price_book)
        self._books = {account.id: Book(world, account) for account in locked}
        for id in self.accounts:
            if id not in self._books and id not in busy:
                unborn = AccountState(id=id, credit_limit=0, created_at=world.now)
                self._books[id] = Book(world, unborn, exists=False)

    def needs(self) -> Keys:
        """What to load next. Empty once the rules can run."""
        needed = self._not_asked(first_needs) if self._is_first_load else {}
        self._is_first_load = False
        return needed or self._not_asked(further_needs) or self._uncached_price_books()

    def load(self, records: Iterable[Any]) -> None:
        for record in records:
            if isinstance(record, Receipt):
                self._world.receipts[record.scope, record.operation, record.key] = record
            elif isinstance(record, PriceBook):
                if len(self._cache) >= _CACHED_PRICE_BOOKS:
                    del self._cache[min(self._cache)]
                self._prices[record.number] = self._cache[record.number] = record
            else:
                self._books[record.account].load(record)

    def run(self) -> Changes:
        books = self._books
        self.results = [
            apply(books[command.account], command) if command.account in books else BUSY for command in self._commands
        ]
        changes: Changes = defaultdict(list)
        for book in books.values():
            for record, is_new in book.changes():
                changes[TABLES[type(record)], is_new].append(record)
        return changes

    def _not_asked(self, needs: Callable[..., Iterable[tuple[Need, tuple[str | int, ...]]]]) -> Keys:
        keys: Keys = {}
        for id, book in self._books.items():
            for need in needs(book, self._by_account[id]):
                if need not in self._asked:
                    self._asked.add(need)
                    keys.setdefault(need[0], []).append(need[1])
        return keys

    def _uncached_price_books(self) -> Keys:
        missing: list[tuple[str | int, ...]] = []
        for number in price_books_needed(self._world, self._books.values()) - self._prices.keys():
            if cached := self._cache.get(number):
                self._prices[number] = cached
            elif (Need.PRICE_BOOK, (number,)) not in self._asked:
                self._asked.add((Need.PRICE_BOOK, (number,)))
                missing.append((number,))
        return {Need.PRICE_BOOK: missing} if missing else {}
