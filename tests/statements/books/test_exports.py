import csv
import io
import json
import re
import shlex
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest
from beancount import loader
from beancount.core.data import Balance, Open, Transaction

from tests.servers import serving
from tests.support import MINI
from tillbook import Ledger, Usage, usd
from tillbook.engine.public import public

ODD_NAMES = ["Acme", "ACME", "a-b", "a b", "a:b", "a_b", "-", "42", "株式会社", "🙂" * 255, 'say "hi" \\', "a;b #c ^d"]
FORMULAS = ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1+1", "\N{FULLWIDTH EQUALS SIGN}1+1", "x;=1+1", 'x;"=1', 'x",=1+1']

on_sqlite = pytest.mark.parametrize("place", ["sqlite"])


@pytest.fixture
def export(tillbook, url):
    return lambda arguments, status=0: tillbook(f"--database {shlex.quote(url)} export {arguments}", status)


def bean_check(path):
    command = [Path(sys.executable).with_name("bean-check"), "--no-cache", path]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def rows(text, **dialect):
    return list(csv.DictReader(io.StringIO(text), **dialect))


def test_beancount_accepts_the_books_and_agrees_with_the_trial_balance(business, clock, export):
    Path("tillbook.toml").write_text('timezone = "Pacific/Auckland"')
    for number, name in enumerate(ODD_NAMES, 1):
        business.create_account(name)
        business.record_payment(name, usd(number), payment_id=name)
        business.charge(name, amount=number)
        clock.advance(days=4)
        business.adjust(name, -1, reason=name, actor="ops")
    export("beancount -o books.beancount")
    assert bean_check("books.beancount") == (0, "")

    directives = loader.load_string(Path("books.beancount").read_text("utf-8"))[0]
    ids = {each.account: each.meta["id"] for each in directives if isinstance(each, Open) and "id" in each.meta}
    asserted = {ids[each.account]: -usd(each.amount.number) for each in directives if isinstance(each, Balance)}
    assert asserted == {account.id: business.balance(account.id).balance for account in business.accounts()}
    credit = Counter()
    for posting in (posting for each in directives if isinstance(each, Transaction) for posting in each.postings):
        credit[posting.account] -= usd(posting.units.number)
    house = business.trial_balance().accounts
    assert sorted(amount for name, amount in credit.items() if amount and name not in ids) == sorted(
        amount for name, amount in house.items() if name not in ("unspent", "debt")
    )
    assert (credit["Income:Usage"], credit["Assets:Cash:Stripe"]) == (house["revenue"], house["cash:stripe"])


@on_sqlite
def test_beancount_rejects_an_error_of_a_micro_dollar(funded, export):
    funded.charge("acme", amount=usd(2))
    books = export("beancount")
    for right, wrong, complaint in [
        (" -2.000000 ", " -2.000001 ", "does not balance"),
        ("2.000000 ", "2.000001 ", "Balance failed"),
        ("-8.000000 ~", "-8.000001 ~", "Balance failed"),
    ]:
        Path("wrong.beancount").write_text(books.replace(right, wrong))
        status, output = bean_check("wrong.beancount")
        assert (status, complaint in output) == (1, True)


@on_sqlite
def test_beancount_accepts_no_entries_and_a_clock_that_went_back_a_month(ledger, clock, export):
    assert loader.load_string(export("beancount"))[1] == []
    clock.now = datetime(2025, 4, 1, tzinfo=UTC)
    for _ in range(2):
        ledger.grant("acme", 5, reason="gift")
        clock.advance(seconds=-1)
    assert loader.load_string(export("beancount"))[1] == []


@on_sqlite
def test_no_text_in_a_csv_can_run_as_a_formula(ledger, export):
    for text in FORMULAS:
        ledger.create_account(text)
        ledger.grant(text, usd(1), reason=text, kind="purchased", payment_id=text, actor=text)
        ledger.set_listing(text, owner="acme")
        labels = dict.fromkeys(("user", "feature", "run", "app", "request_id", "description"), text)
        call = ledger.record(text, amount=5, provider_request_id=text, metadata={text: text}, **labels)
        ledger.refund(call.id, reason=text, actor=text)
        ledger.settle(ledger.reserve(text, amount=1).id, amount=2)
    for what in ("journal", "usage", "transfers"):
        table = rows(text := export(what))
        assert {row["account"].replace("'", "") for row in table} >= set(FORMULAS)
        for cell in (cell for row in table for cell in row.values()):
            assert not re.match(r"\s*[-+=@\uff1d]", cell) or re.fullmatch(r"-\d+\.\d{6}", cell)
        for separator in ";\t":
            cells = [cell for line in csv.reader(io.StringIO(text), delimiter=separator) for cell in line]
            assert not [cell for cell in cells if re.match(r"\s*[-+=@\uff1d]", cell)]


@pytest.mark.sqlite_is_enough
def test_csv_and_json_lines_have_every_record(business, export):
    for what, records in (("journal", business.journal), ("usage", business.calls), ("transfers", business.transfers)):
        export(f"{what} -o {what}.jsonl")
        lines = Path(f"{what}.jsonl").read_text().splitlines()
        assert list(map(json.loads, lines)) == [json.loads(msgspec.json.encode(public(record))) for record in records()]
        assert [(row["id"], usd(row["amount"])) for row in rows(export(what))] == [(r.id, r.amount) for r in records()]
        assert len(lines) > 7


@on_sqlite
def test_a_period_is_in_the_configured_zone_and_goes_past_a_page_through_a_server(funded, url, clock, tillbook):
    clock.now = datetime(2025, 3, 9, 14, 59, 59, tzinfo=UTC)
    for count, wait in ((1, 1), (501, 86_400), (1, 0)):
        for _ in range(count):
            funded.record("acme", model=MINI, usage=Usage(input_tokens=100))
        clock.advance(seconds=wait)
    Path("tillbook.toml").write_text('timezone = "Asia/Tokyo"')
    with serving(url) as server:
        target = f"--database {server} --token {funded.create_token('books', role='read-only').secret}"
        for what in ("usage", "journal"):
            table = rows(tillbook(f"{target} export {what} --since 2025-03-10 --until 2025-03-11"))
            assert len({row["id"] for row in table}) == len(table) == 501
            assert {row["occurred_at"] for row in table} == {"2025-03-09T15:00:00Z"}


def test_mistakes_are_named_and_leave_files_alone(tillbook):
    with Ledger("tillbook.db") as ledger:
        ledger.record(ledger.create_account("acme").id, amount=5)
    tillbook("export usage -o usage.json")
    assert json.loads(written := Path("usage.json").read_text())["amount"] == 5
    assert "exists" in tillbook("export journal -o usage.json", status=1)
    assert "Cannot write" in tillbook("export journal -o missing/journal.csv", status=1)
    assert "must be after" in tillbook("export journal --since 2027-01-01 --until 2027-01-01", status=2)
    assert "always whole" in tillbook("export beancount --since 2027-01-01", status=2)
    assert "--format" in tillbook("export beancount --format csv", status=2)
    assert (Path("usage.json").read_text(), list(Path().glob("journal*"))) == (written, [])
