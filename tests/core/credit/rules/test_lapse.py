from datetime import UTC, datetime

from tests.in_memory.till import DAY, HOUR, MINUTE, has, not_found
from tests.support import NOON
from tests.wording import naming
from tillbook.core.calls.operations.holds import Heartbeat, Release
from tillbook.core.calls.records.calls import Hold
from tillbook.core.credit.operations.allowances import EndAllowance, SetAllowance
from tillbook.core.credit.records import Draw, Grant
from tillbook.core.journal.records import Entry

JANUARY, FEBRUARY = datetime(2027, 1, 1, tzinfo=UTC), datetime(2027, 2, 1, tzinfo=UTC)


def remaining(till):
    return [grant.remaining for grant in till.all(Grant)]


def test_expiry_is_an_entry_dated_when_it_fell_due(till):
    till.grant(10, expires_at=NOON + HOUR)
    till.grant(10, expires_at=NOON + 2 * DAY)
    till.catch_up(DAY)
    has(till.entry, kind="expiry", amount=-10, house="expired", reason="credit expired", actor="tillbook")
    has(till.entry, occurred_at=NOON + HOUR, booked_at=NOON + DAY)
    has(till.account, due_at=NOON + 2 * DAY, waiting=False)
    till.catch_up(DAY)
    has(till.account, due_at=None, balance=0)


def test_expiry_waits_only_for_what_earlier_holds_need(till):
    till.grant(100, expires_at=NOON + MINUTE)
    till.grant(100)
    early, other = till.hold(30), till.hold(20)
    till.wait(MINUTE)
    late = till.hold(5)
    assert remaining(till) == [50, 100]
    assert till.settle(late, 5).draws == (Draw(2, 5),)
    assert till.spend(1, at=NOON).draws == (Draw(2, 1),)
    till.wait(MINUTE)
    till.do(Release, hold_id=other.id)
    has(till.entry, kind="expiry", amount=-20, occurred_at=NOON + MINUTE)
    till.do(Heartbeat, hold_id=early.id, grow_to=40)
    has(till.one(Grant, number=1), remaining=30, awaited=40)
    till.settle(early, 10)
    assert (remaining(till), till.account.waiting) == ([0, 94], False)


def test_credit_that_the_hold_would_not_reach_expires_at_once(till):
    till.grant(100, expires_at=NOON + MINUTE)
    till.grant(20, draw_order=-1)
    till.hold(30)
    till.catch_up(MINUTE)
    assert remaining(till) == [10, 20]


def test_each_hold_keeps_credit_only_from_grants_that_it_may_draw_on(till):
    till.grant(100, expires_at=NOON + 3 * MINUTE, draw_order=1)
    till.grant(15, expires_at=NOON + MINUTE)
    till.grant(8, expires_at=NOON + 2 * MINUTE)
    for amount in (10, 20, 40):
        till.hold(amount)
        till.wait(MINUTE)
    till.catch_up(MINUTE)
    assert remaining(till) == [52, 10, 8]


def test_holds_and_grants_expire_in_the_order_in_which_they_fell_due(till):
    till.grant(100, expires_at=NOON + 2 * MINUTE)
    for ttl, so_far in [(180, 3), (60, 1), (120, 2)]:
        till.do(Heartbeat, hold_id=till.hold(10, ttl=ttl).id, amount_so_far=so_far)
    till.catch_up(HOUR)
    amounts = [entry.amount for entry in till.all(Entry)]
    assert amounts == [100, -1, -79, -2, -8, -3, -7]
    assert all(hold.closed_at == hold.expires_at for hold in till.all(Hold))
    assert till.grant(1).occurred_at == till.now


def test_an_allowance_is_granted_at_once_and_at_the_start_of_each_month(till):
    allowance = till.do(SetAllowance, amount=100, actor="eve")
    has(allowance, account="acme", amount=100, rollover_cap=0, period_start=NOON, renews_at=JANUARY)
    assert allowance.renews_at.tzinfo is UTC
    has(till.entry, kind="grant", house="promotions", reason="monthly allowance", actor="eve")
    till.now = FEBRUARY
    till.spend(1)
    assert [amount for _, amount in till.journal()] == [100, -100, 100, -100, 100, -1]
    has(till.all(Entry)[2], actor="tillbook", occurred_at=JANUARY)
    assert till.do(EndAllowance).period_start == FEBRUARY
    assert till.refusal(EndAllowance) == not_found(naming("'acme'", "no allowance"))


def test_new_terms_apply_from_the_next_renewal_and_no_month_begins_twice(till):
    till.do(SetAllowance, amount=100, timezone="Pacific/Kiritimati")
    changed = till.do(SetAllowance, amount=7, rollover_cap=5, timezone="Pacific/Pago_Pago")
    has(changed, amount=7, rollover_cap=5, renews_at=JANUARY - 14 * HOUR)
    till.catch_up(10 * DAY)
    assert till.journal() == [("grant", 100), ("rollover", 0), ("expiry", -95), ("grant", 7)]
    assert till.account.allowance.renews_at == FEBRUARY + 11 * HOUR


def test_only_the_allowance_rolls_over_up_to_its_cap_in_each_month(till):
    till.grant(9, expires_at=JANUARY)
    till.do(SetAllowance, amount=100, rollover_cap=150)
    till.catch_up(10 * DAY)
    rollover = till.one(Entry, kind="rollover")
    has(rollover, moves=((2, -100), (rollover.sequence, 100)), house="promotions", actor="tillbook")
    assert (rollover.reason, till.account.balance) == ("allowance rolled over", 200)
    till.catch_up(31 * DAY)
    assert (till.account.balance, till.account.allowance.rolled_over) == (250, 150)


def test_a_renewal_repays_debt_that_was_partly_refunded(till):
    till.do(SetAllowance, amount=10)
    till.spend(10)
    first, second = till.spend(4), till.spend(4)
    till.refund(first)
    till.now = JANUARY
    till.hold(0)
    assert till.refund(second).moves == ((till.entry.sequence - 1, 4),)
