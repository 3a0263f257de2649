"""Gateways and servers are killed with settles in their default spools. Each `pending` call must be billed once."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from subprocess import PIPE

from benchmarks.chaos.parts.part import CREDIT, Part
from benchmarks.chaos.provider import Provider
from benchmarks.chaos.record import Record
from benchmarks.chaos.relay import Relay
from benchmarks.chaos.servers import Servers
from benchmarks.chaos.waiting import comes_true, insist
from tests.proxy.formats import PROMPT

ACCOUNT = "spooler"
_CALLS = 20
_EMPTY_WITHIN = 45


class Spools(Part):
    events = (
        "gateways killed",
        "pending settles",
        "files left by gateways",
        "servers killed",
        "pending charges",
        "files left by servers",
    )

    def __init__(self, servers: Servers, provider: Provider, folder: Path) -> None:
        super().__init__(servers)
        self._provider, self._folder, self._record, self._numbers = provider, folder, Record(), count()
        self._gateways_state = folder / "gateways"
        """The gateways are on a machine of their own, so only the next one finds what the last has left."""
        self._machine = asyncio.Lock()

    async def open(self, stack: AsyncExitStack) -> None:
        await self._open_account(ACCOUNT)
        self._record.balances[ACCOUNT] = CREDIT
        self._headers = await self._new_key(ACCOUNT)
        self._network = Relay(*(server.port for server in self._servers.running))
        stack.callback((await self._network.listen()).close)

    async def play(self, size: int) -> None:
        """A gateway loses its network while it has calls under way, settles them, and is killed."""
        name, calls = f"gateway {next(self._numbers)}", _CALLS * size
        async with self._machine, self._gateway(name, calls) as gateway:
            assert gateway.stdin
            assert gateway.stdout
            await gateway.stdout.readline()
            with self._network.down():
                gateway.stdin.write(b"\n")
                self.happened["pending settles"] += int(await gateway.stdout.readline())
                gateway.kill()
                await gateway.wait()
            self.happened["gateways killed"] += 1
            self.happened["files left by gateways"] += _count_files(self._gateways_state, name)
            self._note(name, calls)

    async def ambush(self, number: int) -> None:
        """The database is out of reach when the provider answers a server's calls. Then that server is killed."""
        name, provider = f"proxy {next(self._numbers)}", self._provider
        provider.may_answer.clear()
        chats = asyncio.gather(*(insist(partial(self._chat, number, name, n)) for n in range(1, _CALLS + 1)))
        await comes_true(lambda: provider.waiting_chats == _CALLS or chats.done())
        with self._servers.without_database():
            provider.may_answer.set()
            self.happened["pending charges"] += (await chats).count("pending")
            self._servers.kill(number)
            self.happened["servers killed"] += 1
            self.happened["files left by servers"] += _count_files(self._folder / "state", name)
            self._note(name, _CALLS)

    async def differences(self, url: str) -> list[str]:
        async with self._gateway("last", 0):
            await comes_true(lambda: not _files(self._folder), _EMPTY_WITHIN)
        left = [f"{path.relative_to(self._folder)} is still in a spool" for path in _files(self._folder)]
        return await self._record.differences(url) + left[:3]

    @asynccontextmanager
    async def _gateway(self, name: str, calls: int) -> AsyncIterator[asyncio.subprocess.Process]:
        arguments = (self._gateways_state, self._network.url, ACCOUNT, name, str(calls))
        environment = os.environ | {"TMPDIR": str(self._folder)}  # A killed process cannot clean up.
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "benchmarks.chaos.parts.gateway", *arguments, env=environment, stdin=PIPE, stdout=PIPE
        )
        try:
            yield process
        finally:
            if process.returncode is None:
                process.kill()
            await process.wait()

    async def _chat(self, number: int, name: str, output: int) -> str:
        """Return the status of the charge. The call goes past the relay, whose cuts would leave it in doubt."""
        body = {"model": "gpt-4o", "max_tokens": output, "messages": [{"role": "user", "content": "Hello"}]}
        headers = self._headers | {"x-tillbook-request-id": f"{name} {output}"}
        path = "/proxy/openai/v1/chat/completions"
        _, answered = await self._servers.request(number, "POST", path, is_direct=True, json=body, headers=headers)
        return answered["x-tillbook-charge-status"]

    def _note(self, name: str, calls: int) -> None:
        """Record calls that were answered, at gpt-4o's $2.50 and $10 for a million tokens."""
        for output in range(1, calls + 1):
            self._record.bill(f"{name} {output}", ACCOUNT, PROMPT * 5 // 2 + output * 10)


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.glob("**/tillbook/spool/*/*") if path.suffix in (".json", ".refused")]


def _count_files(state: Path, name: str) -> int:
    found = 0
    for path in _files(state):
        with suppress(FileNotFoundError):  # It has just been delivered.
            found += f'"{name} '.encode() in path.read_bytes()
    return found
