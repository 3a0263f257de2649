"""Stand-ins for what receives events, on loopback."""

import email.policy
import json
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from tests.postgres_server import free_port

SECRET = "whsec_dGhlIHNlY3JldCBvZiB0aGUgdGVzdHM="


def self_signed(folder):
    """A server's TLS context for 127.0.0.1, and the file of its certificate."""
    make = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out certificate -subj /CN=receiver -addext"
    subprocess.run([*make.split(), "subjectAltName=IP:127.0.0.1"], cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "certificate", folder / "key")
    return context, folder / "certificate"


class Receiver:
    """Each request is noted, and then meets the gate and the status that were set when it came."""

    def __init__(self):
        self.status, self.requests, self.gate = 200, [], threading.Event()
        self.headers = {}
        self.gate.set()

    def types(self):
        return [json.loads(body)["type"] for body, _ in self.requests]

    def ids(self):
        return [headers["webhook-id"] for _, headers in self.requests]


class Listener(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def webhook_receiver(tls=None):
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, gate = receiver.status, receiver.gate
            receiver.requests.append((self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
            gate.wait(30)
            self.send_response_only(status)
            for name, value in receiver.headers.items():
                self.send_header(name, value)
            self.end_headers()

    with Listener(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}/private-path"
        receiver.settings = {"url": url, "secret": SECRET}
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
