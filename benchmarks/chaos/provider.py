"""The AI provider behind the proxy: the tests' Batch APIs, and chat completions that wait to be let go."""

import asyncio
from contextlib import AsyncExitStack
from datetime import UTC, datetime

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.batch_jobs.stand_in import Batches
from tests.postgres_server import free_port
from tests.proxy import formats
from tests.proxy.till import OPERATOR_KEY


class Provider:
    def __init__(self) -> None:
        self._port = free_port()
        self.batches = Batches(f"http://127.0.0.1:{self._port}")
        self.batches.reset(lambda: datetime.now(UTC))
        self.tables = {
            f"providers.{name}": {"base_url": f"{self.batches.url}/{name}", "api_key": OPERATOR_KEY}
            for name in ("openai", "anthropic")
        }
        self.waiting_chats = 0
        self.may_answer = asyncio.Event()

    async def listen(self, stack: AsyncExitStack) -> None:
        await stack.enter_async_context(RawTestServer(self._answer, port=self._port))

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        """A chat uses all of its output limit."""
        if not request.path.endswith("/chat/completions"):
            answer: web.StreamResponse = await self.batches.handle(request)
            return answer
        body = await request.json()
        self.waiting_chats += 1
        try:
            await self.may_answer.wait()
        finally:
            self.waiting_chats -= 1
        return web.json_response(formats.chat("openai", body, formats.WORDS, body["max_tokens"])[0])
