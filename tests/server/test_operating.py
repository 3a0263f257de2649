"""`tillbook serve` as an operator meets it: starting, watching and stopping."""

import errno
import json
import os
import re
import signal
import socket
import subprocess

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.postgres_server import PostgresServer, free_port
from tests.servers import ADMIN_TOKEN, client, is_ready, server_process, serving, tillbook
from tests.support import MINI, eventually, poison_entries
from tests.wording import naming
from tillbook import Ledger

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
NO_TOKEN = {"TILLBOOK_ADMIN_TOKEN": ""}


def metrics(server):
    families = text_string_to_metric_families(client(server, None).get("/metrics").text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def stop(process, number=signal.SIGTERM):
    process.send_signal(number)
    output = process.communicate(timeout=30)
    assert process.returncode == 0, output
    return output


def test_a_new_user_follows_the_printed_steps_and_sees_the_token_once(url):
    with server_process(url, env=NO_TOKEN, **PIPES) as (process, _):
        lines = iter(process.stdout.readline, "")
        steps = []
        while "only this once" not in (line := next(lines)):
            steps += [line] if line.startswith("  ") else []
        shell = subprocess.run(["bash", "-ec", "export no_proxy='*'\n" + "".join(steps)], capture_output=True)
        assert json.loads(shell.stdout.splitlines()[-1])["balance"] == 10_000_000 - 1350
        token = re.search(r"tbt_\S+", steps[0])[0]
        assert token not in stop(process, signal.SIGINT)[1]

    with server_process(url, env=NO_TOKEN, **PIPES) as (process, server):
        assert client(server, token).get("/v1/me").json()["key"]["role"] == "admin"
        assert "tbt_" not in "".join(stop(process))


def test_a_given_admin_token_is_stored_once_and_stays_revoked(url):
    with server_process(url, **PIPES) as (process, server):
        [token] = client(server).get("/v1/tokens").json()["data"]
        client(server).delete(f"/v1/keys/{token['id']}")
        assert ADMIN_TOKEN not in "".join(stop(process))
    with server_process(url) as (_, server), Ledger(url, background=False) as ledger:
        assert (client(server).get("/v1/me").status_code, len(list(ledger.tokens()))) == (401, 1)


def test_logs_are_json_with_request_ids_and_no_secrets(url):
    with server_process(url, **PIPES) as (process, server):
        api = client(server)
        api.post("/v1/accounts", json={"id": "acme"})
        key = api.post("/v1/accounts/acme/keys").json()["secret"]
        body = {"key": key, "model": MINI, "request": {"messages": [{"role": "user", "content": "a private prompt"}]}}
        assert api.post("/v1/holds", json=body, headers={"x-request-id": "mine"}).headers["x-request-id"] == "mine"
        made = api.get(f"/{key}?token={key}", headers={"x-request-id": 'no "plain" id'}).headers["x-request-id"]
        log = stop(process)[1]
    lines = {line.get("request_id"): line for line in map(json.loads, log.splitlines())}
    assert lines["mine"].items() >= {"message": "POST /v1/holds", "status": 402, "error": "insufficient_credit"}.items()
    assert (made[:4], lines[made]["status"]) == ("req_", 404)
    assert [secret for secret in (ADMIN_TOKEN, key, "private prompt") if secret in log] == []


@pytest.mark.parametrize("workers", [1, 2])
def test_metrics_add_up_and_sigterm_finishes_what_was_accepted(url, workers):
    with server_process(url, "--workers", workers, **PIPES) as (process, server):
        for number in range(20):
            client(server).post("/v1/accounts", json={"id": str(number)})
        counts = [("tillbook_operations_total", "create_account", "ok"), ("tillbook_database_up",)]
        assert {tuple(map(metrics(server).get, counts)) for _ in range(6)} == {(20, 1)}

        body = b'{"id": "late"}'
        head = f"authorization: Bearer {ADMIN_TOKEN}\r\ncontent-length: {len(body)}\r\nexpect: 100-continue"
        with socket.create_connection(("127.0.0.1", httpx.URL(server).port), timeout=30) as connection:
            connection.sendall(f"POST /v1/accounts HTTP/1.1\r\nhost: x\r\n{head}\r\n\r\n".encode())
            assert connection.recv(1000).startswith(b"HTTP/1.1 100")
            process.terminate()
            for _ in range(workers):
                next(line for line in process.stderr if "Shutting down" in line or "Waiting for child" in line)
            connection.sendall(body)
            assert connection.recv(1000).startswith(b"HTTP/1.1 200")
        assert process.wait(30) == 0
    assert not is_ready(server)
    with Ledger(url, background=False) as ledger:
        assert ledger.get_account("late").id == "late"


def test_a_port_in_use_is_named_before_a_token_is_spent(tmp_path):
    command = ("--database", tmp_path / "new.db", "serve", "--port", port := free_port())
    with socket.create_server(("127.0.0.1", port)), tillbook(*command, env=NO_TOKEN, **PIPES) as process:
        output, error = process.communicate(timeout=30)
    assert (process.returncode, output, list(tmp_path.iterdir())) == (1, "", [])
    assert error.splitlines() == [naming("127.0.0.1", port, os.strerror(errno.EADDRINUSE))]


def test_metrics_show_the_age_of_the_outbox_and_its_dead_rows(server, ledger, url, clock):
    def outbox():
        found = metrics(server)
        return [
            found[f"tillbook_outbox_{name}", "settles"] for name in ("pending_rows", "oldest_age_seconds", "dead_rows")
        ]

    assert outbox() == [0, 0, 0]
    ledger.settle(ledger.reserve("acme", amount=5).id, amount=5, defer=True, idempotency_key="poison")
    clock.advance(seconds=90)
    assert outbox() == [1, 90, 0]
    with poison_entries(url, "idempotency_key"):
        for _ in range(8):
            ledger.run_due()
            clock.advance(hours=6)
    assert outbox() == [0, 0, 1]


def test_without_its_database_a_server_is_alive_but_not_ready(postgres_binaries):
    with PostgresServer(postgres_binaries) as postgres, serving(postgres.url) as server:
        anyone = client(server, "tbt_guess")
        assert [anyone.get(path).status_code for path in ("/healthz", "/readyz", "/v1/me")] == [200, 200, 401]
        postgres.stop()
        answers = [client(server, "tbt_other").get(path) for path in ("/healthz", "/readyz", "/v1/me")]
        assert [answer.status_code for answer in answers] == [200, 503, 503]
        assert (answers[2].headers["x-should-retry"], answers[2].headers["retry-after"]) == ("true", "1")
        assert answers[2].json() == answers[1].json(), "strangers learn nothing about the database"
        assert metrics(server)["tillbook_database_up",] == 0
        postgres.start()
        eventually(lambda: is_ready(server))
