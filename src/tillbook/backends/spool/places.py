"""Where a ledger's spool is. Nothing here depends on a password or a token, so changing one strands no file."""

import logging
import os
from hashlib import blake2b
from pathlib import Path

from platformdirs import user_state_path

from tillbook.db.urls import is_postgres, sqlite_path

Choice = Path | bool
"""A folder, `True` for the default folder, or `False` for no spool."""

# The user is among these because some hosted services choose the database by it.
_CHOOSE_A_DATABASE = ("host", "hostaddr", "port", "dbname", "user", "service", "options", "search_path", "schema")
_VARIABLES = {"host": "PGHOST", "port": "PGPORT", "dbname": "PGDATABASE", "user": "PGUSER", "service": "PGSERVICE"}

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
    if is_postgres(url):
        from tillbook.db.postgres.url import parameters_of  # Slow to import.

        given = {name: os.getenv(variable, "") for name, variable in _VARIABLES.items()} | parameters_of(url)
        given["host"] = ",".join(sorted(given["host"].lower().split(",")))
        given["port"] = ",".join(sorted(given["port"].split(",")))
        parts = [given.get(name, "") for name in _CHOOSE_A_DATABASE]
    elif path := sqlite_path(url):
        parts = [str(path)]
    else:
        host, _, rest = url.rpartition("://")[2].partition("/")
        parts = [host.lower(), rest.rstrip("/")]
    return blake2b(ascii(parts).encode(), digest_size=8).hexdigest()
