"""Calls to outside services share their connections for as long as a ledger is open."""

import asyncio
import gc
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import eventually, in_a_loop
from tillbook import AsyncLedger, Ledger
from tillbook.outside import call


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        self.server.opened.append(self.client_address)
        super().handle()
        self.server.closed.append(self.client_address)

    def do_GET(self):
        self.server.may_answer.wait(10)
        body = f"{self.client_address[1]} {self.headers.get('cookie')} {self.headers.get('authorization')}".encode()
        self.send_response(200)
        self.send_header("set-cookie", "session=secret")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def service():
    """A server that counts its connections. It answers with the caller's port, cookie and authorization."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.opened, server.closed, server.may_answer = [], [], threading.Event()
        server.may_answer.set()
        # aiohttp takes no cookies from a bare address.
        server.url = f"http://localhost:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


async def ask(service, **options):
    return (await call("The service", "GET", service.url, **options)).body.decode().split()


@in_a_loop
async def test_one_connection_serves_a_loop_until_its_last_ledger_closes(service):
    async with AsyncLedger(":memory:", background=False):
        async with AsyncLedger(":memory:", background=False):
            await ask(service)
            await ask(service)
        await ask(service)
        assert (len(service.opened), service.closed) == (1, [])
    await asyncio.to_thread(eventually, lambda: service.closed == service.opened)


@in_a_loop
async def test_a_call_with_no_ledger_closes_its_connection(service):
    await ask(service)
    await asyncio.to_thread(eventually, lambda: len(service.closed) == 1)


@in_a_loop
async def test_no_cookie_or_header_reaches_the_next_call(service):
    async with AsyncLedger(":memory:", background=False):
        port, _, authorization = await ask(service, headers={"authorization": "key"})
        assert (authorization, await ask(service)) == ("key", [port, "None", "None"])


@in_a_loop
async def test_closing_the_ledger_does_not_cut_off_a_call(service):
    service.may_answer.clear()
    async with AsyncLedger(":memory:", background=False):
        asking = asyncio.create_task(ask(service))
        await asyncio.to_thread(eventually, lambda: service.opened)
    service.may_answer.set()
    assert (await asking)[1:] == ["None", "None"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_its_own_connection_and_leaves_its_parents_alone(service, tmp_path):
    with Ledger(tmp_path / "ledger.db", background=False) as ledger:
        parents = ledger._loop.run(ask(service))
        if (child := os.fork()) == 0:
            try:
                ledger.create_account("acme")
                first, second = (ledger._loop.run(ask(service)) for _ in range(2))
                ledger.close()
                gc.collect()
                os._exit(0 if first == second != parents else 1)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert (ledger._loop.run(ask(service)), len(service.opened)) == (parents, 2)
