"""Weighing JSON as it arrives: how much memory it would take once decoded."""

from itertools import filterfalse

# The bytes that Python spends on what each of these marks begins, apart from the characters of strings.
_BYTES_FOR_A_MARK = {b",": 40, b":": 40, b"[": 88, b"{": 184}
_BYTES_FOR_A_STRING = 56
_WIDENING = 6
"""A character outside ASCII can make each character of its string take four bytes, and there are copies besides."""
_LONGEST_ESCAPE = len(rb"\u00")


class Scale:
    """The scale builds none of the values, and does not check that the JSON is valid."""

    def __init__(self) -> None:
        self.values = 0
        """The number of values and keys so far."""
        self._bytes = 0
        self._longest_string = 0
        self._open_string: int | None = None
        """The length of the string that the last piece ended in, if it ended in one."""
        self._is_wide = False
        self._cut_escape = b""

    @property
    def weight(self) -> int:
        """The decoder makes a copy of each string that it unescapes, so the longest string counts twice."""
        length = self._open_string or 0
        return self._bytes + max(self._longest_string, length) + length * _WIDENING * self._is_wide

    def add(self, piece: bytes) -> None:
        parts = self._without_escapes(piece).split(b'"')
        starts_inside = self._open_string is not None
        strings, between = parts[not starts_inside :: 2], b"".join(parts[starts_inside::2])
        self._bytes += sum(map(len, strings)) + (len(strings) - starts_inside) * _BYTES_FOR_A_STRING
        for mark, size in _BYTES_FOR_A_MARK.items():
            self.values += (found := between.count(mark))
            self._bytes += found * size
        if len(parts) == 1:
            if starts_inside:
                self._extend_string(parts[0])
            return
        if starts_inside:
            self._extend_string(strings.pop(0))
            self._end_string()
        if starts_inside != (len(parts) % 2 == 0):
            self._extend_string(strings.pop())
        self._bytes += _WIDENING * sum(map(len, filterfalse(bytes.isascii, strings)))

    def _without_escapes(self, piece: bytes) -> bytes:
        """Replace the escapes, so that each quote starts or ends a string, and an escape above U+00FF is not ASCII."""
        text, self._cut_escape = self._cut_escape + piece, b""
        if b"\\" not in text:
            return text
        text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__").replace(rb"\u00", b"____")
        if (cut := text.find(b"\\", 1 - _LONGEST_ESCAPE)) >= 0:
            text, self._cut_escape = text[:cut], text[cut:]
        return text.replace(rb"\u", b"\xff\xff")

    def _extend_string(self, text: bytes) -> None:
        self._open_string = (self._open_string or 0) + len(text)
        self._is_wide = self._is_wide or not text.isascii()

    def _end_string(self) -> None:
        length = self._open_string or 0
        self._bytes += length * _WIDENING * self._is_wide
        self._longest_string = max(self._longest_string, length)
        self._open_string, self._is_wide = None, False
