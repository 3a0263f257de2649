"""The two versions, and a ledger that one of them has made and works on."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import tillbook
from benchmarks.databases import Databases, analyse
from tests import STATE_FOLDER

_COMMIT = "28803756caf3b661e1ba6abb4080ffc86d650ca5"
_REPOSITORY = Path(__file__).parents[2]


class Version(NamedTuple):
    name: str
    folder: Path
    """The folder that has its package."""
    defers_rollups: bool

    @property
    def environment(self) -> dict[str, str]:
        return {"PYTHONPATH": str(self.folder)}


TREE = Version("this tree", Path(tillbook.__file__).parents[1], defers_rollups=True)


@cache
def released() -> Version:
    """Install 0.1.0 without its dependencies, so that the two versions differ only in their own code."""
    folder = STATE_FOLDER / "release"
    options = ["--quiet", "--no-deps", "--compile-bytecode", "--python", sys.executable, "--target", str(folder)]
    source = f"tillbook @ git+{_REPOSITORY.as_uri()}@{_COMMIT}"
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", *options, source], check=True)
    return Version("0.1.0", folder, defers_rollups=False)


class Process:
    """A running `worker`."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process, self.pid = process, process.pid

    async def ask(self, method: str, *arguments: object) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        self._process.stdin.write(json.dumps([method, *arguments]).encode() + b"\n")
        if not (answer := await self._process.stdout.readline()):
            raise SystemExit(f"A worker ended at `{method}`.")
        return json.loads(answer)

    async def kill(self) -> None:
        self._process.kill()
        await self._process.wait()


@asynccontextmanager
async def worker(version: Version, url: str, accounts: int) -> AsyncIterator[Process]:
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "benchmarks.release.worker", url, str(accounts)),
        env=os.environ | version.environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    try:
        running = Process(process)
        if not Path(source := await running.ask("source")).is_relative_to(version.folder):
            raise SystemExit(f"A worker for {version.name} has imported {source}.")
        yield running
    finally:
        await process.communicate(b"")


class Books(NamedTuple):
    version: Version
    url: str
    key: str
    keeper: Process

    async def catch_up(self) -> None:
        if self.version.defers_rollups:
            await self.keeper.ask("catch_up")


@asynccontextmanager
async def funded(databases: Databases, version: Version, kind: str, accounts: int) -> AsyncIterator[Books]:
    """A new database, which the same version audits afterwards."""
    url = await databases.empty(kind)
    async with worker(version, url, accounts) as keeper:
        key = await keeper.ask("fund")
        await analyse(url)
        if version.defers_rollups:
            await keeper.ask("open_rollups")
        yield Books(version, url, key, keeper)
        await keeper.ask("audit")
