"""Eight large bodies at once: the server's memory and processor time, and what they do to a neighbour's calls.

`SHAPES=lists,text` picks the shapes, and `WORKERS=2` the number of workers. It reads `/proc`, so it needs Linux.
"""

import asyncio
import os
import signal
import statistics
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from benchmarks.databases import Databases
from benchmarks.processes import TOKEN, Client, Server, memory_of, started
from benchmarks.proxy import ACCOUNT, calling
from tillbook import AsyncLedger

MIB = 2**20
AT_ONCE = 8
MEMORY_CAP = 1024 * MIB
"""The server is stopped if its processes take more than this together."""

_PROXY = "/proxy/deepseek/v1/chat/completions"
_MESSAGE = b'{"role":"user","content":"%s"}'


def _chat(messages: bytes, more: bytes = b"") -> bytes:
    return b'{"model":"deepseek-chat","max_tokens":9,%s"messages":[%s]}' % (more, messages)


def _many(value: bytes, size: float) -> bytes:
    return b",".join([value] * int(size * MIB / (len(value) + 1)))


def _pdf(size: int) -> bytes:
    part = b'{"type":"file","file":{"file_data":"data:application/pdf;base64,%s"}}' % (b"QUJD" * (size * MIB // 4))
    return b'{"role":"user","content":[%s]}' % part


SHAPES: dict[str, Callable[[], bytes]] = {
    "lists": lambda: _chat(_many(b"[]", 63)),
    "most-lists": lambda: _chat(_many(b"[]", 3.1)),
    "most-numbers": lambda: _chat(_many(b"1000", 16)),
    "most-messages": lambda: _chat(_many(_MESSAGE % b"hi", 7)),
    "most-keys": lambda: _chat(b"", b"".join(b'"%07d":0,' % number for number in range(950_000))),
    "nesting": lambda: _chat(_many(b'{"ab":' * 200 + b"0" + b"}" * 200, 3.2)),
    "text": lambda: _chat(_MESSAGE % (b"a" * 63 * MIB)),
    "escapes": lambda: _chat(_MESSAGE % (rb"a\n" * 21 * MIB)),
    "wide": lambda: _chat(_MESSAGE % (b"a" * 16 * MIB + r"\n😀".encode())),
    "repr": lambda: _chat(b"", b'"n":"%s",' % (b"\x7f" * 63 * MIB)),
    "pdf": lambda: _chat(_pdf(40)),
    "conversation": lambda: _chat(_many(_MESSAGE % (b"word " * 40), 5)),
    "api": lambda: b'{"account":"sender-0","model":"deepseek/deepseek-chat","request":%s}' % _chat(_many(b"[]", 3.1)),
}


async def bodies(databases: Databases) -> None:
    senders = [f"sender-{number}" for number in range(AT_ONCE)]
    url = await databases.new("SQLite", [ACCOUNT, *senders])
    async with AsyncLedger(url) as ledger:
        await ledger.create_account("no-credit")
        keys = {name: str((await ledger.create_key(name)).secret) for name in (ACCOUNT, "no-credit", *senders)}
    crowds = {
        "a key with no credit": [keys["no-credit"]] * AT_ONCE,
        "eight accounts": [keys[name] for name in senders],
    }
    async with started("benchmarks.bare") as provider, started("benchmarks.bare") as sink:
        config = databases.folder / "bodies.toml"
        config.write_text(
            f"providers.openai = {{ base_url = '{provider.url}', api_key = 'the-operators-key' }}\n"
            f"providers.deepseek = {{ base_url = '{sink.url}/sink', api_key = 'the-operators-key' }}"
        )
        serve = ("--database", url, "--config", str(config), "serve", "--workers", os.environ.get("WORKERS", "1"))
        async with started("tillbook", *serve, "--port") as server:
            neighbour = Client(server.port, keys[ACCOUNT])
            for shape in os.environ.get("SHAPES", ",".join(SHAPES)).split(","):
                body, path = SHAPES[shape](), "/v1/holds" if shape == "api" else _PROXY
                for name, crowd in ({"a token": [TOKEN] * AT_ONCE} if shape == "api" else crowds).items():
                    print(f"{shape}, {len(body) / MIB:.0f} MiB, from {name}")
                    await _flood(server, neighbour, path, body, crowd)
            neighbour.close()


async def _flood(server: Server, neighbour: Client, path: str, body: bytes, keys: list[str]) -> None:
    usual = await _times(neighbour, asyncio.ensure_future(asyncio.sleep(1)))
    loop, spent = asyncio.get_running_loop(), _processor_time(server.pid)
    with ThreadPoolExecutor(len(keys) + 1) as threads:
        sending = asyncio.gather(*(loop.run_in_executor(threads, _send, server.port, path, key, body) for key in keys))
        peak = loop.run_in_executor(threads, _peak_memory, server.pid, sending.done)
        beside = await _times(neighbour, sending)
        print(
            f"  answers {dict(Counter(await sending))}, peak memory {await peak / 1e6:.0f} MB, "
            f"processor {_processor_time(server.pid) - spent:.1f} s with the neighbour's {len(beside)} calls"
        )
    median, before = statistics.median(beside), statistics.median(usual)
    print(
        f"  the neighbour: median {median * 1000:.1f} ms ({median / before:.2f}x), "
        f"slowest {max(beside) * 1000:.0f} ms (usually {max(usual) * 1000:.0f} ms)"
    )


async def _times(client: Client, until: asyncio.Future[Any]) -> list[float]:
    call, times = calling(client), []
    while True:
        began = time.perf_counter()
        await call(ACCOUNT)
        times.append(time.perf_counter() - began)
        await asyncio.sleep(0.02)
        if until.done():
            return times


def _send(port: int, path: str, key: str, body: bytes) -> int:
    connection = HTTPConnection("127.0.0.1", port)
    try:
        connection.request("POST", path, body, {"authorization": f"Bearer {key}"})
        return connection.getresponse().status
    finally:
        connection.close()


def _family(pid: int) -> list[int]:
    children: list[str] = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            children += listing.read_text().split()
    return [pid, *(member for child in children for member in _family(int(child)))]


def _memory(family: list[int]) -> int:
    """The processes share the pages of their libraries, so those count once, as they do under a container's cap."""
    return sum(memory_of(pid, "RssAnon") for pid in family) + max(memory_of(pid, "RssFile") for pid in family)


def _peak_memory(pid: int, is_over: Callable[[], bool]) -> int:
    peak = 0
    while not is_over():
        with suppress(OSError, IndexError):
            peak = max(peak, _memory(_family(pid)))
        if peak > MEMORY_CAP:
            for member in _family(pid):
                os.kill(member, signal.SIGKILL)
            raise SystemExit(f"The server took over {MEMORY_CAP // MIB} MiB.")
        time.sleep(0.01)
    return peak


def _processor_time(pid: int) -> float:
    stats = (Path(f"/proc/{member}/stat").read_text().rpartition(")")[2].split() for member in _family(pid))
    return sum(sum(map(int, stat[11:15])) for stat in stats) / os.sysconf("SC_CLK_TCK")
