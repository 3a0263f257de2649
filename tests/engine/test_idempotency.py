import json

import pytest

from tests.support import MINI, chat_response, journal
from tillbook import IdempotencyConflict, InsufficientCredit, usd

WRITES = {
    "grant": lambda ledger, n, **key: ledger.grant("acme", n, reason="why", **key),
    "adjust": lambda ledger, n, **key: ledger.adjust("acme", -n, reason="why", actor="ops", **key),
    "charge": lambda ledger, n, **key: ledger.charge("acme", amount=n, **key),
    "record": lambda ledger, n, **key: ledger.record("acme", amount=n, **key),
    "reserve": lambda ledger, n, **key: ledger.reserve("acme", amount=n, **key),
    "refund": lambda ledger, n, **key: ledger.refund(next(ledger.charges("acme")).id, n, reason="why", **key),
    "correct": lambda ledger, n, **key: ledger.correct(next(ledger.charges("acme")).id, amount=n, reason="why", **key),
    "set_allowance": lambda ledger, n, **key: ledger.set_allowance("acme", n, **key),
    "set_credit_limit": lambda ledger, n, **key: ledger.set_credit_limit("acme", n, **key),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_replay_changes_nothing_and_other_content_conflicts(funded, write):
    funded.charge("acme", amount=usd(1))
    first = write(funded, 5, idempotency_key="k")
    before = funded.balance("acme"), journal(funded)

    again = write(funded, 5, idempotency_key="k")
    assert (first.replayed, again.replayed, getattr(again, "id", None)) == (False, True, getattr(first, "id", None))
    with pytest.raises(IdempotencyConflict):
        write(funded, 6, idempotency_key="k")
    assert (funded.balance("acme"), journal(funded)) == before


def test_a_default_that_is_spelled_out_is_the_same_content(funded):
    parsed = json.loads('{"timezone": "UTC", "ttl": 900}')
    funded.set_allowance("acme", 5, idempotency_key="k")
    funded.reserve("acme", amount=5, idempotency_key="k")
    assert funded.set_allowance("acme", 5, timezone=parsed["timezone"], idempotency_key="k").replayed
    assert funded.reserve("acme", amount=5, ttl=parsed["ttl"], idempotency_key="k").replayed


def test_a_refusal_does_not_use_up_the_key(ledger):
    with pytest.raises(InsufficientCredit):
        ledger.charge("acme", amount=5, idempotency_key="k")
    ledger.grant("acme", 5, reason="top-up")
    assert not ledger.charge("acme", amount=5, idempotency_key="k").replayed


def test_keys_are_scoped_to_account_and_operation(ledger):
    ledger.create_account("other")
    writes = [ledger.grant(account, 5, reason="why", idempotency_key="k") for account in ("acme", "other")]
    writes.append(ledger.charge("acme", amount=5, idempotency_key="k"))
    assert not any(write.replayed for write in writes)


def test_record_skips_a_response_that_was_billed_and_settle_never_does(funded):
    response = chat_response(id="chatcmpl-1")
    for _ in range(2):
        funded.settle(funded.reserve("acme", model=MINI, input_tokens=10_000).id, response=response)
    assert funded.record("acme", model=MINI, response=response).replayed
    assert not funded.record("acme", model=MINI, response=chat_response(completion=0, id="chatcmpl-1")).replayed
    assert journal(funded)[1:] == [("charge", -2100), ("charge", -2100), ("charge", -1500)]


def test_calls_that_share_a_request_id_are_each_billed(funded):
    holds = [funded.reserve("acme", amount=5, request_id="trace") for _ in range(2)]
    assert [funded.settle(hold.id, amount=5).replayed for hold in holds] == [False, False]
    assert len(list(funded.charges("acme", request_id="trace"))) == 2
