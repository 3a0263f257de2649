"""Which of a PostgreSQL database's schemas has the ledger."""

import asyncio
import secrets

import pytest

from tests.support import run_sql
from tillbook import IncompatibleDatabase, InvalidRequest, Ledger
from tillbook.db import migrations
from tillbook.upkeep.copy import copy_to_postgres
from tillbook.upkeep.direct import migrate


@pytest.fixture
def url(postgres):
    """A database with the usual search path: the role's name, which is tillbook, and then public."""
    run_sql(postgres.url, f"create database {(name := f'schemas_{secrets.token_hex(4)}')}")
    return postgres.url.replace("/postgres?", f"/{name}?")


def accounts(url, *new):
    with Ledger(url, background=False) as ledger:
        for account in new:
            ledger.create_account(account)
        return [account.id for account in ledger.accounts()]


def test_a_schema_with_the_roles_name_gets_no_part_of_a_ledger_that_is_upgraded_and_copied_into(
    url, tmp_path, monkeypatch
):
    first_format = migrations._steps("postgres")[:1]
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "_steps", lambda dialect: first_format)
        asyncio.run(migrate(url))
    run_sql(url, "create schema tillbook")
    accounts(source := tmp_path / "ledger.db", "acme")
    assert asyncio.run(copy_to_postgres(source, url, lambda done: None)).audit.ok
    assert accounts(url, "bolt") == ["acme", "bolt"]
    assert run_sql(url, "select tablename from pg_tables where schemaname = 'tillbook'") == []

    run_sql(url, "create table tillbook.runs (distance integer)")
    with pytest.raises(IncompatibleDatabase, match="earlier schema on the search path also has a table runs"):
        accounts(url)
    assert accounts(f"{url}&search_path=public") == ["acme", "bolt"]


def test_an_empty_ledger_that_hides_another_is_refused(url):
    accounts(url, "acme")
    run_sql(url, "create schema tillbook")
    assert accounts(f"{url}&search_path=tillbook") == []
    with pytest.raises(IncompatibleDatabase, match="hides another in public"):
        accounts(url)
    assert accounts(f"{url}&search_path=tillbook", "bolt") == accounts(url) == ["bolt"]


def test_a_ledger_off_the_search_path_is_not_doubled_in_silence(url, caplog):
    run_sql(url, "create schema billing")
    accounts(f"{url}&search_path=billing", "acme")
    with pytest.raises(IncompatibleDatabase, match="a ledger in the schema billing"):
        accounts(url)
    [(name,)] = run_sql(url, "select current_database()")
    run_sql(url, f"alter role tillbook in database {name} set search_path = public")
    assert accounts(url) == []
    assert "Another, empty ledger is being made" in caplog.text


def test_a_url_that_can_never_work_is_not_called_an_outage(url):
    with pytest.raises(IncompatibleDatabase, match="create schema NAME"):
        accounts(f"{url}&search_path=missing")
    with pytest.raises(InvalidRequest, match="no_such_setting"):
        accounts(f"{url}&no_such_setting=1")
