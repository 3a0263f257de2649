"""Each operation reaches the server as the client made it, and its result comes back as the server made it.

The rules do not know where their caller is, so the domains test them on a local ledger only.
"""

from collections.abc import Iterator

import pytest

from tests.server.calls import CALLS
from tillbook.backends.arguments import as_arguments
from tillbook.backends.embedded import Embedded
from tillbook.backends.remote import Remote
from tillbook.engine.discovery import public_operations

OPERATIONS = {kind.__struct_config__.tag: kind for kind in public_operations()}
BEFORE = {"remove_price": "set_price", "remove_alias": "set_alias"}
ONLY_BY_HTTP = {"me", "my_request"}
"""These ask about the caller's key, and a ledger has no method for them."""
IN_PYTHON = {
    "adjust": {"account": "acme", "amount": 5, "reason": "typo", "actor": "ann"},
    "apply_plans": {"file": {"plans": {"max": {"price": 50, "credit": "$90"}}}},
    "apply_pricing": {"config": CALLS["apply_pricing"].arguments},
}
"""The arguments of the methods that differ from their routes."""
ADDED_ON_THE_WAY = {"idempotency_key", "actor", "caller", "base_url"}


@pytest.fixture
def config(outside):
    return outside.config()


def call(ledger, name, arguments):
    """By the public method, unless the operation is only for the console, the command line or a lease."""
    if hasattr(ledger, name) and name != "get_account":
        result = getattr(ledger, name)(**arguments)
        return list(result) if isinstance(result, Iterator) else result
    return ledger._loop.run(ledger._async._backend.call(OPERATIONS[name], **arguments))


def watch(monkeypatch, backend):
    """Return a list that gains the arguments and the result of each operation that such a backend runs."""
    seen, run = [], backend._run

    async def watched(self, operation):
        arguments = {name: value for name, value in as_arguments(operation).items() if name not in ADDED_ON_THE_WAY}
        seen.append((arguments, result := await run(self, operation)))
        return result

    monkeypatch.setattr(backend, "_run", watched)
    return seen


def test_no_operation_lacks_a_call():
    assert CALLS.keys() == OPERATIONS.keys()


@pytest.mark.parametrize("name", sorted(CALLS.keys() - ONLY_BY_HTTP))
def test_nothing_changes_on_the_way_there_or_back(remote, funded, outside, monkeypatch, name):
    if name in BEFORE:
        call(funded, BEFORE[name], CALLS[BEFORE[name]].given(funded, outside))
    funded.charge("acme", amount=5)
    arguments = IN_PYTHON.get(name) or CALLS[name].given(funded, outside)
    at_the_client, at_the_server = watch(monkeypatch, Remote), watch(monkeypatch, Embedded)
    call(remote, name, arguments)
    assert at_the_client[-1][0]["op"] == name
    assert at_the_client[-1] == at_the_server[-1]


def test_a_list_runs_past_one_page(remote, funded):
    for _ in range(501):
        funded.charge("acme", amount=1)
    assert list(remote.entries("acme")) == list(funded.entries("acme"))
