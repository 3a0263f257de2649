"""A few days of a small business, which leave one of each kind of stored thing, and work of each kind unfinished."""

import csv
import json
import os
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from tests.batch_jobs.steps import in_doubt, input_for, submitted
from tests.invoices.debtors import invoiced
from tests.pricing.catalogs import ONE, TWO, lab, model, provider, saved
from tests.release.stored import answer, plain
from tests.server.outside import BACK
from tests.servers import client, serving
from tests.support import eventually
from tillbook import BudgetExceeded, HoldClosed, Ledger, Usage, usd
from tillbook.batch_jobs.files import remember
from tillbook.core.calls.queries.stored_objects import Objects
from tillbook.core.calls.records.stored_objects import Facts, StoredObject, Stretch

USED = {"input_tokens": 1_000, "cache_read_tokens": 200, "output_tokens": 100}
SMALL_CALL = {"model": ONE, "input_tokens": 2_000, "max_output_tokens": 500}
OTHER_OBJECTS = ("cache", "conversation", "file", "item", "response", "upload")
LABELS = {"user": "zoë", "feature": "chat", "run": "run-1", "request_id": "req-1", "description": "値段"}


def catalog(**prices_of_one):
    """With each form that a price or a name can take."""
    usual, halved = {"input_mtok": 4, "output_mtok": 8}, {"input_mtok": 2, "output_mtok": 4}
    names = [{"regex": "^var(y|ied)$"}, {"and": [{"contains": "ari"}, {"ends_with": "-x"}]}, {"equals": "varied"}]
    schedules = [
        {"prices": usual},
        {"prices": usual | {"input_mtok": {"base": 5, "tiers": [{"start": 500, "price": 6}]}}}
        | {"constraint": {"start_date": "2026-01-01"}},
        {"prices": halved, "constraint": {"start_time": "01:00Z", "end_time": "02:00Z"}},
    ]
    flex = {"prices": halved, "when": {"service_tier": "flex"}}
    varied = model("varied", schedules, match={"or": names}, price_variants=[flex], context_window=100_000)
    shop = provider("shop", fallback_model_providers=["lab"], provider_match={"starts_with": "shop"})
    return [*lab(varied, cache_read_mtok=0.5, **prices_of_one), shop | {"model_match": {"starts_with": "shop-"}}]


class Story:
    def __init__(self, ledger, url, config, clock, outside, folder):
        self.ledger, self.url, self.config, self.clock, self.folder = ledger, url, config, clock, folder
        self.stripe, self.routable = outside.stripe, outside.routable
        self.writes, self.secrets, self._closed_holds = [], {}, []
        self.endings = []
        """Calls that finish the open work, each with the fields of its answer that the story can foretell."""

    def tell(self):
        with serving(self.url, self.config, self.clock) as server, client(server, None) as self._visitor:
            self.credit()
            self.invoices()
            self.limits()
            self.calls()
            self.payments()
            self.plans()
            self.clock.advance(days=3)
            self.reports()
            self.restore()
            self.unfinished_payments()
            self.creators()
            self.doubtful_calls()
            self.sign_ins()
        self.unfinished_calls()
        self.recall()
        self.outage()
        self.new_terms()

    def write(self, method, /, *arguments, **options):
        """With an idempotency key, which later releases must recognise."""
        self.writes.append(call := (method, arguments, options | {"idempotency_key": f"key-{len(self.writes)}"}))
        return answer(self.ledger, *call)

    def later(self, method, /, *arguments, expect, **options):
        self.endings.append((method, arguments, options, expect))

    def credit(self):
        self.write("create_account", "acme", low_balance=usd(500))
        self.write("create_account", "globex", credit_limit="unlimited")
        for account in ("tōkyō", "debtor", "ada", "fan", "disputer", "refiller"):
            self.write("create_account", account)
        self.write("grant", "acme", usd(300), reason="bought", kind="purchased", payment_id="wire-1", actor="ops")
        trial = self.write("grant", "acme", usd(4), reason="trial", expires_at=self.clock.after(hours=1).isoformat())
        self.write("update_grant", "acme", trial.sequence, expires_at=self.clock.after(days=1).isoformat())
        self.write(
            "grant", "acme", usd(2), reason="gift", expires_at=self.clock.after(days=20).isoformat(), draw_order=5
        )
        self.write("set_allowance", "acme", usd(5), rollover_cap=usd(2), timezone="Europe/Paris")
        self.write("adjust", "acme", -usd(1), reason="typo", actor="ops")
        self.write("set_markup", "acme", 2000, model="lab/*")
        self.write("set_credit_limit", "debtor", usd(10))
        self.write("set_currency", "fan", "credits", credit_name="gems", credit_value=usd("0.01"))
        (file := self.folder / "balances.csv").write_text("account,balance\nimported,12.50\nowing,-3\n")
        self.ledger.import_balances(file, dry_run=False)
        self.write("pause", "owing")
        for _ in range(100):  # That many entries have a subtotal.
            self.ledger.adjust("imported", 1, reason="rounding", actor="ops")

    def invoices(self):
        month = invoiced(self.ledger, self.clock, "initech", "10.004", name="Initech", timezone="Asia/Tokyo").month
        self.write("pay_invoice", "initech", month, usd(4), payment_id="wire-initech")
        self.write("write_off", "initech", reason="gone", actor="ops")
        self.later("pay_invoice", "initech", month, payment_id="wire-late", expect={"state": "paid", "number": 1})

    def limits(self):
        self.write("set_budget", "service", limit=usd(10_000), window="month", timezone="Asia/Tokyo")
        self.write("set_budget", "each-user", limit=usd(50), window="week", account="acme", per="user")
        self.write("set_budget", "tight", limit=100, window="lifetime", account="acme", feature="tight", notify_at=[50])
        self.write("charge", "acme", amount=60, feature="tight")
        with pytest.raises(BudgetExceeded):
            self.ledger.charge("acme", amount=60, feature="tight")
        expiry = self.clock.after(days=90).isoformat()
        key = self.write("create_key", "acme", name="app", user="u_42", models=["lab/*"], expires_at=expiry)
        self.write("revoke_key", (revoked := self.write("create_key", "acme")).id)
        token = self.write("create_token", "gateway", role="gateway")
        self.secrets |= {"key": key.secret, "revoked": revoked.secret, "token": token.secret}
        self.later("charge", key=key.secret, model=ONE, usage=USED, expect={"key_id": key.id, "user": "u_42"})

    def calls(self):
        hold = self.ledger.reserve("acme", **SMALL_CALL, **LABELS, metadata={"nested": [1, {"é": None}]})
        charge = self.write("settle", hold.id, usage=USED, provider_request_id="call-1")
        self.write("refund", charge.id, 100, reason="slow")
        self.later("refund", charge.id, 50, reason="slower", expect={"amount": 50})
        self._closed_holds.append(self.ledger.release(hold.id).id)
        self.write("resolve_review", self._review("release_after_charge").id)

        self.write("release", (hold := self.ledger.reserve("acme", amount=900)).id)
        with pytest.raises(HoldClosed):
            self.ledger.settle(hold.id, amount=700)
        self._approve_later("settle_after_release")
        self._closed_holds.append(hold.id)

        hold = self.ledger.reserve("acme", **SMALL_CALL, ttl=60)
        self.ledger.heartbeat(hold.id, usage_so_far=Usage(input_tokens=10))
        self.later("settle", hold.id, usage=USED, expect={"amount": charge.amount})
        self._closed_holds.append(hold.id)

        self.write("correct", self.write("charge", "acme", cost=1_000).id, amount=500, reason="goodwill")
        self.write(
            "record", "acme", model="own/llama", usage=USED, byok=True, at=self.clock.after(hours=-1).isoformat()
        )
        self.write("record", "acme", model="shop/vary", usage=USED, service_tier="flex", provider_request_id="call-2")
        self.write("record", "acme", model=TWO, usage={"input_tokens": 5, "web_searches": 1})
        self.write("record", "globex", model=ONE, usage=USED)
        erased = {"amount": 5, "user": "gone", "provider_request_id": "call-4"}
        self.write("record", "globex", **erased)
        self.ledger.erase_user("globex", "gone", reason="asked")
        self.later("record", "globex", **erased, expect={"replayed": True})
        self.ledger.record(self.ledger.create_account("leaver", name="Lee").id, amount=0, user="lee")
        self.ledger.erase_account("leaver", reason="asked")
        owed = self.write("record", "debtor", amount=usd(3))
        self.write("grant", "debtor", usd(1), reason="part payment", kind="purchased")
        self.later("refund", owed.id, reason="outage", expect={"amount": usd(3), "balance_after": usd(1)})

    def payments(self):
        (file := self.folder / "rates.csv").write_text(f"date,currency,per_usd\n{self.clock():%F},JPY,150\n")
        self.ledger.update_rates(file)
        self.write("set_currency", "tōkyō", "JPY")
        self._buy("tōkyō")
        self.write("charge", "tōkyō", amount=12_345)
        self.write("record_payment", "tōkyō", payment_id="wire-2", currency="JPY", local_amount=3_000)
        self.write("refund_payment", "wire-2", usd(2), reason="unused", reference="wire-3")

        self.write("refund_payment", payment := self._buy("acme"), usd(3), reason="unused")
        self._hear(self.stripe.refund(payment, 100).webhooks)
        self._hear((dispute := self.stripe.dispute(self._buy("acme"))).webhooks)
        self._hear(self.stripe.win(dispute.id))

        self.write("set_listing", "poet", owner="ada", markup_bps=10_000)
        self.write("set_listing", "own/llama", owner="ada", kind="model", hosted=True)
        self._buy("fan", 100)
        self._earned = self.write("charge", "fan", amount=usd(80), app="poet")
        payment = self._buy("disputer")
        self.write("charge", "disputer", amount=usd(10), app="poet")
        self._hear(self.stripe.dispute(payment).webhooks)

    def plans(self):
        """Only accounts that are made from here on are on the default plan."""
        limits = {"models": ["lab/*"], "markup_bps": 500, "requests_per_minute": 20, "tokens_per_minute": 90_000}
        self.write("set_plan", "free", price=0, credit=usd(1), default=True, **limits, budgets=[{"limit": usd(1)}])
        self.write("set_plan", "pro", price=usd(20), credit=usd(38), rollover_cap=usd(10), trial_days=14)
        self.write("set_plan", "team", price=usd(30), credit=usd(40), per_seat=True, self_serve=True, concurrent=9)
        self.write("set_plan", "yearly", price=usd(240), credit=usd(38), interval="year", rollover_cap=usd(10))
        for account in ("hobbyist", "trier", "switcher", "crew", "carded"):
            self.write("create_account", account, name="Zoë", email="zoe@example.com", metadata={"crm": [1]})
        self.write("set_rate_limit", "each-user", account="hobbyist", per="user", requests_per_minute=5)
        self.write("update_key", self.write("create_key", "hobbyist", models=[ONE]).id, name="app", models=["lab/*"])

        self.write("subscribe", "trier", "pro")
        self.later("renew", "trier", payment_id="store-1", expect={"state": "trialing", "prepaid": usd(25)})
        self.write("subscribe", "switcher", "pro", payment_id="store-2")
        self.write("charge", "switcher", amount=usd(30), app="poet")
        self.write("change_plan", "switcher", "yearly", payment_id="store-3")
        self.write("refund_payment", "store-3", usd(22), reason="goodwill", reference="store-4")
        self.write("subscribe", "crew", "team", seats=2, payment_id="store-5")
        self.write("change_plan", "crew", "team", seats=3, payment_id="store-6")
        self.write("renew", "crew", payment_id="store-7")
        self.write("cancel_subscription", "crew")
        self.later("resume_subscription", "crew", expect={"is_canceled": False, "prepaid": usd(90)})

        self.stripe.clock = self.clock
        checkout = self.write("subscribe", "carded", "yearly", rail="stripe", return_url=BACK)
        self._hear(self.stripe.complete_checkout(checkout.url))
        self.ledger.run_due()
        self.stripe.clock = None
        self.later("subscription", "carded", expect={"plan": "yearly", "state": "active", "rail": "stripe"})

        self.write("set_plan", "pro", price=usd(25), credit=usd(40))
        self.ledger.move_subscribers("pro")
        self.write("retire_plan", "pro")

    def creators(self):
        link = self.ledger.onboard_creator("ada", name="Ada Example", email="ada@example.com").url
        self._hear([self.routable.complete_onboarding(link)], "routable")
        self.write("pay_out", "ada", usd(2), method="credit")
        sent = self.write("pay_out", "ada", usd(3), method="manual", reference="wire-4")
        self.later("cancel_payout", sent.id, reason="bounced", expect={"state": "canceled"})
        under_way = self.write("pay_out", "ada", usd(4))
        self.routable.set_status(under_way.id, "completed")
        self.later("get_payout", under_way.id, expect={"state": "paid"})
        self.write("refund", self._earned.id, usd(1), reason="dull")

    def reports(self):
        self.ledger.statement(month=f"{self.clock.after(days=-31):%Y-%m}")  # This closes the books of that month.
        day = f"{self.clock.after(days=-2):%F}"
        self._reconcile({"provider_request_id": "call-1", "input_tokens": USED["input_tokens"]}, agrees=True)
        self._reconcile({"provider_request_id": "call-1", "output_tokens": 150})
        self._reconcile({"provider_request_id": "call-1", "output_tokens": 2_000_000})
        self._approve_later("large_correction")
        self._reconcile({"day": day, "model": "one", "key": "project", "input_tokens": 9_000, "output_tokens": 900})
        self._reconcile({"day": day, "model": "two", "cost": "20"})
        self._approve_later("large_correction")
        self._reconcile({"provider_request_id": "unseen-1", "model": "one", "input_tokens": 10}, ask_first=True)
        self._reconcile({"provider_request_id": "call-1", "input_tokens": 1_300}, ask_first=True)

    def restore(self):
        """Stripe tells of a refund that this ledger asked for and does not have, so the ledger must be a backup."""
        self._hear(self.stripe.save_card(self.write("save_card", "refiller", return_url=BACK)))
        self.write("set_auto_refill", "refiller", threshold=usd(1), amount=usd(10), monthly_cap=usd(50))
        self.stripe.is_slow = True
        self.ledger.run_due()
        lost = self.stripe._refund(self.stripe.objects[self._buy("acme")], 100, {"tillbook_refund": "ref_lost"})
        self._hear(self.stripe._webhooks[lost["id"]])
        assert self.ledger.catch_up_with_rails().refills_waiting == ("refiller",)
        self.later("resume_refills", expect={"refills_waiting": []})

    def unfinished_payments(self):
        """Stripe has yet to tell of a refill and of two payments, though it has told of one's refund."""
        [refill] = self.stripe.all("payment_intent", status="processing")
        self.stripe.clear_ach(refill["id"])
        self.later("balance", "refiller", expect={"balance": usd(10)})
        for is_refunded in (True, False):
            paying = self.stripe.pay(top_up := self.write("top_up", "acme", usd(25), return_url=BACK))
            if is_refunded:
                self._hear(self.stripe.refund(paying.payment_id, top_up.local_total).webhooks)
            self.later("get_payment", paying.payment_id, expect={"clawed_back": usd(25) * is_refunded})
        self._hear((stray := self.stripe.pay_elsewhere("top_unknown")).webhooks)
        terms = {"payment_id": stray.payment_id, "rail": "stripe"}
        self.later("record_payment", "acme", usd(25), **terms, expect={"local_amount": 2500})

        payment = self._buy("tōkyō")
        self.stripe.is_down = True  # So these two wait in the outbox.
        self.ledger.refund_payment(payment, usd(5), reason="unused")
        self.ledger.cancel_subscription("carded")
        self.stripe.is_down = False
        self.later("get_payment", payment, expect={"refunds": [{"state": "succeeded"}]})

    def doubtful_calls(self):
        gateway = {"authorization": f"Bearer {self.secrets['token']}"}
        hold = self.ledger.reserve("acme", **SMALL_CALL)
        self._visitor.post(f"/v1/holds/{hold.id}/release", json={"unconfirmed": True}, headers=gateway)
        terms = {"amount": 1, "price_book": 999, "markup_bps": 0, "placed_at": hold.placed_at.isoformat()}
        settle = {"account": "acme", "amount": 7, "terms": terms}
        self._visitor.post(f"/v1/holds/{hold.id}0/settle", json=settle, headers=gateway)
        with pytest.warns(match="hold"), self.ledger.meter("acme", **SMALL_CALL):
            pass

    def sign_ins(self):
        used, self.secrets["portal"] = (
            self.ledger.portal_link("acme", ttl=86_400, base_url="http://127.0.0.1").url for _ in range(2)
        )
        self._visitor.get(urlsplit(used).path)

    def unfinished_calls(self):
        assert self.ledger.audit(full=False).ok
        in_doubt(self.ledger, "globex", ONE)
        self.later("link_batch", submitted(self.ledger, model=ONE).id, "batch_1", expect={"state": "running"})
        self.ledger._loop.run(remember(self.ledger._async._backend.services, "acme", "lab", "file-1", input_for(ONE)))
        now = self.ledger._async._backend.now()
        facts = Facts(measured_bytes=2**30, measured_at=now, paying=Stretch(1024, now, now))
        store = StoredObject("acme", "lab", "vs_1", kind="vector_store", created_at=now, due_at=now, facts=facts)
        others = [StoredObject("acme", "lab", f"{kind}_1", kind=kind, created_at=now) for kind in OTHER_OBJECTS]
        for each in (store, *others):
            self.ledger._loop.run(Objects(self.ledger._async._backend.database).note(each))
        limited = self.write("reserve", "hobbyist", **SMALL_CALL, user="zoë", ttl=7_200)
        self.later("settle", limited.id, usage=USED, expect={"status": "booked"})
        for labels in ({"app": "poet"}, {}):
            price = self.ledger.price(ONE, usage=Usage(**USED), account="acme", **labels)
            hold = self.write("reserve", "acme", **SMALL_CALL | {"model": [ONE, TWO]}, **labels, user="zoë", ttl=7_200)
            self.write("heartbeat", hold.id, usage_so_far={"input_tokens": 10}, provider_request_id="call-3")
            self.later("settle", hold.id, usage=USED, model=ONE, expect={"amount": price.amount, "cost": price.cost})
        stored = self.ledger.settle(self.ledger.reserve("acme", **SMALL_CALL).id, usage=Usage(**USED), defer=True)
        assert stored.status == "pending"
        self.later("get_charge", stored.id, expect={"amount": price.amount, "status": "booked"})

    def recall(self):
        """A new rate limit takes back the leases of its account."""
        with Ledger(self.url, config=self.config, clock=self.clock, leases=True, background=False) as gateway:
            holds = [gateway.reserve("tōkyō", **SMALL_CALL) for _ in range(2)]
            eventually(lambda: gateway.balance("tōkyō").leased)
            self.write("set_rate_limit", "all", account="tōkyō", concurrent=5)
            for hold in holds:
                gateway.release(hold.id)

    def outage(self):
        """A gateway loses its server with a lease open. It spools a command of each kind."""
        with ExitStack() as up:
            server = up.enter_context(serving(self.url, self.config, self.clock))
            terms = {"token": self.secrets["token"], "spool": self.folder / "spool", "clock": self.clock}
            with Ledger(server, **terms, leases=True, background=False) as gateway:
                held, second = (gateway.reserve("acme", **SMALL_CALL, user="zoë") for _ in range(2))
                [lease] = eventually(lambda: [hold for hold in gateway.holds("acme") if hold.description == "lease"])
                leased = gateway.reserve("acme", **SMALL_CALL, user="zoë")
                assert leased.id not in {hold.id for hold in gateway.holds("acme")}
                up.close()
                amount = self.ledger.price(ONE, usage=Usage(**USED), account="acme").amount
                for hold in (held, leased):
                    assert gateway.settle(hold.id, usage=Usage(**USED)).status == "pending"
                    self.later("get_charge", hold.charge_id, expect={"amount": amount, "status": "booked"})
                gateway.release(second.id)
                recorded = {"model": ONE, "provider_request_id": "call-5"}
                assert gateway.record("acme", **recorded, usage=Usage(**USED)).status == "pending"
        self.later("record", "acme", **recorded, usage=USED, expect={"replayed": True})
        self.later("get_hold", second.id, expect={"state": "released"})
        self.later("release", lease.id, expect={"state": "released"})
        self.clock.advance(minutes=1)  # The lease admits no more calls, so no change of a limit waits for it.

    def new_terms(self):
        """None of which may reach the calls that are open."""
        self.ledger.update_prices(file=saved(catalog(output_mtok=12), self.folder))
        self.ledger.roll_back_prices()
        assert self.ledger.update_prices(file=saved(catalog(output_mtok=11), self.folder)).changed
        assert self.ledger.update_prices(file=saved(catalog(input_mtok=50, output_mtok=11), self.folder)).held
        self._approve_later("price_change")
        self.write("set_markup", "acme", 3000, model="lab/*")
        self.write("end_listing", "poet")

    def reads(self):
        ledger = self.ledger
        whole = (
            "accounts tokens budgets listings rates price_books held_prices trial_balance size journal calls transfers"
            " plans income"
        )
        calls = [(method, [], {}) for method in whole.split()]
        calls += [("reviews", [], {"include_resolved": True}), ("statement", [], {"month": f"{self.clock():%Y-%m}"})]
        calls += [("invoices", [], {})]
        calls += [("outbox", [], {"state": state}) for state in ("pending", "dead", "done")]
        calls += [("runs", [kind], {}) for kind in ("reconciliation", "prices", "audit")]
        calls += [("differences", [run.id], {}) for run in ledger.runs("reconciliation")]
        calls += [("usage", [], {"by": by}) for by in (["day", "account", "model"], ["month", "key"], ["user", "app"])]
        calls += [("price_changes", [book.number], {}) for book in ledger.price_books()]
        calls += [("get_hold", [id], {}) for id in self._closed_holds]
        for name in (ONE, TWO, "own/llama", "shop/vary", "lab/marie-x"):
            for at in (self.clock(), self.clock().replace(hour=1), self.clock().replace(year=2025)):
                calls.append(("price", [name], {"usage": USED, "at": at.isoformat()}))
        calls += [("subscription", [account.id], {}) for account in ledger.accounts() if account.plan]
        of_each = "rate_limits balance grants entries holds keys budgets top_ups payments payouts earnings statement"
        return calls + [(method, [account.id], {}) for account in ledger.accounts() for method in of_each.split()]

    def standing(self):
        """Reads with no new ids or sequence numbers, which differ between runs since jobs work side by side."""
        calls = [(method, [], {}) for method in ("trial_balance", "size", "budgets", "held_prices")]
        each = ("balance", "budgets", "earnings", "holds")
        return calls + [(method, [account.id], {}) for account in self.ledger.accounts() for method in each]

    def answers(self, calls):
        return json.loads(json.dumps([[*call, plain(answer(self.ledger, *call))] for call in calls]))

    def _buy(self, account, dollars=20):
        paying = self.stripe.pay(self.write("top_up", account, usd(dollars), return_url=BACK))
        self._hear(paying.webhooks)
        return paying.payment_id

    def _hear(self, webhooks, rail="stripe"):
        for headers, body in webhooks:
            self._visitor.post(f"/webhooks/{rail}", headers=headers, content=body).raise_for_status()

    def _reconcile(self, row, agrees=False, **terms):
        self.clock.advance(minutes=1)
        with (path := self.folder / "report.csv").open("w", newline="") as file:
            csv.writer(file).writerows([row, row.values()])
        os.utime(path, (self.clock().timestamp(),) * 2)
        assert agrees != bool(self.ledger.reconcile("lab", file=path, **terms).findings)

    def _review(self, kind):
        return [review for review in self.ledger.reviews() if review.kind == kind][-1]

    def _approve_later(self, kind):
        self.later("resolve_review", self._review(kind).id, book=True, expect={"resolution": "booked"})
