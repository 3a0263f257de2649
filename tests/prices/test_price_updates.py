"""New list prices: what goes ahead, what waits for a person, and going back."""

import json
from contextlib import ExitStack

import pytest
from msgspec.structs import replace
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tests.postgres_server import free_port
from tests.pricing.catalogs import ONE, TWO, USAGE, lab, model, provider, saved, updater
from tests.processes import python, start_together
from tests.servers import in_thread
from tests.support import MINI, events
from tillbook import InvalidRequest, Ledger, Unavailable, UnknownModel, Usage, usd
from tillbook.engine import price_books

on_one_database = pytest.mark.parametrize("place", ["sqlite"])
on_both_databases = pytest.mark.parametrize("place", ["sqlite", "postgres"])


@pytest.fixture
def update(funded, tmp_path):
    return updater(funded, tmp_path)


def cost(ledger, model=ONE):
    return ledger.price(model, usage=USAGE).cost


def texts(changes):
    return [(change.model, change.change) for change in changes]


def approve(ledger, change):
    return ledger.resolve_review(change.review_id, book=True, actor="ann")


def announced(ledger, wanted):
    return [data["message"] for type, data in events(ledger) if type == wanted]


def test_a_drastic_change_waits_for_approval_and_the_rest_go_ahead(funded, update):
    hold = funded.reserve("acme", model=ONE, input_tokens=1_000)
    catalog = lab(model("three", {"input_mtok": 3}), input_mtok=2, output_mtok=12)
    result = update(catalog)
    assert (result.price_book, result.changed, result.source) == (3, True, "prices.json")
    went = [("lab/three", "new model: input_mtok $3.00"), (ONE, "output_mtok $10.00 → $12.00")]
    assert texts(result.changes) == texts(funded.price_changes()) == went
    assert texts(result.held) == [(ONE, "input_mtok $1.00 → $2.00")]
    assert (cost(funded), cost(funded, "lab/three")) == (2_200, 3_000)

    again = update(catalog)
    assert (again.changed, again.price_book, funded.held_prices()) == (False, 3, result.held)
    assert again.held == [replace(result.held[0], last_week=None)]
    assert len(announced(funded, "review.opened")) == 1
    assert [approve(funded, result.held[0]).replayed for _ in range(2)] == [False, True]
    assert (cost(funded), funded.held_prices(), len(funded.price_books())) == (3_200, [], 4)
    assert not update(catalog).changed
    assert funded.settle(hold.id, usage=USAGE).cost == 2_000


@on_one_database
def test_what_is_held(funded, update):
    usual = {"input_mtok": 1, "output_mtok": 10}
    halved = {"prices": usual | {"input_mtok": 0.5}}

    def one(prices, **fields):
        return [provider("lab", model("one", prices, **fields))]

    for catalog, text in [
        (lab(input_mtok=0.5), "$0.50"),
        (lab(input_mtok=0), "$0.00"),
        (lab(input_mtok=None), "none"),
        (lab(input_mtok={"base": 1, "tiers": [{"start": 9000, "price": 2}]}), "$1.00, $2.00 above 9,000 tokens"),
        (one([{"prices": usual}, halved | {"constraint": {"start_date": "2030-01-01"}}]), "$0.50 (from 2030-01-01)"),
        (
            one([{"prices": usual}, halved | {"constraint": {"start_time": "01:00Z", "end_time": "02:00Z"}}]),
            "$0.50 (01:00 to 02:00 UTC)",
        ),
        (one(usual, price_variants=[halved | {"when": {"service_tier": "flex"}}]), "$0.50 (flex)"),
    ]:
        result = update(catalog)
        assert texts(result.held) == texts(funded.held_prices()) == [(ONE, f"input_mtok $1.00 → {text}")]
        assert (result.changes, cost(funded)) == ([], 2_000)


@on_both_databases
def test_an_item_that_the_catalog_withdraws_closes_and_cannot_be_approved(funded, update):
    [first] = update(input_mtok=100).held
    update([provider("other", model("m", {"input_mtok": 1}))])
    assert funded.held_prices() == [first]
    [second] = update(input_mtok=3).held
    assert funded.held_prices() == [second]
    with pytest.raises(InvalidRequest, match="no longer asks"):
        approve(funded, first)
    assert (update().held, funded.held_prices(), cost(funded)) == ([], [], 2_000)

    assert update(input_mtok=3).held == funded.held_prices() != []


@on_both_databases
def test_a_change_that_comes_back_is_asked_about_again(funded, update):
    for price in (3, 1, 3):
        update(input_mtok=price)
        [change] = funded.held_prices()
        approve(funded, change)
        assert cost(funded) == 1_000 + 1_000 * price


@on_both_databases
def test_a_dismissed_change_stays_out_and_stores_no_book(funded, update):
    [change] = update(input_mtok=3).held
    funded.resolve_review(change.review_id, actor="ann")
    [again] = update(input_mtok=3).held
    assert (again.review_id, funded.held_prices(), cost(funded)) == (change.review_id, [], 2_000)
    with pytest.raises(InvalidRequest, match="ann"):
        approve(funded, change)
    assert (cost(funded), len(funded.price_books())) == (2_000, 2)


@on_one_database
def test_an_approval_that_was_cut_short_is_finished_by_its_retry(funded, update, monkeypatch):
    async def fail(*arguments):
        raise Unavailable("The database does not answer.")

    [change] = update(input_mtok=3).held
    with monkeypatch.context() as outage:
        outage.setattr(price_books, "store_next", fail)
        with pytest.raises(Unavailable):
            approve(funded, change)
    approve(funded, change)
    assert cost(funded) == 4_000
    funded.roll_back_prices(model=ONE)
    assert (approve(funded, change).replayed, cost(funded)) == (True, 2_000)


@on_both_databases
def test_an_item_closes_when_its_price_is_decided_another_way(funded, update):
    [change] = update(input_mtok=3).held
    funded.set_default_markup(100, model=ONE)
    assert len(funded.held_prices()) == 1
    funded.set_price(ONE, {"input_mtok": usd(2), "output_mtok": usd(10)}, actor="bob")
    assert (funded.held_prices(), update(input_mtok=3).held) == ([], [])
    with pytest.raises(InvalidRequest, match="mended by bob"):
        approve(funded, change)
    funded.remove_price(ONE)
    assert update(input_mtok=3).held == funded.held_prices() != []


@on_one_database
def test_an_approval_is_for_those_rates_from_that_date(funded, update):
    def tripled(day):
        later = {"constraint": {"start_date": day}, "prices": {"input_mtok": 3, "output_mtok": 10}}
        return [provider("lab", model("one", [{"prices": {"input_mtok": 1, "output_mtok": 10}}, later]))]

    update(tripled("2030-01-01"))
    approve(funded, *update(tripled("2026-01-01")).held)
    assert cost(funded) == 4_000

    [change] = update(input_mtok=9).held
    funded.roll_back_prices(to=2)
    assert funded.held_prices() == []
    with pytest.raises(InvalidRequest, match="mended by"):
        approve(funded, change)
    assert cost(funded) == 2_000


@on_one_database
@pytest.mark.parametrize("id", ["one-2027", "next"])
def test_a_new_model_cannot_take_a_priced_name_at_far_other_rates(funded, update, id):
    catalog = lab(model(id, {"input_mtok": 100, "output_mtok": 10}, match={"starts_with": "one-2027"}))
    catalog[0]["models"][1]["match"] = {"equals": "one"}
    for _ in range(2):
        [change] = update(catalog).held
        assert change.change == "new model: input_mtok $100.00, output_mtok $10.00 (priced as lab/one until now)"
        assert cost(funded, "lab/one-2027-01") == 2_000
    approve(funded, change)
    assert (cost(funded, "lab/one-2027-01"), cost(funded), update(catalog).held) == (101_000, 2_000, [])


@on_one_database
def test_what_a_catalog_lacks_stays(funded, update):
    names = [TWO, MINI, "gpt-4o-mini", "gemini/gemini-2.5-flash", "google/claude-sonnet-4-5"]
    before = [cost(funded, name) for name in names]
    ours = model("ours", {"input_mtok": 1})
    update([provider("openai", ours), provider("google", ours), provider("lab", ours, fallback_model_providers=["x"])])
    assert [cost(funded, name) for name in names] == before
    with pytest.raises(UnknownModel):
        cost(funded, "lab/three")


@on_one_database
def test_a_new_order_of_models_is_stored_since_it_decides_their_names(funded, update):
    [catalog] = lab(model("one-b", {"input_mtok": 1.5, "output_mtok": 10}, match={"starts_with": "one-b"}))
    update([catalog | {"models": catalog["models"][::-1]}])
    assert cost(funded, "lab/one-b-2027") == 2_000
    assert (update([catalog]).changed, cost(funded, "lab/one-b-2027")) == (True, 2_500)


@pytest.mark.parametrize("config", [{"pricing": {"markup_bps": 1000}}])
def test_the_impact_is_on_the_last_seven_days_and_a_dry_run_stores_nothing(funded, update, clock):
    update([*lab(), provider("shop", fallback_model_providers=["lab"])])
    funded.record("acme", model=ONE, usage=USAGE, at=clock.after(days=-7, seconds=-1))
    funded.record("acme", model=ONE, usage=USAGE, at=clock.after(days=-6))
    funded.record("acme", model=TWO, usage=USAGE)
    funded.set_markup("acme", 5000)
    funded.record("acme", model="shop/one", usage=USAGE)

    trial = update(input_mtok=3, output_mtok=9, dry_run=True)
    assert [(change.review_id, str(change.last_week)) for change in trial.changes + trial.held] == [
        (None, "2 calls, cost -$0.0002, billed -$0.00026"),
        (None, "2 calls, cost +$0.004, billed +$0.0052"),
    ]
    assert (trial.changed, len(funded.price_books()), list(funded.reviews())) == (True, 3, [])
    update(input_mtok=3)
    assert [change.last_week for change in funded.held_prices()] == [trial.held[0].last_week]


@on_one_database
def test_a_rate_too_absurd_to_price_a_call_is_still_held(funded, update):
    funded.record("acme", model=ONE, usage=Usage(input_tokens=2_000_000))
    [change] = update(input_mtok=10**9).held
    assert change.last_week.cost > usd(999_000_000)


@pytest.mark.sqlite_is_enough
def test_a_rollback_is_a_new_book_and_later_updates_hold_what_it_undid(funded, update):
    catalog = lab(model("three", {"input_mtok": 3}), input_mtok=1.5)
    update(catalog)
    result = funded.roll_back_prices()
    assert (result.price_book, result.source, cost(funded)) == (4, "rollback to 2", 2_000)
    assert (texts(result.changes), result.kept) == ([(ONE, "input_mtok $1.50 → $1.00")], ["lab/three"])
    assert [funded.roll_back_prices(to=to).changed for to in (None, 2)] == [False, False]

    again = update(catalog)
    assert (again.changed, cost(funded), cost(funded, "lab/three")) == (False, 2_000, 3_000)
    approve(funded, *again.held)
    assert cost(funded) == 2_500
    funded.roll_back_prices(to=4)
    update(catalog)
    assert len(funded.held_prices()) == 1
    with pytest.raises(InvalidRequest, match="only an earlier one"):
        funded.roll_back_prices(to=99)


@on_one_database
def test_own_prices_are_never_held_and_stay_out_after_a_rollback(funded, update, url):
    config = {"pricing": {"models": {ONE: {"input_mtok": "50"}}, "floor_per_mtok": "0.01", "discount_bps": {"lab": 1}}}
    with Ledger(url, config=config, background=False) as reopened:
        assert (cost(reopened), reopened.held_prices()) == (49_995, [])
    assert [change.change for change in funded.price_changes()] == [
        "floor_per_mtok $0.00 → $0.01",
        "discount_bps.lab none → 1",
        "lab/one new model: input_mtok $50.00",
    ]
    funded.roll_back_prices()
    assert cost(funded) == 2_000
    with Ledger(url, config=config, background=False) as reopened:
        assert cost(reopened) == 2_000


class Feed:
    def __init__(self):
        self.status, self.body, self.requests = 200, json.dumps(lab()), 0

    async def answer(self, request):
        self.requests += 1
        return Response(self.body, self.status)


class TestDownloads:
    @pytest.fixture
    def feed(self):
        feed = Feed()
        with in_thread(Starlette(routes=[Route("/", feed.answer)])) as feed.url:
            yield feed

    @pytest.fixture
    def config(self, feed):
        return {"price_updates": {"url": feed.url}}

    @on_one_database
    def test_a_failed_or_empty_one_changes_nothing(self, funded, update, feed, url):
        held, good = update(input_mtok=3).held, json.dumps(lab(input_mtok=1.5))
        for feed.status, feed.body, cause in [
            (503, good, "answered 503"),
            (404, good, "answered 404"),
            (200, "", "not a catalog"),
            (200, "[]", "no models"),
            (200, good[:-20], "not a catalog"),
            (200, "<html>Sign in</html>", "not a catalog"),
            (200, b"\xff\x00\xc3", "not a catalog"),
        ]:
            with pytest.raises(Unavailable, match=f"The prices were not updated.*{cause}"):
                funded.update_prices(download=True)
        nobody = {"price_updates": {"url": f"http://127.0.0.1:{free_port()}/"}}
        with Ledger(url, config=nobody, background=False) as cut_off, pytest.raises(Unavailable, match="reached"):
            cut_off.update_prices(download=True)
        assert (len(funded.price_books()), funded.held_prices()) == (2, held)

    @on_both_databases
    def test_the_job_reads_the_feed_once_an_hour_among_all_processes(self, ledger, feed, clock, url, config):
        with Ledger(url, config=config, clock=clock, background=False) as other:
            ledger.run_due()
            feed.body = json.dumps(lab(input_mtok=1.5))
            clock.advance(minutes=59)
            other.run_due()
            assert (feed.requests, cost(other)) == (1, 2_000)
            clock.advance(minutes=1)
            other.run_due()
        assert (feed.requests, cost(ledger)) == (2, 2_500)
        assert announced(ledger, "prices.changed")[-1] == "Price book 3 has 1 change(s) from the price feed."

        feed.status = 500
        for _ in range(2):
            clock.advance(hours=1)
            ledger.run_due()
        assert [bool(run.error) for run in ledger.runs("prices")] == [True, True, False, False]
        assert (len(announced(ledger, "run.failed")), cost(ledger)) == (1, 2_500)


def test_the_job_reads_a_file(tmp_path):
    config = {"price_updates": {"file": str(saved(lab(), tmp_path))}}
    with Ledger(":memory:", config=config, background=False) as ledger:
        ledger.run_due()
        assert cost(ledger) == 2_000


RACER = """
    import sys
    from tillbook import Ledger

    url, file, backwards = sys.argv[1:]
    with Ledger(url, background=False) as ledger:
        ledger.update_prices(file=file, dry_run=True)
        input("ready\\n")
        for change in ledger.update_prices(file=file).held[:: -1 if backwards else 1]:
            ledger.resolve_review(change.review_id, book=True)
            ledger.update_prices(file=file)
"""


@on_both_databases
def test_processes_that_update_and_approve_at_once_make_each_change_once(funded, update, url, tmp_path):
    def catalog(dearer):
        prices = {"input_mtok": 3, "output_mtok": 11} if dearer else {"input_mtok": 1, "output_mtok": 10}
        return [provider("lab", *(model(f"m{n}", prices) for n in range(4)))]

    update(catalog(dearer=False))
    file = saved(catalog(dearer=True), tmp_path)
    with ExitStack() as stack:
        start_together([stack.enter_context(python(RACER, url, file, backwards)) for backwards in ("", "yes")])
    assert [cost(funded, f"lab/m{n}") for n in range(4)] == [4_100] * 4
    assert [book.source.split()[0] for book in funded.price_books()[3:]] == ["prices.json", *["approval"] * 4]
    assert [review.resolution for review in funded.reviews(include_resolved=True)] == ["booked"] * 4
