"""Which cases of a test that runs on both databases also run on PostgreSQL. `make soak` runs them all."""

from collections import defaultdict
from random import Random

from tests.support import IS_SOAK

_ABOUT_SQL = ("tests/db/", "tests/engine/", "tests/machines/", "tests/upkeep/")


def pytest_collection_modifyitems(config, items):
    """SQLite runs every case and PostgreSQL one, unless a marker asks for all or for none."""
    if IS_SOAK or any("[" in argument for argument in config.args):
        return
    ids, repeats = {item.nodeid for item in items}, defaultdict(list)
    for item in items:
        test, _, case = item.nodeid.partition("[")
        needs_every_case = test.startswith(_ABOUT_SQL) or item.get_closest_marker("every_case_on_postgres")
        if "postgres" in case and f"{test}[{case.replace('postgres', 'sqlite')}" in ids and not needs_every_case:
            repeats[test].append(item)
    for test, cases in repeats.items():
        if not cases[0].get_closest_marker("sqlite_is_enough"):
            cases.remove(Random(test.partition("::")[2]).choice(cases))
    spared = {item for cases in repeats.values() for item in cases}
    config.hook.pytest_deselected(items=list(spared))
    items[:] = [item for item in items if item not in spared]
