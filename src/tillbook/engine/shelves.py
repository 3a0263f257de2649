"""The records that a batch has loaded, kept so that "not loaded" is never taken for "does not exist"."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, Generic, TypeVar

from msgspec import Struct

from tillbook.db.need import Key, Need

K = TypeVar("K")
V = TypeVar("V")


class NotLoaded(AssertionError):
    """A rule read something that `rules/needs.py` did not ask for. It is a fault in Tillbook, and nothing is stored."""


class Asked:
    """The keys and ranges that the store has looked up for this batch, whether or not it found anything."""

    def __init__(self, stem: str) -> None:
        self.keys: defaultdict[Need, set[Key]] = defaultdict(set)
        self.absent: set[object] = set()
        """The ids that are not stored, as other records show."""
        self.stem = stem
        """Every id that this batch makes has this stem, so none of them can be stored yet."""

    def add(self, need: Need, key: Key) -> bool:
        """Answer whether the key is new."""
        keys = self.keys[need]
        if key in keys:
            return False
        keys.add(key)
        return True

    def rules_out(self, key: object) -> bool:
        return key in self.absent or (isinstance(key, str) and self.stem in key)

    def require(self, need: Need, *key: Any) -> None:
        if key not in self.keys[need]:
            raise NotLoaded(f"A rule read {need.name} {key}, which was not loaded.")


class Shelf(Struct, Generic[K, V], eq=False):
    """Records of one kind. It has no iterator, since a rule must name the range that it reads."""

    asked: Asked
    need: Need
    """What loads one record."""
    owner: tuple[str, ...] = ()
    """What the key of `need` has in front of the record's key."""
    records: dict[K, V] = {}

    def get(self, key: K | None) -> V | None:
        """The record, or `None` if there is known to be none."""
        if key is None:
            return None
        if (record := self.records.get(key)) is None and not self.asked.rules_out(key):
            self.asked.require(self.need, *self.owner, *(key if isinstance(key, tuple) else (key,)))
        return record

    def __contains__(self, key: K) -> bool:
        return self.get(key) is not None

    def __getitem__(self, key: K) -> V:
        if (record := self.get(key)) is None:
            raise KeyError(key)
        return record

    def after(self, need: Need, *key: Any) -> Iterable[V]:
        """Check that this range was loaded. The answer has all of its records, and maybe others to filter out."""
        self.asked.require(need, *self.owner, *key)
        return self.records.values()

    def loaded(self) -> Collection[V]:
        """Whatever happens to be loaded. This is for working out further needs, and not for rules."""
        return self.records.values()

    def __bool__(self) -> bool:
        raise TypeError("An empty shelf may only mean that nothing was loaded.")
