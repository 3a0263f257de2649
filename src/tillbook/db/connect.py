"""Choosing the back end for a URL."""

from tillbook.db.database import Database
from tillbook.db.urls import is_postgres, sqlite_path
from tillbook.errors import InvalidRequest


def database_at(url: str) -> Database:
    # Imported here because each driver takes a while to load, and a process needs one.
    if is_postgres(url):
        from tillbook.db.postgres.database import Postgres
        from tillbook.db.postgres.url import PostgresUrl

        return Postgres(PostgresUrl(url))
    path = sqlite_path(url) if url else None
    if path or url.removeprefix("sqlite:///") == ":memory:":
        from tillbook.db.sqlite.database import Sqlite

        return Sqlite(path)
    raise InvalidRequest(
        "A database is a file's path, ':memory:', a postgresql:// URL or a server's https:// URL.", field="url"
    )
