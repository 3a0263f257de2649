"""Tillbook's server on loopback: in a thread, where a test can move its clock, or as the real command."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import httpx
import uvicorn

from tests.postgres_server import free_port
from tests.support import eventually
from tillbook.backends.embedded import Embedded
from tillbook.config import load_config
from tillbook.server.app import create_app

ADMIN_TOKEN = "the-admin-token-of-the-tests"


@contextmanager
def in_thread(app):
    """Answers with the app's URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=5))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            eventually(lambda: server.started)
            yield url
        finally:
            server.should_exit = True
            thread.join()


def serving(database, config=None, clock=None, background=False):
    return in_thread(create_app(Embedded(database, load_config(config), clock, background, None)))


@contextmanager
def tillbook(*arguments, env=None, **options):
    """The command as a process, which is killed afterwards if it has not ended."""
    command = [sys.executable, "-m", "tillbook", *map(str, arguments)]
    environment = os.environ | ({"TILLBOOK_ADMIN_TOKEN": ADMIN_TOKEN} if env is None else env)
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "text": True} | options
    with subprocess.Popen(command, env=environment, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(10)
            finally:
                process.kill()


@contextmanager
def server_process(database, *arguments, before=(), port=None, **options):
    """Answers with the process and its URL, once it is ready."""
    url = f"http://127.0.0.1:{(port := port or free_port())}"
    with tillbook("--database", database, *before, "serve", "--port", port, *arguments, **options) as process:
        eventually(lambda: process.poll() is not None or is_ready(url))
        assert process.poll() is None
        yield process, url


def is_ready(url):
    try:
        with socket.create_connection(("127.0.0.1", httpx.URL(url).port)):
            return client(url).get("/readyz").status_code == 200
    except (OSError, httpx.TransportError):
        return False


def client(url, token=ADMIN_TOKEN):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=url, headers=headers, timeout=30, trust_env=False, verify=False)
