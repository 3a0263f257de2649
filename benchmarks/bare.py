"""What the server is compared with, on the same stack: `python -m benchmarks.bare [UPSTREAM] PORT`.

It has an empty typed route, a provider, and a pass-through to that provider with no billing.
"""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from benchmarks.load import response


class Question(msgspec.Struct):
    account: str
    amount: int


async def empty(request: Request) -> Response:
    question = msgspec.json.decode(await request.body(), type=Question)
    return Response(msgspec.json.encode(question), media_type="application/json")


async def provider(request: Request) -> Response:
    body = msgspec.json.decode(await request.body())
    if body.get("stream"):
        return StreamingResponse(_endless(body["pause"], body["chunk_words"]), media_type="text/event-stream")
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "word " * 100}}
    return Response(msgspec.json.encode(response() | {"choices": [choice]}), media_type="application/json")


async def sink(request: Request) -> Response:
    """A provider that reads a body of any size, and keeps none of it."""
    async for _ in request.stream():
        pass
    return Response(msgspec.json.encode(response() | {"model": "deepseek-chat"}), media_type="application/json")


async def _endless(pause: float, words: int) -> AsyncIterator[bytes]:
    while True:
        yield b"data: " + msgspec.json.encode({"choices": [{"delta": {"content": "word " * words}}]}) + b"\n\n"
        await asyncio.sleep(pause)


async def pass_through(request: Request) -> Response:
    url, body = f"{sys.argv[1]}/v1/chat/completions", await request.body()
    async with request.state.session.post(url, data=body, headers={"content-type": "application/json"}) as answer:
        return Response(await answer.read(), answer.status, media_type=answer.content_type)


async def ready(request: Request) -> Response:
    return Response()


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[dict[str, object]]:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        yield {"session": session}


if __name__ == "__main__":
    posts = {"/empty": empty, "/v1/chat/completions": provider, "/pass": pass_through}
    posts["/sink/v1/chat/completions"] = sink
    routes = [*(Route(path, handler, methods=["POST"]) for path, handler in posts.items()), Route("/readyz", ready)]
    options = {"access_log": False, "proxy_headers": False, "server_header": False}
    app = Starlette(routes=routes, lifespan=lifespan)
    uvicorn.run(app, port=int(sys.argv[-1]), timeout_keep_alive=75, timeout_graceful_shutdown=1, **options)  # type: ignore[arg-type]
