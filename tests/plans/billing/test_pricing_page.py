"""Each column of the example's pricing page keeps its promise, as its customers meet it: in the app and the portal."""

import re
import runpy
import tomllib
from datetime import UTC, datetime
from pathlib import Path

import pytest
from fastapi import FastAPI

from tests.docs.pages import PAGES, blocks
from tests.payments.rails.stand_ins.stripe_invoices import InvoicingStripe
from tests.server.pages.browser import Browser
from tests.servers import client, in_thread
from tests.support import chat_response
from tillbook import usd
from tillbook.backends.embedded import Embedded
from tillbook.config import load_config

EXAMPLE = Path(__file__).parents[3] / "examples" / "pricing_page"
SMALL, LARGE = "gpt-4o-mini", "gpt-4o"


@pytest.fixture(scope="module")
def outside():
    """Stripe, and a provider whose calls to the large model are billed as many credits as their message says."""
    provider = FastAPI()

    @provider.post("/chat/completions")
    def complete(request: dict):
        tokens = int(request["messages"][0]["content"]) * 4000 // 3.75  # $2.50 a million, and half of that on top.
        answer = {"choices": [{"message": {"content": "It counts."}}]}
        return chat_response(int(tokens) - 3, 1, request["model"]) | answer

    with InvoicingStripe().running() as stripe, in_thread(provider) as url:
        yield stripe, url


class Product:
    def __init__(self, till, stripe, app):
        self.till, self.ledger, self.stripe, self.app = till, till.ledger, stripe, app
        self.account = {"x-account": "globex"}
        assert app.post("/signup", json={"email": "pay@globex.example"}, headers=self.account).json() == "free"

    def chat(self, model=LARGE, credits=1, user="ann"):
        question = {"model": model, "message": str(credits)}
        answer = self.app.post("/chat", json=question, headers=self.account | {"x-user": user})
        self.retry_after = answer.headers.get("retry-after")
        return answer.json() if answer.is_success else (answer.status_code, answer.json()["code"])

    def portal(self, path):
        link = self.app.get("/billing", headers=self.account).headers["location"]
        browser = Browser(self.till.visitor.base_url)
        assert browser.open(link).status == 200
        return browser.open(f"/portal{path}")

    def check_out(self, confirmation):
        [url] = [link for link in confirmation.form().send().links if link.startswith(self.stripe.url)]
        self.hear(self.stripe.complete_checkout(url))

    def hear(self, webhooks):
        self.till.tell(self.stripe, [*webhooks, *self.stripe.webhooks()])
        self.ledger.run_due()

    def wait(self, **duration):
        self.till.clock.advance(**duration)
        self.hear(self.stripe.catch_up())

    @property
    def credits(self):
        balance = self.ledger.balance("globex")
        assert balance.currency == "credits"
        return balance.local_balance

    @property
    def charged(self):
        return [intent["amount"] / 100 for intent in self.stripe.all("payment_intent", status="succeeded")]


@pytest.fixture
def product(till, host, outside, monkeypatch):
    """It is April 1, so the first month has 30 days. Only the addresses and secrets differ from the example's."""
    stripe, provider = outside
    stripe.reset()
    stripe.clock, till.clock.now = till.clock, datetime(till.clock().year + 1, 4, 1, 12, tzinfo=UTC)
    config = tomllib.loads((EXAMPLE / "tillbook.toml").read_text()) | {"public_url": host.url}
    config["rails"]["stripe"] |= stripe.settings()
    host.serve(Embedded(till.database, load_config(config), till.clock, background=False))
    till.ledger.apply_plans(EXAMPLE / "plans.toml")
    variables = {"OPENAI_BASE_URL": provider, "OPENAI_API_KEY": "stand-in", "no_proxy": "*"}
    for name, value in (variables | {"TILLBOOK_DATABASE": host.url, "TILLBOOK_TOKEN": till.token}).items():
        monkeypatch.setenv(name, value)
    names = runpy.run_path(str(EXAMPLE / "app.py"))
    with names["ledger"], names["provider"], in_thread(names["app"]) as url, client(url, None) as app:
        yield Product(till, stripe, app)
    assert (stripe.violations, till.reviews()) == ([], [])


def test_the_app_is_under_40_lines_and_the_guide_shows_its_files():
    assert [path.name for path in EXAMPLE.glob("*.py")] == ["app.py"]
    assert len((EXAMPLE / "app.py").read_text().splitlines()) < 40
    shown = [code for _, code in blocks(PAGES["docs/guides/pricing.md"], "python", "toml")]
    assert shown == [(EXAMPLE / name).read_text() for name in ("plans.toml", "app.py", "tillbook.toml")]


def test_free_has_500_credits_a_month_small_models_and_20_requests_a_minute(product):
    assert (product.credits, product.chat(LARGE)) == (500, (403, "forbidden"))
    assert [product.chat(SMALL, 10) for _ in range(21)] == ["It counts."] * 20 + [(429, "rate_limited")]
    assert product.retry_after == "3"
    product.wait(seconds=3)
    assert product.chat(SMALL, 8200) == "It counts."  # The small model costs 6% of the large one.
    product.wait(minutes=1)
    assert (product.chat(SMALL), product.retry_after) == ((402, "insufficient_credit"), None)
    product.wait(days=30)
    assert (product.credits, product.chat(SMALL), product.charged) == (496, "It counts.", [])

    table = product.portal("/plan").text
    assert re.search(r"Free .*500 credits.*Pro \$20 a month 5,000 credits.*Team \$30 a month per seat 7,500", table)
    assert "Enterprise" not in table


def test_pro_has_a_trial_a_months_rollover_and_top_ups(product):
    product.check_out(product.portal("/plan/change?plan=pro"))
    assert (product.credits, product.chat(credits=100), product.charged) == (5500, "It counts.", [])
    product.wait(days=14)
    assert (product.credits, product.charged) == (5500, [24])
    product.chat(credits=2500)
    product.wait(days=30)
    assert (product.credits, product.charged) == (3000 + 5000, [24, 24])
    product.wait(days=31)
    assert product.credits == 5000 + 5000

    product.portal("/top-up").form().send(amount="10")
    [top_up] = product.ledger.top_ups("globex")
    product.hear(product.stripe.pay(top_up).webhooks)
    product.chat(credits=10_000)
    product.portal("/plan/cancel").form().send()
    product.wait(days=30)
    assert (product.credits, product.ledger.subscription("globex").plan) == (2500 + 500, "free")


def test_pro_for_a_year_is_paid_once_and_grants_each_month(product):
    product.check_out(product.portal("/plan/change?plan=pro-yearly"))
    product.wait(days=14)
    for _ in range(11):
        product.wait(days=31)
    months = [entry for entry in product.ledger.entries("globex") if entry.reason == "plan pro-yearly"]
    assert ([entry.local_amount for entry in months], product.charged) == ([5000] * 12, [240])


def test_team_has_seats_one_pool_and_a_cap_for_each_member(product):
    product.check_out(product.portal("/plan/seats?plan=team").form().send(seats="2"))
    assert (product.credits, product.charged) == (500 + 2 * 7500, [72])
    assert product.chat(credits=10_000) == "It counts."
    assert (product.chat(), product.chat(credits=500, user="bob")) == ((402, "budget_exceeded"), "It counts.")
    product.wait(days=15)
    product.portal("/plan/seats?plan=team").form().send(seats="4").form().send()
    assert (product.credits, product.charged) == (5000 + 7500, [72, 36])


def test_the_portal_says_that_a_payment_is_under_way(product):
    product.stripe.unpaid_as = "active"
    product.check_out(product.portal("/plan/seats?plan=team").form().send(seats="2"))
    page = product.portal("/plan")
    assert ("under way" in page.text, [url for url in page.links if url.startswith(product.stripe.url)]) == (True, [])


def test_enterprise_pays_afterwards_on_a_monthly_invoice_with_vat(product):
    assert product.portal("/plan/change?plan=enterprise").status == 403
    product.ledger.subscribe("globex", "enterprise")
    assert product.chat(credits=25_501) == "It counts."
    assert "Not yet invoiced $100.00" in product.portal("").text
    product.wait(days=30)
    [invoice], [sent] = product.ledger.invoices("globex"), product.stripe.sent()
    assert (invoice.total, invoice.tax, sent["total"]) == (usd(100), usd(20), 12_000)
    assert invoice.url in product.portal(f"/invoices/{invoice.month}").links
    overview, path = product.portal(""), f"/portal/invoices/{invoice.month}"
    assert re.search(r"owe \$120.00 .*Not yet invoiced \$0.00", overview.text)
    assert (path in overview.links, "Add credit" in overview.text) == (True, False)
    product.hear(product.stripe.pay_invoice(sent["id"]).webhooks)
    assert path not in product.portal("").links
    assert (product.ledger.invoice("globex", month=invoice.month).state, product.charged) == ("paid", [120])
    assert 0 <= product.ledger.balance("globex").debt < usd("0.01")


def test_a_team_that_signs_a_contract_is_invoiced_only_beyond_what_it_paid_for(product):
    product.check_out(product.portal("/plan/seats?plan=team").form().send(seats="1"))
    product.wait(days=10)
    product.ledger.cancel_subscription("globex", now=True)
    product.ledger.subscribe("globex", "enterprise")
    assert product.chat(credits=500 + 7500 + 12_501) == "It counts."
    product.wait(days=20)
    [invoice], [_] = product.ledger.invoices("globex"), product.stripe.all("customer")
    product.hear(product.stripe.pay_invoice(invoice.reference).webhooks)
    assert (invoice.total, product.charged, product.stripe.live_subscriptions()) == (usd(50), [36, 60], [])
    assert (product.ledger.trial_balance().tax, product.ledger.subscription("globex").plan) == (usd(16), "enterprise")
