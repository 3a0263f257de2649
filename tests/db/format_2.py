"""Reading one topic of the migration to format 2, so that a test can run it again."""

from importlib.resources import files

from tests.support import is_postgres


def script_about(topic, url):
    folder = files("tillbook.db.migrations") / ("postgres" if is_postgres(str(url)) else "sqlite")
    return (folder / "0002_additions.sql").read_text("utf-8").split(f"-- # {topic}\n")[1].partition("-- # ")[0]
