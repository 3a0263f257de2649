"""Reading one topic of the migration to format 2, so that a test can run it again."""

from importlib.resources import files

from tests.support import is_postgres
from tillbook.db.migrations import translate


def script_about(topic, url):
    whole = (files("tillbook.db.migrations") / "0002_additions.sql").read_text("utf-8")
    script = whole.split(f"-- # {topic}\n")[1].partition("-- # ")[0]
    return translate(script, "postgres" if is_postgres(str(url)) else "sqlite")
