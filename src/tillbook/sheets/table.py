"""Rows under named columns, whatever the format of their file."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator

from msgspec import Struct

from tillbook.errors import InvalidRequest


class Row(Struct, gc=False):
    table: "Table"
    line: int
    """The line on which the row starts, counted from 1."""
    cells: list[str]

    def cell(self, column: str) -> str:
        """Return a cell's text without the spaces around it."""
        try:
            return self.cells[self.table.positions[column]]
        except LookupError:
            position = self.table.position(column)
            return self.cells[position] if position < len(self.cells) else ""

    def invalid(self, column: str, problem: str) -> InvalidRequest:
        return InvalidRequest(f"Line {self.line}, column {column}: {problem}.")


class Table(ABC):
    """A table whose columns' names are compared without case, spaces, hyphens or underscores."""

    def __init__(self, header: list[str], header_line: int) -> None:
        self._header, self._header_line = header, header_line
        self._names = [plain(name) for name in header]
        self.positions: dict[str, int] = {}
        """The positions of the columns that were asked for so far."""

    def has(self, column: str) -> bool:
        return plain(column) in self._names

    def position(self, column: str) -> int:
        if column not in self.positions:
            if (count := self._names.count(plain(column))) != 1:
                problem = f"{count} columns" if count else "no column"
                raise InvalidRequest(f"Line {self._header_line}: the header has {problem} named {column}.")
            self.positions[column] = self._names.index(plain(column))
        return self.positions[column]

    @abstractmethod
    def __iter__(self) -> Iterator[Row]: ...


def plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()
