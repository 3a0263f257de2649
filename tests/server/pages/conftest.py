import pytest

from tests.server.outside import running
from tests.server.pages.world import new_world
from tests.support import NOON, run_sql


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, running(NOON.date()) as outside:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("settings")))
        yield outside


@pytest.fixture(scope="module")
def world(request, outside, tmp_path_factory):
    """A module's tests share it, each with accounts of its own. It is on SQLite, unless they ask for PostgreSQL."""
    folder = tmp_path_factory.mktemp("world")
    url = str(folder / "ledger.db")
    if getattr(request, "param", None) == "postgres":
        server, schema = request.getfixturevalue("postgres"), folder.name
        run_sql(server.url, f"create schema {schema}")
        url = f"{server.url}&search_path={schema}"
    with new_world(url, outside, folder) as world:
        yield world
