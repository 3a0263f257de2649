"""A spool's files: what one holds, and how it is written and read."""

import logging
import os
import secrets
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from tillbook.backends import spare
from tillbook.backends.spool.places import Choice, address_of, nearest_existing, state_folder
from tillbook.core.calls.operations.charges import RecordUsage
from tillbook.core.calls.operations.holds import Release
from tillbook.core.calls.operations.settling import Settle
from tillbook.errors import Forbidden, TillbookError, Unauthorized, Unavailable
from tillbook.leases.operations import DrawOnLease

Spoolable = Settle | DrawOnLease | RecordUsage | Release

UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, TillbookError)
"""The errors that reading a damaged file raises."""

log = logging.getLogger("tillbook")


class Spooled(msgspec.Struct, kw_only=True, tag="spooled", tag_field="op"):
    ledger: str | None
    """The ledger's stored id, unless no ledger has answered at this address yet. A copy has its original's id."""
    address: str | None
    """The fingerprint of the ledger's URL. The files of release 0.1.0 have none."""
    witness: str | None = None
    """A hold or charge that the ledger made for the writer. A copy that was taken earlier does not have it."""
    command: Spoolable


class SpoolFiles:
    """The files that one process can see: those in its own folder, and those in the user's default folders."""

    def __init__(self, url: str, choice: Choice) -> None:
        # Without a state folder, nothing can be found or written under this path.
        state, self.address = state_folder() or Path(os.devnull), address_of(url)
        self._default_folders = state / "spool"
        self._last_id = state / "ledgers" / self.address
        self.is_named = isinstance(choice, Path)
        self.folder = choice.expanduser().resolve() if isinstance(choice, Path) else state / "spool" / self.address
        self.spare = (self.folder if self.is_named else self._default_folders) / spare.NAME
        """The default folders share one spare file, so that ledgers that come and go do not fill the disk."""
        self.ledger: str | None = None
        """The id of the ledger that last answered this process."""
        self._report_if_unwritable()

    def write(self, command: Spoolable, witness: str | None) -> Path:
        ledger = self.known_ledger()
        content = msgspec.json.encode(Spooled(ledger=ledger, address=self.address, witness=witness, command=command))
        path = self.folder / f"{time.time_ns():x}-{secrets.token_hex(6)}.json"
        try:
            try:
                self._write(path, content)
            except OSError:
                spare.give_up(self.spare, len(content))
                self._write(path, content)
        except OSError as error:
            remove(path)
            raise Unavailable(f"The spool {self.folder} cannot be written: {error.strerror}.") from error
        return path

    def known_ledger(self) -> str | None:
        """Return the id of the ledger that last answered at this address, in this process or an earlier one."""
        return self.ledger or self._remembered_ledger()

    def remember_ledger(self, id: str) -> None:
        """Note on disk which ledger is at this address, for a process that starts while it is down."""
        if id != self._remembered_ledger():
            with suppress(OSError):
                self._last_id.parent.mkdir(parents=True, exist_ok=True)
                (draft := self._last_id.with_suffix(f".{os.getpid()}")).write_text(id)
                draft.replace(self._last_id)

    def paths(self, pattern: str = "*.json") -> set[Path]:
        found: set[Path] = set()
        for folder, within in ((self.folder, pattern), (self._default_folders, f"*/{pattern}")):
            with suppress(OSError):
                found.update(folder.glob(within))
        return found

    def _write(self, path: Path, content: bytes) -> None:
        """Write a file. A default folder is made only now, so that a ledger with no outage leaves nothing."""
        if (existing := nearest_existing(self.folder)) != self.folder:
            self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            for parent in self.folder.parents[: self.folder.parents.index(existing) + 1]:
                with suppress(OSError):
                    _fsync(parent)
        path.write_bytes(content)

    def _remembered_ledger(self) -> str | None:
        with suppress(OSError, ValueError):
            return self._last_id.read_text() or None
        return None

    def _report_if_unwritable(self) -> None:
        try:
            if self.is_named:
                self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            existing = nearest_existing(self.folder)
            is_writable = existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)
            cause = None if is_writable else f"{existing} is not a folder that this user can write to"
        except OSError as error:
            cause = error.strerror
        if cause:
            log.error(
                "The spool %s cannot be written: %s. Calls that end during an outage will raise `unavailable`. "
                "Set `spool` to another folder, or to false.",
                self.folder,
                cause,
            )


def read(path: Path) -> Spooled:
    """Read a file. One that release 0.1.0 wrote holds only its command."""
    content = msgspec.json.decode(path.read_bytes(), type=Spooled | Settle | DrawOnLease)
    return content if isinstance(content, Spooled) else Spooled(ledger=None, address=None, command=content)


def remove(path: Path) -> None:
    """Delete a file if possible. One that stays is sent again, which changes nothing."""
    with suppress(OSError):
        path.unlink()


def age(path: Path) -> float:
    with suppress(OSError):
        return time.time() - path.stat().st_mtime
    return 0


def sync(path: Path) -> None:
    try:
        for name in (path, path.parent, path.parent.parent) if os.name == "posix" else (path,):
            with suppress(PermissionError):  # The folder above the spool may be someone else's.
                _fsync(name)
    except FileNotFoundError:
        pass  # Another process has delivered it.
    except OSError as error:
        raise Unavailable(f"Neither the ledger nor the spool can take this call: {error}.") from error


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def may_pass(error: TillbookError) -> bool:
    """Say whether an error may end by itself or with a new token, and so says nothing about the command."""
    return error.status >= 500 or isinstance(error, Unauthorized | Forbidden)
