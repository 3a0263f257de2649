"""A streaming chat app. The team has $20 a month, and each of its users may spend 25 cents a day.

OPENAI_API_KEY=… uvicorn --app-dir examples chat_app:app
curl -N localhost:8000/chat -H 'x-user: ann' --json '{"message": "What does a till do?"}'
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Body, FastAPI, Header, Request
from fastapi.responses import JSONResponse, StreamingResponse
from openai import AsyncOpenAI
from openai.types.chat import ChatCompletionMessageParam

from tillbook import AsyncLedger, TillbookError, usd

MODEL = "gpt-4o"

ledger = AsyncLedger(os.environ.get("TILLBOOK_DATABASE", "tillbook.db"), token=os.environ.get("TILLBOOK_TOKEN"))
provider = AsyncOpenAI()


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with ledger:
        # All three are safe to repeat at every start.
        await ledger.create_account("team")
        await ledger.set_allowance("team", usd("20"))
        await ledger.set_budget("each-user", account="team", per="user", limit=usd("0.25"), window="day")
        yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(TillbookError)
async def refused(request: Request, error: TillbookError) -> JSONResponse:
    return JSONResponse({"code": error.code, "message": str(error)}, error.status)


@app.post("/chat")
async def chat(message: Annotated[str, Body(embed=True)], x_user: Annotated[str, Header()]) -> StreamingResponse:
    """A real app takes the user from its login, not from a header."""
    pieces = answer(x_user, [{"role": "user", "content": message}])
    await anext(pieces)
    return StreamingResponse(pieces, media_type="text/plain")


async def answer(user: str, messages: list[ChatCompletionMessageParam]) -> AsyncIterator[str]:
    """If the reader leaves halfway, what was served until then is billed."""
    async with ledger.meter("team", model=MODEL, request={"messages": messages}, user=user, fit=True) as call:
        stream = await provider.chat.completions.create(
            model=MODEL,
            messages=messages,
            max_completion_tokens=call.hold.max_output_tokens,
            stream=True,
            stream_options={"include_usage": True},
        )
        async with stream:
            yield ""  # A refusal comes before this, while the status can still say so.
            async for chunk in stream:
                await call.feed(chunk)
                yield "".join(choice.delta.content or "" for choice in chunk.choices)
