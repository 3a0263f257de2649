"""Finding the table in a file: its separator, its header and its rows."""

import csv
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from msgspec import Struct

from tillbook.errors import InvalidRequest

HEADER_WITHIN = 100

# The first wins where the header has one column, so that a decimal comma does not split its rows.
_SEPARATORS = ";\t,"
_EXCELS_HINT = re.compile(r'"?sep=(?P<separator>[^"\r\n])', re.IGNORECASE)


class Row(Struct, gc=False):
    sheet: "Table"
    line: int
    """Where it starts, counted from 1."""
    cells: list[str]

    def cell(self, column: str) -> str:
        """Without the spaces around it."""
        try:
            return self.cells[self.sheet.positions[column]]
        except LookupError:
            position = self.sheet.position(column)
            return self.cells[position] if position < len(self.cells) else ""

    def invalid(self, column: str, problem: str) -> InvalidRequest:
        return InvalidRequest(f"Line {self.line}, column {column}: {problem}.")


class Table(ABC):
    """Rows under named columns. Names are compared without case, spaces, hyphens or underscores."""

    def __init__(self, header: list[str], header_line: int) -> None:
        self._header, self._header_line = header, header_line
        self._names = [plain(name) for name in header]
        self.positions: dict[str, int] = {}
        """Of the columns asked for so far."""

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


class Sheet(Table):
    def __init__(self, lines: Iterable[str], *headers: Sequence[str], and_one_of: Sequence[str] = ()) -> None:
        """The header is the first line with all the columns of one of `headers`, in any order and among any others.

        `lines` is gone through more than once.
        """
        if isinstance(lines, Iterator):
            raise TypeError("A sheet reads its lines more than once, so give it `Lines` or a list.")
        self._lines = lines
        header_line, self._separator, header = _find_header(lines, headers, and_one_of)
        super().__init__(header, header_line)

    def __iter__(self) -> Iterator[Row]:
        """Skips blank rows, and the header where joined files repeat it."""
        below = islice(self._lines, self._header_line, None)
        # Strict, or a quote that is never closed would swallow the rows after it.
        reader = csv.reader(below, delimiter=self._separator, skipinitialspace=True, strict=True)
        line = self._header_line + 1
        try:
            for cells in map(_trimmed, reader):
                if len(cells) > len(self._header):
                    raise InvalidRequest(
                        f"Line {line} has more cells than the header. "
                        f"Name every column, and put a value that has {self._separator!r} in double quotes."
                    )
                if cells and cells != self._header:
                    yield Row(self, line, cells)
                line = self._header_line + reader.line_num + 1
        except csv.Error as error:
            raise InvalidRequest(f"Line {line} is not valid CSV ({error}). Check its double quotes.") from None


def _find_header(
    lines: Iterable[str], headers: Sequence[Sequence[str]], one_of: Sequence[str]
) -> tuple[int, str, list[str]]:
    wanted = [set(map(plain, header)) for header in headers]
    separators, is_empty = _SEPARATORS, True
    for number, line in enumerate(islice(lines, HEADER_WITHIN), 1):
        is_empty = is_empty and not line.strip()
        if hint := _EXCELS_HINT.match(line):
            separators = hint["separator"]
        splits = {separator: _split(line, separator) for separator in separators}
        for separator, cells in sorted(splits.items(), key=lambda split: -len(split[1])):
            found = set(map(plain, cells))
            if any(names <= found for names in wanted) and (not one_of or found.intersection(map(plain, one_of))):
                return number, separator, cells
    if is_empty:
        raise InvalidRequest("The file is empty.")
    columns = ", or ".join(f"the column{'s' * (len(header) > 1)} {', '.join(header)}" for header in headers)
    if one_of:
        columns += f", and one such as {' or '.join(one_of[:2])}"
    raise InvalidRequest(f"The file needs a header in its first {HEADER_WITHIN} lines, with {columns}.")


def _split(line: str, separator: str) -> list[str]:
    try:
        return _trimmed(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
    except csv.Error:
        return []


def _trimmed(cells: list[str]) -> list[str]:
    cells = list(map(str.strip, cells))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()
