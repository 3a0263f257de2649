"""Mutation testing of the rules, the commands' `apply` and `needs`, pricing and money. `make mutants` runs it."""

import argparse
import importlib
import pickle
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

import pytest

from tests.mutation.mutants import PACKAGE, Function, files, fingerprint, functions_in
from tests.mutation.report import read_explanations, report
from tests.mutation.trials import Trials
from tests.mutation.worker import Worker
from tillbook.providers import catalog

ROOT = PACKAGE.parents[1]
CACHE = ROOT / ".mutation_cache" / "results.pickle"

SUITES = [
    *(f"tests/{domain}" for domain in ("access", "core", "creators", "engine", "metering", "money", "payments/rules")),
    *(
        f"tests/{domain}"
        for domain in ("plans/rules", "prices", "pricing", "reviews", "leases/rules", "reconcile/rules")
    ),
    *(f"tests/payments/test_{name}.py" for name in ("clawbacks", "currencies", "fees", "payments")),
    *(f"tests/payments/rails/test_{name}.py" for name in ("giving_up", "lightning", "refills", "restores", "x402")),
    *(f"tests/payments/rails/test_{name}.py" for name in ("adyen_money", "reconciling", "reversals", "x402_settling")),
    "tests/invoices/rules",
    "tests/reconcile/runs/test_dashboards.py",
    *(f"tests/providers/test_{name}.py" for name in ("costs", "doubts", "other_work")),
    "tests/statements/test_reports.py",
    "tests/statements/books/test_openings.py",
    *(f"tests/reconcile/runs/test_{name}.py" for name in ("approval", "calls", "counterparts", "totals", "uncounted")),
]
SLOW = re.compile(
    r"postgres|processes|_races|_drafts|_accounts.py::test_lists_run|test_locked_accounts|test_split_batches"
    r"|the_library_within|no_usage_within|long_chain|test_recorded|any_order|dump"
)

EFFORT_IF_EXPLAINED = 25
"""A survivor that is explained meets only its likeliest killers. Any other meets every test that reaches it."""


class Mutation:
    """A plugin that takes the place of pytest's own loop."""

    def __init__(self, options: argparse.Namespace, cache: dict[str, Any]) -> None:
        self.has_passed = False
        self._options, self._cache = options, cache
        self._functions = [function for path in files() for function in self._functions_in(path)]
        _save(cache)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if not SLOW.search(item.nodeid)]

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed:
            return True
        for path in files():
            importlib.import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
        catalog.installed()  # Once, and not in each worker.
        worker = Worker(session, self._functions)
        try:
            self._run(Trials(worker, self._functions, self._cache), session)
        finally:
            worker.stop()
        return True

    def _run(self, trials: Trials, session: pytest.Session) -> None:
        if failing := [item.nodeid for item in session.items if not trials.trace(item)]:
            print("\nThese fail with no mutant, so they take no part:", *failing, sep="\n")
        print(f"\n{len(session.items) - len(failing):,} tests take part.")
        wanted = tuple(self._options.only) or ""
        explained = {name: changes for name, changes in read_explanations().items() if name.startswith(wanted)}
        chosen = [function for function in self._functions if function.name.startswith(wanted)]
        if self._options.sample:
            chosen = _sample(chosen, self._options.sample)
            explained = {f.name: explained.get(f.name, set()) & {m.change for m in f.mutants} for f in chosen}
        fates = {}
        for path in files():
            file = path.relative_to(PACKAGE).as_posix()
            for function in (f for f in chosen if f.file == file):
                known = explained.get(function.name, ())
                verdicts = trials.judge(function, known, self._options.effort, EFFORT_IF_EXPLAINED)
                fates |= {(function.name, m.change): verdicts[m.change].fate for m in function.mutants}
            _save(self._cache)
            print(f"{len(fates):,} judged, up to {file}", end="\033[K\r", file=sys.stderr)
        if not fates:
            pytest.exit(f"No function that has mutants is named {' or '.join(wanted)}.")
        lines, self.has_passed = report(fates, explained)
        print("", *lines, sep="\n")

    def _functions_in(self, path: Path) -> list[Function]:
        key = f"mutants {path.relative_to(PACKAGE)} {fingerprint(path.read_text())}"
        if key not in self._cache:
            self._cache[key] = functions_in(path)
        return self._cache[key]


def _sample(functions: list[Function], size: int) -> list[Function]:
    """Return the functions with only the drawn mutants."""
    everyone = [(f.name, mutant.change) for f in functions for mutant in f.mutants if not mutant.is_wording]
    drawn = set(Random(0).sample(everyone, min(size, len(everyone))))
    thinned = (replace(f, mutants=[m for m in f.mutants if (f.name, m.change) in drawn]) for f in functions)
    return [function for function in thinned if function.mutants]


def _load(*, reuse: bool) -> dict[str, Any]:
    """After any change to the code or the tests, all that is kept is which test killed which mutant."""
    cache = pickle.loads(CACHE.read_bytes()) if CACHE.exists() else {}
    paths = sorted(path for top in ("src", "tests") for path in (ROOT / top).rglob("*.py"))
    edition = None if reuse else fingerprint("".join(path.read_text() for path in paths))
    if edition and cache.get("edition") != edition:
        cache = {key: value for key, value in cache.items() if key.startswith("killers ")}
    return cache | {"edition": edition}


def _save(cache: dict[str, Any]) -> None:
    CACHE.parent.mkdir(exist_ok=True)
    (draft := CACHE.with_suffix(".new")).write_bytes(pickle.dumps(cache))
    draft.replace(CACHE)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.mutation", description=__doc__)
    parser.add_argument("only", nargs="*", help="how the functions' names start, such as core.calls.rules")
    parser.add_argument("--reuse", action="store_true", help="trust earlier verdicts on unchanged functions")
    parser.add_argument("--effort", type=int, help="the most tests that one mutant meets")
    parser.add_argument("--sample", type=int, help="judge only this many mutants, which are drawn with a fixed seed")
    options = parser.parse_args()
    mutation = Mutation(options, _load(reuse=options.reuse))
    # In memory where that can be had, since no mutant is about durability.
    with tempfile.TemporaryDirectory(dir="/dev/shm" if Path("/dev/shm").is_dir() else None) as folder:
        quickly = ["--assert=plain", "--capture=no", "-p", "no:cacheprovider", "-o", "tmp_path_retention_policy=failed"]
        pytest.main([*SUITES, *quickly, "-qq", f"--basetemp={folder}/tests"], plugins=[mutation])
    return 0 if mutation.has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
