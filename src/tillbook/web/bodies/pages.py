"""Bytes that are kept in pages, so that no step copies them all at once."""

import mmap
from collections import deque
from collections.abc import Iterator

PAGE = 256 * 1024


class PagedBytes:
    """Each page is mapped by itself, so the system gets a dropped one back, which `malloc` does not promise."""

    def __init__(self) -> None:
        self._pages: deque[mmap.mmap] = deque()
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[bytes]:
        return (page[: page.tell()] for page in list(self._pages))

    def extend(self, piece: bytes) -> None:
        self._size += len(piece)
        rest = memoryview(piece)
        while rest:
            if not self._pages or self._pages[-1].tell() == PAGE:
                self._pages.append(mmap.mmap(-1, PAGE, access=mmap.ACCESS_COPY))
            page = self._pages[-1]
            rest = rest[page.write(rest[: PAGE - page.tell()]) :]

    def clear(self) -> None:
        self._pages.clear()
        self._size = 0

    def drain(self) -> Iterator[bytes]:
        """Give each page's bytes, and drop the page."""
        while self._pages:
            with self._pages.popleft() as page:
                piece = page[: page.tell()]
            self._size -= len(piece)
            yield piece
