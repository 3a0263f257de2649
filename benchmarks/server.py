"""The HTTP API against an empty route, the remote ledger against the embedded one, and what budgets cost."""

from functools import partial

from benchmarks.databases import Databases, require_audit
from benchmarks.load import INPUT_TOKENS, MAX_OUTPUT_TOKENS, MODEL, Cycle, cycle_on, drive, interleave, response
from benchmarks.processes import PEAK, TOKEN, Client, memory_of, started
from tillbook import AsyncLedger, usd

PLAIN, BUDGETED = "plain", "budgeted"


async def server(databases: Databases) -> None:
    url = await databases.new("PostgreSQL", [PLAIN, BUDGETED])
    async with (
        started("tillbook", "--database", url, "serve", "--port") as ours,
        started("benchmarks.bare") as bare,
        AsyncLedger(url) as embedded,
        AsyncLedger(ours.url, token=TOKEN) as remote,
    ):
        for id, terms in {"all": {}, "each": {"per": "user"}, "chat": {"feature": "chat"}}.items():
            await embedded.set_budget(id, limit=usd(1_000_000), window="month", account=BUDGETED, **terms)  # type: ignore[arg-type]
        http, empty = Client(ours.port), Client(bare.port)
        contenders = {
            "empty route": (two_empty_requests(empty), PLAIN),
            "HTTP": (over_http(http), PLAIN),
            "HTTP, 3 budgets": (over_http(http), BUDGETED),
            "embedded": (cycle_on(embedded, user="ann", feature="chat"), PLAIN),
            "embedded, 3 budgets": (cycle_on(embedded, user="ann", feature="chat"), BUDGETED),
            "remote ledger": (cycle_on(remote, user="ann", feature="chat"), PLAIN),
        }
        loads = {name: partial(drive, cycle, [account], 64, 2) for name, (cycle, account) in contenders.items()}
        runs = await interleave(loads, rounds=5)
        http.close()
        empty.close()
        memory = memory_of(ours.pid, PEAK)
    await require_audit(url)

    print("One server on PostgreSQL, 64 callers, 1 account, 5 x 2 s")
    against = ["empty route", "empty route", "HTTP", "embedded", "embedded", "embedded"]
    for (name, run), other in zip(runs.items(), against, strict=True):
        ratio = run.per_second / runs[other].per_second
        print(f"  {name:<20}{2 * run.per_second:7,.0f} requests/s ({ratio:.2f}x {other})")
    print(f"  ready after {ours.ready_after:.1f} s; peak memory {memory / 2**20:.0f} MB")


def over_http(client: Client) -> Cycle:
    terms = {"model": MODEL, "input_tokens": INPUT_TOKENS, "max_output_tokens": MAX_OUTPUT_TOKENS}

    async def cycle(account: str) -> None:
        hold = await client.post("/v1/holds", {"account": account, "user": "ann", "feature": "chat", **terms})
        await client.post(f"/v1/holds/{hold['id']}/settle", {"response": response()})

    return cycle


def two_empty_requests(client: Client) -> Cycle:
    async def cycle(account: str) -> None:
        for _ in range(2):
            await client.post("/empty", {"account": account, "amount": 1})

    return cycle
