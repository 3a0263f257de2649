"""A statement adds up in the customer's currency, and a call has one amount on every page."""

import asyncio
import csv
import random
import re
from datetime import timedelta
from decimal import Decimal

import pytest

from tests.server.outside import BACK
from tillbook import usd
from tillbook.statements import accounting

pytestmark = pytest.mark.parametrize("world", ["sqlite", "postgres"], indirect=True)

LINES = {"charge": "used", "expiry": "expired", "refund": "corrections", "clawback": "corrections"}


def set_rate(world, currency, rate):
    (rates := world.folder / "rates.csv").write_text(f"date,currency,per_usd\n{world.clock.now:%F},{currency},{rate}\n")
    world.ledger.update_rates(rates)


def statement(browser, month, currency):
    """The lines and the rows of the download, whose lines must be those of the page."""
    head, _, rest = browser.http.get(f"/portal/statements/{month}").text.partition("\r\n\r\n")
    lines = {row["credit"]: Decimal(row[f"total ({currency})"]) for row in csv.DictReader(head.splitlines())}
    table = re.search("Opening balance.*Activity", browser.open(f"/portal/months/{month}").text)[0]
    shown = re.findall(r"(-?)\$?(\d[\d.]*)", table.replace("\N{MINUS SIGN}", "-").replace(",", ""))
    assert [Decimal("".join(amount)) for amount in shown] == list(lines.values())
    rows = list(csv.DictReader(rest.splitlines()))
    moved = sum(Decimal(row[f"amount ({currency})"]) for row in rows)
    assert sum(lines.values()) == 2 * lines["closing"]
    assert lines["opening"] + moved + lines.get("exchange rate", 0) + lines.get("rounding", 0) == lines["closing"]
    return lines, rows


def test_a_call_has_one_amount_on_every_page_after_the_rate_has_moved(world):
    ledger, account = world.ledger, world.ledger.create_account(world.name()).id
    set_rate(world, "JPY", 150)
    ledger.set_currency(account, "JPY")
    world.tell("stripe", world.stripe.pay(ledger.top_up(account, local_amount=3000, return_url=BACK)).webhooks)
    key = ledger.create_key(account, name="=ci")
    call = ledger.settle(ledger.reserve(key=key.secret, model="gpt-4o-mini", amount=2877).id, amount=2877)
    set_rate(world, "JPY", 170)
    browser, day = world.customer(account), f"{world.clock.now:%F}"
    pages = browser.walk("/portal")
    assert f"/portal/calls?from={day}&to={day}" in pages
    for path in (path for path in pages if re.fullmatch(r"/portal(/(calls|statements|months/.*))?(\?.*)?", path)):
        assert set(re.findall(r"(?<!Rounding \+)\b0\.4\d\d+ JPY", pages[path].text)) == {"0.4316 JPY"}, path

    lines, rows = statement(browser, day[:7], "JPY")
    # $19.997123 is left, and a dollar is worth 20 yen more.
    figures = {
        "bought": "3000",
        "used": "-0.4316",
        "exchange rate": "399.9425",
        "rounding": "0.4891",
        "closing": "3400",
    }
    assert {name: str(amount) for name, amount in lines.items() if amount} == figures
    assert "Balance 3,400 JPY" in pages["/portal"].text
    assert (rows[1]["model"], rows[1]["key"]) == ("openai/gpt-4o-mini", f"'=ci (…{key.secret[-4:]})")
    assert f"openai/gpt-4o-mini, key =ci (…{key.secret[-4:]})" in pages["/portal/statements"].text

    ledger.refund(call.id, reason="-")
    assert statement(browser, day[:7], "JPY")[0]["corrections"] == Decimal("0.4316")
    assert "Billed 0 JPY" in browser.open("/portal/calls").text


@pytest.mark.parametrize(("currency", "near"), [("JPY", 150), ("EUR", 1), ("USD", None), ("credits", None)])
def test_months_add_up_follow_one_another_and_stay_as_they_closed(world, currency, near):
    ledger, chance = world.ledger, random.Random(7)
    calls = [ledger.charge(account := world.account(), amount=777)]
    months, closed = [], []
    for _ in range(3):
        for step in range(5):
            world.clock.advance(hours=1)
            if near:
                set_rate(world, currency, f"{near * chance.uniform(0.8, 1.2):.4f}")
            if not months and not step:
                worth = {"credit_name": "credits", "credit_value": 3750} if currency == "credits" else {}
                ledger.set_currency(account, currency, **worth)
            calls += [ledger.charge(account, amount=chance.randrange(9, 10**digits)) for digits in (2, 4, 7)]
            ledger.refund(calls.pop(chance.randrange(len(calls))).id, 5, reason="-")
        ledger.refund_payment(world.payment(account), usd(3), reason="-")
        ledger.grant(account, 12_345, reason="-", expires_at=world.clock.after(seconds=5))
        months.append(end_month(world))
        closed.append(statement(world.customer(account), months[-1], currency))
    browser = world.customer(account)
    assert [statement(browser, month, currency) for month in months] == closed
    assert [lines["closing"] for lines, _ in closed[:-1]] == [lines["opening"] for lines, _ in closed[1:]]
    for lines, rows in closed:
        for line in set(LINES.values()):
            own = [Decimal(row[f"amount ({currency})"]) for row in rows if LINES.get(row["kind"]) == line]
            assert sum(own) == lines[line]
        assert bool(lines.get("exchange rate")) == bool(near)
        # The two balances are within half a minor unit each, and the payment and its refund within one.
        assert abs(lines.get("rounding", 0)) < Decimal("0.03" if currency == "EUR" else "3")


def end_month(world):
    month = f"{world.clock.now:%Y-%m}"
    world.clock.now = (world.clock.now.replace(day=1) + timedelta(days=31)).replace(day=10)
    return month


def test_a_month_does_not_close_at_the_old_rate_of_a_payment_that_was_refunded(world):
    ledger, account = world.ledger, world.ledger.create_account(world.name()).id
    set_rate(world, "JPY", 100)
    ledger.set_currency(account, "JPY")
    world.tell("stripe", world.stripe.pay(ledger.top_up(account, local_amount=3000, return_url=BACK)).webhooks)
    end_month(world)
    set_rate(world, "JPY", 150)
    ledger.charge(account, amount=usd(10))
    [payment] = ledger.payments(account)
    ledger.refund_payment(payment.id, usd(10), reason="-")
    month = end_month(world)
    lines, _ = statement(world.customer(account), month, "JPY")
    figures = {"opening": 3000, "used": -1500, "corrections": -1000, "exchange rate": 1000, "closing": 1500}
    assert {name: amount for name, amount in lines.items() if amount} == figures


def test_a_closed_month_stays_as_it_was_when_credits_get_another_worth(world):
    ledger, account = world.ledger, world.ledger.create_account(world.name()).id
    ledger.set_currency(account, "credits", credit_name="gems", credit_value=usd(4))
    world.tell("stripe", world.stripe.pay(ledger.top_up(account, usd(10), return_url=BACK)).webhooks)
    month = end_month(world)
    closed = statement(world.customer(account), month, "gems")
    ledger.set_currency(account, "credits", credit_name="gems", credit_value=usd(2))
    assert closed[0]["bought"] == Decimal("2.5")
    assert statement(world.customer(account), month, "gems") == closed

    ledger.charge(account, amount=usd(4))
    month = end_month(world)
    closed = statement(world.customer(account), month, "gems")
    ledger.set_currency(account, "credits", credit_name="gems", credit_value=usd(4))
    assert closed[0]["used"] == -2
    assert statement(world.customer(account), month, "gems") == closed


@pytest.mark.parametrize("entries_between", [0, 100])
def test_calls_keep_their_worth_in_sums_when_credits_go_back_to_their_first(world, entries_between):
    ledger, account = world.ledger, world.ledger.create_account(world.name(), credit_limit="unlimited").id
    for worth in (4, 1, 4):
        ledger.set_currency(account, "credits", credit_name="gems", credit_value=usd(worth))
        ledger.charge(account, amount=usd(100))
        for _ in range(entries_between * (worth == 1)):
            ledger.grant(account, 1, reason="-")
        ledger.statement(account)  # This stores the subtotals.
    browser = world.customer(account)
    for page in ("/portal", "/portal/calls"):
        assert "150 gems" in browser.open(page).text


def test_a_download_adds_up_while_calls_go_on(world, monkeypatch):
    async def then_a_call(*arguments):
        sums = await read(*arguments)
        await asyncio.to_thread(world.ledger.charge, account, amount=usd(1))
        return sums

    account, read = world.account(), accounting.statement
    monkeypatch.setattr(accounting, "statement", then_a_call)
    text = world.customer(account).http.get(f"/portal/statements/{world.clock.now:%Y-%m}").text
    assert ('"closing","0.000000","100.000000"' in text, "charge" in text) == (True, False)


def test_calls_are_listed_by_day_model_and_key(world):
    ledger, account = world.ledger, world.account()
    one, two = (ledger.create_key(account, name=name) for name in ("one", "two"))
    rivals = ledger.create_key(world.account(), name="the-rival")
    for amount, key, model, days in (
        (1, one, "gpt-4o", 0),
        (2, one, "gpt-4o-mini", 0),
        (4, two, "gpt-4o", -1),
        (8, rivals, "gpt-4o", 0),
    ):
        ledger.record(key.account, key_id=key.id, model=model, amount=amount, at=world.clock.after(days=days))
    browser, today = world.customer(account), f"{world.clock.now:%F}"
    queries = {
        "": 7,
        f"from={today}&to={today}": 3,
        "model=openai/gpt-4o": 5,
        f"key={two.id}": 4,
        f"key={rivals.id}": 0,
    }
    for query, billed in queries.items():
        head, _, rows = browser.open(f"/portal/calls?{query}").text.partition("Model and key")
        assert sum(map(int, re.findall(r"\$0\.00000(\d)", rows))) == billed
        assert (f"Billed ${billed / 1e6:f}".rstrip("0") in head, "the-rival" in head) == (True, False)
