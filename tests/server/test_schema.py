"""No request gets a 500, and no answer is outside /openapi.json."""

import os
from urllib.parse import quote
from uuid import uuid4

import pytest
import requests
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tests.server.calls import CALLS, WITHOUT_A_TOKEN, batch, on_both_databases
from tests.support import IS_SOAK, sample

# PostgreSQL refuses more than SQLite does, so it is the one that every run sweeps.
swept = on_both_databases if IS_SOAK else pytest.mark.parametrize("place", ["postgres"])

EXAMPLES = int(os.environ.get("TILLBOOK_FUZZ_EXAMPLES", "4"))
"""For each route."""

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
ODD_TIMES = ["0001-01-01T00:00:00Z", "1969-01-01T00:00:00Z", "9999-12-31T23:59:59Z"]
ODD_TEXT = ["", "\0", "x" * 256, "²", "٣", "9" * 18, "hold_", "chg_", "/", "../.."]
BEYOND_UTC = ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"]
ODD_NUMBERS = [-1, 0, 1.5, True, 2**31, 10**12, 10**15, 2**63, 10**400]
ODD_SHAPES = [None, [], [[]], ["\0"], {}, {"\0": 2**64}, {"model": [1], "usage": 1}]
ODD = [*ODD_TIMES, *BEYOND_UTC, *ODD_TEXT, *ODD_NUMBERS, *ODD_SHAPES]
ALWAYS = ["\0", 2**63, ODD_TIMES[-1]]
"""The likeliest to break a database. Each argument meets these and a sample of the rest."""

INSTEAD = [
    ("top_up", {"amount": None, "currency": "JPY", "local_amount": 3000}),
    ("record_payment", {"amount": None, "currency": "JPY", "local_amount": 3000}),
    ("refund_payment", {"reference": "by hand"}),
    ("set_currency", {"currency": "credits", "credit_name": "gems", "credit_value": 3}),
    ("set_listing", {"id": "gpt-4o", "kind": "model", "hosted": True}),
    ("pay_out", {"amount": 10_000, "method": "manual", "reference": "by hand"}),
]
"""Arguments that the usual call rules out."""
UNIQUE = {"record_payment": {"payment_id"}, "pay_out": {"reference"}}


@pytest.fixture
def config(outside):
    return outside.config()


@pytest.fixture
def document(api):
    return api.get("/openapi.json").json()


@pytest.fixture
def operations(document):
    schema = schemathesis.openapi.from_dict(document)
    return {result.ok().definition.raw["operationId"]: result.ok() for result in schema.get_all_operations()}


def lift_all_limits(ledger):
    ledger.set_credit_limit("acme", "unlimited")
    ledger.resume("acme")
    for budget in ledger.budgets() + ledger.budgets("acme"):
        ledger.delete_budget(budget.id)
    for hold in list(ledger.holds("acme")):
        if hold.is_lease:  # A new rate limit would wait for this lease to end.
            ledger.release(hold.id)


def test_the_document_is_valid_openapi_3_1(document):
    assert document["openapi"] == "3.1.0"
    schemathesis.openapi.from_dict(document).validate()
    assert "(?!" not in str(document), "not every language's regular expressions can look ahead"


@swept
def test_schemathesis(api, server, ledger, outside, operations):
    session = requests.Session()
    session.trust_env = False

    def check(case):
        case.headers = {**(case.headers or {}), "Authorization": api.headers["authorization"]}
        return case.call_and_validate(base_url=server, session=session, checks=CHECKS)

    def with_real_ids(name, case):
        """What was generated, on top of a good call."""
        real = CALLS[name].given(ledger, outside)
        if "{id}" in case.path:
            case.path_parameters = {"id": quote(real.pop(next(iter(real))), safe="")}
        if case.method in ("POST", "PUT", "PATCH"):
            ids = {name: real[name] for name in real.keys() & {"account", "model"}}
            case.body = real | (case.body if isinstance(case.body, dict) else {}) | ids
            case.media_type = "application/json"
        else:
            case.query = real | (case.query if isinstance(case.query, dict) else {})
        return case

    for name in CALLS:
        assert check(with_real_ids(name, operations[name].Case())).status_code == (
            200 if "A" in CALLS[name].who else 403
        ), name

    for name, operation in sample(operations.items(), 25):
        if name in WITHOUT_A_TOKEN:
            continue  # A rail that is not set up rightly answers 503; test_payments.py has these.
        cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode])

        @settings(max_examples=EXAMPLES, phases=[Phase.generate])
        @given(st.just(name), cases)
        def fuzz(name, case):
            check(case)
            if name in CALLS:
                check(with_real_ids(name, case))

        lift_all_limits(ledger)
        fuzz()


@swept
def test_odd_values_in_every_argument(api, ledger, outside, document):
    """Commands that succeed stay stored, so the later reads meet their values too."""
    crashes = []
    for name, call in CALLS.items():
        lift_all_limits(ledger)
        arguments = document["components"]["schemas"][f"{name.title().replace('_', '')}Command"]["properties"]
        for argument in sorted(arguments.keys() - {"op"}):
            good = {"op": name, **call.given(ledger, outside)}
            values = [*ALWAYS, *sample((odd for odd in ODD if odd not in ALWAYS), 6, name + argument)]
            outcomes = zip(values, batch(api, *(good | {argument: odd} for odd in values)), strict=True)
            crashes += [(name, argument, odd) for odd, outcome in outcomes if outcome["status"] >= 500]
    assert not crashes, "\n".join(map(str, crashes))


@on_both_databases
def test_odd_values_in_the_other_ways_to_call(api, ledger, outside):
    def unused(good):
        """Or an odd command would be refused early, as a repeat of the good one."""
        return {name: uuid4().hex for name in UNIQUE.get(good["op"], ())}

    def is_taken(good, changes):
        # Alone, because the commands of a batch run in any order.
        (first,) = batch(api, good)
        others = batch(api, *(good | unused(good) | change for change in changes))
        assert [change for change, outcome in zip(changes, others, strict=True) if outcome["status"] >= 500] == []
        return first["status"] == 200

    rate = {"currency": "JPY", "day": "2026-12-25", "rate": 150 * 10**10}
    ledger.update_rates()
    for name, instead in INSTEAD:
        good = {"op": name, **CALLS[name].given(ledger, outside), **instead}
        assert is_taken(good, [{argument: odd} for argument in instead for odd in ODD]), name
    assert is_taken({"op": "update_rates"}, [{"rates": [rate | {field: odd}]} for field in rate for odd in ODD])
