"""The recipes of docs/scaling.md on loopback. Their settings are read from that page."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from configparser import ConfigParser
from contextlib import contextmanager
from pathlib import Path

from tests.postgres_server import PostgresServer, free_port, is_listening

_PAGE = Path(__file__).parents[2] / "docs" / "scaling.md"


def recipe(first_line: str) -> str:
    """The rest of the code block that starts with this line."""
    _, block = _PAGE.read_text().split(f"\n{first_line}\n")
    return block.partition("```")[0]


def url_of(*ports: int) -> str:
    return f"postgresql://tillbook@{','.join(f'127.0.0.1:{port}' for port in ports)}/postgres?sslmode=disable"


@contextmanager
def replicated(binaries: Path, settings: str = "") -> Iterator[tuple[PostgresServer, PostgresServer]]:
    """A primary and its synchronous standby."""
    with (
        PostgresServer(binaries, recipe("# postgresql.conf") + settings) as primary,
        PostgresServer(binaries, standby_of=primary) as standby,
    ):
        yield primary, standby


def promote(standby: PostgresServer) -> None:
    standby.promote()
    standby.execute(*recipe("-- on the new primary").splitlines())


def find_pgbouncer() -> str | None:
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


@contextmanager
def pgbouncer(program: str, postgres: PostgresServer, database: str, connections: int, **changed: str) -> Iterator[str]:
    """Answers with its URL."""
    settings, port = ConfigParser(), free_port()
    settings.read_string(recipe("; pgbouncer.ini"))
    settings["databases"]["tillbook"] = f"host=127.0.0.1 port={postgres.port} dbname={database} pool_size={connections}"
    settings["pgbouncer"].update(listen_addr="127.0.0.1", listen_port=str(port), unix_socket_dir="", **changed)
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        Path(folder, "userlist.txt").write_text('"tillbook" "secret"\n')
        with Path(folder, "pgbouncer.ini").open("w") as file:
            settings.write(file)
        with subprocess.Popen([program, "--quiet", "pgbouncer.ini"], cwd=folder, user=user) as process:
            try:
                while process.poll() is None and not is_listening(port):
                    time.sleep(0.02)
                yield f"postgresql://tillbook:secret@127.0.0.1:{port}/tillbook?sslmode=disable"
            finally:
                process.kill()
