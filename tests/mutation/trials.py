"""Trying each mutant against the tests that reach it, likeliest killer first."""

import inspect
import re
import sys
from collections import Counter
from collections.abc import Collection, MutableMapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pytest

from tests.mutation.mutants import Function, Mutant, fingerprint
from tests.mutation.worker import Reach, Worker

Fate = Literal["killed", "timed out", "survived", "excluded"]

_CONTROL_SECONDS = 30


@dataclass
class Test:
    id: str
    version: str
    seconds: float
    reach: Reach
    words: set[str] = field(default_factory=set)


@dataclass
class Verdict:
    fate: Fate = "survived"
    killer: str = ""
    passed: set[str] = field(default_factory=set)
    """The versions of the tests that it has survived."""


class Trials:
    def __init__(self, worker: Worker, functions: list[Function], cache: MutableMapping[str, Any]) -> None:
        self._worker, self._cache = worker, cache
        self._sources = {function.name: fingerprint(function.source) for function in functions}
        self._tests: dict[str, Test] = {}

    def trace(self, item: pytest.Function) -> bool:
        """Learn what a test reaches. It takes part only if it passes on the code as it is."""
        source = item.nodeid + inspect.getsource(item.function)
        version = fingerprint(source)
        key = f"test {version}"
        test, sources = self._cache.get(key, (None, {}))
        if test is None or not sources.items() <= self._sources.items():
            run = self._worker.run(item.nodeid, _CONTROL_SECONDS, trace=True)
            if run.outcome != "passed":
                return False
            test = Test(item.nodeid, version, run.seconds, run.reach)
            self._cache[key] = test, {name: self._sources[name] for name in run.reach}
        test.words = _words(source)
        self._tests[test.id] = test
        return True

    def judge(
        self, function: Function, explained: Collection[str], effort: int | None, effort_if_explained: int
    ) -> dict[str, Verdict]:
        """By change. Each effort is the most tests that one mutant meets."""
        tests = [test for test in self._tests.values() if function.name in test.reach]
        key = f"verdicts {fingerprint(function.qualname + function.source)}"
        verdicts: dict[str, Verdict] = self._cache.get(key, {})
        killers: dict[str, str] = self._cache.get(f"killers {function.qualname}", {})
        fresh: list[tuple[Mutant, Verdict]] = []
        for mutant in function.mutants:
            verdict = verdicts.setdefault(mutant.change, Verdict("excluded" if mutant.is_wording else "survived"))
            if verdict.killer and verdict.killer not in self._tests:
                verdict.fate, verdict.killer = "survived", ""
            if verdict.fate == "survived":
                most = effort_if_explained if mutant.change in explained else effort
                self._try(function, mutant, verdict, _likeliest(function, mutant, tests, killers)[:most])
                if verdict.killer:
                    killers[mutant.change] = verdict.killer
                    fresh.append((mutant, verdict))
        self._control(function, fresh)
        self._cache[key], self._cache[f"killers {function.qualname}"] = verdicts, killers
        return verdicts

    def _try(self, function: Function, mutant: Mutant, verdict: Verdict, tests: list[Test]) -> None:
        for test in (test for test in tests if test.version not in verdict.passed):
            outcome = self._run(function, mutant, test)
            if outcome == "timed out":  # Or it paid for a new process's first use of something.
                outcome = self._run(function, mutant, test) if self._passes(function, test.id) else "passed"
            if outcome != "passed":
                verdict.fate, verdict.killer = "killed" if outcome == "failed" else outcome, test.id
                return
            verdict.passed.add(test.version)

    def _control(self, function: Function, fresh: list[tuple[Mutant, Verdict]]) -> None:
        """Mutants share a process, so each killer must still pass in it. If not, each kill is repeated in a new one."""
        if all(self._passes(function, killer) for killer in {verdict.killer for _, verdict in fresh}):
            return
        print(f"A control failed after {function.name}; repeating its kills.", file=sys.stderr)
        for mutant, verdict in fresh:
            self._worker.stop()
            killer = self._tests[verdict.killer]
            if not self._passes(function, killer.id) or self._run(function, mutant, killer) == "passed":
                verdict.fate, verdict.killer = "survived", ""
        self._worker.stop()

    def _run(self, function: Function, mutant: Mutant, test: Test) -> str:
        return self._worker.run(test.id, 1 + 4 * test.seconds, (function.name, mutant.source)).outcome

    def _passes(self, function: Function, test: str) -> bool:
        """With the real function swapped in as a mutant would be."""
        return self._worker.run(test, _CONTROL_SECONDS, (function.name, function.source)).outcome == "passed"


def _likeliest(function: Function, mutant: Mutant, tests: list[Test], killers: dict[str, str]) -> list[Test]:
    """Its last killer first. Then quick tests that killed its neighbours, are named after its file or use its words."""
    # A signature, or the second line of a string, never runs.
    reaching = [test for test in tests if not test.reach[function.name].isdisjoint(mutant.lines)] or tests
    near = range(mutant.lines.start - 1, mutant.lines.stop + 1)
    neighbours = Counter(killers.get(other.change) for other in function.mutants if other.lines[0] in near)
    killed, own = set(killers.values()), f"/test_{Path(function.file).stem}.py"
    words = _words(f"{function.qualname} {mutant.change}")
    users = Counter(word for test in reaching for word in words & test.words)

    def rank(test: Test) -> tuple[bool, float]:
        promise = (1 + 8 * min(neighbours[test.id], 2) + 2 * (test.id in killed)) * (5 if own in test.id else 1)
        rarity = sum(min(len(reaching) / users[word], 50) for word in words & test.words)
        return test.id != killers.get(mutant.change), test.seconds / (promise + rarity)

    # Tests that take the same way through the function mostly have the same verdict, so each way gets its turn.
    turns = Counter[frozenset[int]]()

    def turn(test: Test) -> int:
        turns[way := frozenset(test.reach[function.name])] += 1
        return turns[way]

    return sorted(sorted(reaching, key=rank), key=turn)


def _words(text: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Za-z][a-z]{2,}", text)}
