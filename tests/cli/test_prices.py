"""Prices and markups, as an operator types them."""

import re
from datetime import date
from pathlib import Path

import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tests.cli.conftest import words
from tests.pricing.catalogs import ONE, USAGE, lab, model, saved
from tests.servers import in_thread
from tests.support import MINI
from tillbook.prices.cli import books as price_books
from tillbook.pricing.corrections import EarlierTiers
from tillbook.providers import corrections


@pytest.fixture
def priced(tillbook, acme):
    saved(lab())
    tillbook("prices update --file prices.json")


def lines(output):
    return [words(line) for line in output.splitlines() if line]


def test_update_approve_roll_back_and_reprice(tillbook, acme, priced):
    acme.record("acme", model=ONE, usage=USAGE)
    saved(lab(model("three", {"input_mtok": 3}), input_mtok=3, output_mtok=12.5))
    assert lines(tillbook("prices update --file prices.json --dry-run")) == [
        "Dry run: a new price book would hold the prices of prices.json, but for 1 change.",
        "Model Change Last seven days",
        "lab/three new model: input_mtok $3.00",
        "lab/one output_mtok $10.00 → $12.50 1 call, cost +$0.00025, billed +$0.00025",
        "Would wait for approval:",
        "Model Change Last seven days",
        "lab/one input_mtok $1.00 → $3.00 1 call, cost +$0.002, billed +$0.002",
    ]
    [item] = re.findall(r"rev_\w+", tillbook("prices update --file prices.json"))
    assert lines(tillbook("prices held"))[1].startswith(f"{item} lab/one input_mtok $1.00 → $3.00 1 call")
    assert tillbook(f"prices approve {item}").startswith("Approved: lab/one: input_mtok $1.00 → $3.00.")
    assert tillbook("prices held") == "No price change is held.\n"
    assert lines(tillbook("prices diff 4"))[1:] == ["lab/one input_mtok $1.00 → $3.00"]
    assert lines(tillbook("prices list"))[-1].endswith(f"approval of {item}")

    charge = acme.record("acme", model=ONE, usage=USAGE)
    assert lines(tillbook("prices rollback --to 2 --everything"))[-1].startswith(
        "`tillbook prices reprice 3 --through 4`"
    )
    assert tillbook("prices rollback").startswith("A rollback to 2 changes nothing now.")
    trial = lines(tillbook("prices reprice 4"))
    assert trial[0] == "Compared 1 call of price book 4 with book 5."
    assert (trial[-1], acme.get_charge(charge.id).amount) == ("Nothing was booked. Add --apply to book this.", 4_250)
    assert "another price 1 -$0.00225 -$0.00225 booked" in lines(tillbook("prices reprice 4 --apply"))
    assert acme.get_charge(charge.id).amount == 2_000


READS = [
    *("balance acme", "statement acme", "statement", "holds acme", "usage", "trial-balance", "audit", "review"),
    *("account list", "account show acme", "budget list", "key list acme", "token list", "listing list", "outbox list"),
    *("rates list", "topup list acme", "payment list acme", "creator earnings acme", "creator payouts acme"),
    *("export journal", "prices list", "prices diff", "prices held", "prices settings", "prices update --dry-run"),
    *("prices apply --dry-run", "prices markup 1 --dry-run", f"price {MINI} --input-tokens 1", "rebuild --dry-run"),
]


def test_a_command_that_reads_stores_neither_the_files_prices_nor_new_corrections(tillbook, acme, monkeypatch):
    Path("whatif.toml").write_text("[pricing]\nmarkup_bps = 9000")
    newer = EarlierTiers(source="", checked=date(2099, 1, 1))
    monkeypatch.setattr(corrections, "shipped", lambda: {"openai": (newer,)})
    for command in (*READS, "grant acme 1 --reason gift"):
        tillbook(f"--config whatif.toml {command}")
        assert len(acme.price_books()) == 1, command
    Path("empty.jsonl").write_text("")
    tillbook("--config whatif.toml record acme empty.jsonl")
    assert [book.source for book in acme.price_books()[1:]] == ["new corrections", "new settings"]


def test_price_quotes_under_a_file_that_is_named_or_edited(tillbook, acme, priced, caplog):
    def amount(options=""):
        return tillbook.json(f"{options} price {ONE} --input-tokens 1000")["amount"]

    Path("tillbook.toml").write_text("[pricing]\nmarkup_bps = 5000")
    assert (amount(), acme.price(ONE, usage=USAGE).amount) == (1_500, 2_000)
    caplog.clear()
    assert (lines(tillbook("prices apply"))[-1], caplog.text) == ("markup_bps 0 → 5000", "")
    tillbook("prices rollback")
    assert (amount(), amount("--config tillbook.toml")) == (1_000, 1_500)
    assert "`tillbook prices apply` would change: markup_bps 0 → 5000." in caplog.text


def test_setting_prices_and_rolling_one_model_back(tillbook, acme, priced, monkeypatch):
    tillbook(f"prices set {ONE} input_mtok=$5 output_mtok=10 --actor ann")
    tillbook(f"prices alias lab/prod {ONE}")
    tillbook("prices markup 1000 --model 'Lab/*'")
    assert {'aliases."lab/prod" lab/one', 'model_markup_bps."lab/*" 1000'} < set(lines(tillbook("prices settings")))
    assert lines(tillbook("prices list"))[3].endswith("ann price of lab/one")
    charge = acme.record("acme", model="lab/prod", usage=USAGE)
    assert "decided later" in tillbook("prices rollback --to 2", status=1)

    monkeypatch.setattr(price_books, "_is_at_a_terminal", lambda: True)
    assert "lab/one own prices removed" in tillbook(f"prices rollback --model {ONE}", status=1, input="n\n")
    assert len(acme.price_books()) == 5
    [advised] = re.findall(r"`tillbook (.*)`", tillbook(f"prices rollback --model {ONE}", input="y\n"))
    assert lines(tillbook(f"{advised} --apply"))[0] == "Compared 1 call of price books 3, 4, 5 with book 6."
    assert (charge.amount, acme.get_charge(charge.id).amount) == (6_600, 2_200)
    tillbook("prices alias lab/prod none")
    assert "No price is known" in tillbook("price lab/prod --input-tokens 1", status=1)


def test_a_feed_is_not_read_far_past_its_limit(tillbook, acme):
    feed = Response(b" " * 2**26, headers={"content-length": str(2**40)})
    with in_thread(Starlette(routes=[Route("/", feed)])) as url:
        Path("tillbook.toml").write_text(f'price_updates.url = "{url}"')
        assert "at most 32 MiB" in tillbook("prices update --download", status=1)


def test_an_accounts_markup(tillbook, priced):
    price = f"price {ONE} --input-tokens 1000 --account acme"
    assert "markup 300 bps" in tillbook("account markup acme 300")
    assert "markup 500 bps on lab/*" in tillbook("account markup acme 500 --model 'Lab/*'")
    assert tillbook.json(price)["amount"] == 1_050
    tillbook("account markup acme none --model 'lab/*'")
    assert tillbook.json(price)["amount"] == 1_030


def test_mistakes_are_named_and_change_nothing(tillbook, acme):
    Path("empty.json").write_text("[]")
    for command, status, cause in [
        ("prices update --file missing.json", 1, "Cannot read missing.json"),
        ("prices update --file empty.json", 1, "has no models"),
        ("prices rollback", 1, "nothing to roll back"),
        ("prices reprice 1", 1, "Roll back or update first"),
        ("prices reprice 9", 1, "no price book 9"),
        ("prices reprice", 1, "Give the model"),
        ("prices set own/a 0.20", 2, "input_mtok=0.20"),
        ("prices set own/a input_mtok=0,20", 2, "ambiguous"),
        ("prices set own/a input=1", 1, "named like input_mtok"),
        ("prices set own/a cache_read_mtok=1", 1, "also needs a price for input_mtok"),
        ("prices set a input_mtok=1", 1, "provider/model"),
        ("prices alias own/a opnai/gpt-4o", 1, "opnai"),
        ("prices markup 5 --model opnai/*", 1, "opnai"),
        ("prices apply", 1, "no tillbook.toml"),
        ("prices diff 9", 1, "no price book 9"),
        ("prices approve rev_1", 1, "no review item"),
        ("account markup acme 5.5%", 2, "550 for 5.5%"),
        ("account markup acme 300 --model opnai/*", 1, "opnai"),
    ]:
        assert cause in tillbook(command, status)
    assert len(acme.price_books()) == 1
