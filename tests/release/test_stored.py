"""What each release stored opens whole in this one."""

import json
import shutil
import tomllib
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.proof.invariants import totals
from tests.release import stored
from tests.release.surfaces import of_configuration
from tests.release.writer import write_folder
from tests.server.receivers import webhook_receiver
from tests.servers import client, serving
from tests.support import Clock, run_sql
from tillbook import Ledger, usd
from tillbook.core.accounts.records import Charged
from tillbook.pricing.cards import PRICE_KEYS

each_release = pytest.mark.parametrize("release", sorted(stored.STORED.glob("*")), ids=lambda folder: folder.name)
only_the_first = pytest.mark.parametrize("release", [stored.STORED / "0.1.0"], ids=["0.1.0"])


@pytest.fixture
def copy(request, release, dialect, tmp_path):
    return stored.copy_of(release, dialect, request, tmp_path)


def test_this_release_has_stored_its_data():
    assert ".dev" in stored.VERSION or (stored.STORED / stored.VERSION).is_dir(), "Run make stored."


@each_release
def test_no_released_migration_has_changed(release):
    released, now = json.loads((release / "migrations.json").read_text()), stored.migration_hashes()
    changed = [name for name in released if now.get(name) != released[name]]
    assert changed == [], f"Add a migration instead. If {release.name} is not out yet, remove it and run make stored."


@each_release
@pytest.mark.every_case_on_postgres
@pytest.mark.parametrize("dialect", ["sqlite", "postgres"])
def test_a_database_and_its_spool_open_whole_and_their_work_is_finished(release, dialect, copy, outside, tmp_path):
    check_opens_whole(release, dialect, copy, outside, tmp_path)


def test_the_next_release_can_store_every_kind_of_record(outside, tmp_path):
    write_folder(release := tmp_path / "next", {"sqlite": str(tmp_path / "written.db")})
    check_opens_whole(release, "sqlite", stored.copy_of(release, "sqlite", None, tmp_path), outside, tmp_path)


def check_opens_whole(release, dialect, copy, outside, tmp_path):
    assert stored.empty_tables(copy) == []
    record, spool = stored.read_record(release / dialect), shutil.copytree(release / dialect / "spool", tmp_path / "s")
    clock, config = Clock(datetime.fromisoformat(record["now"])), stored.configuration(release, outside)
    stored.restore_rails(outside, record["rails"])
    with webhook_receiver() as receiver:
        config["webhooks"] = {"ops": receiver.settings | {"events": ["balance.low"]}}
        with Ledger(copy, config=config, spool=spool, clock=clock, background=False) as ledger:
            assert stored.disagreements(ledger, record["reads"]) == []
            assert ledger.audit().problems == ledger.audit(full=False).problems == []
            refills = [top_up for top_up in ledger.top_ups("refiller") if top_up.state != "failed"]
            assert ledger.get_account("refiller").auto_refill.fees == sum(top_up.fee for top_up in refills) > 0
            leases = [hold for hold in ledger.holds("acme") if hold.description == "lease"]
            assert ledger.balance("acme").leased == sum(lease.amount for lease in leases) > 0
            assert stored.disagreements(ledger, record["replays"]) == []
            check_secrets(copy, clock, record["secrets"])

            doubted = [item.id for item in ledger.reviews(kind="doubtful_terms")]
            undelivered = [row for row in ledger.outbox() if row.destination == "webhook-ops"]
            assert {row.state for row in undelivered} == {"dead", "pending"}
            for row in undelivered:
                if row.state == "dead":
                    ledger.retry_outbox(row.id)
            assert stored.finish(ledger, clock, record["endings"], spool) == []
            delivered = [json.loads(body) for body, _ in receiver.requests]
            assert [row.id for row in undelivered if row.body not in delivered] == []
            assert (list(ledger.outbox()), list(spool.iterdir())) == ([], [])
            assert [item.id for item in ledger.reviews(kind="doubtful_terms")] == doubted
            assert stored.disagreements(ledger, record["standing"]) == []
            assert ledger.audit().problems == ledger.audit(full=False).problems == []


@only_the_first
@pytest.mark.parametrize("dialect", ["sqlite", "postgres"])
def test_an_owner_who_was_below_zero_loses_the_credit_that_they_took(release, dialect, copy):
    """Ada took $2 as credit. Here she has also been paid far more in cash than she has left."""
    overpaid = "from payouts where method = 'credit'"
    run_sql(
        copy,
        f"""insert into payouts (id, account, method, amount, state, created_at)
            select 'pay_over', account, 'manual', 900000000, 'paid', created_at {overpaid}""",
    )
    run_sql(
        copy,
        f"""insert into accruals (id, account, owner, kind, amount, house, about, matures_at, booked_at)
            select 'acr_over', account, account, 'payout', -900000000, 'cash:manual', 'pay_over', created_at,
                created_at {overpaid}""",
    )
    clock = Clock(datetime.fromisoformat(stored.read_record(release / dialect)["now"]))
    with Ledger(copy, clock=clock, background=False) as ledger:
        balance, available = ledger.balance("ada").balance, ledger.earnings("ada").available
        ledger.resume("ada")
        assert run_sql(copy, "select id from setbacks where not is_booked") == []
        assert ledger.balance("ada").balance == balance - usd(2)
        assert ledger.earnings("ada").available == available + usd(2)
        assert ledger.audit().problems == []


@each_release
@pytest.mark.parametrize("dialect", ["sqlite", "postgres"])
def test_a_currency_that_was_chosen_outlasts_a_plans_credits(release, dialect, copy):
    clock = Clock(datetime.fromisoformat(stored.read_record(release / dialect)["now"]))
    with Ledger(copy, clock=clock, background=False) as ledger:
        ledger.set_plan("free", price=0, credit=usd(1), default=True, credit_name="stars", credit_value=100)
        ledger.enroll_accounts(dry_run=False)
        assert [ledger.get_account(id).currency for id in ("tōkyō", "fan", "ada")] == ["JPY", "gems", "stars"]


@only_the_first
@pytest.mark.parametrize("dialect", ["sqlite", "postgres"])
def test_a_refill_that_a_customer_typed_in_yen_holds_in_yen(release, dialect, copy):
    """They typed 500, 5,000 and 10,000 at 150 yen to the dollar, which is 165 now. An operator set the refiller's."""
    terms = {"account": "tōkyō", "threshold": 3_330_000, "amount": 33_330_000, "monthly_cap": 66_670_000}
    run_sql(copy, f"update accounts set auto_refill = '{json.dumps(terms)}' where id = 'tōkyō'")
    run_sql(copy, "update rates set rate = 1650000000000 where currency = 'JPY'")
    run_sql(
        copy, "update accounts set display = (select display from accounts where id = 'tōkyō') where id = 'refiller'"
    )
    with Ledger(copy, background=False) as ledger:
        own, operators = (ledger.get_account(id).auto_refill for id in ("tōkyō", "refiller"))
    assert (own.currency, own.local_threshold, own.local_amount, own.local_monthly_cap) == ("JPY", 499, 4998, 9999)
    assert (operators.currency, operators.charged) == (None, {"USD": Charged(10_610_000, 1061)})


@only_the_first
@pytest.mark.parametrize("dialect", ["sqlite", "postgres"])
def test_accounts_from_before_plans_join_only_when_enrolled_and_keep_their_allowances(release, dialect, copy):
    clock = Clock(datetime.fromisoformat(stored.read_record(release / dialect)["now"]))
    with Ledger(copy, clock=clock, background=False) as ledger:
        ledger.set_plan("free", price=0, credit=usd(1), default=True)
        preview, accounts = ledger.enroll_accounts(), list(ledger.accounts())
        assert {account.plan for account in accounts} == {None}
        assert (preview.accounts, preview.with_allowance) == (len(accounts), 2)
        before = ledger.balance("early").balance
        assert [ledger.enroll_accounts(dry_run=False).accounts for _ in range(2)] == [len(accounts), 0]
        assert {account.plan for account in ledger.accounts()} == {"free"}
        assert ledger.balance("early").balance == before + usd(1)
        clock.advance(days=32)
        assert totals((grant.plan, grant.remaining) for grant in ledger.grants("early")) == {
            None: usd(7),
            "free": usd(1),
        }
        assert ledger.audit().problems == []


def check_secrets(database, clock, secrets):
    with serving(database, clock=clock) as server, client(server, None) as http:
        for name, status in (("key", 200), ("token", 200), ("revoked", 401)):
            assert http.get("/v1/me", headers={"authorization": f"Bearer {secrets[name]}"}).status_code == status
        entered = http.get(urlsplit(secrets["portal"]).path)
        assert entered.status_code < 400
        assert entered.cookies


@each_release
def test_a_configuration_file_opens_and_sets_the_same_prices(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EXAMPLE_SECRET", "0" * 32)
    monkeypatch.setenv("EXAMPLE_STRIPE_KEY", "sk_test_example")
    prices = [call for call in stored.read_record(release / "sqlite")["reads"] if call[0] in ("price", "price_books")]
    with Ledger(
        stored.copy_of(release, "sqlite", None, tmp_path), config=release / "tillbook.toml", background=False
    ) as ledger:
        assert stored.disagreements(ledger, prices) == []


@each_release
def test_a_file_that_a_release_took_does_not_undo_a_later_decision(release, tmp_path, outside):
    database, config = (
        stored.copy_of(release, "sqlite", None, tmp_path),
        {"pricing": stored.configuration(release, outside)["pricing"]},
    )
    with Ledger(database, background=False) as ledger:
        decided = ledger.set_default_markup(1234).price_book
    with Ledger(database, config=config, background=False) as ledger:
        assert ledger.price_books()[-1].number == decided


def test_the_configuration_that_a_release_stores_has_every_key():
    def has(value, path):
        if isinstance(value, list) and path:
            return any(has(item, path) for item in value)
        if not (path and isinstance(value, dict)):
            return not path
        return any(has(item, path[1:]) for name, item in value.items() if path[0] in ("*", name))

    file = tomllib.loads(Path(__file__).with_name("every_key.toml").read_text("utf-8"))
    keys = [subject.split()[1:] for subject in of_configuration()]
    absent = {".".join(key) for key in keys if not has(file, key) and key[-1] not in PRICE_KEYS}
    assert absent == {"price_updates.file", "rates.url"}  # Each of these sections takes a url or a file.


@pytest.mark.parametrize(
    ("now", "found"),
    [
        ({"rows": [{"amount": 5, "added": 1}], "added": None}, []),
        ({"rows": [{"amount": 6}]}, ["read.rows[0].amount was 5, and is 6"]),
        ({"rows": [{}]}, ["read.rows[0].amount is gone"]),
        ({"rows": []}, ["read.rows was [{'amount': 5}], and is []"]),
    ],
)
def test_only_an_added_field_passes_for_the_same_answer(now, found):
    assert list(stored.differences({"rows": [{"amount": 5}]}, now, "read")) == found
