"""`python -m benchmarks.chaos CALLS`: three servers and a replicated PostgreSQL under load, while things break.

With `--citus` the database is a Citus cluster.
With `--no-version-check` the servers trust their caches, and the run must fail.
"""

import argparse
import gc
import logging
import os
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop

from benchmarks.chaos.databases import Citus, Replicated
from benchmarks.chaos.run import Chaos
from tests.postgres_server import find_binaries
from tillbook import TillbookError


async def run(calls: int, program: str, binaries: Path, kind: type[Replicated | Citus]) -> list[str]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        os.environ["XDG_STATE_HOME"] = str(folder / "state")  # For the default spools, and the list of revoked keys.
        chaos = Chaos(stack, calls, program, kind(stack, binaries), folder)
        try:
            await chaos.open()
            return await chaos.load() + await chaos.verdict() or await chaos.restore()
        except* TillbookError as group:
            errors = group.exceptions
        return [f"a caller got {error!r}" for error in errors]


def main(calls: int, program: str, citus: bool) -> None:
    if not (binaries := find_binaries()):
        raise SystemExit("This needs PostgreSQL's server programs, such as initdb.")
    logging.getLogger("tillbook").setLevel(logging.ERROR)
    gc.set_threshold(50_000)  # Thousands of callers keep the collector busy.
    if problems := uvloop.run(run(calls, program, binaries, Citus if citus else Replicated)):
        raise SystemExit("\n".join([*problems[:40], "FAILED."]))
    print("Every part has happened, the ledger agrees with each one's own record, and the audit passes.")


parser = argparse.ArgumentParser()
parser.add_argument("calls", type=int)
parser.add_argument("--citus", action="store_true")
parser.add_argument(
    "--no-version-check", dest="program", action="store_const", const="benchmarks.chaos.trusting", default="tillbook"
)
main(**vars(parser.parse_args()))
