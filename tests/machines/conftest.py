import os
import secrets

import pytest

from tests.machines.recipes import find_pgbouncer, pgbouncer


@pytest.fixture
def pgbouncer_program():
    if not (program := find_pgbouncer()):
        if os.environ.get("TILLBOOK_REQUIRE_POSTGRES"):
            pytest.fail("PgBouncer is required, and was not found")
        pytest.skip("PgBouncer is not installed")
    return program


@pytest.fixture
def pooled_url(postgres, pgbouncer_program):
    """An empty database behind PgBouncer. It has so few connections that each serves many clients."""
    postgres.execute(f"create database {(name := f'pooled_{secrets.token_hex(4)}')}")
    with pgbouncer(pgbouncer_program, postgres, name, connections=3) as url:
        yield url
