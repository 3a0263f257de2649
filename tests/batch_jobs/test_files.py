"""Batches whose requests are in a file, at OpenAI and Gemini."""

import io
import json

import openai
import pytest
from google.genai import _api_client, errors

from tests import servers
from tests.batch_jobs.conftest import FLASH, FLASH_RESULT, MINI_RESULT, chat_lines, contents
from tests.proxy.formats import TEXT
from tests.support import run_sql
from tillbook import Ledger, usd
from tillbook.batch_jobs import inputs

pytestmark = pytest.mark.sqlite_is_enough


def submit(client, lines, endpoint="/v1/chat/completions", **more):
    file = client.files.create(file=("in.jsonl", lines), purpose="batch")
    return client.batches.create(input_file_id=file.id, endpoint=endpoint, completion_window="24h", **more)


def gemini_lines(count=3, **more):
    request = contents()[0] | {"generationConfig": {"maxOutputTokens": 100}, **more}
    return "".join(json.dumps({"key": "same", "request": request}) + "\n" for _ in range(count)).encode()


def upload(client, lines):
    return client.files.upload(file=io.BytesIO(lines), config={"mime_type": "jsonl"}).name


@pytest.mark.every_case_on_postgres
def test_the_results_file_is_the_customers_only_once_it_is_billed(shop, provider):
    client = shop.sdk("openai")
    made = submit(client, chat_lines(), output_expires_after={"anchor": "created_at", "seconds": 3600})
    assert provider.last.submission["output_expires_after"]["seconds"] == 3 * 86_400
    assert 3 * 30 < shop.held() < 3 * 60
    provider.end(outcome="expired", served=2)
    with pytest.raises(openai.NotFoundError):
        client.files.delete(provider.last.output_file)

    output = client.batches.retrieve(made.id).output_file_id
    assert (shop.amounts(), shop.held()) == ([MINI_RESULT] * 2, 0)
    assert client.files.content(output).text.count(TEXT) == 2
    assert (output in [file.id for file in client.files.list()], client.batches.list().data[0].id) == (True, made.id)
    shop.ledger.create_account("other", credit_limit=usd(1))
    other = shop.sdk("openai", "other")
    again = {"input_file_id": made.input_file_id, "endpoint": made.endpoint, "completion_window": "24h"}
    for ask in (lambda: other.files.content(output), lambda: other.batches.create(**again)):
        with pytest.raises(openai.NotFoundError):
            ask()
    assert (list(other.batches.list()), client.files.delete(output).deleted) == ([], True)


def test_a_batch_whose_answer_was_lost_is_found_by_its_file(shop, provider):
    client = shop.sdk("openai")
    provider.next_submission = "lose answer"
    with pytest.raises(openai.APIStatusError, match="may or may not exist"):
        submit(client, chat_lines())
    provider.end()
    shop.later(minutes=1)
    assert (shop.amounts(), shop.held(), shop.doubts()) == ([MINI_RESULT] * 3, 0, [])
    assert [batch.id for batch in client.batches.list()] == [provider.last.id]


@pytest.mark.parametrize("pricing", [{"default_max_output_tokens": 300}])
def test_a_file_is_checked_and_bounded_as_it_is_uploaded(shop, provider):
    client = shop.sdk("openai")
    for lines, why in [
        (chat_lines(1) + chat_lines(1, novelty=1), "Request 2 of the batch: The field `novelty`"),
        (chat_lines(1) + b"{oops\n", "Line 2"),
        (chat_lines(1).replace(b"chat/completions", b"videos"), "url must be"),
        (b"\n", "no requests"),
    ]:
        with pytest.raises(openai.BadRequestError, match=why):
            submit(client, lines)
    assert provider.files == {}
    with pytest.raises(openai.BadRequestError, match="are for /v1/chat/completions"):
        submit(client, chat_lines(), "/v1/embeddings")
    unmeasured = client.files.create(file=("in.jsonl", chat_lines()), purpose="user_data").id
    with pytest.raises(openai.BadRequestError, match="no batch's input"):
        client.batches.create(input_file_id=unmeasured, endpoint="/v1/chat/completions", completion_window="24h")
    with pytest.raises(openai.PermissionDeniedError):
        submit(shop.sdk("openai", models=["openai/gpt-4o"]), chat_lines())
    submit(client, chat_lines(1, max_tokens=None))
    assert (len(provider.batches), provider.last.requests[0]["body"]["max_completion_tokens"]) == (1, 300)


@pytest.mark.parametrize(
    ("path", "body", "amount"),
    [
        ("/v1/responses", {"model": "gpt-4o-mini", "input": "Hi"}, MINI_RESULT),
        ("/v1/embeddings", {"model": "text-embedding-3-large", "input": "Hi"}, 1),
        ("/v1/moderations", {"model": "omni-moderation-latest", "input": "Hi"}, 0),
        ("/v1/images/generations", {"model": "gpt-image-1", "prompt": "A till"}, 20_050),
    ],
)
def test_each_of_openais_endpoints_is_billed(shop, provider, path, body, amount):
    client = shop.sdk("openai")
    submit(client, json.dumps({"custom_id": "a", "method": "POST", "url": path, "body": body}).encode(), path)
    provider.end()
    shop.later()
    assert (shop.amounts(), shop.held(), list(shop.ledger.reviews())) == ([amount], 0, [])


def test_a_response_from_a_batch_can_be_continued(shop, provider):
    def line(**more):
        body = {"model": "gpt-4o-mini", "input": "Hi", **more}
        return json.dumps({"custom_id": "a", "method": "POST", "url": "/v1/responses", "body": body}).encode()

    client = shop.sdk("openai")
    with pytest.raises(openai.NotFoundError):
        submit(client, line(previous_response_id="call-1"), "/v1/responses")
    client.batches.cancel(submit(client, line(), "/v1/responses").id)
    assert submit(client, line(previous_response_id="call-1"), "/v1/responses").status == "in_progress"


@pytest.mark.parametrize("piece", [2**23, 250], ids=["whole", "in pieces"])
def test_geminis_file_is_measured_as_it_is_uploaded(shop, provider, monkeypatch, piece):
    monkeypatch.setattr(_api_client, "CHUNK_SIZE", piece)
    client = shop.sdk("google")
    made = client.batches.create(model=FLASH, src=upload(client, gemini_lines(5).rstrip()))
    [job] = shop.ledger.batch_jobs()
    assert (job.requests, 5 * 125 < job.held < 5 * 200) == (5, True)
    provider.end(served=4)
    shop.later()
    assert (shop.amounts(), shop.held()) == ([FLASH_RESULT] * 4, 0)
    assert client.files.download(file=client.batches.get(name=made.name).dest.file_name).count(TEXT.encode()) == 4


def test_a_file_that_gemini_could_read_in_another_way_is_refused(shop, provider):
    client = shop.sdk("google")
    twice = gemini_lines(1).replace(b'"maxOutputTokens"', b'"maxOutputTokens": 60000, "maxOutputTokens"')
    for lines, why in [(twice, "a name twice"), (gemini_lines(1, novelty=1), "novelty")]:
        with pytest.raises(errors.APIError, match=why):
            upload(client, lines)
    for lines, why in [
        (b"Some notes.", "Upload the requests here"),
        (gemini_lines(1, model="gemini-2.5-pro"), "another model"),
    ]:
        with pytest.raises(errors.ClientError, match=why):
            client.batches.create(model=FLASH, src=upload(client, lines))
    assert provider.batches == {}


def test_a_file_of_which_another_process_saw_a_piece_is_no_batchs_input(shop, provider, url, config):
    http, lines = shop.http(), gemini_lines(1)
    start = {"x-goog-upload-protocol": "resumable", "x-goog-upload-header-content-length": str(2 * len(lines))}
    begun = http.post("/google/upload/v1beta/files", json={}, headers=start | {"x-goog-upload-command": "start"})
    address = begun.headers["x-goog-upload-url"]
    with servers.serving(url, config, shop.clock) as other:
        for server, offset, command in [
            (shop.url, 0, ""),
            (other, len(lines), ""),
            (shop.url, len(lines), ",finalize"),
        ]:
            headers = {"x-goog-upload-command": f"upload{command}", "x-goog-upload-offset": str(offset)}
            answer = http.post(address.replace(shop.url, server), content=lines, headers=headers)
    with pytest.raises(errors.ClientError, match="Upload the requests here"):
        shop.sdk("google").batches.create(model=FLASH, src=answer.json()["file"]["name"])


def test_a_failure_that_comes_with_the_status_200_is_free(shop, provider):
    line = {"custom_id": "a", "method": "POST", "url": "/v1/responses", "body": {"model": "gpt-4o-mini", "input": "Hi"}}
    submit(shop.sdk("openai"), json.dumps(line).encode(), "/v1/responses")
    failure = {"status": "failed", "error": {"code": "server_error", "message": "Sorry."}, "output": [], "usage": None}
    provider.end(change=lambda answer: answer | failure)
    shop.later()
    assert (shop.amounts(), shop.held(), list(shop.ledger.reviews())) == ([], 0, [])


def test_lists_of_prompts_of_many_lengths_are_priced_together(shop, monkeypatch):
    monkeypatch.setattr(inputs, "MOST_GROUPS", 10)
    line = {"custom_id": "a", "method": "POST", "url": "/v1/completions"}
    bodies = ({"model": "gpt-3.5-turbo-instruct", "prompt": ["a" * (5_000 + more)] * 2} for more in range(20))
    submit(shop.sdk("openai"), "\n".join(json.dumps(line | {"body": body}) for body in bodies).encode(), line["url"])
    assert shop.held() > 20 * 10_000 * 0.75  # The two prompts are longer than the window of 4,096 tokens.


def test_a_file_is_submitted_only_in_the_format_in_which_it_was_measured(shop, provider):
    file = upload(shop.sdk("google"), gemini_lines(1))
    body = {"input_file_id": file, "endpoint": "any:generateContent", "completion_window": "24h"}
    answer = shop.http().post("/google/v1beta/batches", json=body)
    assert (answer.status_code, "requests are for" in answer.text, provider.batches) == (400, True, {})


def test_a_lost_batch_is_not_taken_by_a_submission_for_another_model(shop, provider):
    client = shop.sdk("google")
    file = upload(client, gemini_lines(1))
    for provider.next_submission, model in [("lose request", "gemini-2.5-pro"), ("lose answer", FLASH)]:
        with pytest.raises(errors.APIError, match="may or may not exist"):
            client.batches.create(model=model, src=file)
        shop.clock.advance(seconds=1)
    shop.later(minutes=30)
    assert ([job.state for job in shop.ledger.batch_jobs()], len(shop.doubts())) == (["unconfirmed"] * 2, 2)


def test_results_are_read_at_the_address_that_took_the_batch(shop, provider, url, config):
    submit(shop.sdk("openai"), chat_lines(1))
    provider.end()
    provider.needs_query = {"tenant": "ours"}
    settings = config["providers"]["openai"]
    config = config | {"providers": {"openai": settings | {"base_url": f"{settings['base_url']}?tenant=ours"}}}
    with Ledger(url, clock=shop.clock, config=config, background=False) as worker:
        worker.run_due()
    assert shop.amounts() == [MINI_RESULT]


@pytest.mark.every_case_on_postgres
def test_the_user_whom_the_requests_name_is_budgeted_and_erased(shop, provider, url):
    shop.ledger.set_budget("each", account="acme", per="user", limit=200, window="lifetime")
    client = shop.sdk("openai")
    submit(client, chat_lines(user="ann@example.com"))
    with pytest.raises(openai.APIStatusError, match="spending limit"):
        submit(client, chat_lines(safety_identifier="ann@example.com"))
    provider.end()
    shop.later()
    assert [charge.user for charge in shop.ledger.charges("acme")] == ["ann@example.com"] * 3
    shop.ledger.erase_user("acme", "ann@example.com", reason="asked")
    assert "ann@" not in str([run_sql(url, f"select * from {table}") for table in ("batch_inputs", "charges")])


@pytest.mark.parametrize("second", [{"user": "bob"}, {}])
def test_a_batch_for_several_users_needs_one_who_pays(shop, provider, second):
    lines = chat_lines(1, user="ann") + chat_lines(1, **second)
    with pytest.raises(openai.BadRequestError, match="same end user"):
        submit(shop.sdk("openai"), lines)
    assert (provider.batches, shop.held()) == ({}, 0)
    submit(shop.sdk("openai"), lines, extra_headers={"x-tillbook-user": "cy"})
    submit(shop.sdk("openai", user="di"), lines)
    assert {hold.user for hold in shop.ledger.holds("acme")} == {"cy", "di"}
