"""What kind of database a URL names."""

import os
import re
from pathlib import Path

from tillbook.errors import InvalidRequest


def is_postgres(url: str) -> bool:
    """Say whether a URL names PostgreSQL. SQLAlchemy's and JDBC's spellings count too."""
    return bool(re.match(r"\s*(jdbc:)?postgres(ql)?(\+\w+)?://", url, re.IGNORECASE))


def sqlite_path(url: str) -> Path | None:
    """Return the file that a URL names, if it names one."""
    path = url.removeprefix("sqlite:///")
    if path == ":memory:" or "://" in path:
        return None
    file = Path(path).expanduser().resolve()
    # Taken for a name, such a string would make an empty ledger in a file that shows the password.
    if re.search(r"(^|[\s;'\"])(host|server|dbname|password)\s*=", url, re.IGNORECASE) and not os.path.lexists(file):
        raise InvalidRequest("Give PostgreSQL as a URL: postgresql://USER:PASSWORD@HOST/DATABASE.", field="url")
    return file
