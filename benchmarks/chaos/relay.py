"""A TCP relay on loopback: a load balancer, and a network that can be cut."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tests.postgres_server import free_port


class Relay:
    def __init__(self, *targets: int, counts: tuple[bytes, ...] = ()) -> None:
        """A connection goes to the first of these ports that takes it. `seen` has the `counts` of some answers."""
        self.port = free_port()
        self.cuts: Counter[bytes] = Counter()
        self.seen = Counter(dict.fromkeys(counts, 0))
        self.url = f"http://127.0.0.1:{self.port}"
        self._targets = targets
        self._cut_at: set[bytes] = set()
        self._clients: set[asyncio.StreamWriter] = set()

    async def listen(self) -> asyncio.Server:
        return await asyncio.start_server(self._serve, "127.0.0.1", self.port, limit=2**20)

    def cut_at(self, answer: bytes) -> None:
        """The next answer that has these bytes is lost with its connection: the work is done, and nobody is told."""
        self._cut_at.add(answer)

    def cut_all(self) -> None:
        for client in self._clients:
            client.transport.abort()

    @contextmanager
    def down(self) -> Iterator[None]:
        targets, self._targets = self._targets, ()
        self.cut_all()
        try:
            yield
        finally:
            self._targets = targets

    async def _serve(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        self._clients.add(client)
        for port in self._targets:
            with suppress(OSError):
                answers, server = await asyncio.open_connection("127.0.0.1", port, limit=2**20)
                await asyncio.gather(self._pass(requests, server, False), self._pass(answers, client, True))
                break
        self._clients.remove(client)
        client.close()

    async def _pass(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter, is_answer: bool) -> None:
        with suppress(OSError):
            while (data := await source.read(2**20)) and not sink.is_closing():
                if is_answer:
                    self.seen.update([answer for answer in self.seen if answer in data])
                    if found := {answer for answer in self._cut_at if answer in data}:
                        self._cut_at -= found
                        self.cuts.update(found)
                        break
                sink.write(data)
        sink.close()
