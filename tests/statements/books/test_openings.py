from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.servers import serving
from tillbook import IdempotencyConflict, InvalidRequest, Ledger, TooLarge, usd
from tillbook.core.credit import openings

CLEAN = "account,balance,kind,expires_at\nacme,1200.50,,\nacme,10,promotional,2097-06-30\nglobex,-3.20,,\n"
READ = [
    ("acme", usd("1200.50"), "purchased", None),
    ("acme", usd(10), "promotional", datetime(2097, 6, 30, tzinfo=UTC)),
    ("globex", usd("-3.20"), "purchased", None),
]


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "balances.csv").write_bytes(text.encode())
        return tmp_path / "balances.csv"

    return write


@pytest.fixture(scope="module")
def previewer():
    with Ledger(":memory:", background=False) as ledger:
        yield ledger


def balances(ledger):
    return {account.id: ledger.balance(account.id).balance for account in ledger.accounts()}


def test_a_preview_then_an_import_then_a_longer_file(ledger, file, clock):
    preview = ledger.import_balances(file(CLEAN))
    assert ([row.is_new_account for row in preview], balances(ledger)) == ([False, False, True], {"acme": 0})
    assert ledger.import_balances(file(CLEAN), dry_run=False) == preview
    assert [(grant.kind, grant.remaining) for grant in ledger.grants("acme")] == [(k, a) for _, a, k, _ in READ[1::-1]]
    assert ledger.balance("globex").debt == usd("3.20")

    clock.advance(days=40)
    ledger.run_due()
    again = ledger.import_balances(file(f"{CLEAN}initech,0,,\n"), dry_run=False)
    assert [row.replayed for row in again] == [True, True, True, False]
    assert balances(ledger) == {"acme": usd("1210.50"), "globex": usd("-3.20"), "initech": 0}
    assert ledger.trial_balance().accounts["opening"] == -usd("1207.30")


@pytest.mark.sqlite_is_enough
def test_another_amount_is_refused_and_nothing_is_booked(ledger, url, clock, file):
    token = ledger.create_token("ops", role="admin").secret
    with serving(url, clock=clock) as server, Ledger(server, token=token) as remote:
        remote.import_balances(file("account,balance\nacme,5\n"), dry_run=False)
        for importer in (ledger, remote):
            with pytest.raises(IdempotencyConflict, match=r"Line 3: 'acme' was opened with \$5.00"):
                importer.import_balances(file("account,balance\nglobex,1\nacme,6\n"), dry_run=False)
    assert balances(ledger) == {"acme": usd(5)}


def test_a_date_begins_in_the_configured_zone(file, tmp_path):
    url, config = str(tmp_path / "ledger.db"), {"timezone": "Asia/Tokyo"}
    with Ledger(url, config=config) as ledger, serving(url, config) as server:
        with Ledger(server, token=ledger.create_token("ops", role="admin").secret) as remote:
            expiries = {importer.import_balances(file(CLEAN))[1].expires_at for importer in (ledger, remote)}
        assert expiries == {datetime(2097, 6, 29, 15, tzinfo=UTC)}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffBalances\r\n\r\nACCOUNT;Balance;Kind;Expiry date\r\nacme;1.200,50\r\n;;;\r\n"
        "acme;10;Promotional;30.06.2097\r\nglobex;-3,20\r\nTotal;1.207,30\r\n",
        'Expires,Amount,Kind,Account,Currency\n,"$1,200.50",purchased,acme,USD\n6/30/2097,$10,promotional, acme ,usd\n'
        ',($3.20),,globex,\n,"$1,207.30"\n',
    ],
    ids=["clean", "German", "American"],
)
def test_a_file_as_people_save_it(previewer, file, text):
    assert [
        (row.account, row.amount, row.kind, row.expires_at) for row in previewer.import_balances(file(text))
    ] == READ


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,1\nb,2\nTotal,3.01", r"Line 4.*looks like a total.*\$3.00"),
        ("a,1\n,2", "Line 3.*account"),
        ("a,1\na,2", "Line 3.*line 2 has the same account"),
        ('a,"1,200"', "Line 2.*1,200"),
        ("a,", "Line 2.*balance"),
        ("a,2000000000", "Line 2.*amount"),
        ("a,1,gift", "Line 2.*promotional"),
        ("a,1,,03/04/2097", "Line 2.*03/04/2097"),
        ("a,1,,2020-01-01", "Line 2.*future"),
        ("a,-1,,2097-01-01", "Line 2.*debt cannot expire"),
        ("a,1,,,EUR", "Line 2.*dollars"),
    ],
)
def test_a_doubtful_row_is_named(previewer, file, rows, message):
    with pytest.raises(InvalidRequest, match=message):
        previewer.import_balances(file(f"account,balance,kind,expires_at,currency\n{rows}\n"), dry_run=False)
    assert balances(previewer) == {}


def test_too_many_rows(previewer, file, monkeypatch):
    monkeypatch.setattr(openings, "MAX_ROWS", 2)
    with pytest.raises(TooLarge):
        previewer.import_balances(file(CLEAN))


def test_the_command(tillbook):
    Path("balances.csv").write_text(CLEAN)
    assert tillbook("import balances.csv").endswith("Add --apply to import 3 balances, $1,207.30 in all.\n")
    assert tillbook("import balances.csv --apply").count("new account") == 3
    assert tillbook("import balances.csv --apply").endswith("All of it was imported before. Nothing changed.\n")
    assert tillbook.json("balance acme")["balance"] == usd("1210.50")
    assert "missing.csv" in tillbook("import missing.csv", status=1)


def test_a_balance_that_was_kept_as_a_float_is_rounded(previewer, file):
    rows = "a,3.0522150000000003\nb,-0.30000000000000004\nc,5.551115123125783e-17\nd,0.0000006\ne,0.0000006"
    text = f"account,balance\n{rows}\nTotal,2.7522162000000003"
    assert [row.amount for row in previewer.import_balances(file(text))] == [3_052_215, -300_000, 0, 1, 1]
