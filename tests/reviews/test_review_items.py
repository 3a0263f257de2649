"""Review items that several people work on, and those whose cause is mended in another account or by a job."""

from contextlib import suppress

import pytest

from tests.in_memory.till import copy_of
from tests.support import MINI
from tillbook import HoldClosed, InvalidRequest, Usage, usd


def marked_call(ledger):
    return ledger.record("acme", model=MINI, usage=Usage(input_tokens=10), service_tier="platinum")


def resolutions(ledger):
    return [item.resolution for item in ledger.reviews(include_resolved=True)]


def test_an_item_that_was_dismissed_cannot_be_booked(funded):
    hold = funded.release(funded.reserve("acme", model=MINI, input_tokens=10).id)
    with suppress(HoldClosed):
        funded.settle(hold.id, amount=usd(1))
    [item] = funded.reviews()
    who = funded.resolve_review(item.id, actor="ann").resolved_by
    assert funded.resolve_review(item.id, actor="ann").replayed
    with pytest.raises(InvalidRequest, match=f"was dismissed by {who} on 20.* UTC"):
        funded.resolve_review(item.id, book=True, actor="bob")
    assert list(funded.charges("acme")) == []


def test_an_item_about_a_mark_closes_with_its_last_call_and_comes_back_with_the_next(funded, clock):
    for call in [marked_call(funded), marked_call(funded)]:
        funded.run_due()
        assert resolutions(funded) == [None]
        funded.correct(call.id, amount=5, cost=4, reason="priced by hand")
    funded.run_due()
    assert resolutions(funded) == ["mended"]
    clock.advance(hours=1)
    again = marked_call(funded)
    for _ in range(2):
        funded.run_due()
        assert [(item.charge_id, item.marked_calls) for item in funded.reviews()] == [(again.id, 1)]


def test_a_dismissed_mark_is_raised_again_after_a_month_if_calls_still_get_it(funded, clock):
    def dismiss():
        [item] = funded.reviews()
        funded.resolve_review(item.id)

    def open_after(days):
        clock.advance(days=days)
        funded.run_due()
        return len(list(funded.reviews()))

    marked_call(funded)
    dismiss()
    assert open_after(1) == 0
    marked_call(funded)
    assert [open_after(28), open_after(1)] == [0, 1]
    dismiss()
    assert open_after(60) == 0


def test_a_settle_that_bills_a_call_after_its_hold_was_purged_closes_the_item_for_its_usage(funded, clock):
    hold = funded.reserve("acme", amount=usd(1))
    funded.release(hold.id)
    with suppress(HoldClosed):
        funded.settle(hold.id, amount=usd(1))
    clock.advance(days=31)
    funded.run_due()
    assert resolutions(funded) == [None]
    funded.settle(hold.id, amount=usd(1), terms=copy_of(hold))
    funded.run_due()
    assert [item.resolution for item in funded.reviews(include_resolved=True) if item.unbooked] == ["mended"]
