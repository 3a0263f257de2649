"""The queue. It takes whatever commands are waiting, commits them as one batch, and then answers."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Protocol

from tillbook.db.clock import Clock
from tillbook.db.database import PATIENCE, Clash, DatabaseFault, PartlyDown, Rejected, Retry, Writer
from tillbook.engine.operation import Operation, Result
from tillbook.engine.optimistic import OptimisticWriter
from tillbook.engine.waiting import BUSY, MAX_BATCH, SPLIT_FROM, Queued, RulesBatch, Waiting
from tillbook.errors import InvalidRequest, TillbookError, Unavailable

RETRY_DELAYS = (0, 0.05, 0.25)
SETTLE_PATIENCE = 5.0
"""Seconds that a settle waits for its account before it goes into the outbox."""
FOLLOW_UP_PATIENCE = 2.0
"""Seconds that the answer to a reversal waits for the owners whose earnings it changed."""

_MOST_RUNS = 50
_CONTENDED_FOR = 0.2
"""Seconds for which an account that was found locked is taken to be in demand elsewhere."""
_LOCKED_ACCOUNT_SHARE = 4
"""One locked account may fill this fraction of the queue: a quarter."""

log = logging.getLogger("tillbook")


class Engine(Protocol):
    """What runs commands: one queue, or on a cluster one for each worker."""

    loop: asyncio.AbstractEventLoop

    def submit(self, operation: Operation[Result]) -> asyncio.Future[Result]:
        """Queue a command. Cancelling the future does not withdraw it."""

    async def finish(self) -> None:
        """Wait until every command that was accepted has its answer."""


class CommandQueue:
    def __init__(
        self, database: Writer, clock: Clock, new_batch: Callable[..., RulesBatch], *, takes_locks: bool = True
    ) -> None:
        self._without_locks = CommandQueue(database, clock, new_batch, takes_locks=False) if takes_locks else None
        """A second queue, which puts settles into the outbox."""
        self.loop = asyncio.get_running_loop()
        self._database = database
        self._clock, self._new_batch = clock, new_batch
        self._queue: deque[Waiting] = deque()
        self._side_queues: dict[str, deque[Waiting]] = {}
        """Commands of accounts that were found locked, in order, so that the others need not wait."""
        self._optimistic = OptimisticWriter(database, clock, new_batch, self._queue, self._side_queues)
        self._last_locked = "", 0.0
        self._met_alone: dict[str, set[str]] = {}
        """The lasting errors that single commands have met since the last commit, each with their accounts."""
        self._unanswered = 0
        self._is_draining = False
        self._may_split = False
        """The last batch found nothing that all accounts count in."""
        self._tasks: set[asyncio.Task[None]] = set()
        self.queue_of: Callable[[str], CommandQueue] = lambda account: self
        """The function gives the queue that has an account's commands."""

    def submit(self, operation: Operation[Result]) -> asyncio.Future[Result]:
        command: Queued = operation  # type: ignore[assignment]
        limit, side_queue = command.spec.queue_limit, self._side_queues.get(command.account)
        is_backed_up = side_queue is not None and len(side_queue) >= limit // _LOCKED_ACCOUNT_SHARE
        if command.spec.can_run_unlocked and (command.is_deferred or is_backed_up) and self._without_locks:
            return self._without_locks.submit(operation)
        if self._unanswered >= limit or is_backed_up:
            raise Unavailable("Too many commands are waiting for the database. Retry shortly.")
        self._accept(waiting := Waiting(command, self.loop.create_future(), self.loop.time()))
        return waiting.answer

    @property
    def is_working(self) -> bool:
        return bool(self._tasks)

    async def finish(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)
        if self._without_locks:
            await self._without_locks.finish()

    def _accept(self, waiting: Waiting) -> None:
        self._unanswered += 1
        self._queue.append(waiting)
        if not self._is_draining:
            self._is_draining = True
            self._start(self._drain())
        elif self._optimistic.wants_next:
            self._optimistic.run_next_soon()

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _drain(self) -> None:
        try:
            while self._queue:
                if self._without_locks:
                    await self._optimistic.drain(self._answer_all)
                if self._queue and (batch := self._not_sidelined(_take(self._queue))):
                    self._sideline(batch if self._is_contended(batch) else await self._commit_or_skip(batch))
        finally:
            self._is_draining = False

    def _is_contended(self, batch: list[Waiting]) -> bool:
        """Say whether a batch has only calls on an account that was just found locked, and may as well wait at once."""
        account, until = self._last_locked
        return self.loop.time() < until and all(
            waiting.command.account == account and waiting.command.spec.for_calls for waiting in batch
        )

    async def _commit_or_skip(self, batch: list[Waiting]) -> list[Waiting]:
        if busy := await self._commit_side_by_side(batch):
            self._last_locked = busy[0].command.account, self.loop.time() + _CONTENDED_FOR
        return busy

    async def _commit_side_by_side(self, batch: list[Waiting]) -> list[Waiting]:
        """Split a large batch by account, so that the rules run on one half while the database writes the other."""
        if not self._can_split(batch):
            return await self._commit(batch, wait=False)
        first, second = _halves(batch)
        busy, left = await asyncio.gather(
            self._commit(first, wait=False), self._commit(second, wait=False, beside=True)
        )
        return busy + (await self._commit(left, wait=False) if left else [])

    def _can_split(self, batch: list[Waiting]) -> bool:
        return (
            self._may_split
            and self._database.has_row_locks
            and len(batch) >= SPLIT_FROM
            and not batch[-1].command.spec.ends_batch
            and any(waiting.command.account != batch[0].command.account for waiting in batch)
        )

    def _not_sidelined(self, batch: list[Waiting]) -> list[Waiting]:
        if not self._side_queues:
            return batch
        self._sideline([waiting for waiting in batch if waiting.command.account in self._side_queues])
        return [waiting for waiting in batch if waiting.command.account not in self._side_queues]

    def _sideline(self, batch: list[Waiting]) -> None:
        for waiting in batch:
            if waiting.command.gives_way:
                self._answer(waiting, None)
                continue
            account = waiting.command.account
            if account not in self._side_queues:
                self._side_queues[account] = deque()
                self._start(self._drain_side_queue(account))
            self._side_queues[account].append(waiting)

    async def _drain_side_queue(self, account: str) -> None:
        queue = self._side_queues[account]
        while queue:
            if busy := await self._commit(_take(queue), wait=True):
                queue.extendleft(reversed(busy))
                for waiting in [queue.popleft() for _ in range(len(queue))]:
                    if not self._ends_its_wait(waiting):
                        queue.append(waiting)
        del self._side_queues[account]

    def _ends_its_wait(self, waiting: Waiting) -> bool:
        command, waited = waiting.command, self.loop.time() - waiting.since
        if self._without_locks and command.spec.can_run_unlocked and waited > SETTLE_PATIENCE:
            self._unanswered -= 1
            self._without_locks._accept(waiting)
        elif waited > PATIENCE:
            locked = f"Account {command.account!r}" if command.account else "An account"
            self._answer(waiting, Unavailable(f"{locked} has been locked for {PATIENCE:g} seconds. Retry shortly."))
        else:
            return False
        return True

    async def _commit(self, batch: list[Waiting], *, wait: bool, beside: bool = False) -> list[Waiting]:
        """Answer each command, and return those whose account is locked or that cannot run `beside` another batch."""
        outcome: RulesBatch | Exception
        try:
            outcome = await self._transact([waiting.command for waiting in batch], wait, beside)
        except TillbookError as error:
            if self._may_spare_some(error, batch):
                return batch if beside else await self._commit_in_halves(batch, wait)
            outcome = error
        except Exception as error:
            if beside:
                return batch
            if len(batch) > 1:
                return await self._commit_in_halves(batch, wait)
            outcome = InvalidRequest(f"The database rejected this: {error}.") if isinstance(error, Rejected) else error
        return self._answer_all(batch, outcome)

    def _may_spare_some(self, error: TillbookError, batch: list[Waiting]) -> bool:
        """Say whether some of a failed batch's commands may succeed without the others."""
        if not isinstance(error, DatabaseFault):
            return isinstance(error, PartlyDown) and len(batch) > 1
        accounts, known = {waiting.command.account for waiting in batch}, self._met_alone.setdefault(str(error), set())
        if len(batch) == 1:
            known |= accounts
        # What two accounts have met is taken to be everybody's. What one has met may be damage to its own rows.
        return len(known) < 2 and not accounts <= known

    def _answer_all(self, batch: list[Waiting], outcome: RulesBatch | Exception) -> list[Waiting]:
        """Answer a batch's commands, and return those that did not run."""
        if isinstance(outcome, Exception):
            for waiting in batch:
                is_known = isinstance(outcome, TillbookError)
                self._answer(waiting, type(outcome)(str(outcome), **vars(outcome)) if is_known else outcome)
            return []
        self._met_alone.clear()
        caused, busy = outcome.follow_up_commands(), []
        follow_ups = self._follow_up(caused) if caused else None
        for waiting, result in zip(batch, outcome.results, strict=True):
            if result is BUSY:
                busy.append(waiting)
            elif follow_ups and waiting.command.account in follow_ups and not waiting.command.spec.for_calls:
                self._start(self._answer_after(follow_ups[waiting.command.account], waiting, result))
            else:
                self._answer(waiting, result)
        return busy

    def _follow_up(self, commands: Mapping[str, Sequence[Queued]]) -> dict[str, list[asyncio.Future[Any]]]:
        """Queue the follow-ups, one for each account that they concern, and return their answers by their cause."""
        answers: dict[str, asyncio.Future[Any]] = {}
        for account, command in sorted({c.account: c for caused in commands.values() for c in caused}.items()):
            answers[account] = answer = self.loop.create_future()
            answer.add_done_callback(asyncio.Future.exception)
            self.queue_of(account)._accept(Waiting(command, answer, self.loop.time()))
        return {cause: [answers[command.account] for command in caused] for cause, caused in commands.items()}

    async def _answer_after(self, follow_ups: list[asyncio.Future[Any]], waiting: Waiting, result: Any) -> None:
        """Answer a reversal only when it has been passed down the whole chain of owners. Calls never wait here."""
        await asyncio.wait(follow_ups, timeout=FOLLOW_UP_PATIENCE)
        self._answer(waiting, result)

    async def _commit_in_halves(self, batch: list[Waiting], wait: bool) -> list[Waiting]:
        """Find the command that spoils a batch, so that it fails alone."""
        middle = len(batch) // 2
        busy = await self._commit(batch[:middle], wait=wait)
        locked = {waiting.command.account for waiting in busy}
        busy += [waiting for waiting in batch[middle:] if waiting.command.account in locked]
        rest = [waiting for waiting in batch[middle:] if waiting.command.account not in locked]
        return busy + (await self._commit(rest, wait=wait) if rest else [])

    async def _transact(self, commands: list[Queued], wait: bool, beside: bool) -> RulesBatch:
        delays, more = iter(RETRY_DELAYS), None
        takes_locks = self._without_locks is not None
        await (clock := self._clock).check(mark=True)
        for _ in range(_MOST_RUNS):
            batch = self._new_batch(
                commands, clock, takes_locks=takes_locks, beside=beside, sure_until=clock.sure_until, more_to_load=more
            )
            try:
                await self._database.transact(batch, wait=wait)
                self._may_split = not batch.shares_counters
                if not (more := batch.more_to_load):
                    return batch
            except Exception as error:
                batch.forget()
                if not isinstance(error, Retry):
                    raise
                if (delay := next(delays, None)) is None:
                    if isinstance(error, Clash):
                        raise Rejected(str(error)) from error
                    raise Unavailable(f"The database failed: {error}. Retry shortly.") from error
                await asyncio.sleep(delay)
        raise AssertionError("The rules asked for more in every run.")

    def _answer(self, waiting: Waiting, result: Any) -> None:
        self._unanswered -= 1
        if not isinstance(result, Exception):
            if not waiting.answer.cancelled():
                waiting.answer.set_result(result)
            return
        if not isinstance(result, TillbookError):
            log.error("A %s command crashed", waiting.command.operation, exc_info=result)
            crash, result = result, TillbookError(f"Nothing was changed: {type(result).__name__}: {result}")
            result.__cause__ = crash
        if not waiting.answer.cancelled():
            waiting.answer.set_exception(result)


def _take(queue: deque[Waiting]) -> list[Waiting]:
    batch = [queue.popleft()]
    while queue and len(batch) < MAX_BATCH and not batch[-1].command.spec.ends_batch:
        batch.append(queue.popleft())
    return batch


def _halves(batch: list[Waiting]) -> tuple[list[Waiting], list[Waiting]]:
    """Split a batch in two. An account's commands stay together, and in order."""
    halves: tuple[list[Waiting], list[Waiting]] = [], []
    sides: dict[str, int] = {}
    for waiting in batch:
        halves[sides.setdefault(waiting.command.account, len(sides) % 2)].append(waiting)
    return halves
