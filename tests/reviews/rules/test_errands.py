"""A person's word on a dead errand closes its item, unless the rail knows better."""

import pytest

from tests.in_memory.paying import pay
from tests.in_memory.till import has, invalid
from tests.wording import naming
from tillbook.alerts.operations import ResolveMessage
from tillbook.core.outbox.operations import GiveUp
from tillbook.payments.operations.payments import RefundPayment
from tillbook.payments.records.errands import RailAnswer
from tillbook.reviews.records import Review


@pytest.fixture
def errand(till):
    """The id of a refund's dead errand."""
    pay(till)
    id = f"msg_{till.do(RefundPayment, payment_id='pi_1', reason='asked').refunds[0].own_id}"
    return till.do(GiveUp, id=id, lease=None, error="down").id


@pytest.mark.parametrize("action", ["charge", "release"])
def test_an_errand_is_neither_charged_nor_released(till, errand, action):
    assert till.refusal(ResolveMessage, id=errand, action=action) == invalid(naming(errand, "no settle"), "action")


@pytest.mark.parametrize(("action", "resolution"), [("made", "booked"), ("not_made", "dismissed")])
def test_the_item_ends_as_the_person_says(till, errand, action, resolution):
    has(till.do(ResolveMessage, id=errand, action=action, actor="eve"), state="done", error=naming("eve"))
    has(till.one(Review, message_id=errand), resolution=resolution, resolved_by="eve")


def test_an_errand_whose_rail_has_the_money_is_retried_whatever_the_person_says(till, errand):
    finding = RailAnswer(till.now, True)
    assert till.do(ResolveMessage, id=errand, action="not_made", actor="eve", finding=finding).state == "pending"
    has(till.one(Review, message_id=errand), resolution="dismissed", resolved_by="eve")
