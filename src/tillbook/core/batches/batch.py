"""A transaction's work, apart from its I/O: what to lock, what to load, what to write and what to answer."""

import os
import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from copy import deepcopy
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tillbook.core.accounts.catching_up import CatchUp
from tillbook.core.accounts.records import ACCOUNT_AT_VERSION, ACCOUNTS, AccountState
from tillbook.core.batches.cache import Cache, CachedAccount
from tillbook.core.batches.loading import Loader, Part
from tillbook.core.batches.rules import run_command
from tillbook.core.budgets.queries import count_earlier_calls, delete_budget
from tillbook.core.budgets.records import BUDGETS, TALLIES, Tally
from tillbook.core.calls.records import rollups
from tillbook.core.calls.records.calls import CHARGES, Charge, Hold
from tillbook.core.calls.records.rollups import MONTH_COSTS, PROVIDER_SPEND, UNSUMMED
from tillbook.core.earnings.records import ACCRUALS, SETBACKS
from tillbook.core.journal.records import HOUSE_ENTRIES, ROW_COUNTS, RowCount
from tillbook.db import migrations
from tillbook.db.database import Assumptions
from tillbook.db.records import SERVICE
from tillbook.db.table import Changes, Found, Keys, Statement
from tillbook.engine import BatchContext, Command, LoadedAccount
from tillbook.engine.loaded import MoreToLoad
from tillbook.engine.waiting import BUSY

_SERVICE_SHARDS = 16


class Batch:
    def __init__(
        self,
        commands: Sequence[Command[Any]],
        clock: Callable[[], datetime],
        cache: Cache,
        *,
        takes_locks: bool = True,
        beside: bool = False,
        sure_until: Callable[[], datetime | None] = lambda: None,
        more_to_load: MoreToLoad | None = None,
    ) -> None:
        """Group the commands by account.

        A batch that runs `beside` another does nothing if they would share counters.
        """
        self.results: list[Any] = [BUSY] * len(commands)
        self.takes_locks = takes_locks
        self.assumed = Assumptions({}, {}, ())
        self._set_back: dict[str, set[str]] = {}
        """The owners for whom this batch stored a setback, by the account that caused it."""
        self._commands = commands
        self._clock, self._sure_until = clock, sure_until
        self._cache = cache
        self._parts: dict[str, Part] = {}
        self._versions_found: dict[CachedAccount, int] = {}
        self._by_account: dict[str, list[Command[Any]]] = defaultdict(list)
        for command in commands:
            self._by_account[command.account].append(command)
        self._not_only_calls = {command.account for command in commands if not command.spec.for_calls}
        self.accounts, self.has_only_calls = sorted(self._by_account), not self._not_only_calls
        self.budget_owner = commands[-1].account if commands[-1].spec.ends_batch else None
        self.locks_everything = self.budget_owner == SERVICE and not commands[-1].spec.only_own_budgets
        """A budget for the whole service changes between other batches, so that no call escapes its count."""
        self.shares_counters = False
        """The batch found a budget for the whole service, or volume tiers, in which all accounts count."""
        self.more_to_load: MoreToLoad = []
        """If a rule needed more than was loaded, the batch writes nothing, and a new one must be given this."""
        self._also_needed = more_to_load or []
        self._is_beside = beside

    def cached_row(self, account: str, version: int) -> AccountState | None:
        """Return the row of a locked account if the cache has that version, which saves decoding it."""
        cached = self._cache.accounts.get(account)
        is_current = cached and cached.version == version and account not in self._not_only_calls
        return cached.state if cached and is_current else None

    def open(self, locked: Iterable[AccountState], shared_facts: Sequence[Any], busy: Collection[str] = ()) -> None:
        """Take the locked accounts. The time is read here, under the locks, so that entries are booked in order."""
        context = self._new_context(shared_facts)
        self._cache.keep_facts(tuple(shared_facts))
        for state in locked:
            self._parts[state.id] = Part(LoadedAccount(context, state), self._by_account[state.id], self._cached(state))
        for id in self.accounts:
            if id not in self._parts and id not in busy:
                unborn = AccountState(id=id, credit_limit=0, created_at=context.now)
                self._parts[id] = Part(LoadedAccount(context, unborn, id == SERVICE), self._by_account[id], None)
        self._begin_loading(shared_facts)

    def run_from_cache(self) -> Changes | None:
        """Run the rules with no lock and no load. If the cache lacks anything, do nothing and return `None`."""
        if self._not_only_calls:
            return None
        known = []
        for cached in map(self._cache.accounts.get, self.accounts):
            if not (cached and cached.state) or cached.doubts:
                return None
            known.append((cached, cached.state))
        versions: Keys = {ACCOUNT_AT_VERSION: [(state.id, state.version) for _, state in known]}
        self.assumed = Assumptions(versions, {}, shared_facts := self._cache.shared_facts)
        context = self._new_context(shared_facts)
        for cached, state in known:
            self._versions_found[cached] = state.version
            self._parts[state.id] = Part(LoadedAccount(context, state), self._by_account[state.id], cached)
        self._begin_loading(shared_facts)
        if self.needs():
            return None
        changes = self.run()
        # The batch now waits for the database, and would cost the garbage collector time.
        del self._context, self._loader, self._by_account, self._parts
        return None if context.statements or self.more_to_load else changes

    def forget(self) -> None:
        """Take out of the cache what the batch has put there, because it has not committed."""
        for cached, version in self._versions_found.items():
            cached.go_back_to(version)

    def needs(self) -> Keys:
        """Return what to load next, or nothing once the rules can run."""
        return self._loader.needs()

    def load(self, found: Found) -> None:
        self._loader.load(found)

    def run(self) -> Changes:
        context = self._context
        self.shares_counters = context.has_service_budgets or context.has_tiers
        if self.shares_counters and self._is_beside:
            return {}
        tallies_as_loaded = dict(context[TALLIES].records)
        for position, command in enumerate(self._disguised() if self._loader.has_disguised else self._commands):
            if part := self._parts.get(command.account):
                result = run_command(part.account, command)
                # A caller may change the dictionaries that it is given, and the cache has these too.
                is_shared = type(result) is Hold and (result.metadata is not None or result.markups is not None)
                self.results[position] = deepcopy(result) if is_shared else result
        if context.more_to_load:
            self.more_to_load, self.results = self._also_needed + context.more_to_load, [BUSY] * len(self._commands)
            return {}
        changes: Changes = defaultdict(list)
        calls: list[tuple[Charge | None, Charge]] = []
        version = int.from_bytes(os.urandom(8), signed=True)
        for part in self._parts.values():
            self._collect(part, version, changes, calls)
        if calls and (unsummed := rollups.unsummed(calls, context.new_id)):
            changes[UNSUMMED, "insert"] += unsummed
            self._cache.unsummed_rows += len(unsummed)
            if costs := rollups.month_costs(unsummed, secrets.randbelow(_SERVICE_SHARDS)):
                changes[MONTH_COSTS, "insert"] += costs
        if (HOUSE_ENTRIES, "insert") in changes or (ACCRUALS, "insert") in changes:
            added = (len(changes.get((journal, "insert"), ())) for journal in (HOUSE_ENTRIES, ACCRUALS))
            changes[ROW_COUNTS, "insert"].append(RowCount(secrets.randbelow(_SERVICE_SHARDS), *added))
        if context[TALLIES].records and (additions := self._additions(tallies_as_loaded)):
            changes[TALLIES, "insert"] = additions
        return changes

    def follow_ups(self) -> list[Statement]:
        """Return the SQL that must run after the changes are written."""
        if self.more_to_load:
            return []
        counted, deleted = self._context.budgets_to_count, self._context.budgets_to_delete
        return [*map(count_earlier_calls, counted), *map(delete_budget, deleted), *self._context.statements]

    def follow_up_commands(self) -> dict[str, list[CatchUp]]:
        """Return the commands that make owners book the setbacks that this batch stored for them."""
        return {cause: [CatchUp(account=owner) for owner in owners] for cause, owners in self._set_back.items()}

    def _new_context(self, shared_facts: Sequence[Any]) -> BatchContext:
        version, price_book, _, has_service_budgets, has_listed_models, *_ = shared_facts
        migrations.refuse_newer(version)  # A newer release may have opened the database since this process did.
        self._context = context = BatchContext(self._clock(), secrets.token_hex(5), {}, price_book)
        context.has_locks, context.has_service_budgets = self.takes_locks, has_service_budgets
        context.has_listed_models, context.zone = has_listed_models, self._cache.zone()
        context.tag_of = self._cache.tag_of
        context.sure_until = min(context.now, self._sure_until() or context.now)
        return context

    def _begin_loading(self, shared_facts: Sequence[Any]) -> None:
        self._loader = Loader(self._context, self._parts, self._cache, self.assumed)
        if more := self._also_needed:
            self._loader.early_stages.append(
                lambda account, _: [need(account) for id, need in more if id == account.id]
            )
        self._loader.use_shared(*shared_facts[-2:])

    def _disguised(self) -> list[Command[Any]]:
        """Return the commands in their order, as loading has left them in accounts that have an erasure."""
        own = {account: iter(commands) for account, commands in self._by_account.items()}
        return [next(own[command.account]) for command in self._commands]

    def _cached(self, state: AccountState) -> CachedAccount | None:
        """Return what the cache has of a locked account. An erasure rewrites rows with no new version."""
        if not self.takes_locks:
            return None
        if state.id in self._not_only_calls or state.erasing:
            self._cache.drop(state.id)
            return None
        if cached := self._cache.accounts.get(state.id):
            cached.compare_with(state.version)
        cached = cached or CachedAccount(state.version)
        self._versions_found[cached] = state.version
        return cached

    def _collect(self, part: Part, version: int, changes: Changes, calls: list[tuple[Charge | None, Charge]]) -> None:
        """Add an account's changes to the batch's, give it the new version, and bring the cache up to date."""
        account, cached, context = part.account, part.cached, self._context
        state, changed = account.state, account.changes()
        for table, before, after in changed:
            written = table
            if table is TALLIES or table is PROVIDER_SPEND:
                pass  # Other accounts count in these too, so the batch writes them once.
            elif before is None:
                changes[table, "insert"].append(after)
            elif after is None:
                changes[table, "delete"].append(before)
            else:
                changes[(written := table.for_update(before, after)), "update"].append(after)
            if cached and table.cached_if:
                cached.note_change(table, before, after, written is not table)
            elif table is CHARGES:
                calls.append((before, after))
            elif table is SETBACKS and before is None:
                self._set_back.setdefault(account.id, set()).add(after.account)
        if not (account.exists and account.id):
            return
        if not self.takes_locks:
            assert state == account.as_loaded
            return
        has_sql = context.statements or context.budgets_to_delete or context.budgets_to_count
        if changed or has_sql or state != account.as_loaded or not account.was_stored:
            state.version = version
            if account.was_stored:
                changes[ACCOUNTS.for_update(account.as_loaded, state), "update"].append(state)
            else:
                changes[ACCOUNTS, "insert"].append(state)
        if has_sql:
            self._cache.drop(account.id)
        elif cached:
            self._cache.keep(state, cached)

    def _additions(self, as_loaded: dict[Any, Tally]) -> list[Struct]:
        """Return what to add to each tally. The service's tallies have no lock, so batches spread over several rows."""
        shared = {budget.series for budget in self._context.loaded(BUDGETS) if budget.account == SERVICE}
        shard = secrets.randbelow(_SERVICE_SHARDS) if shared else 0
        additions: list[Struct] = []
        for key, tally in sorted(self._context[TALLIES].records.items()):
            if tally != (before := as_loaded.get(key) or Tally(*key)):
                spent, held = tally.spent - before.spent, tally.held - before.held
                change = replace(tally, spent=spent, held=held, leased=tally.leased - before.leased)
                additions.append(replace(change, shard=shard if key[0] in shared else 0))
        return additions
