"""A gateway with default settings, in a process that is to be killed.

It holds for its calls, and settles them when a line comes in. Call number N has N output tokens.
"""

import asyncio
import logging
import os
import sys
from functools import partial

from benchmarks.chaos.waiting import insist
from benchmarks.processes import TOKEN
from tests.proxy.formats import PROMPT
from tillbook import AsyncLedger, Usage


async def main(state: str, url: str, account: str, name: str, calls: str) -> None:
    os.environ["XDG_STATE_HOME"] = state  # Not inherited, because importing `benchmarks` has just replaced it.
    async with AsyncLedger(url, token=TOKEN) as ledger:
        numbers = range(1, int(calls) + 1)
        reserve = partial(ledger.reserve, account, model="openai/gpt-4o", input_tokens=PROMPT, max_output_tokens=1000)
        holds = await asyncio.gather(*(insist(partial(reserve, request_id=f"{name} {n}")) for n in numbers))
        print("held", flush=True)
        await asyncio.to_thread(input)
        usages = (Usage(input_tokens=PROMPT, output_tokens=number) for number in numbers)
        charges = await asyncio.gather(*(ledger.settle(h.id, usage=u) for h, u in zip(holds, usages, strict=True)))
        print(sum(charge.status == "pending" for charge in charges), flush=True)
        await asyncio.Future()


logging.getLogger("tillbook").setLevel(logging.ERROR)
asyncio.run(main(*sys.argv[1:]))
