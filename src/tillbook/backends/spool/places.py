"""Where a ledger's spool is. Nothing here depends on a password or a token, so changing one strands no file."""

import logging
import os
import re
from hashlib import blake2b
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from platformdirs import user_state_path

from tillbook.db.urls import sqlite_path

Choice = Path | bool
"""A folder, `True` for the default folder, or `False` for no spool."""

_URL = re.compile(r"(\w+)://(?:([^/?:]*?)(?::[^/?]*)?@)?([^/?@]*)([^?]*)\??(.*)", re.DOTALL)
# The user is among these because some hosted services choose the database by it.
_CHOOSE_A_DATABASE = ("host", "hostaddr", "port", "dbname", "database", "user", "service", "options", "search_path")

log = logging.getLogger("tillbook")


def chosen(*settings: str | os.PathLike[str] | bool | None) -> Choice:
    """Return the first setting that is given, or else the default."""
    setting = next((setting for setting in settings if setting or setting is False), True)
    if setting is True and state_folder() is None:
        log.error("There is no spool, because this user has no home folder. Set `spool` or XDG_STATE_HOME.")
        return False
    return setting if isinstance(setting, bool) else Path(setting)


def state_folder() -> Path | None:
    """Return the user's state folder. A user without a home folder, as in some containers, has none."""
    try:
        return user_state_path("tillbook", appauthor=False)
    except RuntimeError:
        return None


def nearest_existing(folder: Path) -> Path:
    return next(filter(Path.exists, (folder, *folder.parents)), folder)


def address_of(url: str) -> str:
    """Return a fingerprint of the parts of a URL that say which ledger it means."""
    parts: list[object] = [str(sqlite_path(url))]
    if found := _URL.fullmatch(url.removeprefix("sqlite:///")):
        scheme, user, hosts, path, query = found.groups("")
        parts = [sorted(hosts.lower().split(",")), unquote(path).rstrip("/")]
        if scheme.startswith("postgres"):
            parts += [unquote(user), sorted(pair for pair in parse_qsl(query) if pair[0] in _CHOOSE_A_DATABASE)]
            parts += [] if hosts else [os.environ.get("PGHOST"), os.environ.get("PGPORT")]
            parts += [] if path.strip("/") else [os.environ.get("PGDATABASE")]
    return blake2b(ascii(parts).encode(), digest_size=8).hexdigest()
