"""Facts about a top-up that is under way, in doubt, or lost."""

import pytest
from msgspec.structs import replace

from tests.in_memory.paying import CARDS, open_top_up, paid, pay, tell
from tests.in_memory.till import HOUR, has
from tests.support import NOON
from tests.wording import naming
from tillbook import usd
from tillbook.db.records import SERVICE, id_stem
from tillbook.payments.operations.facts import Observe
from tillbook.payments.operations.top_ups import SaveCard
from tillbook.payments.records import facts
from tillbook.payments.records.payments import TopUp
from tillbook.reviews.records import Review, review_id

LOST = facts.LostTopUp(
    amount=usd(10),
    fee=usd(1),
    currency="USD",
    rate=10**10,
    local_amount=1000,
    local_fee=100,
    is_refill=False,
    live=True,
)
LATE = facts.Paid(top_up=f"top_{id_stem(NOON - HOUR)}", payment_id="pi_1", local_amount=1100, currency="USD", live=True)


def test_a_reference_is_replaced_once_and_only_while_the_payment_is_on_its_way(till):
    id = open_top_up(till).id
    has(tell(till, facts.Noted(top_up=id, replaces=None, reference="early")), reference=None, replayed=True)
    tell(till, facts.Pending(top_up=id, reference="one"))
    has(tell(till, facts.Noted(top_up=id, replaces="one", reference="two")), reference="two", replayed=False)
    has(tell(till, facts.Noted(top_up=id, replaces="one", reference="three")), reference="two", replayed=True)
    assert till.one(TopUp).reference == "two"


def test_a_decline_is_no_longer_shown_once_the_payer_has_tried_again(till):
    id = open_top_up(till).id
    tell(till, facts.Opened(top_up=id, url="https://pay"))
    for declines, again in enumerate([facts.Nudge(top_up=id), facts.Pending(top_up=id)], 1):
        tell(till, facts.SentBack(top_up=id, url=None, reason="declined", declines=declines))
        assert tell(till, again) == till.one(TopUp, failure=None)
    tell(till, facts.Failed(top_up=id, reason="No funds."))
    assert tell(till, facts.Nudge(top_up=id)).failure == "No funds."


def test_a_payment_that_names_a_card_page_is_not_credited(till):
    page = till.do(SaveCard, offer=CARDS)
    assert tell(till, paid(page, local_amount=100)) == page
    has(till.one(Review), kind="unmatched_payment", message=naming("pi_1", "1.00 USD", "it matches no top-up."))


@pytest.mark.parametrize("kind", ["checkout", "refill"])
def test_a_lost_top_up_is_rebuilt_and_credited_once(till, kind):
    for _ in range(2):
        top_up = till.do(Observe, rail="stripe", fact=LATE, lost=replace(LOST, is_refill=kind == "refill"))
    has(top_up, id=LATE.top_up, rail="stripe", kind=kind, state="paid", created_at=NOON - HOUR, expires_at=NOON)
    assert (till.journal(), till.all(Review)) == ([("grant", usd(10))], [])


def test_a_lost_refill_counts_in_its_month_although_its_settings_are_lost_too(till):
    till.do(Observe, rail="stripe", fact=LATE, lost=replace(LOST, is_refill=True))
    has(till.account.auto_refill, account="acme", enabled=False, threshold=0, amount=usd(10), monthly_cap=usd(11))
    has(till.account.auto_refill, month="2026-12", spent=usd(10), fees=usd(1))


def test_a_stamp_does_not_overrule_a_top_up_that_is_stored(till):
    top_up = open_top_up(till, 20)
    assert till.do(Observe, rail="stripe", fact=replace(LATE, top_up=top_up.id), lost=LOST).state == "review"


def test_a_payment_whose_account_is_lost_too_waits_for_a_person(till):
    assert till.do(Observe, account=SERVICE, rail="stripe", fact=LATE, lost=LOST) is None
    has(till.one(Review), about="pi_1", message=naming("pi_1", "by stripe", "$10.00", LATE.top_up, "restore"))


def test_each_way_in_which_one_payment_fails_to_match_is_its_own_item(till):
    provisional, elsewhere = open_top_up(till), open_top_up(till)
    tell(till, paid(provisional, "stand-in", is_provisional=True))
    tell(till, paid(elsewhere, top_up=None))
    till.buy(usd(9))
    tell(till, paid(provisional))
    tell(till, paid(elsewhere))
    stored_as = (None, "credited twice", "credited elsewhere")  # Another id would raise a closed item again.
    assert {item.id for item in till.all(Review)} == {review_id("unmatched_payment", "pi_1", way) for way in stored_as}


def test_a_doubt_holds_up_only_an_unfinished_top_up(till):
    done, waiting = pay(till), open_top_up(till)
    assert tell(till, facts.Doubt(top_up=done.id, payment_id="pi_1", message="Known.")) == done
    assert tell(till, facts.Doubt(top_up=done.id, payment_id="pi_2", message="Another.")) == done
    assert tell(till, facts.Doubt(top_up=waiting.id, payment_id="pi_3", message="Unsure.")).state == "review"
    assert {review.about for review in till.all(Review, kind="payment_in_doubt")} == {"pi_2", "pi_3"}
