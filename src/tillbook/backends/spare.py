"""A file that keeps room for a spool on a disk that is filling up, since other programs will not stop in time."""

import os
from contextlib import suppress
from pathlib import Path

NAME = "spare-room"

_LARGEST = 2**24
_SLACK = 2**13
"""Bytes for rounding up to a block, and for the folder's own growth."""


def set_aside(spare: Path, size: int) -> None:
    """Grow the spare file with random bytes, so that a file system that compresses still has to keep them."""
    with suppress(OSError):
        spare.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        spare.touch()
        with spare.open("r+b") as file:  # Processes that appended at the same time would each add the whole size.
            file.write(os.urandom(max(0, min(size, _LARGEST) - file.seek(0, os.SEEK_END))))


def give_up(spare: Path, size: int) -> None:
    """Free only as much of the spare room as a file of this size needs."""
    with suppress(OSError):
        os.truncate(spare, max(0, spare.stat().st_size - size - _SLACK))
