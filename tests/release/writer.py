"""`make stored`: this release's folder of stored data."""

import gzip
import json
import logging
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from unittest.mock import AsyncMock, patch

from tests.postgres_server import PostgresServer, find_binaries
from tests.pricing.catalogs import saved
from tests.release import kinds, stored
from tests.release.story import Story, catalog
from tests.server.outside import running
from tests.server.receivers import webhook_receiver
from tests.support import NOON, Clock, is_postgres
from tillbook import Ledger, usd
from tillbook.db.postgres.database import Postgres
from tillbook.providers.catalog import parse


def write_release(folder=stored.STORED):
    if (target := folder / stored.VERSION).exists():
        sys.exit(f"{target} exists. A released folder never changes; if this version is not out yet, remove it first.")
    if not (binaries := find_binaries()):
        sys.exit("This needs PostgreSQL, and its initdb was not found.")
    logging.disable(logging.WARNING)  # The story has deliveries and a server fail.
    with TemporaryDirectory() as scratch, PostgresServer(binaries) as postgres:
        urls = {"sqlite": f"{scratch}/ledger.db", "postgres": stored.new_database(postgres, "ledger")}
        write_folder(release := Path(scratch, "release"), urls, binaries)
        shutil.copytree(release, target)


def write_folder(release, urls, binaries=None):
    release.mkdir()
    shutil.copy(Path(__file__).with_name("every_key.toml"), release / "tillbook.toml")
    (release / "migrations.json").write_text(json.dumps(stored.migration_hashes(), indent=2) + "\n")
    numbers = count(1)
    with (
        patch("tillbook.providers.catalog.installed", lambda: ("a small catalog", parse(json.dumps(catalog())))),
        patch("tillbook.backends.remote.RETRY_DELAYS", ()),
        patch("secrets.token_urlsafe", lambda size: f"not-a-secret-{next(numbers)}"),
    ):
        for dialect, url in urls.items():
            _write_ledger(url, release / dialect, binaries)
    for path in filter(Path.is_file, release.rglob("*")):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for local in (gettempdir(), Path.cwd()):
            assert f"{local}/".encode() not in content, f"{path.name} has a path of this machine."


def _write_ledger(url, folder, binaries):
    clock = Clock(NOON.replace(month=11, day=29))
    with running(NOON.date()) as outside, TemporaryDirectory() as scratch:
        config = stored.configuration(folder.parent, outside) | {"invoices": {"due_days": 14}}
        _mark_the_clock(url, clock)
        _begin(url, config, clock, scratch)
        with Ledger(url, config=config, clock=clock, background=False) as ledger:
            story = Story(ledger, url, config, clock, outside, Path(scratch))
            story.tell()
            record = {"now": clock().isoformat(), "secrets": story.secrets, "reads": story.answers(story.reads())}
            record["rails"] = json.loads(json.dumps(stored.state_of_rails(outside)))
            lacked = kinds.missing(ledger, url, Path(scratch, "spool"))
            assert not lacked, f"The story lacks {lacked}."
            shutil.copytree(Path(scratch, "spool"), folder / "spool")
            _dump(url, folder, binaries)
            record["replays"] = story.answers(story.writes)
            assert [call[:3] for call in record["replays"] if not call[3]["replayed"]] == []
        # The rest is what a later release will do with the copy.
        record["endings"] = story.endings
        with Ledger(url, config=config, spool=f"{scratch}/spool", clock=clock, background=False) as story.ledger:
            unexpected = stored.finish(story.ledger, clock, story.endings, f"{scratch}/spool")
            assert not unexpected, unexpected
            record["standing"] = story.answers(story.standing())
            assert story.ledger.audit().problems == []
    (folder / "record.json.gz").write_bytes(gzip.compress(json.dumps(record).encode(), mtime=0))


def _mark_the_clock(url, clock):
    """Only a ledger that reads its own clocks stores their time, so here they all show the story's."""
    with (
        patch("tillbook.db.clock.wall_time", clock),
        patch("tillbook.db.clock.boot_and_uptime", lambda: ("a-boot", 1_000_000)),
        patch.object(Postgres, "time", AsyncMock(return_value=None)),
        Ledger(url, background=False) as ledger,
    ):
        ledger.create_account("early")


def _begin(url, config, clock, folder):
    """What needs another month or other settings: a rollover, an absorbed overrun, scheduled runs and deliveries."""
    with webhook_receiver() as receiver:
        earlier = config | {"pricing": {"overrun": "absorb"}, "price_updates": {"file": str(saved(catalog(), folder))}}
        earlier["webhooks"] = {"ops": receiver.settings | {"events": ["balance.debt"]}}
        with Ledger(url, config=earlier, clock=clock, background=False) as ledger:
            ledger.set_allowance("early", usd(5), rollover_cap=usd(2))
            clock.advance(days=22)
            assert ledger.settle(ledger.reserve("early", amount=100).id, amount=150).absorbed
            for receiver.status, tries in ((200, 1), (400, 10), (400, 1)):
                ledger.record(ledger.create_account(f"late-{receiver.status}-{tries}").id, amount=5)
                for _ in range(tries):
                    ledger.run_due()
                    clock.advance(hours=24 if tries > 1 else 6)
            states = {row.state for state in ("pending", "dead", "done") for row in ledger.outbox(state=state)}
            assert states == {"pending", "dead", "done"}


def _dump(url, folder, binaries):
    if is_postgres(url):
        command = [binaries / "pg_dump", "--no-owner", "--no-privileges", url]
        dump = subprocess.run(command, check=True, capture_output=True).stdout
        # Only some versions of psql know these lines, which carry a random key.
        (folder / "ledger.sql").write_bytes(re.sub(rb"(?m)^\\(un)?restrict .*\n", b"", dump))
    else:
        with closing(sqlite3.connect(url)) as database:
            (folder / "ledger.db.gz").write_bytes(gzip.compress(database.serialize(), mtime=0))
