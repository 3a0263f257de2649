"""Every block of every page is run or loaded. The runbook, restoring and the frameworks have tests of their own."""

import json
import re
import shlex
import tomllib
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

import pytest

from tests.docs.business import save_config
from tests.docs.pages import PAGES, ROOT, blocks, spans
from tests.docs.reader import NOT_RUN, commands, compare, parse
from tests.invoices.debtors import invoiced
from tests.reconcile.runs.dashboards import ANTHROPIC_COST, ANTHROPIC_TOKENS
from tests.server.receivers import SECRET, webhook_receiver
from tests.support import MINI, chat_response
from tillbook import Ledger, usd
from tillbook.config import load_config
from tillbook.payments.rails.registry import Rails, load_rail

NOT_CODE = {
    "text": "a formula or a drawing",
    "ts": "tests/typescript compiles these, and runs the route",
    "json": "a line of the log",
    "ini": "tests/machines gives these to PostgreSQL and PgBouncer",
    "yaml": "tests/frameworks gives it to LiteLLM",
    "sql": "tests/machines runs it in a failover",
}
FROM_NOTHING = ["README.md", *(page for page in PAGES if page.startswith("docs/guides/"))]
REFERENCE = [
    page
    for page, text in PAGES.items()
    if blocks(text, "sh", "python")
    and page not in (*FROM_NOTHING, "docs/runbook.md", "docs/restoring.md", "docs/frameworks.md")
]
SECRETS = {
    "STRIPE_SECRET_KEY": "sk_test_of_the_docs",
    "PAYPAL_MERCHANT_ID": "A2B3C4D5E6F7G",
    "WALLET_ADDRESS": "0x" + "ab" * 20,
}


@pytest.mark.parametrize("page", FROM_NOTHING)
def test_a_guide_leads_from_an_empty_folder_to_a_billed_call(page, reader, servers):
    for block in blocks(PAGES[page]):
        if block.language == "toml" and "plans" in tomllib.loads(block.code):
            Path("plans.toml").write_text(block.code)
        elif block.language == "toml":
            config = tomllib.loads(block.code)
            for provider in config.get("providers", {}).values():
                provider["base_url"] = servers[1]
            for name, rail in config.get("rails", {}).items():
                rail |= servers[2].config()["rails"][name]
            save_config(tomllib.loads(Path("tillbook.toml").read_text()) | config)
        reader.follow([block])
    with Ledger("tillbook.db", background=False) as ledger:
        charges = list(ledger.charges("acme"))
        assert charges
        assert all(charge.amount > 0 and not charge.estimated for charge in charges)
        assert (ledger.balance("acme").held, list(ledger.reviews()), ledger.audit().problems) == (0, [], [])


class Before:
    """What a page's blocks take for granted, beyond acme with $100, by the page's name."""

    def __init__(self, business, reader, request):
        self.business, self.ledger, self.reader, self.request = business, business.ledger, reader, request

    def alerts(self):
        with webhook_receiver() as receiver:
            self.business.configure(webhooks={"ops": receiver.settings | {"events": ["balance.debt"]}})
            self.ledger.record("acme", amount=usd(101))
            self.business.wait(seconds=1)
        [(body, headers)] = receiver.requests
        self.reader.names |= {"secret": SECRET, "body": body, "headers": headers}

    def statements(self):
        Path("balances.csv").write_text(blocks(PAGES["docs/statements.md"], "csv")[0].code)
        self.business.clock.now = datetime(2026, 12, 25, tzinfo=UTC)  # Before the file's credit expires.
        openings = self.ledger.import_balances("balances.csv")
        assert [opening.amount for opening in openings] == [usd("120.50"), usd(10), usd("-3.20")]
        self.business.clock.now = datetime.now(UTC)

    def cli(self):
        rows = [json.dumps({"provider": "openai", "response": chat_response(id=id)}) for id in "ab"]
        Path("responses.jsonl").write_text(f"{rows[0]}\n[]\n{rows[1]}\n")

    def creators(self):
        self.business.configure(pricing={"models": {"local/alice-7b": {"input_mtok": "0.20"}}})
        self.reader.has_open(self.business.ledger)

    def invoices(self):
        self.reader.placeholders["MONTH"] = invoiced(self.ledger, self.business.clock, "initech").month
        self.ledger.record("initech", amount=usd(3))

    def leases(self):
        self.reader.names["token"] = self.ledger.create_token("edge", role="gateway").secret

    outages = leases

    def payments(self):
        Path("rates.csv").write_text(blocks(PAGES["docs/payments.md"], "csv")[0].code)
        now, self.business.clock.now = self.business.clock.now, datetime(2026, 12, 25, tzinfo=UTC)
        assert "JPY" in {rate.currency for rate in self.ledger.update_rates("rates.csv")}
        self.business.clock.now = now
        self.business.save_card(self.business.stripe)
        self.reader.names["payment_id"] = self.business.buy(self.business.stripe)

    def prices(self):
        self.business.quote(1)
        [held] = self.business.quote(5).held
        self.reader.placeholders |= {"ITEM": held.review_id, "MODEL": "corner/tiny"}

    def proxy(self):
        self.reader.names["OpenAI"] = import_module("openai").OpenAI

    def reconciliation(self):
        self.ledger.record("acme", model=MINI, response=chat_response(id="chatcmpl-1"))
        Path("usage.csv").write_text("provider_request_id,input_tokens,output_tokens\nchatcmpl-1,20000,1000\n")
        (self.business.reports / "day.csv").write_text("provider_request_id,input_tokens\nunseen,1\n")
        Path("bill.csv").write_text("provider_request_id,model,input_tokens\nunseen-2,gpt-4o-mini,1000\n")
        self.reader.placeholders["RUN"] = self.ledger.reconcile("openai", file="bill.csv", ask_first=True).run_id

    def reports(self):
        Path("tokens.csv").write_text(ANTHROPIC_TOKENS, encoding="utf-8")
        Path("cost.csv").write_text(ANTHROPIC_COST, encoding="utf-8")

    def scaling(self):
        self.reader.addresses[r"postgresql://\S+"] = shlex.quote(self.request.getfixturevalue("new_postgres_url")())

    citus = scaling

    def server(self):
        self.scaling()
        self.reader.shell(f"export TILLBOOK_TOKEN={self.ledger.create_token('edge', role='gateway').secret}")
        self.reader.placeholders["HOLD"] = self.ledger.reserve("acme", amount=usd(1)).id

    def _connect(self, name):
        kind = getattr(import_module(f"tests.payments.rails.stand_ins.{name}"), f"{load_rail(name)[0].__name__}StandIn")
        stand_in = self.business.stack.enter_context(kind().running())
        self.business.configure(rails={name: stand_in.settings()})
        return stand_in

    def adyen(self):
        adyen = self._connect("adyen")
        adyen.pay(self.business.top_up(adyen))
        [report] = adyen.reports.rows
        Path("payments_accounting_report_2026_12_24.csv").write_text(adyen.reports.named(report))

    def paypal(self):
        self._connect("paypal")

    def routable(self):
        self.ledger.create_account("alice")
        self.ledger.set_listing("poet", owner="alice", markup_bps=10_000)
        self.business.fund("1000")
        self.ledger.charge("acme", cost=usd(500), app="poet")
        link = self.ledger.onboard_creator("alice", name="Alice Example", email="alice@example.com").url
        self.business.routable.complete_onboarding(link)


@pytest.mark.parametrize("page", REFERENCE)
def test_a_page_works_as_printed(page, business, reader, request):
    business.fund()
    getattr(Before(business, reader, request), Path(page).stem, lambda: None)()
    reader.follow(blocks(PAGES[page]))
    assert business.ledger.audit().problems == []


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if blocks(text, "toml")])
def test_a_page_shows_valid_configuration(page, monkeypatch):
    for _, code in blocks(PAGES[page], "toml"):
        for name in re.findall(r'"env:(\w+)"', code):
            monkeypatch.setenv(name, SECRETS.get(name, "ab" * 16))
        settings = tomllib.loads(code)
        if "plans" in settings:
            with Ledger(":memory:", background=False) as ledger:
                assert len(ledger.apply_plans(settings).changes) == len(settings["plans"])
            continue
        settings.get("rails", {}).get("lightning", {}).pop("tls_cert", None)  # It names a file of the reader's.
        config = load_config(settings)
        assert len((rails := Rails(config)).incoming) + bool(rails.routable) == len(config.rails)
        assert not config.pricing or config.pricing.settings()


@pytest.mark.parametrize("page", PAGES)
def test_commands_in_the_prose_exist(page):
    for span in spans(PAGES[page]):
        if span.startswith("tillbook "):
            parse(span, is_whole=False)
        elif target := re.match(r"make (\w+)", span):
            assert re.search(rf"^[\w ]*\b{target[1]}\b[\w ]*:", (ROOT / "Makefile").read_text(), re.MULTILINE), span


def test_no_block_escapes():
    for page, text in PAGES.items():
        assert text.count("```") == 2 * len(blocks(text)), page
        for language, code in blocks(text):
            assert language in ("sh", "python", "toml", "csv", *NOT_CODE), page
            assert language == "sh" or not re.search(r"^(\$ )?tillbook [a-z-]", code, re.MULTILINE), page
    typed = [command for text in PAGES.values() for block in blocks(text, "sh") for command, _ in commands(block.code)]
    assert [start for start in NOT_RUN if not any(command.startswith(start) for command in typed)] == []


@pytest.mark.parametrize(
    "wrong",
    [
        lambda reader: compare(["Billed $0.00…"], "Billed $1.00"),
        lambda reader: reader.python("print(1)  # → 2"),
        lambda reader: reader.shell("tillbook balance nobody"),
        lambda reader: reader.shell("false | cat"),
        lambda reader: reader.shell("echo https://unknown.invalid"),
        lambda reader: parse("tillbook balance --all", is_whole=False),
    ],
)
def test_a_wrong_snippet_fails(wrong, reader):
    with pytest.raises(AssertionError):
        wrong(reader)
