import pytest

from tests.in_memory.paying import CARDS, open_top_up, save_card, tell
from tests.in_memory.till import DAY, HOUR, has
from tests.support import NOON
from tillbook import usd
from tillbook.db.records import SERVICE
from tillbook.payments.operations.refills import SetAutoRefill, StartRefill
from tillbook.payments.records import facts
from tillbook.payments.records.payments import TopUp
from tillbook.payments.restores.operations import NoteRestore, WithdrawRefill
from tillbook.reviews.operations import ResolveReview
from tillbook.reviews.records import Review


def note(till, message, noticed_at=NOON, needs_a_person=True):
    terms = {"since": NOON - DAY, "noticed_at": noticed_at, "needs_a_person": needs_a_person}
    till.do(NoteRestore, account=SERVICE, message=message, **terms)


def test_each_restore_is_announced_once_and_raises_an_item_only_when_it_needs_a_person(till):
    note(till, "First.", needs_a_person=False)
    assert till.all(Review) == []
    note(till, "Stuck.")
    note(till, "Second.", noticed_at=NOON + HOUR)
    assert sorted(item.message for item in till.all(Review, kind="restored")) == ["Second.", "Stuck."]
    event = {"account": None, "since": f"{NOON - DAY:%FT%TZ}"}
    assert till.events("ledger.restored") == [event | {"message": "First."}, event | {"message": "Second."}]


def test_a_restores_item_follows_the_news_until_it_is_closed(till):
    note(till, "Behind.")
    note(till, "Caught up.", needs_a_person=False)
    has(item := till.one(Review), message="Caught up.", charge_id=None)
    till.do(ResolveReview, account=SERVICE, review_id=item.id, actor="ann")
    note(till, "Later.")
    has(till.one(Review), message="Caught up.", resolution="dismissed")


@pytest.fixture
def refill(till):
    save_card(till)
    till.do(SetAutoRefill, threshold=usd(5), amount=usd(10), monthly_cap=usd(50), offer=CARDS)
    return till.do(StartRefill, offer=CARDS)


def test_a_withdrawn_refill_fails_and_is_no_decline(till, refill):
    till.do(WithdrawRefill, top_up=refill.id)
    withdrawn = till.one(TopUp, id=refill.id)
    assert (withdrawn.state, "restore" in withdrawn.failure) == ("failed", True)
    has(till.account.auto_refill, attempt=None, declines=0, paused_until=None)


def test_only_a_refill_that_the_rail_does_not_have_is_withdrawn(till, refill):
    tell(till, facts.Pending(top_up=refill.id))
    checkout, before = open_top_up(till), till.all(TopUp)
    for id in (refill.id, checkout.id, "top_unknown"):
        till.do(WithdrawRefill, top_up=id)
    assert till.all(TopUp) == before
