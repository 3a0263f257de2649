"""Finding, explaining and correcting calls in the console."""

import csv
import logging
from datetime import timedelta

import pytest

from tests.server.outside import BACK
from tests.server.pages.browser import Browser
from tests.support import MINI, NOON
from tillbook import Usage, usd
from tillbook.core.journal.pages import console as entry_pages
from tillbook.web.kit.formats import link

pytestmark = pytest.mark.parametrize("world", ["sqlite", "postgres"], indirect=True)


def charges_on(page):
    return [path.rpartition("/")[2] for path in page.links if path.startswith("/console/charges/")]


def follow(browser, page, part):
    return browser.open(next(path for path in page.links if part in path))


def test_a_day_of_calls_is_listed_in_time_order_with_totals_and_an_export(world):
    account, browser, day = world.account(), world.operator("read-only"), NOON - timedelta(days=3)
    terms = {"amount": usd(1), "cost": usd("0.25"), "feature": "=chat"}
    calls = [world.ledger.record(account, at=day - timedelta(minutes=n // 2), **terms) for n in range(52)]
    world.ledger.record(account, **terms)
    world.ledger.refund(calls[0].id, usd("0.50"), reason="slow")
    in_order = [call.id for call in sorted(calls, key=lambda call: (call.occurred_at, call.id))]
    only = {"from": day.date(), "to": day.date(), "feature": "=chat"}
    by_day = link("/console/calls", account=account, **only | {"feature": ""})
    for path in (by_day, link("/console/accounts", account, "calls", **only)):
        first = browser.open(path)
        assert "Calls 52 Billed $51.50 less refunds Provider cost $13.00 Billed over cost $38.50" in first.text
        second = follow(browser, first, "after=")
        assert charges_on(first) + charges_on(second) == in_order[::-1]
        rows = list(csv.DictReader(follow(browser, second, "format=csv").response.text.splitlines()))
        assert ([row["id"] for row in rows], rows[0]["feature"]) == (in_order, "'=chat")
        assert sum(usd(row["billed"]) for row in rows) == usd("51.50")
    refunded = browser.open(link("/console/calls", account=account, status="Refunded"))
    assert (charges_on(refunded), "Billed $0.50" in refunded.text) == ([calls[0].id], True)
    assert "must be one of billed" in browser.open("/console/calls?status=lost").text


def test_calls_under_way_and_failed_ones_are_listed(world):
    account, browser = world.account(), world.operator()
    running, failed = (world.ledger.reserve(account, amount=usd(2), user="ann") for _ in range(2))
    world.ledger.release(failed.id)
    pages = [
        browser.open(link("/console/calls", account=account, user="ann", status=s)) for s in ("under_way", "failed")
    ]
    assert (list(map(charges_on, pages)), "Held $2.00" in pages[0].text) == ([[running.id], [failed.id]], True)


def test_entries_have_totals_and_an_export(world, monkeypatch):
    account, browser = world.account(), world.operator()
    world.ledger.refund(world.ledger.charge(account, amount=usd(5), user="bo").id, usd(1), reason="@slow")
    world.ledger.charge(account, amount=usd(9))
    page = browser.open(link("/console/entries", account=account, user="bo"))
    assert "In all \N{MINUS SIGN}$4.00 2 entries Charge \N{MINUS SIGN}$5.00 1 entry Refund +$1.00" in page.text
    rows = csv.DictReader(follow(browser, page, "format=csv").response.text.splitlines())
    assert [(usd(row["amount"]), row["reason"]) for row in rows] == [(-usd(5), ""), (usd(1), "'@slow")]
    monkeypatch.setattr(entry_pages, "ADDED_AT_ONCE", 3)
    page = browser.open(link("/console/accounts", account, "entries"))
    assert ("too many entries" in page.text, "In all" in page.text) == (True, False)
    assert "In all +$87.00 4 entries" in follow(browser, page, "totals=all").text


def test_usage_and_the_chart_lead_to_their_calls(world):
    account, browser = world.account(), world.operator()
    old = world.ledger.record(account, amount=usd(3), user="ann", at=NOON - timedelta(days=2))
    new = world.call(account, user="bo")
    usage = browser.open(link("/console/accounts", account, "usage"))
    assert [charges_on(follow(browser, usage, part)) for part in ("user=ann", "model=")] == [[old.id], [new.id]]
    summary = browser.open(link("/console/accounts", account))
    assert charges_on(follow(browser, summary, f"from={old.occurred_at.date()}")) == [old.id]


def test_search_finds_every_kind_of_record(world):
    ledger, browser, account = world.ledger, world.operator("read-only"), world.account()
    ledger.update_account(account, name="Émile Zola", email="Billing@Zola.example")
    payment, top_up = world.payment(account), ledger.top_up(account, usd(10), return_url=BACK)
    [refund] = ledger.refund_payment(payment, usd(1), reason="asked").refunds
    world.earnings(account)
    payout = ledger.pay_out(account, usd(1), method="manual", reference="wire-77")
    invoice, here = world.invoice(), link("/console/accounts", account)
    places = dict.fromkeys([payment, top_up.id, refund.id, refund.own_id, payout.id, "wire-77"], f"{here}/payments")
    places |= dict.fromkeys(["émile", "ZOLA", "billing@zola.example"], here)
    places[f'"{ledger.create_key(account).id}"'] = f"{here}/access"
    places[f"Invoice {invoice.number}"] = link("/console/accounts", invoice.account, "invoice", month=invoice.month)
    assert {text: browser.open(link("/console/search", q=text)).path for text in places} == places
    entry = ledger.grant(account, usd(7), reason="goodwill")
    assert "goodwill" in browser.open(link("/console/search", q=entry.id)).text
    for text in ("ent_1", f"{entry.id}0", "hold_" + "f" * 30, "req_" + "f" * 27, "z_la"):
        page = browser.open(link("/console/search", q=text))
        assert "Nothing matches" in page.text or "No call has this id" in page.text, text


def test_the_search_box_puts_no_secret_into_an_address(world):
    account, box = world.account(), world.operator().open("/console").search
    key = world.ledger.create_key(account)
    page = box.send(q=f"Bearer {key.secret}")
    assert (key.id in page.text, box.send(q=account).path) == (True, link("/console/accounts", account))
    assert not any(key.secret in str(answer.url) for answer in (*page.response.history, page.response))


def test_a_pasted_secret_is_neither_shown_nor_logged(world, caplog):
    key, token = world.ledger.create_key(world.account()), world.ledger.create_token("edge", role="gateway")
    caplog.set_level(logging.INFO, "tillbook")
    said = {f"Bearer {key.secret}": key.id, token.secret: "token edge", key.secret[:-1]: "no key has it"}
    for text, expected in said.items():
        pages = [browser.open(link("/console/search", q=text)) for browser in (world.operator(), Browser(world.server))]
        assert expected in pages[0].text
        answers = [answer for page in pages for answer in (*page.response.history, page.response)]
        assert not any(text[-20:] in f"{answer.headers} {answer.text}" for answer in answers)
        assert not any(text[-20:] in record.getMessage() for record in caplog.records if record.name == "tillbook")


def test_a_correction_is_previewed_and_then_is_a_line(world):
    account, browser = world.account(), world.operator()
    charge = world.ledger.record(account, model=MINI, usage=Usage(input_tokens=1_000_000, output_tokens=1_000_000))
    form = browser.open(f"/console/charges/{charge.id}/correct").form()
    assert "not both" in form.send(output_tokens="5", amount="1", reason="typo").alert
    question = form.send(output_tokens="2,000,000", reason="undercounted")
    assert "Billed now $1.0275 Billed afterwards $1.8495" in question.text
    assert world.ledger.get_charge(charge.id) == charge

    world.ledger.refund(charge.id, usd(1), reason="slow")
    question = question.form().send()
    assert ("have changed" in question.text, "Billed afterwards $0.8495" in question.text) == (True, True)
    page = question.form().send()
    assert "The call is billed $0.8495, and was $0.0275." in page.text
    table = page.text.partition("How it adds up")[2].partition("Its price as corrected")[0]
    assert [word for word in table.split() if "$" in word] == ["$1.0275", "\N{MINUS SIGN}$1.00", "$0.822", "$0.8495"]


def test_correcting_a_count_keeps_what_an_advisor_used(world):
    usage = {"input_tokens": 1_000_000, "output_tokens": 0}
    advisor = {"type": "advisor_message", "model": "claude-opus-4-5", **usage}
    answer = {"type": "message", "id": world.name(), "model": "claude-haiku-4-5"}
    answer["usage"] = usage | {"iterations": [{"type": "message", **usage}, advisor]}
    charge = world.ledger.record(world.account(), response=answer, provider="anthropic")
    assert charge.cost == usd(6)
    world.operator().open(f"/console/charges/{charge.id}/correct").form().confirm(input_tokens="2000000", reason="log")
    assert world.ledger.get_charge(charge.id).cost == usd(7)


def test_a_failed_call_can_be_billed_after_all(world):
    hold = world.ledger.release(world.ledger.reserve(account := world.account(), amount=usd(1)).id)
    world.operator().open(f"/console/charges/{hold.id}/correct").form().confirm(amount="2", reason="it was served")
    assert world.balance(account) == usd(98)
