"""Meter a streamed answer against a monthly allowance, with as much output as the customer can afford."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from tillbook import AsyncLedger, format_usd, usd

REQUEST = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Count to three."}]}


async def stand_in_stream(max_completion_tokens: int | None) -> AsyncIterator[dict[str, Any]]:
    """In place of `await client.chat.completions.create(…, stream=True, stream_options={"include_usage": True})`."""
    words = ["One, ", "two, ", "three."][:max_completion_tokens]
    for word in words:
        yield {"model": "gpt-4o", "choices": [{"delta": {"content": word}}]}
    yield {"choices": [], "usage": {"prompt_tokens": 11, "completion_tokens": len(words)}}


async def main() -> None:
    async with AsyncLedger(":memory:") as ledger:
        await ledger.create_account("acme")
        await ledger.set_allowance("acme", usd("0.01"))

        async with ledger.meter("acme", request=REQUEST, fit=True, user="u_42") as call:
            print(f"The answer may be {call.hold.max_output_tokens} tokens long.")
            async for chunk in stand_in_stream(call.hold.max_output_tokens):
                await call.feed(chunk)

        print(f"Left this month: {format_usd((await ledger.balance('acme')).balance)}")


asyncio.run(main())
