"""What the API, the webhooks, the forms and the connections do with a body that is large or oddly sent."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import uvicorn

from tests.server.test_contract import refusal
from tests.servers import client, server_process
from tests.support import MINI, chat_response
from tillbook import Ledger
from tillbook.server import processes

MIB = 2**20
REQUEST = {"model": MINI, "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}] * 2000}


def test_a_large_request_and_response_give_what_they_give_in_python(api, ledger, monkeypatch):
    response = chat_response() | {"data": [0.5] * 10_000}
    expected = ledger.reserve("acme", request=REQUEST)
    billed = ledger.settle(expected.id, response=response).amount
    # The server shares this process, and must leave the reading to another.
    monkeypatch.delattr("tillbook.backends.arguments.measure_arguments")
    monkeypatch.delattr("tillbook.backends.arguments.read_response")

    hold = api.post("/v1/holds", json={"account": "acme", "request": REQUEST}).json()
    assert hold["amount"] == expected.amount
    assert api.post(f"/v1/holds/{hold['id']}/settle", json={"response": response}).json()["amount"] == billed
    commands = [
        {"op": "reserve", "account": "acme", "request": REQUEST},
        {"op": "reserve", "account": "acme", "request": REQUEST | {"max_tokens": "9"}},
        {"op": "charge", "account": "acme", "model": MINI, "response": response},
        {"op": "charge", "account": "acme", "amount": 1, "response": response},
    ]
    results = api.post("/v1/batch", json={"commands": commands}).json()["results"]
    amounts = [one.get("result", {}).get("amount", one["status"]) for one in results]
    assert amounts == [expected.amount, 400, billed, 400]


def test_each_door_takes_only_what_its_callers_need(api, server, ledger):
    customer, stranger = client(server, ledger.create_key("acme").secret), client(server, None)
    for more in ({}, {"request": REQUEST}):
        dense = {"account": "acme", "metadata": {"lists": [[]] * 160_000}, **more}
        assert refusal(api.post("/v1/holds", json=dense)) == (413, "too_large")
    assert refusal(customer.post("/v1/batch", json={"commands": [[]] * 30_000})) == (413, "too_large")
    assert refusal(stranger.post("/webhooks/adyen", json={"notificationItems": [{}] * 20_000})) == (413, "too_large")
    assert refusal(stranger.post("/webhooks/stripe", content=b" " * (MIB + 1))) == (413, "too_large")
    assert stranger.post("/console/sign-in", content=b"token=" + b"%41" * 30_000).status_code == 413


def test_a_worker_has_minutes_to_answer_its_parent():
    assert uvicorn.Config(None, **processes.OPTIONS | {"log_config": None}).timeout_worker_healthcheck >= 120


def first_line(url, text):
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=30) as connection:
        with suppress(ConnectionError):
            connection.sendall(text)
        return connection.recv(12)


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_the_real_server_stays_small_and_limits_heads_and_chunks(tmp_path):
    with Ledger(database := tmp_path / "ledger.db", background=False) as ledger:
        keys = [ledger.create_key(ledger.create_account(str(number)).id).secret for number in range(8)]
    provider, config = socket.create_server(("127.0.0.1", 0)), tmp_path / "tillbook.toml"
    config.write_text(f"providers.openai.base_url = 'http://127.0.0.1:{provider.getsockname()[1]}'")
    body = b'{"model":"gpt-4o-mini","messages":[%s[]]}' % (b"[]," * 21 * MIB)

    with provider, server_process(database, before=("--config", config)) as (process, url):

        def send(key):
            head = f"POST /proxy/openai/v1/chat/completions HTTP/1.1\r\nauthorization: Bearer {key}\r\n"
            return first_line(url, f"{head}content-length: {len(body)}\r\n\r\n".encode() + body[: 5 * MIB])

        with ThreadPoolExecutor(8) as threads:
            assert set(threads.map(send, keys)) == {b"HTTP/1.1 413"}
        peak = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        assert int(peak) * 1024 < 200 * MIB

        start = b"GET /healthz HTTP/1.1\r\nx-long: "
        assert first_line(url, start + b"a" * 60_000 + b"\r\n\r\n") == b"HTTP/1.1 200"
        assert first_line(url, start + b"a" * 70_000 + b"\r\n\r\n") == b"HTTP/1.1 400"
        assert first_line(url, start + b"a" * 70_000) == b"HTTP/1.1 400"
        chunked = b"POST /webhooks/stripe HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n"
        assert first_line(url, chunked + b"1\r\n \r\n" * 11_000) == b"HTTP/1.1 400"
