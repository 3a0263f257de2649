"""A WSGI application for gunicorn's gevent worker. WHEN says what it does with its ledgers as it is imported."""

import os

if "patch" in (WHEN := os.environ["WHEN"].split()):
    from gevent import monkey

    monkey.patch_all()

import asyncio
import json

from tillbook import Ledger

ledgers = {}


def ledger(name):
    if name not in ledgers:
        url, token = json.loads(os.environ["LEDGERS"])[name]
        ledgers[name] = Ledger(url, token=token)
    return ledgers[name]


for name in json.loads(os.environ["LEDGERS"]):
    if "make" in WHEN:
        ledger(name)
    if "use" in WHEN:
        ledger(name).balance("acme")


def app(environ, start_response):
    import gevent

    def call(name):
        with ledger(name).meter("acme", amount=9) as metered:
            return metered.settle(amount=7).amount

    _, action, name = environ["PATH_INFO"].split("/")
    if action == "calls":
        ledger(name)
        answer = [each.get() for each in [gevent.spawn(call, name) for _ in range(20)]]
    elif action == "start":
        ledgers["waiting"] = gevent.spawn(call, name)
        answer = ledgers["waiting"].join(0.2)
    elif action == "finish":
        answer = ledgers["waiting"].get()
    else:
        # Django refuses to query its database on a thread where an event loop runs.
        answer = {"is_done": ledgers["waiting"].ready(), "sees_a_loop": bool(asyncio._get_running_loop())}
    start_response("200 OK", [("content-type", "application/json")])
    return [json.dumps(answer).encode()]
