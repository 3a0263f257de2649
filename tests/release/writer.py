"""`make stored`: this release's folder of stored data."""

import gzip
import json
import logging
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import get_type_hints
from unittest.mock import patch

from tests.postgres_server import PostgresServer, find_binaries
from tests.pricing.catalogs import saved
from tests.release import stored
from tests.release.story import Story, catalog
from tests.server.outside import running
from tests.server.receivers import webhook_receiver
from tests.support import NOON, Clock, is_postgres
from tillbook import Entry, Ledger, usd
from tillbook.providers.catalog import parse


def write_release():
    if (target := stored.STORED / stored.VERSION).exists():
        sys.exit(f"{target} exists. A released folder never changes; if this version is not out yet, remove it first.")
    if not (binaries := find_binaries()):
        sys.exit("This needs PostgreSQL, and its initdb was not found.")
    logging.disable(logging.WARNING)  # The story has deliveries and a server fail.
    numbers = count(1)
    with (
        TemporaryDirectory() as scratch,
        PostgresServer(binaries) as postgres,
        patch.dict(os.environ, XDG_CONFIG_HOME=scratch),  # Stripe's SDK writes there.
        patch("tillbook.providers.catalog.installed", lambda: ("a small catalog", parse(json.dumps(catalog())))),
        patch("secrets.token_urlsafe", lambda size: f"not-a-secret-{next(numbers)}"),
    ):
        (release := Path(scratch, "release")).mkdir()
        shutil.copy(Path(__file__).with_name("every_key.toml"), release / "tillbook.toml")
        (release / "migrations.json").write_text(json.dumps(stored.migration_hashes(), indent=2) + "\n")
        _write_ledger(f"{scratch}/ledger.db", release / "sqlite", binaries)
        _write_ledger(stored.new_database(postgres, "ledger"), release / "postgres", binaries)
        for path in filter(Path.is_file, release.rglob("*")):
            content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            for local in (gettempdir(), Path.cwd()):
                assert f"{local}/".encode() not in content, f"{path.name} has a path of this machine."
        shutil.copytree(release, target)


def _write_ledger(url, folder, binaries):
    clock = Clock(NOON.replace(month=11, day=29))
    with running(NOON.date()) as outside, TemporaryDirectory() as scratch:
        config = stored.configuration(folder.parent, outside)
        _begin(url, config, clock, scratch)
        with Ledger(url, config=config, clock=clock, background=False) as ledger:
            story = Story(ledger, url, config, clock, outside, Path(scratch))
            story.tell()
            record = {"now": clock().isoformat(), "secrets": story.secrets, "reads": story.answers(story.reads())}
            record["rails"] = json.loads(json.dumps(stored.state_of_rails(outside)))
            assert stored.empty_tables(url) == []
            kinds = {entry.kind for entry in ledger.journal()}
            assert kinds == set(get_type_hints(Entry)["kind"]), "The story lacks a kind of entry."
            shutil.copytree(Path(scratch, "spool"), folder / "spool")
            _dump(url, folder, binaries)
            record["replays"] = story.answers(story.writes)
            assert [call[:3] for call in record["replays"] if not call[3]["replayed"]] == []
        # The rest is what a later release will do with the copy.
        record["endings"] = story.endings
        with Ledger(url, config=config, spool=f"{scratch}/spool", clock=clock, background=False) as story.ledger:
            assert stored.finish(story.ledger, clock, story.endings) == []
            record["standing"] = story.answers(story.standing())
            assert story.ledger.audit().problems == []
    (folder / "record.json.gz").write_bytes(gzip.compress(json.dumps(record).encode(), mtime=0))


def _begin(url, config, clock, folder):
    """What needs another month or other settings: a rollover, an absorbed overrun, scheduled runs and deliveries."""
    with webhook_receiver() as receiver:
        earlier = config | {"pricing": {"overrun": "absorb"}, "price_updates": {"file": str(saved(catalog(), folder))}}
        earlier["webhooks"] = {"ops": receiver.settings | {"events": ["balance.debt"]}}
        with Ledger(url, config=earlier, clock=clock, background=False) as ledger:
            ledger.set_allowance(ledger.create_account("early").id, usd(5), rollover_cap=usd(2))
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
