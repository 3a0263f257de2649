import shlex
from collections import Counter
from pathlib import Path

from beancount import loader
from beancount.core.data import Transaction

from tests.servers import client, serving
from tillbook import usd


def test_each_month_of_the_exports_has_the_revenue_that_was_paid_for_it(ledger, url, clock, tillbook):
    ledger.set_plan("pro", price=usd(240), credit=usd(38), interval="year")
    ledger.subscribe("acme", "pro", payment_id="pi_1")
    ledger.charge("acme", amount=usd(19))
    clock.advance(days=28)
    ledger.charge("acme", amount=usd("9.5"))
    clock.advance(days=5)
    ledger.adjust("acme", -usd(19), reason="mistake", actor="ops")

    books = ledger.trial_balance()
    assert (books.revenue, books.margin, books.expired_credit, books.prepaid_plans) == (
        usd(15),
        usd(15),
        usd(5),
        usd(200),
    )
    assert (books.accounts["plan_difference"], sum(books.accounts.values())) == (-usd(9), 0)
    statement = ledger.statement("acme", since=clock().date().replace(month=1))
    assert (statement.bought.total, statement.used.total, statement.closing.total) == (usd(76), -usd("28.5"), usd(19))

    with serving(url, clock=clock) as server, client(server, ledger.create_token("x", role="admin").secret) as api:
        ids, cursor = [], ""
        while cursor is not None:
            page = api.get("/v1/transfers", params={"limit": 2} | ({"cursor": cursor} if cursor else {})).json()
            ids, cursor = ids + [moved["id"] for moved in page["data"]], page["next"]
    assert ids == [moved.id for moved in ledger.transfers()]

    tillbook(f"--database {shlex.quote(url)} export beancount -o books.beancount")
    directives, errors, _ = loader.load_string(Path("books.beancount").read_text("utf-8"))
    assert errors == []
    months = {3: Counter(), 4: Counter()}
    for each in directives:
        if isinstance(each, Transaction) and (each.date.year, each.date.month) <= (2025, 4):
            for posting in each.postings:
                months[each.date.month][posting.account] -= posting.units.number
    assert months[3] == {
        "Assets:Cash:Manual": -240,
        "Liabilities:PrepaidPlans": 220,
        "Liabilities:PlanDifference": -9,
        "Liabilities:Customers:Acme": 19,
        "Income:Usage": 10,
    }
    assert [months[4][name] for name in ("Income:Usage", "Income:ExpiredCredit", "Expenses:Adjustments")] == [5, 5, 10]
