"""Raising and reopening items, through a command that does nothing else."""

from typing import Any

from tests.in_memory.till import has
from tests.support import NOON
from tillbook.core.calls.records.calls import Charge
from tillbook.core.reviews.rules import flag, flag_again, mend, reopen
from tillbook.engine.command import Command
from tillbook.reviews.operations import ResolveReview
from tillbook.reviews.records import REVIEWS_ABOUT, Review, ReviewKind

DISPUTE = ReviewKind.DISPUTE


class Run(Command[Any], kw_only=True):
    rule: Any

    def needs(self, account):
        yield REVIEWS_ABOUT(account.id, "dp_1")

    def apply(self, account):
        return self.rule(account)


def test_a_cause_that_arises_anew_has_one_open_item_at_a_time(till):
    def again():
        return till.do(Run, rule=lambda account: flag_again(account, DISPUTE, "dp_1", "m")).id

    ids = set()
    for _ in range(3):
        ids |= {again(), again()}
        assert till.do(Run, rule=lambda account: mend(account, "dp_1", DISPUTE))
    assert len(ids) == 3


def test_a_subject_that_this_batch_made_needs_no_look_up(till):
    def raise_and_mend(account):
        flag_again(account, DISPUTE, about := account.context.new_id("ref"), "m")
        return mend(account, about, DISPUTE)

    assert till.do(Run, rule=raise_and_mend)


def test_each_usage_that_is_kept_for_one_call_has_its_own_item(till):
    def keep(digest):
        times = {"occurred_at": NOON, "booked_at": NOON}
        call = Charge(id="chg_1", account="acme", price_book=1, markup_bps=0, digest=digest, **times)
        return till.do(Run, rule=lambda account: flag(account, DISPUTE, call.id, "m", unbooked=call)).id

    assert keep(1) == keep(1) != keep(2)


def test_the_item_of_a_dead_row_names_it(till):
    item = till.do(Run, rule=lambda account: flag(account, ReviewKind.DEAD_DELIVERY, None, "m", message_id="msg_1"))
    has(item, message_id="msg_1")


def test_each_reopening_is_announced_as_the_opening_was(till):
    till.do(Run, rule=lambda account: flag(account, DISPUTE, None, "m", about="dp_1"))
    for _ in range(2):
        till.do(Run, rule=lambda account: mend(account, "dp_1", DISPUTE))
        till.do(Run, rule=lambda account: reopen(account, till.one(Review)))
    opened, *reopened = till.events("review.opened")
    assert reopened == [opened, opened]


def test_a_closed_item_without_a_call_only_says_how_it_ended(till):
    item = till.do(Run, rule=lambda account: flag(account, DISPUTE, None, "m", about="dp_1"))
    till.do(Run, rule=lambda account: mend(account, "dp_1", DISPUTE))
    assert till.refusal(ResolveReview, review_id=item.id, book=True)["message"] == till.one(Review).how_it_ended()
