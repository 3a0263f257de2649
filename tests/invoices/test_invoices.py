"""Invoices on real databases, with no background job."""

import csv
import gzip
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.cli.conftest import acme, tillbook  # noqa: F401
from tests.invoices.debtors import invoiced
from tests.support import MINI, Clock, chat_response
from tillbook import InvalidRequest, Ledger, NotFound, usd


def test_a_month_from_its_draft_to_its_payment(ledger, clock):
    ledger.set_credit_limit("acme", "unlimited")
    ledger.set_invoicing("acme", timezone="Europe/Paris")
    calls = [ledger.record("acme", model=MINI, response=chat_response(10**7, id=id)) for id in "ab"]
    ledger.grant("acme", usd(1), reason="welcome")
    draft = ledger.invoice("acme")
    assert (draft.state, draft.month, list(ledger.invoices("acme"))) == ("draft", "2026-12", [])

    clock.now = datetime(2026, 12, 31, 23, tzinfo=UTC)
    ledger.refund(calls[0].id, usd(1), reason="goodwill")
    issued = ledger.invoice("acme", month="2026-12")
    assert (issued.number, issued.state, issued.total, issued.lines) == (1, "open", usd(2), draft.lines)
    assert [(line.kind, line.model, line.calls, line.amount) for line in issued.lines] == [
        *(("usage", MINI, 2, 3_001_200), ("credit", None, 0, -usd(1)), ("rounding", None, 0, -1200))
    ]
    assert ledger.pay_invoice("acme", "2026-12", payment_id="wire-1").state == "paid"
    ledger.record("acme", amount=usd(5))
    clock.advance(days=31)
    assert [(each.number, each.total) for each in ledger.invoices()] == [(1, usd(2)), (2, usd(4))]
    assert ledger.invoice("acme", "2027-01").lines[1].kind == "correction"
    clock.advance(days=31)
    ledger.run_due()
    assert ledger.invoice("acme", "2027-01").state == "overdue"
    assert ledger.write_off("acme", reason="gone").amount == 4_001_200


def test_a_creator_earns_once_a_written_off_invoice_is_paid(ledger, clock):
    ledger.create_account("globex", credit_limit="unlimited")
    ledger.set_listing("tutor", owner="acme", markup_bps=10_000, share_bps=10_000)
    call = ledger.record("globex", amount=usd(10), app="tutor")
    clock.advance(days=31)
    ledger.write_off("globex", reason="gone")
    ledger.run_due()
    assert not ledger.get_charge(call.id).earnings
    ledger.pay_invoice("globex", "2026-12", payment_id="wire-1")
    ledger.run_due()
    assert [earning.amount for earning in ledger.get_charge(call.id).earnings] == [usd(5)]


@pytest.mark.sqlite_is_enough
def test_bad_input_names_its_cause(ledger):
    ledger.create_account("globex", credit_limit=usd(5))
    for field, call in (
        ("account", lambda: ledger.invoice("acme")),
        ("month", lambda: ledger.invoice("globex", month="12/2026")),
        ("timezone", lambda: ledger.set_invoicing("globex", timezone="Paris")),
        ("rail", lambda: ledger.set_invoicing("globex", rail="stripe")),
        ("due_days", lambda: ledger.set_invoicing("globex", due_days=-1)),
        ("amount", lambda: ledger.pay_invoice("globex", "2026-12", 5, payment_id="w")),
        ("config", lambda: Ledger(":memory:", config={"invoices": {"rail": "stripe"}})),
    ):
        with pytest.raises(InvalidRequest) as refusal:
            call()
        assert refusal.value.field == field
    for account, month in (("globex", "2026-11"), ("globex", "2027-01"), ("nobody", None)):
        with pytest.raises(NotFound):
            ledger.invoice(account, month=month)


def test_ledgers_that_race_issue_each_invoice_once_and_leave_no_gap(ledger, url, clock):
    accounts = [ledger.create_account(f"a{number}", credit_limit="unlimited").id for number in range(6)]
    for account in accounts:
        ledger.record(account, amount=usd(1))
    clock.advance(days=45)

    def ask(own, order):
        return {account: (own.record(account, amount=usd(2)), list(own.invoices(account)))[1] for account in order}

    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        others = [stack.enter_context(Ledger(url, clock=clock, background=False)) for _ in range(2)]
        first, *rest = pool.map(ask, [ledger, *others], [accounts, accounts, accounts[::-1]])
    assert rest == [first, first]
    assert [each.number for each in ledger.invoices()] == list(range(1, 13))
    assert {tuple(each.total for each in own) for own in first.values()} == {(usd(1), 0)}


def test_an_upgrade_invoices_no_account_until_it_is_switched_on(tmp_path):
    stored = Path(__file__).parents[1] / "release/stored/0.1.0/sqlite/ledger.db.gz"
    with gzip.open(stored) as packed, (path := tmp_path / "ledger.db").open("wb") as file:
        shutil.copyfileobj(packed, file)
    clock, config = Clock(datetime(2030, 1, 15, tzinfo=UTC)), {"invoices": {"pause_overdue": True}}
    with Ledger(str(path), clock=clock, config=config, background=False, spool=False) as ledger:
        owed = ledger.record("globex", amount=usd(7)).amount
        clock.advance(days=90)
        assert list(ledger.invoices()) == []
        ledger.set_invoicing("globex", enabled=True)
        clock.advance(days=30)
        [first] = ledger.invoices()
        assert (first.month, first.debt, first.total >= owed) == ("2030-04", ledger.balance("globex").debt, True)
        assert ledger.audit().problems == []


def test_the_verbs_and_the_exports(tillbook, acme):  # noqa: F811
    with Ledger("tillbook.db", clock=(clock := Clock(datetime.now(UTC))), background=False) as ledger:
        month = invoiced(ledger, clock, "@globex", name="=1+1").month
    assert "$10.00" in tillbook(f"invoice show @globex {month}")
    assert "$6.00" in tillbook(f"invoice pay @globex {month} --payment-id w --amount 4")
    assert "$6.00" in tillbook("invoice list")
    assert tillbook.json("write-off @globex --reason gone")["amount"] == usd(6)
    assert tillbook.json("invoice set @globex --off")["invoicing"]["enabled"] is False
    [row] = csv.DictReader(tillbook("export invoices").splitlines())
    assert [row[name] for name in ("number", "account", "name", "amount")] == ["1", "'@globex", "'=1+1", "10.000000"]
    [record] = map(json.loads, tillbook("export invoices --format jsonl").splitlines())
    assert (record["name"], record["state"], "debt" in record) == ("=1+1", "written_off", False)
    assert len(tillbook(f"export invoices --until {month}-01").splitlines()) == 1


def test_a_process_with_no_configuration_invoices_as_the_configured_one_would(ledger, url, clock):
    def run_once(config):
        with Ledger(url, clock=clock, config=config, background=False) as configured:
            configured.run_due()

    run_once({"invoices": {"due_days": 1, "pause_overdue": True}})
    run_once({"timezone": "America/Lima"})
    ledger.set_credit_limit("acme", "unlimited")
    clock.now = datetime(2027, 1, 1, 4, tzinfo=UTC)
    ledger.record("acme", amount=usd(3))
    assert list(ledger.invoices()) == []
    clock.advance(hours=1)
    [december] = ledger.invoices()
    assert (december.total, december.timezone, str(december.due_day)) == (usd(3), "America/Lima", "2027-01-02")
    clock.advance(days=1)
    ledger.run_due()
    assert ledger.get_account("acme").paused

    run_once({"invoices": {}, "timezone": "UTC"})
    assert ledger.invoice("acme").timezone == "UTC"
