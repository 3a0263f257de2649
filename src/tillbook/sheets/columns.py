"""Letting a file settle its own conventions: whether 1,234 has decimals, or 03/04/2026 is in March."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, TypeVar

from tillbook.sheets.table import Row, Table

T = TypeVar("T")

_MAX_CELL = 64


class Column(ABC, Generic[T]):
    """A column, or several that share a convention. Each cell rules out the conventions that cannot read it."""

    conventions: ClassVar[tuple[str, ...]]
    expected: str
    remedy: ClassVar[str]
    """The advice to give about a cell that stays ambiguous."""

    def __init__(self, table: Table, *names: str) -> None:
        self._table, self._names = table, names
        self._possible = set(self.conventions)
        self._evidence = ""
        self._has_looked_ahead = False
        self.usual: str | None = None
        """The convention of the file's maker, if that is known. It decides what the file leaves open."""

    @abstractmethod
    def readings(self, text: str) -> dict[str, T]:
        """Return what the text means under each convention that can read it."""

    def read(self, row: Row, name: str | None = None) -> T:
        """Return the row's value in the column of that name, by default the first."""
        name = name or self._names[0]
        text = row.cell(name)
        if not (readings := self._weigh(row, text)):
            shown = repr(text[:_MAX_CELL]) if text else "an empty cell"
            raise row.invalid(name, f"{shown} is not {self.expected}")
        if len(self._possible) > 1 and not self._has_looked_ahead and len(self._meanings(readings)) > 1:
            self._look_ahead()
        meanings = self._meanings(readings)
        if not meanings:
            raise row.invalid(name, f"{text!r} has {' or '.join(readings)}, unlike {self._evidence}")
        if len(meanings) > 1:
            if self.usual in self._possible and self.usual in readings:
                return readings[self.usual]
            choices = " or ".join(convention for convention in readings if convention in self._possible)
            raise row.invalid(name, f"{text!r} is ambiguous: it may have {choices}. {self.remedy}")
        return meanings[0]

    def _meanings(self, readings: dict[str, T]) -> list[T]:
        meanings: list[T] = []
        for convention, value in readings.items():
            if convention in self._possible and value not in meanings:
                meanings.append(value)
        return meanings

    def _weigh(self, row: Row, text: str) -> dict[str, T]:
        readings = self.readings(text) if len(text) <= _MAX_CELL else {}
        if 0 < len(left := self._possible.intersection(readings)) < len(self._possible):
            self._possible, self._evidence = left, f"{text!r} on line {row.line}"
        return readings

    def _look_ahead(self) -> None:
        """Settle the convention in a second pass, so that no row is kept. Bad cells are reported in their turn."""
        self._has_looked_ahead = True
        for row in self._table:
            for name in self._names:
                self._weigh(row, row.cell(name))
            if len(self._possible) == 1:
                return
