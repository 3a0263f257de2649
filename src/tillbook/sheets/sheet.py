"""Finding the table in a CSV file: its separator, its header and its rows."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from tillbook.errors import InvalidRequest
from tillbook.sheets.table import Row, Table, plain

HEADER_WITHIN = 100

# The first wins where the header has one column, so that a decimal comma does not split its rows.
_SEPARATORS = ";\t,"
_EXCELS_HINT = re.compile(r'"?sep=(?P<separator>[^"\r\n])', re.IGNORECASE)


class Sheet(Table):
    def __init__(self, lines: Iterable[str], *headers: Sequence[str], and_one_of: Sequence[str] = ()) -> None:
        """Find the header: the first line with all the columns of one of `headers`, in any order and among others.

        `lines` is gone through more than once.
        """
        if isinstance(lines, Iterator):
            raise TypeError("A sheet reads its lines more than once, so give it `Lines` or a list.")
        self._lines = lines
        header_line, self.separator, header = _find_header(lines, headers, and_one_of)
        super().__init__(header, header_line)

    def __iter__(self) -> Iterator[Row]:
        """Yield the rows. Blank rows are skipped, as is the header where joined files repeat it."""
        below = islice(self._lines, self._header_line, None)
        # The reader is strict, or a quote that is never closed would swallow the rows after it.
        reader = csv.reader(below, delimiter=self.separator, skipinitialspace=True, strict=True)
        line = self._header_line + 1
        try:
            for cells in map(_trimmed, reader):
                if len(cells) > len(self._header):
                    raise InvalidRequest(
                        f"Line {line} has more cells than the header. "
                        f"Name every column, and put a value that has {self.separator!r} in double quotes."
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
