"""A file that keeps room for a spool on a disk that is filling up, since other programs will not stop in time."""

import os
from contextlib import suppress
from pathlib import Path

_NAME = "spare-room"
_LARGEST = 2**24
_SLACK = 2**13
"""Bytes for rounding up to a block, and for the folder's own growth."""


def set_aside(folder: Path, size: int) -> None:
    """The bytes are random, so that a file system that compresses still has to keep them."""
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with (folder / _NAME).open("ab") as file:
            file.write(os.urandom(max(0, min(size, _LARGEST) - file.tell())))


def write(path: Path, content: bytes) -> None:
    """Write a file. If the disk is full, give up only as much of the spare room as this file needs."""
    try:
        path.write_bytes(content)
    except OSError:
        if not (spare := path.with_name(_NAME)).exists():
            raise
        os.truncate(spare, max(0, spare.stat().st_size - len(content) - _SLACK))
        path.write_bytes(content)


def remove(folder: Path) -> None:
    with suppress(OSError):
        (folder / _NAME).unlink()
