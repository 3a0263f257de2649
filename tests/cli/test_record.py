import json
from pathlib import Path

import pytest

from tests.support import MINI, chat_response
from tillbook.core.calls.cli import response_log

RECORD = "record acme log.jsonl"
MESSAGE = {"type": "message", "model": "claude-sonnet-4-5", "usage": {"input_tokens": 10_000, "output_tokens": 1_000}}
GEMINI = {"modelVersion": "gemini-2.5-flash", "usageMetadata": {"promptTokenCount": 10_000}}
SERVED = chat_response(service_tier="default")


def row(**response):
    return {"provider": "openai", "response": chat_response(**response)}


def write(*rows):
    Path("log.jsonl").write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))


def amounts(ledger):
    return [charge.amount for charge in ledger.charges("acme")]


@pytest.mark.parametrize("again", ["", "--user ann --at 2026-01-01T00:00Z"])
def test_recording_twice_charges_once(tillbook, acme, again):
    write(row(id="a"), row(id="a"), row(id="a", prompt=0), row(), row())
    assert tillbook(RECORD) == "Booked 4 for $0.0069, 1 already booked.\n"
    assert tillbook(f"{RECORD} {again}") == "Booked 0 for $0.00, 5 already booked.\n"
    assert amounts(acme) == [2_100, 600, 2_100, 2_100]


def test_rows_may_be_an_apps_and_an_unknown_app_fails_only_its_row(tillbook, acme):
    acme.set_listing("tutor", owner=acme.create_account("ann").id, markup_bps=2000)
    write(row(id="a") | {"app": "tutr"}, row(id="b"))
    assert tillbook(f"{RECORD} --app tutor", status=1) == (
        "line 1: There is no app 'tutr'; list it first.\nBooked 1 for $0.00252, 1 failed.\n"
    )


def test_a_log_that_has_grown_books_only_its_new_rows(tillbook, acme):
    write(*[row()] * 1_100, json.dumps(row(id="a"))[:30])
    assert tillbook.json(RECORD, status=1)["booked"] == 1_100
    write(*[row()] * 1_100, row(id="a"), row())
    assert tillbook(RECORD) == "Booked 2 for $0.0042, 1,100 already booked.\n"


def test_bad_rows_are_reported_by_line_and_the_others_are_booked(tillbook, acme):
    bad = {
        "not JSON": "{oops",
        "not a JSON object": [row()],
        "no usage": {"provider": "openai", "response": None},
        "no-such-model": row(model="no-such-model"),
        "prompt_tokens": row(prompt=-1),
        "names no provider": chat_response(),
        "time zone": row() | {"at": "2026-01-01T00:00:00"},
        "user must be": row() | {"user": 42},
    }
    write(row(id="a"), "", *bad.values(), row(id="b"))
    summary = tillbook.json(RECORD, status=1)
    assert (summary["booked"], summary["failed"]) == (2, len(bad))
    for line, (cause, error) in enumerate(zip(bad, summary["errors"], strict=True), 3):
        assert error["line"] == line
        assert cause in error["message"]
    assert "line 3: The row is not JSON" in tillbook(RECORD, status=1)
    assert amounts(acme) == [2_100, 2_100]


def test_a_row_over_the_limit_is_refused_alone(tillbook, acme, monkeypatch):
    monkeypatch.setattr(response_log, "MAX_ROW_BYTES", 200)
    write(row(answer="a" * 1_000), row(), "oops")
    errors = tillbook.json(RECORD, status=1)["errors"]
    assert [(error["line"], "limit" in error["message"]) for error in errors] == [(1, True), (3, False)]
    assert amounts(acme) == [2_100]


def test_a_file_saved_another_way_holds_the_same_rows(tillbook, acme):
    write(row(answer="Zoë"))
    tillbook(RECORD)
    saved = "\ufeff\r\n " + json.dumps(row(answer="Zoë"), ensure_ascii=False, sort_keys=True) + "\r\n\r\n"
    assert tillbook("record acme -", input=saved.encode()) == "Booked 0 for $0.00, 1 already booked.\n"
    assert "save the file as UTF-8" in tillbook("record acme -", status=1, input=saved.encode("utf-16"))


def test_an_odd_answer_does_not_keep_a_call_from_being_billed(tillbook, acme):
    write(row(logprob=float("-inf")), row(answer="half an emoji: \ud83d"))
    assert tillbook(RECORD) == "Booked 2 for $0.0042.\n"


def test_a_rows_own_fields_come_before_the_options(tillbook, acme):
    o3 = chat_response(model="o3", completion=0)
    write({"response": o3, "user": "bob", "at": "2025-01-01T00:00Z"}, o3, chat_response(model="canary-7"))
    tillbook(f"{RECORD} --model {MINI} --user ann --at 2026-01-01T00:00Z")
    charges = [(charge.user, charge.amount) for charge in acme.charges("acme")]
    assert charges == [("bob", 100_000), ("ann", 20_000), ("ann", 2_100)]


@pytest.mark.parametrize(
    ("provider", "served", "failed", "amount"),
    [
        (
            "openai",
            {"custom_id": "1", "response": {"status_code": 200, "body": SERVED}, "error": None},
            {"custom_id": "2", "response": {"status_code": 400, "body": {"error": {}}}, "error": None},
            1_050,
        ),
        (
            "openai",
            {"custom_id": "1", "response": {"status_code": 200, "body": SERVED}},
            {"custom_id": "2", "response": None, "error": {"code": "batch_expired"}},
            1_050,
        ),
        (
            "anthropic",
            {"custom_id": "1", "result": {"type": "succeeded", "message": MESSAGE}},
            {"custom_id": "2", "result": {"type": "expired"}},
            22_500,
        ),
        ("google", {"key": "1", "response": GEMINI}, {"key": "2", "error": {"code": 400}}, 1_500),
        ("vertex", {"request": {}, "status": "", "response": GEMINI}, {"request": {}, "status": "Bad Request"}, 1_500),
    ],
)
def test_batch_results_are_billed_at_batch_rates(tillbook, acme, provider, served, failed, amount):
    write(served, failed)
    assert tillbook(f"{RECORD} --provider {provider}").endswith(", 1 not served.\n")
    assert tillbook.json(f"{RECORD} --provider {provider}")["already_booked"] == 1
    assert amounts(acme) == [amount]


def test_a_batchs_input_file_does_not_pass_for_its_results(tillbook, acme):
    write(
        {"custom_id": "1", "method": "POST", "body": {}}, {"custom_id": "2", "params": {}}, {"key": "3", "request": {}}
    )
    assert tillbook.json(f"{RECORD} --provider openai", status=1)["failed"] == 3


@pytest.mark.parametrize("own", [{"custom_id": "1", "provider": "openai"}, {"custom_id": "1"}, {"key": "team-a"}])
def test_a_logs_own_fields_do_not_make_it_a_batch(tillbook, acme, own):
    write(own | {"response": chat_response()})
    assert tillbook(f"{RECORD} --provider openai") == "Booked 1 for $0.0021.\n"


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("start", ["", "\ufeff\r\n"])
def test_a_json_array_is_named_as_the_fault(tillbook, acme, start, indent):
    Path("log.jsonl").write_text(start + json.dumps([row(id="a"), row(id="b")], indent=indent), encoding="utf-8")
    [message] = tillbook(RECORD, status=1).splitlines()
    assert "The file is a JSON array, so nothing was booked" in message
    assert amounts(acme) == []


def test_a_charge_at_a_reported_cost_is_explained_with_its_tokens(tillbook, acme):
    usage = {"prompt_tokens": 195_902, "completion_tokens": 312, "cost": 0.013756}
    write({"provider": "openrouter", "response": {"model": "deepseek/deepseek-v4-flash-0731", "usage": usage}})
    tillbook(RECORD)
    explained = tillbook(f"explain {next(iter(acme.charges('acme'))).id}")
    assert "195,902 in, 312 out" in explained
    assert "$0.013756 (as the provider reported)" in explained
