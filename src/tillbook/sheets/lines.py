"""Reading a file's lines."""

import io
from collections.abc import Iterator
from pathlib import Path

from tillbook.errors import InvalidRequest

MAX_LINE = 1_000_000


class Lines:
    """A file's lines, which can be gone through many times, also at once."""

    def __init__(self, source: Path | bytes) -> None:
        if isinstance(source, Path) and not source.is_file():
            raise InvalidRequest(f"{source} does not exist, or is not a regular file.")
        self._source = source

    def __iter__(self) -> Iterator[str]:
        try:
            file = io.BytesIO(self._source) if isinstance(self._source, bytes) else self._source.open("rb")
            with io.TextIOWrapper(file, encoding="utf-8-sig", newline="") as text:
                while line := text.readline(MAX_LINE + 1):
                    if len(line) > MAX_LINE:
                        raise InvalidRequest(f"The file has a line of over {MAX_LINE:,} characters.")
                    yield line
        except UnicodeDecodeError:
            raise InvalidRequest('The file is not UTF-8 text. Save it as "CSV UTF-8".') from None
        except OSError as error:
            raise InvalidRequest(f"The file cannot be read: {error}.") from None
