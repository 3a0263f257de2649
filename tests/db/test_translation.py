"""One migration serves both databases."""

import sqlite3
from contextlib import closing

from tillbook.db.migrations import pending, translate


def test_types_are_respelled_in_tables_and_nowhere_else():
    table = 'create table t (id text collate "C", json_size bigint, at timestamptz, body json) without rowid;\n'
    column = "alter table t add column is_new boolean not null default false;\n"
    view = "create view v as select cast(json(body) as bigint) from t;\n"
    assert translate(table + column + view, "postgres") == table.replace("without rowid", "") + column + view
    assert translate(table + column + view, "sqlite") == (
        "create table t (id text, json_size integer, at integer, body text) without rowid;\n"
        "alter table t add column is_new integer not null default 0;\n" + view
    )


def test_a_mark_covers_its_own_line_or_else_the_next_statement():
    sql = (
        "-- postgres only\nselect\n1;\n-- sqlite only\nselect\n2;\nselect\n3  -- postgres only\n4  -- sqlite only\n;\n"
    )
    for dialect, numbers in (("postgres", ["1", "3"]), ("sqlite", ["2", "4"])):
        assert [character for character in translate(sql, dialect) if character.isdigit()] == numbers


def test_sqlite_gets_only_its_own_types():
    """It would take any other word too, and might then store text as a number."""
    types = "select lower(c.type) from sqlite_master as t, pragma_table_info(t.name) as c where t.type = 'table'"
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(pending("sqlite", 0))
        assert set(connection.execute(types)) == {("integer",), ("text",)}
