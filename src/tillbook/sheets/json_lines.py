"""JSON Lines as a table. A nested field's column is its path: usage.input_tokens."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from tillbook.errors import InvalidRequest
from tillbook.sheets.table import Row, Table, plain

_MAX_KEYS_REMEMBERED = 4096


def _unmistakable(number: str) -> str:
    """Keep a number as text, to stay exact. A fourth decimal says that the point in 1.234 does not group thousands."""
    return number + "0" if number[-4:-3] == "." and number[-3:].isdigit() else number


_decode = msgspec.json.Decoder(dict[str, Any], float_hook=_unmistakable).decode


class JsonLines(Table):
    def __init__(self, lines: Iterable[str], required: Sequence[str], optional: Sequence[str]) -> None:
        """Give the table each of these columns that any line has. The `optional` ones must not be nested."""
        self._lines = lines
        self._look_for([*required, *optional])
        found = self._survey({self._places[plain(name)] for name in required})
        self._look_for([self._header[position] for position in sorted(found)])
        if missing := [name for name in required if not self.has(name)]:
            raise InvalidRequest(f"No line has a field named {missing[0]}.")

    def __iter__(self) -> Iterator[Row]:
        for line, record in self._records():
            cells = [""] * len(self._header)
            self._fill(cells, line, record)
            yield Row(self, line, cells)

    def _look_for(self, columns: list[str]) -> None:
        super().__init__(list({plain(name): name for name in columns}.values()), header_line=1)
        self._places = {name: position for position, name in enumerate(self._names)}
        parents = {name[:end] for name in self._names for end, letter in enumerate(name) if letter == "."}

        @lru_cache(_MAX_KEYS_REMEMBERED)
        def locate(path: str) -> tuple[int | None, bool]:
            return self._places.get(plain(path)), plain(path) in parents

        self._locate = locate

    def _survey(self, required: set[int]) -> set[int]:
        """Find the columns that the file has. This reads all lines, since writers leave out what is null or zero."""
        found: set[int] = set()
        known_keys: set[str] = set()
        for line, record in self._records():
            if not (known_keys.issuperset(record) and found >= required):
                self._fill([""] * len(self._header), line, record, found=found)
                if len(known_keys) < _MAX_KEYS_REMEMBERED:
                    known_keys.update(record)
        return found

    def _fill(
        self, cells: list[str], line: int, record: dict[str, Any], parent: str = "", found: set[int] | None = None
    ) -> None:
        for key, value in record.items():
            position, is_parent = self._locate(parent + key)
            if is_parent and type(value) is dict:
                self._fill(cells, line, value, f"{parent}{key}.", found)
            elif position is not None:
                if found is not None:
                    found.add(position)
                if cells[position]:
                    raise InvalidRequest(f"Line {line} has two fields named {parent}{key}.")
                if type(value) is str:
                    cells[position] = value.strip()
                elif type(value) is int:
                    cells[position] = str(value)
                elif value is not None:
                    raise InvalidRequest(f"Line {line}: {parent}{key} is neither text nor a number.")

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for line, text in enumerate(self._lines, 1):
            try:
                if not text.isspace() and (record := _decode(text)):
                    yield line, record
            except (msgspec.DecodeError, RecursionError) as error:
                raise InvalidRequest(f"Line {line} is not one whole JSON object ({error}).") from None
