"""Limits on what a connection sends before a route sees it, and after a route has refused it."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

LONGEST_HEAD = 64 * 1024
FREE_CHUNKS, BYTES_FOR_A_CHUNK = 10_000, 256
"""A body may come in `FREE_CHUNKS` chunks of any size, and in one more for each `BYTES_FOR_A_CHUNK` bytes."""

_PAUSE_WHILE_DISCARDING = 0.005


class LimitedProtocol(HttpToolsProtocol):
    """Limits that uvicorn lacks. If a method here raises, uvicorn answers 400 and closes the connection."""

    _outside_the_body = 0
    _chunk_debt = 0

    def data_received(self, data: bytes) -> None:
        self._outside_the_body += len(data)
        super().data_received(data)
        if self._outside_the_body > LONGEST_HEAD and not self.transport.is_closing():
            self.send_400_response(f"The headers are over the limit of {LONGEST_HEAD // 1024} KiB.")

    def on_headers_complete(self) -> None:
        if self._outside_the_body > LONGEST_HEAD:
            size = len(self.url) + sum(len(name) + len(value) for name, value in self.headers)
            if size > LONGEST_HEAD:
                raise ValueError("The headers are too long.")
        self._outside_the_body = self._chunk_debt = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._outside_the_body = 0
        self._chunk_debt += BYTES_FOR_A_CHUNK - len(body)
        if self._chunk_debt > FREE_CHUNKS * BYTES_FOR_A_CHUNK:
            raise ValueError("The body comes in too many small chunks.")
        # Most clients read a refusal only once they have sent everything, so the rest is read, but at leisure.
        if self.cycle.response_complete and not self.flow.read_paused:
            self.flow.pause_reading()
            self.loop.call_later(_PAUSE_WHILE_DISCARDING, self._read_on)
        super().on_body(body)

    def _read_on(self) -> None:
        if not self.transport.is_closing():
            self.flow.resume_reading()
