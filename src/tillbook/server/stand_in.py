"""A stand-in for an AI provider, for the demo. It speaks OpenAI's chat format, and no model is behind it."""

import secrets
from collections.abc import AsyncIterator

import msgspec
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

ANSWER = ("This answer comes from a stand-in provider, and not from a model. " * 30).split()


async def _chat(request: Request) -> Response:
    body = await request.json()
    words = [f"{word} " for word in ANSWER[: body["max_tokens"]]]
    head: dict[str, object] = {"id": f"stand-in-{secrets.token_hex(6)}", "created": 0, "model": body["model"]}
    prompt = len(str(body.get("messages")).split())
    usage = {"prompt_tokens": prompt, "completion_tokens": len(words), "total_tokens": prompt + len(words)}
    end: dict[str, object] = {"index": 0, "finish_reason": "stop" if len(words) == len(ANSWER) else "length"}
    if not body.get("stream"):
        choice = {**end, "message": {"role": "assistant", "content": "".join(words)}}
        return JSONResponse({**head, "object": "chat.completion", "choices": [choice], "usage": usage})

    async def events() -> AsyncIterator[bytes]:
        chunks: list[dict[str, object]] = [{"choices": [{"index": 0, "delta": {"content": word}}]} for word in words]
        chunks += [{"choices": [{**end, "delta": {}}]}, {"choices": [], "usage": usage}]
        for chunk in chunks:
            yield b"data: " + msgspec.json.encode({**head, "object": "chat.completion.chunk", **chunk}) + b"\n\n"
        yield b"data: [DONE]\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


def create_app() -> Starlette:
    return Starlette(routes=[Route("/v1/chat/completions", _chat, methods=["POST"])])
