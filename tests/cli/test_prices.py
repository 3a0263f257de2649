"""Prices and markups, as an operator types them."""

import re
from pathlib import Path

import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tests.cli.conftest import words
from tests.pricing.catalogs import ONE, USAGE, lab, model, saved
from tests.servers import in_thread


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
    assert lines(tillbook("prices rollback --to 2"))[-1].endswith("for books 3 to 4.")
    assert tillbook("prices rollback").startswith("Price book 5 is a rollback to 2 already.")
    trial = lines(tillbook("prices reprice 4"))
    assert trial[0] == "Compared 1 call of price book 4 with book 5."
    assert (trial[-1], acme.get_charge(charge.id).amount) == ("Nothing was booked. Add --apply to book this.", 4_250)
    assert "another price 1 -$0.00225 -$0.00225 booked" in lines(tillbook("prices reprice 4 --apply"))
    assert acme.get_charge(charge.id).amount == 2_000


def test_a_rollback_of_settings_says_that_the_file_would_undo_it(tillbook, acme):
    Path("tillbook.toml").write_text('[pricing.model_markup_bps]\n"openai/*" = 55000')
    assert lines(tillbook("prices rollback"))[2:] == [
        '[pricing] model_markup_bps."openai/*" 55000 → none',
        "Change [pricing] in tillbook.toml too, or the next command will store it again.",
        "`tillbook prices reprice 2` shows how the charges of that book would be corrected.",
    ]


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
        ("prices diff 9", 1, "no price book 9"),
        ("prices approve rev_1", 1, "no review item"),
        ("account markup acme 5.5%", 2, "550 for 5.5%"),
        ("account markup acme 300 --model opnai/*", 1, "opnai"),
    ]:
        assert cause in tillbook(command, status)
    assert len(acme.price_books()) == 1
