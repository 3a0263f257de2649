"""A batch is held for whole, and each result is billed once, whatever happens meanwhile."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import anthropic
import pytest

from tests import servers
from tests.batch_jobs.conftest import HAIKU, HAIKU_RESULT, SONNET, messages
from tests.batch_jobs.steps import in_doubt, run, submitted
from tests.proxy.apis import MESSAGES
from tests.proxy.formats import TEXT
from tests.support import run_sql
from tillbook import InvalidRequest, Ledger, usd
from tillbook.batch_jobs import jobs
from tillbook.batch_jobs.operations import BillResults, ConfirmBatch, EndBatch
from tillbook.batch_jobs.results import Results
from tillbook.upkeep.staging import copy_for_staging


@pytest.fixture
def batches(shop):
    return shop.sdk("anthropic").messages.batches


def test_a_batch_that_nobody_fetches_is_billed_at_batch_rates(shop, provider, batches):
    made = batches.create(requests=messages(), extra_headers={"x-tillbook-user": "ann"})
    [job] = shop.ledger.batch_jobs("acme")
    assert (job.state, job.provider_batch_id, job.requests, job.held) == ("running", made.id, 3, shop.held())
    assert 3 * 250 < job.held < 3 * 400
    assert provider.last.requests == messages()
    shop.later(hours=23)
    assert (shop.amounts(), shop.held()) == ([], job.held)

    provider.end()
    shop.later()
    shop.later()
    assert (shop.amounts(), shop.held(), list(shop.ledger.batch_jobs())) == ([HAIKU_RESULT] * 3, 0, [])
    terms = {(c.service_tier, c.user, c.estimated, c.trace_ids) for c in shop.ledger.charges("acme")}
    assert terms == {("batch", "ann", False, (made.id,))}
    assert list(shop.ledger.find_calls(status="failed")) == list(shop.ledger.reviews()) == []


def test_results_are_billed_before_the_customer_reads_or_deletes_them(shop, provider, batches):
    first, second = (batches.create(requests=messages(2)) for _ in range(2))
    with pytest.raises(anthropic.BadRequestError, match="still running"):
        batches.delete(first.id)
    for batch in provider.batches.values():
        provider.end(batch)
    batches.delete(first.id)
    assert shop.amounts() == [HAIKU_RESULT] * 2
    assert batches.retrieve(second.id).results_url.startswith(f"{shop.url}/proxy/anthropic/")
    assert [one.result.message.content[0].text for one in batches.results(second.id)] == [TEXT] * 2
    assert (shop.amounts(), shop.held(), [one.id for one in batches.list()]) == ([HAIKU_RESULT] * 4, 0, [second.id])


def test_only_the_requests_that_were_served_are_billed(shop, provider, batches):
    batches.cancel(batches.create(requests=messages(5)).id)
    assert (shop.amounts(), shop.held()) == ([HAIKU_RESULT], 0)
    for served in (2, 0):
        batches.create(requests=messages(5))
        provider.end(outcome="expired", served=served)
    shop.later()
    assert (shop.amounts(), shop.held(), shop.doubts()) == ([HAIKU_RESULT] * 3, 0, [])


def test_billing_goes_on_after_a_crash_and_counts_nothing_twice(shop, provider, batches, monkeypatch, url, config):
    shop.ledger.set_budget("cap", account="acme", limit=usd(1), window="month")
    batches.create(requests=messages(7))
    held, change, tokens = shop.held(), BillResults.change, iter(range(7))
    provider.end(change=lambda answer: answer | {"usage": {"input_tokens": 2 * next(tokens) + 2, "output_tokens": 2}})
    monkeypatch.setattr(jobs, "RESULTS_PER_COMMIT", 2)
    with monkeypatch.context() as patch:
        patch.setattr(BillResults, "change", lambda self, *rest: 1 / 0 if self.start else change(self, *rest))
        shop.later()
    budget = shop.ledger.get_budget("cap", account="acme")
    assert (len(shop.amounts()), shop.held() + sum(shop.amounts()), budget.held + budget.spent) == (2, held, held)
    assert shop.ledger.audit().problems == []

    shop.clock.advance(minutes=11)
    with Ledger(url, clock=shop.clock, config=config, background=False) as other, ThreadPoolExecutor() as pool:
        works = (other.run_due, shop.ledger.run_due, lambda: batches.retrieve(provider.last.id))
        for done in [pool.submit(work) for work in works]:
            done.result()
    assert (shop.amounts(), shop.held()) == (list(range(6, 13)), 0)


def test_the_terms_are_those_of_the_submission_and_no_state_of_the_account_stops_billing(shop, provider, batches):
    ledger = shop.ledger
    ledger.set_markup("acme", 10_000)
    batches.create(requests=messages(2))
    ledger.set_markup("acme", 0)
    ledger.record("acme", amount=usd(10))
    ledger.pause("acme")
    with pytest.raises(InvalidRequest, match="open hold"):
        ledger.erase_account("acme", reason="asked")
    provider.end()
    shop.later(days=20)
    assert (shop.amounts(), shop.held()) == ([2 * HAIKU_RESULT] * 2 + [usd(10)], 0)


def test_an_erasure_leaves_no_id_of_a_batch(shop, provider, batches, url):
    made = batches.create(requests=messages(1))
    provider.end()
    shop.later()
    shop.ledger.erase_account("acme", reason="asked")
    assert made.id not in str(run_sql(url, "select * from batch_jobs") + run_sql(url, "select * from charges"))


def test_each_model_counts_in_its_own_budget(shop, provider, batches):
    shop.ledger.set_budget("dear", account="acme", limit=3_000, window="day", model=f"anthropic/{SONNET}")
    with pytest.raises(anthropic.APIStatusError) as refused:
        batches.create(requests=messages(1) + messages(4, SONNET))
    assert (refused.value.body["error"]["code"], provider.batches, shop.held()) == ("budget_exceeded", {}, 0)
    batches.create(requests=messages(20) + messages(2, SONNET))
    provider.end()
    shop.later()
    budget = shop.ledger.get_budget("dear", account="acme")
    assert (budget.spent, budget.held) == (2 * 3 * HAIKU_RESULT, 0)
    assert shop.amounts() == [HAIKU_RESULT] * 20 + [3 * HAIKU_RESULT] * 2


def test_a_batch_takes_no_slot_of_a_rate_limit(shop, batches):
    shop.ledger.set_rate_limit("one", account="acme", concurrent=1)
    batches.create(requests=messages(1))
    assert shop.ledger.reserve("acme", amount=1).state == "open"


def test_a_result_without_usage_is_estimated(shop, provider, batches):
    batches.create(requests=messages(1))
    provider.end(change=lambda answer: {name: value for name, value in answer.items() if name != "usage"})
    shop.later()
    [charge] = shop.ledger.charges("acme")
    assert (charge.estimated, charge.amount > 0, charge.service_tier) == (True, True, "batch")


def test_a_person_is_told_of_a_provider_that_stays_down(shop, provider, batches):
    for _ in range(2):
        batches.create(requests=messages(1))
    provider.is_down = True
    shop.later()
    assert shop.doubts() == []
    shop.later(hours=6)
    assert ["answered 503" in item.message for item in shop.doubts()] == [True] * 2

    provider.is_down = False
    provider.end()
    del provider.batches[min(provider.batches)]
    shop.later(days=29)
    assert (shop.amounts(), len(shop.doubts()), shop.held() > 0) == ([HAIKU_RESULT], 1, True)
    shop.later(days=2)
    [item] = shop.doubts()
    assert ("given up with 0 of its 1" in item.message, "paying the provider" in item.advice.money) == (True, True)
    assert shop.held() == 0


def test_results_that_are_missing_are_waited_for_and_then_reported(shop, provider, batches):
    made = batches.create(requests=messages(3))
    provider.end()
    provider.last.results.pop()
    with pytest.raises(anthropic.InternalServerError, match="withheld"):
        batches.retrieve(made.id)
    assert shop.amounts() == []
    shop.later(hours=1)
    assert (shop.amounts(), shop.held()) == ([HAIKU_RESULT] * 2, 0)
    assert "billed only in part" in shop.doubts()[0].message


def test_a_submission_that_made_no_batch_is_free_and_may_be_repeated(shop, provider, batches):
    once = {"requests": messages(), "extra_headers": {"idempotency-key": "k"}}
    provider.next_submission = 400
    with pytest.raises(anthropic.BadRequestError, match="refused"):
        batches.create(**once)
    assert shop.held() == 0
    provider.next_submission = "lose request"
    with pytest.raises(anthropic.APIStatusError, match="may or may not exist"):
        batches.create(**once)
    shop.later(minutes=1)
    assert shop.held() > 0
    shop.later(minutes=30)
    assert (shop.held(), shop.doubts()) == (0, [])
    batches.create(**once)
    with pytest.raises(anthropic.UnprocessableEntityError, match="already sent"):
        batches.create(**once)
    assert len(provider.batches) == 1


def test_a_person_says_whose_batch_it_is_when_the_answer_was_lost(shop, provider, batches):
    known = batches.create(requests=messages())
    provider.next_submission = "lose answer"
    with pytest.raises(anthropic.APIStatusError) as lost:
        batches.create(requests=messages())
    assert lost.value.response.headers["x-should-retry"] == "false"
    provider.end()
    shop.later(minutes=30)
    [item] = shop.doubts()
    assert item.message.endswith(f"It may be {provider.last.id}.")
    with pytest.raises(anthropic.NotFoundError):
        batches.retrieve(provider.last.id)
    with pytest.raises(InvalidRequest, match="already"):
        shop.ledger.link_batch(item.about, known.id)

    shop.ledger.link_batch(item.about, provider.last.id)
    assert len(list(batches.results(provider.last.id))) == 3
    assert (shop.amounts(), shop.doubts()) == ([HAIKU_RESULT] * 3, [])


def test_a_batch_belongs_to_its_account(shop, provider, batches):
    shop.ledger.create_account("other", credit_limit=usd(1))
    theirs = shop.sdk("anthropic", "other").messages.batches
    secret, own = theirs.create(requests=messages(1)).id, []
    for _ in range(3):
        shop.clock.advance(seconds=1)
        own.append(batches.create(requests=messages(1)).id)
    assert [one.id for one in batches.list(limit=2)] == own[::-1]
    assert [one.id for one in batches.list(before_id=own[0], limit=1).data] == [own[1]]
    for ask in (batches.retrieve, batches.cancel, batches.delete, lambda id: batches.list(after_id=id)):
        with pytest.raises(anthropic.NotFoundError, match="has no batch"):
            ask(secret)
    assert shop.http().get(f"/anthropic/v1/messages/batches/{secret}/results").status_code == 404


@pytest.mark.sqlite_is_enough
def test_each_request_passes_the_gate_of_a_single_call(shop, provider):
    batches = shop.sdk("anthropic", models=[f"anthropic/{HAIKU}"]).messages.batches
    picture = [{"role": "user", "content": [{"type": "image", "source": {"type": "url", "url": "https://a.example"}}]}]
    for bad, status, why in [
        (messages(1, novelty=1), 400, "Request 2 of the batch: The field `novelty`"),
        (messages(1, container="container_of_another"), 404, "nothing stored"),
        (messages(1, stream=True), 400, "streamed"),
        (messages(1, SONNET), 403, "may call only"),
        (messages(1, "unheard-of"), 422, "not offered"),
        ([{"custom_id": "a", "params": {"model": HAIKU, "messages": MESSAGES}, "extra": 1}], 400, "`extra`"),
        (messages(70, max_tokens=64_000), 402, "credit"),
        (messages(400, messages=picture), 402, "credit"),
    ]:
        with pytest.raises(anthropic.APIStatusError, match=why) as refused:
            batches.create(requests=messages(1) + bad)
        assert refused.value.status_code == status
    with pytest.raises(anthropic.BadRequestError, match="novelty"):
        batches.create(requests=messages(1), extra_body={"novelty": 1})
    http = shop.http()
    for body, why in [(b'{"requests": []}', "no requests"), (b'{"requests": [{', "JSON"), (b"[]", "object")]:
        answer = http.post("/anthropic/v1/messages/batches", content=body)
        assert (answer.status_code, why in answer.text) == (400, True)
    assert (provider.batches, shop.held()) == ({}, 0)


def test_a_person_is_told_of_a_batch_that_is_confirmed_too_late(funded):
    job = submitted(funded)
    run(funded, EndBatch(account="acme", id=job.id, was="unconfirmed"))
    run(funded, ConfirmBatch(account="acme", id=job.id, provider_batch_id="batch_late"))
    assert ["batch_late" in item.message for item in funded.reviews()] == [True]


@pytest.mark.parametrize("place", ["sqlite"])
def test_a_restored_ledger_bills_the_batches_in_its_backup(shop, provider, batches, url, config, tmp_path):
    batches.create(requests=messages())
    with closing(sqlite3.connect(url)) as live, closing(sqlite3.connect(tmp_path / "backup.db")) as backup:
        live.backup(backup)
    provider.end()
    shop.later()
    with Ledger(str(tmp_path / "backup.db"), clock=shop.clock, config=config, background=False) as restored:
        restored.run_due()
        assert [charge.amount for charge in restored.charges("acme")] == shop.amounts() == [HAIKU_RESULT] * 3
        assert (restored.balance("acme").held, restored.audit().problems) == (0, [])


@pytest.mark.parametrize("place", ["sqlite"])
def test_a_staging_copy_leaves_productions_batches_alone(shop, provider, batches, url, config, tmp_path):
    made = batches.create(requests=messages())
    in_doubt(shop.ledger)
    copy_for_staging(url, copy := str(tmp_path / "staging.db"), lambda _: None)
    with (
        Ledger(copy, clock=shop.clock, config=config, background=False) as staging,
        servers.serving(copy, config, shop.clock) as address,
        servers.client(f"{address}/proxy", staging.create_key("acme").secret) as http,
    ):
        http.headers["anthropic-version"], path = "2023-06-01", f"/anthropic/v1/messages/batches/{made.id}"
        assert (http.post(f"{path}/cancel").status_code, http.delete(path).status_code) == (404, 404)
        provider.end()
        assert http.post("/anthropic/v1/messages/batches", json={"requests": messages(1)}).status_code == 200
        provider.end()
        staging.run_due()
        assert [charge.amount for charge in staging.charges("acme")] == [HAIKU_RESULT]
        assert (list(staging.reviews()), staging.audit().problems) == ([], [])


def test_a_person_is_told_whatever_keeps_a_batch_from_being_billed(shop, provider, batches, monkeypatch):
    def fill_the_disk(*_):
        raise sqlite3.OperationalError("database or disk is full")

    batches.create(requests=messages(1))
    provider.end()
    with monkeypatch.context() as patch:
        patch.setattr(Results, "read", fill_the_disk)
        shop.later()
        shop.later(hours=6)
    assert ["OperationalError" in item.message for item in shop.doubts()] == [True]
    shop.later()
    assert (shop.amounts(), shop.doubts()) == ([HAIKU_RESULT], [])


def test_a_batch_that_has_just_been_billed_is_not_taken_for_another_submission(funded):
    first, second = submitted(funded), submitted(funded)
    run(funded, ConfirmBatch(account="acme", id=first.id, provider_batch_id="batch_1"))
    run(funded, EndBatch(account="acme", id=first.id, was="running"))
    assert run(funded, ConfirmBatch(account="acme", id=second.id, provider_batch_id="batch_1")).state == "unconfirmed"


def test_results_are_billed_although_someone_settled_the_batchs_hold(shop, provider, batches):
    batches.create(requests=messages())
    [hold] = shop.ledger.holds("acme")
    shop.ledger.settle(hold.id, amount=1)
    provider.end()
    shop.later()
    shop.later()
    assert (sorted(shop.amounts()), shop.doubts()) == ([1, *[HAIKU_RESULT] * 3], [])


def test_a_batch_at_a_provider_that_left_the_configuration_is_told_of(shop, url, clock):
    shop.sdk("anthropic").messages.batches.create(requests=messages())
    token = shop.ledger.create_token("jobs", role="admin").secret
    with servers.serving(url, {}, clock) as address, servers.client(address, token) as http:
        for hours, items in ((0.5, 0), (1, 1), (1, 1)):
            clock.advance(hours=hours)
            http.post("/v1/run-due").raise_for_status()
            assert ["[providers.anthropic]" in item.message for item in shop.doubts()] == [True] * items
