from msgspec.structs import astuple, replace

from tests.support import NOON
from tillbook import Usage
from tillbook.core.calls.records.calls import Charge
from tillbook.core.calls.records.rollups import additions

CALL = Charge(
    id="chg_1", account="acme", price_book=1, markup_bps=0, occurred_at=NOON, booked_at=NOON, amount=9, cost=7
)


def test_a_call_adds_to_its_day_and_its_month_for_its_account_and_for_the_service():
    usage = Usage(input_tokens=10, output_tokens=20, cache_read_tokens=3, cache_write_tokens=4)
    call, figures = replace(CALL, usage=usage, model="p/m", key_id="key", refunded=1), (1, 10, 20, 3, 4, 7, 8)
    assert list(map(astuple, additions([(None, call)], shard=5))) == [
        ("", "day", "2026-12-25", "p/m", "", False, 5, *figures),
        ("", "month", "2026-12", "p/m", "", False, 5, *figures),
        ("acme", "day", "2026-12-25", "p/m", "key", False, 0, *figures),
        ("acme", "month", "2026-12", "", "", False, 0, *figures),
    ]


def test_calls_add_up_and_a_change_adds_only_its_difference():
    changes = [(None, CALL), (CALL, replace(CALL, amount=10)), (None, replace(CALL, account="ann"))]
    assert astuple(additions(changes, 0)[0]) == ("", "day", "2026-12-25", "", "", False, 0, 2, 0, 0, 0, 0, 14, 19)
    assert additions([(CALL, CALL)], 0) == []
