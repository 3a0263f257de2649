"""Other processes on a till's database and rails. They are forked from one that has done the slow imports."""

import multiprocessing
import os
import signal
from contextlib import contextmanager

import aiohttp  # noqa: F401

from tillbook import Ledger, usd
from tillbook.backends import embedded  # noqa: F401
from tillbook.payments.jobs.fact_router import FactRouter

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload([__name__, "pytest"])


@contextmanager
def worker(till, work, *arguments):
    """Runs `work(ledger, *arguments)` at the till's time. The process is killed afterwards, if it has not ended."""
    process = FORKS.Process(target=_run, args=(till.database, till.config_file(), till.clock(), work, arguments))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def _run(database, config, now, work, arguments):
    with Ledger(database, config=config, clock=lambda: now, background=False) as ledger:
        work(ledger, *arguments)


def settle_in_step(ledger, barrier):
    """Spends $4.80, and runs the jobs at the same moments as the other process."""
    for hold in [ledger.reserve("acme", amount=usd("0.01")) for _ in range(8)]:
        ledger.settle(hold.id, amount=usd("0.60"))
        barrier.wait(60)
        ledger.run_due()


def run_until_killed(ledger, step, go, action):
    """The steps after the provider's answer cannot be seen from outside, so at those it kills itself."""
    observe = FactRouter.observe

    async def observe_and_die(*arguments):
        if step == "booked":
            await observe(*arguments)
        os.kill(os.getpid(), signal.SIGKILL)

    if step in ("answered", "booked"):
        FactRouter.observe = observe_and_die
    go.wait(60)
    action(ledger)
