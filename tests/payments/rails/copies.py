"""The ways in which a till's ledger is copied, and later put back."""

import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from tests.db.format_2 import script_about
from tests.support import run_sql
from tillbook.upkeep.backup import back_up

MARKED = [("sqlite", "backup"), ("postgres", "dump")]
FILE = ("sqlite", "file")
UNMARKED = ("sqlite", "disk")
"""The ledger's tally is lost with it."""


def by(*ways):
    return pytest.mark.parametrize(("database", "lost"), ways, indirect=True, ids=[way for _, way in ways])


@pytest.fixture
def lost(request, till, tmp_path):
    """What happens in `with lost():` is undone by a restore."""
    way, copy = getattr(request, "param", "backup"), tmp_path / "copy"

    def run(program, *arguments):
        subprocess.run([request.getfixturevalue("postgres_binaries") / program, *arguments], check=True)

    @contextmanager
    def lost():
        server, _, schema = till.database.partition("&search_path=")
        till.stop()
        if way == "backup":
            back_up(Path(till.database), copy, lambda done: None)
        elif way in ("file", "disk"):
            shutil.copy(till.database, copy)
        else:
            run("pg_dump", "--format=custom", "--no-sync", f"--schema={schema}", f"--file={copy}", server)
        till.restart()
        yield
        till.clock.advance(minutes=10)
        if way == "dump":  # The server goes on running.
            run_sql(server, f"drop schema {schema} cascade")
            run("pg_restore", "--single-transaction", f"--dbname={server}", copy)
        else:
            till.stop()
            shutil.move(copy, till.database)
            if way == "disk":
                Path(f"{till.database}.tally").unlink(missing_ok=True)
            till.restart()

    return lost


def upgrade_identity(database):
    """Gives a SQLite ledger the identity that an upgrade from format 1 would."""
    script = script_about("The ledger's identity", database)
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(f"delete from ledger_identity; {script}")
