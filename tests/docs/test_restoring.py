"""The steps of a restore, as they are printed, after the five things that a backup can lack."""

import os
import shlex
import shutil
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.docs.business import Business
from tests.docs.pages import PAGES, blocks, section
from tests.docs.test_runbook import ENTRIES
from tests.support import Clock, run_sql
from tillbook import InvalidRequest, Unauthorized, usd

PAGE = PAGES["docs/restoring.md"]
[AFTERWARDS] = [blocks(text) for names, text in ENTRIES.items() if "restored" in names]


@pytest.mark.parametrize("way", ["SQLite", "PostgreSQL", "A copy of a file or a disk"])
def test_a_restore_repeats_nothing(way, reader, servers, request, monkeypatch):
    host, _, outside = servers
    request.addfinalizer(outside.empty)
    request.addfinalizer(host.stop)
    database, steps = "tillbook.db", blocks(section(PAGE, way))
    if way == "PostgreSQL":
        run_sql(server := request.getfixturevalue("postgres").url, "create database restored")
        monkeypatch.setenv("TILLBOOK_DATABASE", database := server.replace("/postgres?", "/restored?"))
        monkeypatch.setenv("PATH", str(request.getfixturevalue("postgres_binaries")), prepend=os.pathsep)
        reader.addresses[r"postgresql://\S+"] = shlex.quote(database)

    with ExitStack() as stack:
        business = Business(host, outside, Clock(datetime.now(UTC)), stack, database)
        stripe, routable, month = business.stripe, business.routable, business.clock.now.month

        def stop():
            stack.close()
            host.stop()

        def spend_all():
            business.ledger.charge("acme", amount=business.balance)
            business.wait(seconds=1)
            business.wait(seconds=1)

        def refund():
            return business.ledger.refund_payment(refunded, amount=usd(40), reason="unused", idempotency_key="k")

        business.earn("350")
        business.onboard(routable)
        business.save_card(stripe)
        business.fund("10")
        business.refill("25", monthly_cap="30")
        business.ledger.create_account("bolt")
        refunded, disputed = (business.buy(stripe, "100", account="bolt") for _ in range(2))
        key = business.ledger.create_key("bolt")
        if len(steps) == 2:
            reader.follow([steps.pop(0)])
        else:
            stop()
            shutil.copy(database, "copy.db")
            reader.addresses[r"2026-12-28T03:00Z"] = datetime.now(UTC).isoformat()
            business.configure()

        business.ledger.pay_out("ada")
        spend_all()
        refund()
        business.tell(stripe, stripe.dispute(disputed).webhooks)
        business.ledger.revoke_key(key.id)

        stop()
        if Path("copy.db").exists():
            shutil.move("copy.db", database)
        reader.follow(steps)
        business.clock.now = datetime.now(UTC)
        business.configure()
        [reader.placeholders["ITEM"]] = [item.id for item in business.ledger.reviews() if item.kind == "restored"]
        reader.placeholders["KEY"] = business.ledger.create_key("bolt").id
        reader.follow(AFTERWARDS)

        ledger = business.ledger
        with pytest.raises(InvalidRequest, match="mature earnings"):
            ledger.pay_out("ada")
        with pytest.raises(Unauthorized, match="revoked"):
            ledger.reserve(key=key.secret, amount=1)
        business.clock.advance(minutes=61)
        spend_all()
        assert refund().replayed
        assert (len(routable.payables), len(stripe.refunds(refunded))) == (1, 1)
        # The cap allows one refill a month, and that last hour may have begun a new month.
        assert len(stripe.off_session_charges()) == len({month, business.clock.now.month})
        assert (ledger.balance("bolt").balance, ledger.audit().problems) == (usd(60), [])
        assert [item.kind for item in ledger.reviews()] == ["dispute"]
