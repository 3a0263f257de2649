import pytest

from tests.support import MINI, NOON, chat_response
from tillbook import InvalidRequest


@pytest.fixture
def config():
    return {"pricing": {"markup_bps": 10_000}}


@pytest.fixture
def used(funded, clock):
    call = {"model": MINI, "response": chat_response()}
    funded.create_account("other")
    funded.record("other", at=clock.after(days=-25), **call)
    funded.refund(funded.charge("acme", user="ann", feature="chat", **call).id, 200, reason="slow")
    funded.charge("acme", user="ann", run="job", byok=True, **call)
    clock.advance(hours=12)
    funded.charge("acme", amount=50, cost=10)
    return funded


def test_the_total_leaves_customers_own_keys_out_of_the_margin(used):
    [row] = used.usage()
    assert (row.calls, row.input_tokens, row.output_tokens) == (4, 30_000, 3000)
    assert (row.cost, row.amount, row.margin, row.byok_cost) == (4210, 8250, 4040, 2100)


def test_a_report_is_by_any_labels(used):
    expected = {
        "day": [("2026-11-30", 4200), ("2026-12-25", 4000), ("2026-12-26", 50)],
        "month": [("2026-11", 4200), ("2026-12", 4050)],
        "account": [("acme", 4050), ("other", 4200)],
        "model": [(MINI, 8200), (None, 50)],
        "user": [("ann", 4000), (None, 4250)],
        "feature": [("chat", 4000), (None, 4250)],
        "run": [("job", 0), (None, 8250)],
        "key": [(None, 8250)],
    }
    assert {by: [(getattr(row, by), row.amount) for row in used.usage(by=by)] for by in expected} == expected


def test_a_report_is_narrowed_by_labels_and_time(used, clock):
    rows = used.usage(by=["day", "user"], account="acme", model="gpt-4o-mini", since=NOON, until=clock.now)
    assert [(row.day, row.user, row.calls) for row in rows] == [("2026-12-25", "ann", 2)]
    assert used.usage(user="' or 1=1 --")[0].calls == 0
    with pytest.raises(InvalidRequest, match="by must be"):
        used.usage(by="colour")
