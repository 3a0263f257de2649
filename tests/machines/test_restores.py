"""PostgreSQL's own ways of going back in time are noticed, by a role with no special rights."""

import subprocess
from datetime import UTC, datetime

import pytest

from tests.machines.recipes import find_pgbouncer, pgbouncer, url_of
from tests.postgres_server import PostgresServer
from tests.support import Clock
from tillbook import Ledger

PLAIN_ROLE = (
    "create role plain login",
    "create schema authorization plain",
    "revoke execute on function pg_control_system from public",
)


def kinds(ledger):
    return [item.kind for item in ledger.reviews()]


def test_a_running_ledger_notices_a_failover_and_a_new_one_an_old_base_backup(postgres_binaries):
    clock = Clock(datetime.now(UTC))

    def ledger_on(*servers):
        url = url_of(*(server.port for server in servers)).replace("tillbook@", "plain@")
        return Ledger(url, clock=clock, background=False)

    with PostgresServer(postgres_binaries) as primary:
        primary.execute(*PLAIN_ROLE)
        with ledger_on(primary) as ledger:
            ledger.create_account("acme")
        with (
            PostgresServer(postgres_binaries, standby_of=primary) as standby,
            PostgresServer(postgres_binaries, standby_of=primary) as backup,
            ledger_on(primary, standby) as ledger,
        ):
            backup.stop()
            primary.stop()
            primary.start()
            assert ledger.last_restore().cause is None

            primary.stop()
            standby.promote()
            assert (ledger.last_restore().cause, kinds(ledger)) == ("failover", [])

            clock.advance(hours=1)
            backup.start()
            backup.promote()
            with ledger_on(backup) as recovered:
                assert (recovered.last_restore().cause, kinds(recovered)) == ("recovery", ["restored"])


@pytest.mark.skipif(not find_pgbouncer(), reason="PgBouncer is not installed")
def test_a_copied_database_is_noticed_behind_pgbouncer(postgres, postgres_binaries):
    postgres.execute("create database original", "create database dumped")
    with pgbouncer(find_pgbouncer(), postgres, "original", 2) as url, Ledger(url, background=False) as ledger:
        assert ledger.last_restore().cause is None
    source, target = (postgres.url.replace("/postgres?", f"/{name}?") for name in ("original", "dumped"))
    script = subprocess.run([postgres_binaries / "pg_dump", source], capture_output=True, check=True).stdout
    subprocess.run([postgres_binaries / "psql", "-Xq", target], input=script, capture_output=True, check=True)
    with pgbouncer(find_pgbouncer(), postgres, "dumped", 2) as url, Ledger(url, background=False) as ledger:
        assert (ledger.last_restore().cause, kinds(ledger)) == ("dump", ["restored"])
