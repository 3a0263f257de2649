"""A queue for each worker of a cluster, so that a batch stays on one worker and waits for no other."""

import asyncio
from collections.abc import Callable

from tillbook.db.database import WORKER_DOWN, Cluster, PartlyDown, Writer
from tillbook.engine.operation import Operation, Result
from tillbook.engine.queue import CommandQueue


class EngineByWorker:
    """The queues share no cache. When an account has moved, two of them treat each other as two processes do."""

    def __init__(self, cluster: Cluster, new_queue: Callable[[Writer], CommandQueue]) -> None:
        self.loop = asyncio.get_running_loop()
        self._cluster, self._new_queue = cluster, new_queue
        self._queues: dict[Writer, CommandQueue] = {}

    def submit(self, operation: Operation[Result]) -> asyncio.Future[Result]:
        account: str = operation.account  # type: ignore[attr-defined]
        if not self._cluster.is_down_for(account):
            return self._queue_of(account).submit(operation)
        # The queue would keep it behind a batch that waits for the worker.
        (refusal := self.loop.create_future()).set_exception(PartlyDown(WORKER_DOWN))
        return refusal

    async def finish(self) -> None:
        while True:
            for queue in list(self._queues.values()):
                await queue.finish()
            if not any(queue.is_working for queue in self._queues.values()):  # One may have given work to another.
                return

    def _queue_of(self, account: str) -> CommandQueue:
        if (worker := self._cluster.worker_of(account)) not in self._queues:
            self._queues[worker] = self._new_queue(worker)
            self._queues[worker].queue_of = self._queue_of
        return self._queues[worker]
