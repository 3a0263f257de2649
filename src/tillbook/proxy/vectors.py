"""An answer with embeddings. A fraction of a cent can buy 130 MB of numbers, which take seconds to decode."""

import asyncio
import re
from collections import deque
from collections.abc import AsyncIterator

import aiohttp
from starlette.responses import StreamingResponse

from tillbook.proxy.upstream import pieces_of

_NUMBERS = re.compile(rb",[-+.,\deE\s]{256,},")
_BASE64 = re.compile(rb"([\w+/]{8})[\w+/]{1024,}")


class Vectors:
    def __init__(self) -> None:
        self._pieces: deque[bytes] = deque()

    async def read(self, answer: aiohttp.ClientResponse) -> bytes:
        """Return an outline that leaves out most of each vector. The outline is still JSON, and has the usage."""
        outline = []
        async for piece in pieces_of(answer):
            self._pieces.append(piece)
            outline.append(_BASE64.sub(rb"\1", _NUMBERS.sub(b",", piece)))
            await asyncio.sleep(0)
        return b"".join(outline)

    def whole(self) -> bytes:
        return b"".join(self._pieces)

    def response(self, status: int, headers: dict[str, str]) -> StreamingResponse:
        return StreamingResponse(self._drain(), status, headers | {"content-length": str(sum(map(len, self._pieces)))})

    async def _drain(self) -> AsyncIterator[bytes]:
        while self._pieces:
            yield self._pieces.popleft()
            await asyncio.sleep(0)
