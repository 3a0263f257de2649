"""Stand-ins for what receives events, on loopback."""

import email.policy
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from tests.postgres_server import free_port

SECRET = "whsec_dGhlIHNlY3JldCBvZiB0aGUgdGVzdHM="


class Receiver:
    """Each request is noted, and then meets the gate and the status that were set when it came."""

    def __init__(self):
        self.status, self.requests, self.gate = 200, [], threading.Event()
        self.gate.set()

    def types(self):
        return [json.loads(body)["type"] for body, _ in self.requests]

    def ids(self):
        return [headers["webhook-id"] for _, headers in self.requests]


class Listener(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def webhook_receiver():
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, gate = receiver.status, receiver.gate
            receiver.requests.append((self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
            gate.wait(30)
            self.send_response_only(status)
            self.end_headers()

    with Listener(("127.0.0.1", 0), Handler) as server:
        receiver.settings = {"url": f"http://127.0.0.1:{server.server_port}/private-path", "secret": SECRET}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield receiver
        finally:
            receiver.gate.set()
            server.shutdown()


class Mailbox:
    def __init__(self):
        self.reply, self.unknown, self.letters = "250 OK", set(), []
        self.settings = {"host": "127.0.0.1", "port": free_port(), "security": "none"}
        self.settings |= {"sender": "Tillbook <till@example.com>", "to": ["ops@example.com", "cfo@example.com"]}

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.unknown:
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.letters.append(
            (envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default))
        )
        return self.reply

    @contextmanager
    def listening(self, **options):
        controller = Controller(self, "127.0.0.1", self.settings["port"], server_hostname="localhost", **options)
        controller.start()
        try:
            yield self
        finally:
            controller.stop()
