"""A server on a temporary database, with a stand-in provider behind its proxy."""

import asyncio
import socket
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from tillbook.config import load_config
from tillbook.ledger.embedded import Embedded
from tillbook.server import app, stand_in

PROVIDER, MODEL = "stand-in", "echo"


@asynccontextmanager
async def demo_server() -> AsyncIterator[tuple[str, Path]]:
    """Answers with the server's URL and its database."""
    with tempfile.TemporaryDirectory(prefix="tillbook-demo-") as folder:
        async with _served(stand_in.create_app()) as provider:
            prices = {f"{PROVIDER}/{MODEL}": {"input_mtok": "3", "output_mtok": "15"}}
            config = {"pricing": {"markup_bps": 550, "models": prices}, "providers": {PROVIDER: {"base_url": provider}}}
            database = Path(folder, "demo.db")
            ledger = Embedded(str(database), load_config(config), spool=Path(folder, "spool"))
            async with _served(app.create_app(ledger)) as url:
                yield url, database


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Ctrl-C is for the demo as a whole."""
        yield


@asynccontextmanager
async def _served(asgi: ASGIApp) -> AsyncIterator[str]:
    """The socket listens at once, so a request waits for the server rather than failing."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = _Server(uvicorn.Config(asgi, log_config=None, access_log=False))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield url
        finally:
            server.should_exit = True
            await serving
