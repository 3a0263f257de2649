"""No request gets a 500, and no answer is outside /openapi.json."""

import os

import pytest
import requests
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tests.server.calls import CALLS, batch, on_both_databases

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


def test_the_document_is_valid_openapi_3_1(document):
    assert document["openapi"] == "3.1.0"
    schemathesis.openapi.from_dict(document).validate()
    assert "(?!" not in str(document), "not every language's regular expressions can look ahead"


@on_both_databases
def test_schemathesis(api, server, ledger, operations):
    session = requests.Session()
    session.trust_env = False

    def check(case):
        case.headers = {**(case.headers or {}), "Authorization": api.headers["authorization"]}
        return case.call_and_validate(base_url=server, session=session, checks=CHECKS)

    def with_real_ids(name, case):
        """What was generated, on top of a good call."""
        real = CALLS[name].given(ledger)
        if "{id}" in case.path:
            case.path_parameters = {"id": real.pop(next(iter(real)))}
        if case.method in ("POST", "PUT"):
            ids = {name: real[name] for name in real.keys() & {"account", "model"}}
            case.body = real | (case.body if isinstance(case.body, dict) else {}) | ids
            case.media_type = "application/json"
        return case

    for name in CALLS:
        assert check(with_real_ids(name, operations[name].Case())).status_code == (
            200 if "A" in CALLS[name].who else 403
        ), name

    for name, operation in operations.items():
        cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode])

        @settings(max_examples=EXAMPLES, phases=[Phase.generate])
        @given(st.just(name), cases)
        def fuzz(name, case):
            check(case)
            if name in CALLS:
                check(with_real_ids(name, case))

        lift_all_limits(ledger)
        fuzz()


@on_both_databases
def test_odd_values_in_every_argument(api, ledger, document):
    """Commands that succeed stay stored, so the later reads meet their values too."""
    crashes = []
    for name, call in CALLS.items():
        lift_all_limits(ledger)
        arguments = document["components"]["schemas"][f"{name.title().replace('_', '')}Command"]["properties"]
        for argument in sorted(arguments.keys() - {"op"}):
            good = {"op": name, **call.given(ledger)}
            outcomes = zip(ODD, batch(api, *(good | {argument: odd} for odd in ODD)), strict=True)
            crashes += [(name, argument, odd) for odd, outcome in outcomes if outcome["status"] >= 500]
    assert not crashes, "\n".join(map(str, crashes))
