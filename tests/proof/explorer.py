"""Every order of a scenario's steps, on the real batch, needs, rules and SQL.

A step may be taken any number of times, so every duplicate is covered. The search ends because a step that is repeated
changes nothing; one that may rightly act again has a bound. Two states are merged only if every stored row, the clock
and the scenario's own record are equal.

Two processes take each step of a call, and must end in the same state. One has taken all the steps so far, so its cache
is current. The other has missed the last of them. So a state is visited again for each step that leads to it and
changes rows but no account's version, and in `make soak` for each step that leads to it at all.
"""

import pickle
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass
from datetime import timedelta
from types import SimpleNamespace
from typing import NamedTuple

import msgspec

from tests.proof.invariants import check_invariants, journal_of
from tests.proof.sandbox import InMemory, at_once, replace_module, run_batch
from tests.support import IS_SOAK, NOON
from tillbook.config import load_config
from tillbook.core.batches.cache import Cache, CachedAccount
from tillbook.db.records import digest
from tillbook.db.time_zone import TimeZone
from tillbook.engine.services import Services
from tillbook.errors import TillbookError
from tillbook.payments.jobs.fact_router import FactRouter
from tillbook.payments.rails.registry import Rails

_VERSIONS = "select id, version from accounts"


class Step(NamedTuple):
    action: Callable
    """A method of the scenario, which takes the `Till` and then the arguments."""
    arguments: tuple = ()
    at_most: int | None = None
    """How often it may change something."""

    def __str__(self):
        return " ".join(map(str, (self.action.__name__, *self.arguments)))


class Scenario(msgspec.Struct):
    """Its fields are its own record of what should be so. It also has `set_up`, `steps`, `check` and `check_end`."""

    minutes: int = 0

    def wait(self, till, minutes):
        self.minutes += minutes


class Till:
    """Commits each command as a batch of its own. Ids follow from the command, so that equal states look equal."""

    def __init__(self, database):
        self.database, self.read = database, database.read
        (rails := Rails(load_config({}))).stamp_with("key")
        (services := Services(load_config({}), database, self.now, self, TimeZone(database, "UTC"))).provide(rails)
        self.router = services[FactRouter]
        self.scenario, self.repeat, self._command, self.cache = None, 0, None, Cache()
        self.has_made_calls = False
        """A command since this was cleared was of the kind that a cache can serve."""

    def now(self):
        return NOON + timedelta(minutes=self.scenario.minutes)

    def send(self, command):
        """Answers with the result, or with the refusal."""
        try:
            return self.do(command)
        except TillbookError as refusal:
            return refusal

    def do(self, command):
        return at_once(self.submit(command))

    def observe(self, rail, fact):
        return at_once(self.router.observe(rail, fact))

    async def submit(self, command):
        self._command = command
        takes_locks = not getattr(command, "defer", False)
        self.has_made_calls |= takes_locks and command.spec.for_calls
        batch = await run_batch(self.database, [command], self.now, self.cache, takes_locks=takes_locks)
        if isinstance(result := batch.results[0], Exception):
            raise result
        return result

    def token_hex(self, length):
        return f"{digest((self._command, self.repeat)) % 256**length:0{2 * length}x}"


def eager_copy(cache):
    """A copy that shares only records. It doubts nothing, so each call is first tried from the cache."""

    def copied(holder, names):
        holder = copy(holder)
        for name in names:
            if isinstance(value := getattr(holder, name), dict):
                parts = ((key, copy(part) if type(part) is dict else part) for key, part in value.items())
                setattr(holder, name, type(value)(parts))
        return holder

    cache = copied(cache, vars(cache))
    for id, cached in cache.accounts.items():
        cache.accounts[id] = cached = copied(cached, CachedAccount.__slots__)
        cached.doubts = 0
    return cache


@dataclass
class Explored:
    states: int = 1
    steps: int = 0
    ends: int = 0
    """States that no step changes."""
    cached: int = 0
    """Commits from a cache."""
    stale: int = 0
    """Those that were tried and failed their checks."""


def explore(scenario):
    seen, path, explored = set(), [], Explored()

    def visit(scenario, rows, repeats, cache, stale_cache):
        def take(step, cache):
            till.scenario, till.repeat, till.cache = pickle.loads(saved), repeats[str(step)], eager_copy(cache)
            changes, till.has_made_calls = database.connection.total_changes, False
            step.action(till.scenario, till, *step.arguments)
            explored.steps += 1
            return rows if changes == database.connection.total_changes else database.fingerprint(), till.scenario

        till.scenario = scenario
        scenario.check(till)
        versions = database.read(_VERSIONS)
        journal, saved, is_end = journal_of(database), pickle.dumps(scenario), True
        for step in scenario.steps():
            if repeats[name := str(step)] == step.at_most:
                continue
            path.append(name)
            with database.undone_afterwards():
                rows_after, after = take(step, cache)
                cache_after, is_a_call = till.cache, till.has_made_calls
                if (rows_after, after) != (rows, scenario):
                    is_end = False
                    assert journal <= journal_of(database), "the journal was rewritten"
                    repeats_after = repeats + Counter([name] if step.at_most else [])
                    if is_new(rows_after):
                        check_invariants(database)
                    explored.states += is_new(state := (rows_after, digest((after, repeats_after))))
                    is_hidden = rows_after != rows and versions == database.read(_VERSIONS)
                    if is_new((state, name if cache.accounts and (is_hidden or IS_SOAK) else None)):
                        visit(after, rows_after, repeats_after, cache_after, cache)
            if is_a_call and stale_cache.accounts:
                path[-1] += " (by a process that missed the step before)"
                with database.undone_afterwards():
                    assert take(step, stale_cache) == (rows_after, after), "a stale cache changed the outcome"
            path.pop()
        if is_end:
            explored.ends += is_new(("end", rows, digest((scenario, repeats))))
            till.scenario, till.cache = pickle.loads(saved), eager_copy(cache)
            till.scenario.check_end(till)

    async def counting_write_if(assumed, changes):
        is_stored = await InMemory.write_if(database, assumed, changes)
        explored.cached += is_stored
        explored.stale += not is_stored
        return is_stored

    def is_new(state):
        return state not in seen and not seen.add(state)

    with InMemory.new() as database, ExitStack() as stack:
        # The log would make a new state of each step that changes nothing.
        database.read("create trigger no_log before insert on changes begin select raise(ignore); end")
        # A step that is repeated gets the same ids.
        renaming = "update unsummed set id = id || '+' where id = new.id"
        database.read(f"create trigger new_ids before insert on unsummed begin {renaming}; end")
        till, database.write_if = Till(database), counting_write_if
        replace_module(stack, "secrets", SimpleNamespace(token_hex=till.token_hex, randbelow=lambda _: 0))
        till.scenario = scenario = pickle.loads(pickle.dumps(scenario))
        scenario.set_up(till)
        try:
            visit(scenario, database.fingerprint(), Counter(), till.cache, Cache())
        except Exception as failure:
            failure.add_note(f"After: {', '.join(path)}")
            raise
    return explored
