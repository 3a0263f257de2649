"""PostgreSQL stops under load, and the client is killed in that time."""

import time
from collections import Counter

from tests.postgres_server import PostgresServer
from tests.processes import python
from tests.servers import ADMIN_TOKEN, client, server_process
from tests.support import IS_SOAK, eventually
from tillbook import Ledger, usd

OUTAGE = 30 if IS_SOAK else 3
"""Seconds, at least."""

GATEWAY = """
    import asyncio, itertools, os, sys
    from pathlib import Path
    from tillbook import AsyncLedger, Unavailable

    url, token, folder, life = sys.argv[1:]
    record = os.open(Path(folder, "record"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(event, call):
        os.write(record, f"{event} {call}\\n".encode())

    async def caller(ledger, name):
        for n in itertools.count():
            call = f"{life}-{name}-{n}"
            if Path(folder, "stop").exists():
                return
            try:
                async with ledger.meter("acme", amount=9, request_id=call) as metered:
                    await asyncio.sleep(0.02 * name)  # The provider.
                    note("served", call)
                    note((await metered.settle(amount=7)).status, call)
            except Unavailable:
                note("refused", call)

    async def main():
        async with AsyncLedger(url, token=token, spool=Path(folder, "spool")) as ledger:
            await asyncio.gather(*(caller(ledger, name) for name in range(32)))

    asyncio.run(main())
"""


def test_every_served_call_is_charged_exactly_once(postgres_binaries, tmp_path):
    def noted(event, life=""):
        lines = (tmp_path / "record").read_text().splitlines()
        return {line.partition(" ")[2] for line in lines if line.startswith(f"{event} {life}")}

    def unanswered():
        return noted("served") - noted("booked") - noted("pending")

    (tmp_path / "record").touch()
    with (
        PostgresServer(postgres_binaries) as postgres,
        server_process(postgres.url) as (server, url),
        Ledger(url, token=ADMIN_TOKEN) as ledger,
        client(url) as http,
    ):
        ledger.create_account("acme")
        ledger.grant("acme", usd(10), reason="top-up")
        ledger.set_budget("cap", limit=usd(10), window="lifetime", account="acme")

        with python(GATEWAY, url, ADMIN_TOKEN, tmp_path, "first") as gateway:
            eventually(lambda: len(noted("booked")) > 500)
            postgres.stop()
            back_at = time.monotonic() + OUTAGE
            # Some settles have been answered, and others are still being retried.
            eventually(lambda: noted("pending"))
            gateway.kill()
        cut_off = unanswered()

        with python(GATEWAY, url, ADMIN_TOKEN, tmp_path, "second") as gateway:
            while time.monotonic() < back_at or not noted("refused", "second"):
                assert (gateway.poll(), noted("served", "second")) == (None, set())
                assert http.post("/v1/holds", json={"account": "acme", "amount": 9}).status_code == 503
                time.sleep(0.5)
            assert noted("served", "second") == set()
            postgres.start()
            eventually(lambda: len(noted("booked", "second")) > 500 and spooled_calls_are_in(ledger, noted("pending")))
            (tmp_path / "stop").touch()
            assert gateway.wait(30) == 0

        served, charged = noted("served"), Counter(charge.request_id for charge in ledger.charges("acme"))
        print(f"{len(served)} served, {len(noted('pending'))} pending, {len(cut_off)} cut off by the kill")
        assert charged == Counter(served)
        assert ledger.get_budget("cap").spent == usd(10) - ledger.balance("acme").balance == 7 * len(served)
        assert (ledger.audit().problems, list((tmp_path / "spool").iterdir()), server.poll()) == ([], [], None)


def spooled_calls_are_in(ledger, calls):
    return calls <= {charge.request_id for charge in ledger.charges("acme")}
