"""The proxy against a pass-through with no billing, and what streams and large prompts cost it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import msgspec

from benchmarks.databases import Databases, require_audit
from benchmarks.load import MAX_OUTPUT_TOKENS, Cycle, Run, drive, interleave
from benchmarks.processes import PEAK, RESIDENT, Client, Server, memory_of, started
from tillbook import AsyncLedger

ACCOUNT = "acme"
PATH = "/proxy/openai/v1/chat/completions"


def _request(messages: int = 1, words: int = 200, **more: object) -> bytes:
    prompt = [{"role": "user", "content": "word " * words}] * messages
    return msgspec.json.encode({"model": "gpt-4o-mini", "max_tokens": MAX_OUTPUT_TOKENS, "messages": prompt, **more})


def calling(client: Client, path: str = PATH, body: bytes = _request()) -> Cycle:
    return lambda account: client.send("POST", path, body)


@asynccontextmanager
async def proxied(
    databases: Databases, kind: str, provider: Server, *, leases: bool = False
) -> AsyncIterator[tuple[Server, Client]]:
    url = await databases.new(kind, [ACCOUNT])
    async with AsyncLedger(url) as ledger:
        secret = (await ledger.create_key(ACCOUNT)).secret
    config = databases.folder / f"{kind}-{leases}.toml"
    config.write_text(
        f"spool = '{config}.spool'\nleases = {str(leases).lower()}\nproxy.when_client_leaves = 'stop'\n"
        f"providers.openai = {{ base_url = '{provider.url}', api_key = 'the-operators-key' }}"
    )
    async with started("tillbook", "--database", url, "--config", str(config), "serve", "--port") as server:
        yield server, (client := Client(server.port, str(secret)))
        client.close()
    await require_audit(url)


async def throughput(databases: Databases) -> None:
    async with AsyncExitStack() as stack:
        provider = await stack.enter_async_context(started("benchmarks.bare"))
        bare = Client((await stack.enter_async_context(started("benchmarks.bare", provider.url))).port)
        cycles = {"pass-through": calling(bare, "/pass")}
        for kind, leases in (("SQLite", False), ("PostgreSQL", False), ("PostgreSQL", True)):
            _, client = await stack.enter_async_context(proxied(databases, kind, provider, leases=leases))
            cycles[f"{kind}, leases" if leases else kind] = calling(client)
        for callers in (64, 1):
            runs = await interleave({name: partial(drive, c, [ACCOUNT], callers, 2) for name, c in cycles.items()}, 5)
            print(f"The proxy, {callers} connections, 5 x 2 s")
            for name, run in runs.items():
                other = runs["pass-through"]
                print(
                    f"  {name:<19}{run.per_second:6,.0f} requests/s ({run.per_second / other.per_second:.2f}x)"
                    f"{run.latency * 1000:8.2f} ms ({run.latency / other.latency:.2f}x)"
                )
        bare.close()


async def streams(databases: Databases) -> None:
    async with started("benchmarks.bare") as provider, proxied(databases, "SQLite", provider) as (server, client):
        before = memory_of(server.pid, RESIDENT)
        _, unread, _ = await client.start("POST", PATH, _request(stream=True, pause=0, chunk_words=10_000))
        await asyncio.sleep(5)
        print(f"A stream that is not read for 5 s adds {(memory_of(server.pid, RESIDENT) - before) / 2**20:.0f} MB")
        unread.close()

        slow = _request(stream=True, pause=1, chunk_words=1)
        opened = await asyncio.gather(*(client.start("POST", PATH, slow) for _ in range(1000)))
        await asyncio.sleep(12)
        print(f"1,000 streams, open past a heartbeat: peak memory {memory_of(server.pid, PEAK) / 2**20:.0f} MB")
        for _, writer, _ in opened:
            writer.close()
        await asyncio.sleep(2)

        small, large = calling(client), calling(client, body=_request(messages=2000, words=100))

        async def beside_large_prompts() -> Run:
            return (await asyncio.gather(drive(small, [ACCOUNT], 1, 2), drive(large, [ACCOUNT], 1, 2)))[0]

        runs = await interleave({"alone": partial(drive, small, [ACCOUNT], 1, 2), "beside": beside_large_prompts}, 3)
        print("A small call, alone and beside one 200,000-token prompt after another")
        for name, run in runs.items():
            print(f"  {name:<7}median {run.latency * 1000:.1f} ms, slowest {run.slowest * 1000:.0f} ms")
