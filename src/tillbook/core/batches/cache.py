"""What a process remembers between batches. Nothing here is trusted: each commit checks what its batch took."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any
from zoneinfo import ZoneInfo

from tillbook.core.accounts.records import AccountState
from tillbook.core.rate_limits.records import Defaults
from tillbook.db.table import Need, Table
from tillbook.plans.records.plans import Plans
from tillbook.pricing.book import PriceBook

MOST_CACHED = 40_000
"""The number of accounts, records and ranges that a process keeps."""

_MOST_COMPARED = 10_000
_DOUBTS_AFTER_A_CHANGE = 4
_UNKNOWN = object()


class CachedAccount:
    """An account at one version: its row, and what batches of calls have loaded or written.

    A batch updates it before it commits. If the commit fails, the database never has the new version.
    """

    __slots__ = ("_ranges", "_records", "counted_size", "doubts", "state", "version")

    def __init__(self, version: int) -> None:
        self.doubts = 0
        """This many more batches take the account's lock, because one from the cache would probably be wasted."""
        self.counted_size = 0
        self.go_back_to(version)

    def go_back_to(self, version: int) -> None:
        """Forget all but a version that the database had, which later shows whether another process has written."""
        self.version = version
        self.state: AccountState | None = None
        self._records: dict[Need, Any] = {}
        """Records by the need for their key. `None` stands for a key that finds nothing."""
        self._ranges: dict[Table[Any], dict[Need, list[Need]]] = {}

    def compare_with(self, stored_version: int) -> None:
        if stored_version != self.version or not stored_version:
            self.go_back_to(stored_version)
            self.doubts = _DOUBTS_AFTER_A_CHANGE
        elif self.doubts:
            self.doubts -= 1

    def doubt(self) -> None:
        """Note that a batch needed something which is not cached, as the next may."""
        self.doubts = self.doubts or 1

    def find(self, need: Need) -> Sequence[Any] | None:
        """Return what a look-up would find, or `None` if only the database knows."""
        if (record := self._records.get(need, _UNKNOWN)) is not _UNKNOWN:
            return (record,) if record else ()
        if (ranges := self._ranges.get(need[0].table)) and (members := ranges.get(need)) is not None:
            return list(map(self._records.__getitem__, members))
        return None

    def note_found(self, need: Need, records: Sequence[Any]) -> None:
        table = need[0].table
        if "timestamptz" in need[0].key_types:  # No batch will ask for this time again.
            return
        if not (table.cached_if and all(map(table.cached_if, records))):
            self.doubt()
            return
        members = [(table.by_key, table.whole_key_of(record)) for record in records]
        self._records.update(zip(members, records, strict=True))
        if need[0] is not table.by_key:
            self._ranges.setdefault(table, {})[need] = members
        elif not (records or table.as_cached):  # A row that changes with no new version may also appear without one.
            self._records[need] = None

    def note_change(self, table: Table[Any], before: Any, after: Any, is_narrow: bool) -> None:
        """Follow a change. Unless it `is_narrow`, it may alter which records the table's ranges have."""
        assert table.cached_if
        need = table.by_key, table.whole_key_of(after or before)
        is_known = need in self._records
        if table.is_shared and not is_known:
            return  # It may be the whole service's.
        if is_kept := after and table.cached_if(after):
            self._records[need] = after
        elif is_known:
            del self._records[need]
        if not (is_narrow and is_known and is_kept):
            self._ranges.pop(table, None)

    def size(self) -> int:
        return 1 + len(self._records) + sum(map(len, self._ranges.values()))


class Cache:
    def __init__(
        self, zone: Callable[[], ZoneInfo] = lambda: ZoneInfo("UTC"), tag_of: Callable[[str], str] | None = None
    ) -> None:
        self.zone, self.tag_of = zone, tag_of
        self.shared_facts: tuple[Any, ...] = ()
        self.price_books: dict[int, PriceBook] = {}
        self.plans = Plans()
        self.rate_defaults = Defaults()
        self.compared: dict[Need, Sequence[Any]] = {}
        """Exchange rates and listings, as they were last loaded."""
        self.accounts: OrderedDict[str, CachedAccount] = OrderedDict()
        """The account that was used last comes last."""
        self.unsummed_rows = 0
        """How many rows this process has added for the rollups."""
        self._size = 0

    def keep(self, state: AccountState, cached: CachedAccount) -> None:
        accounts, size = self.accounts, cached.size()
        cached.version, cached.state = state.version, state if state.version else None
        if accounts.get(state.id) is cached:
            accounts.move_to_end(state.id)
            self._size += size - cached.counted_size
        else:
            self.drop(state.id)
            accounts[state.id] = cached
            self._size += size
        cached.counted_size = size
        while self._size > MOST_CACHED:
            self.drop(next(iter(accounts)))

    def keep_facts(self, shared_facts: tuple[Any, ...]) -> None:
        """Forget the price books when the newest has another time. After a restore, a number can be used again."""
        if shared_facts[:3] != self.shared_facts[:3]:
            self.price_books = {}
        self.shared_facts = shared_facts

    def keep_compared(self, need: Need, records: Sequence[Any]) -> None:
        if len(self.compared) >= _MOST_COMPARED:
            self.compared = {}
        self.compared[need] = records

    def drop(self, account: str) -> None:
        if cached := self.accounts.pop(account, None):
            self._size -= cached.counted_size
