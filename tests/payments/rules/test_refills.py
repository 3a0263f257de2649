from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from tests.in_memory.paying import CARDS, disputed, open_top_up, paid, save_card, tell
from tests.in_memory.till import DAY, HOUR, MINUTE, has, invalid, not_found
from tests.wording import naming
from tillbook import usd
from tillbook.core.accounts.operations import Pause, SetCreditLimit
from tillbook.core.outbox.records import Message
from tillbook.payments.operations.refills import EndAutoRefill, ForgetCard, SetAutoRefill, StartRefill
from tillbook.payments.records import facts

TERMS = {"threshold": usd(100), "amount": usd(10), "monthly_cap": usd(22), "offer": CARDS}


@pytest.fixture
def low(till):
    """Below its threshold, with room for two refills a month."""
    save_card(till)
    till.do(SetAutoRefill, **TERMS)
    return till


def start(till, offer=CARDS):
    return till.do(StartRefill, offer=offer)


def decline(till, attempt=None):
    return tell(till, facts.Failed(top_up=(attempt or start(till)).id, reason="No funds."))


def messages(till, type):
    return [event["message"].removeprefix("Auto-refill of 'acme' ") for event in till.events(type)]


def test_auto_refill_needs_a_card_a_limit_and_an_amount_that_the_rail_takes(till):
    assert till.refusal(SetAutoRefill, **TERMS) == invalid(naming("'acme'", "no saved card"))
    assert till.refusal(EndAutoRefill) == not_found(naming("'acme'", "no auto-refill"))
    save_card(till)
    assert till.refusal(SetAutoRefill, **TERMS | {"amount": 5})["field"] == "amount"
    till.do(SetCreditLimit, credit_limit="unlimited")
    unlimited = invalid(naming("'acme'", "unlimited"))
    assert till.refusal(SetAutoRefill, **TERMS) == unlimited


def test_a_customer_may_change_the_terms_within_the_operators_cap(low):
    own = TERMS | {"by_customer": True, "threshold": 1, "amount": usd(5), "monthly_cap": usd(15)}
    has(low.do(SetAutoRefill, **own), threshold=1, amount=usd(5), monthly_cap=usd(15), operators_cap=usd(22))
    over = invalid(naming("at most", "$22.00"), "monthly_cap")
    assert low.refusal(SetAutoRefill, **own | {"monthly_cap": usd(23)}) == over
    assert low.do(SetAutoRefill, **TERMS | {"monthly_cap": usd(23)}).operators_cap == usd(23)


def test_a_refill_falls_due_below_the_threshold(till):
    save_card(till)
    till.grant(usd(100))
    has(till.do(SetAutoRefill, **TERMS, by_customer=True), account="acme", enabled=True, operators_cap=None)
    assert (till.account.refill_due_at, start(till)) == (None, None)
    till.hold(1)
    fell_at = till.now
    till.wait(MINUTE)
    till.hold(1)
    assert till.account.refill_due_at == fell_at


def test_there_is_one_attempt_at_a_time_and_it_outlasts_a_change_of_terms(low):
    attempt = start(low)
    has(attempt, kind="refill", amount=usd(10), card=low.account.card)
    assert low.one(Message, id=f"msg_{attempt.id}").due_at == low.now
    assert low.account.refill_due_at is None
    has(low.do(SetAutoRefill, **TERMS), attempt=attempt.id, spent=usd(10), fees=usd(1), month="2026-12")
    decline(low, open_top_up(low))
    assert start(low) is None
    tell(low, paid(attempt))
    assert low.entry.reason == "refill by stripe"
    has(low.account.auto_refill, attempt=None, spent=usd(10), fees=usd(1), enabled=True)


def test_the_monthly_cap_pauses_refills_until_the_next_month(low):
    for year, month in [(2027, 1), (2027, 2)]:
        for number in range(2):
            tell(low, paid(start(low), f"pi_{month}{number}"))
            low.spend(usd(10))
        assert start(low) is None
        next_month = datetime(year, month, 1, tzinfo=UTC)
        has(low.account.auto_refill, paused_until=next_month, spent=usd(20), fees=usd(2))
        assert low.account.refill_due_at == next_month
        low.now = next_month
    message = naming("'acme'", "2027-01-01T00:00Z", "monthly cap", "$22.00")
    first, _ = low.events("refill.paused")
    assert first == {"account": "acme", "message": message, "until": "2027-01-01T00:00:00Z"}


def test_a_refill_that_cannot_be_priced_waits_an_hour(low):
    assert start(low, replace(CARDS, decimals={"EUR": 2})) is None
    why = "The rate of EUR is not known. Update the rates, or pay in USD."
    assert messages(low, "refill.paused") == [f"waits until 2026-12-25T13:01Z. {why}"]


def test_a_decline_pauses_for_six_hours_and_the_third_in_a_row_switches_off(low):
    for declines in (1, 2):
        decline(low)
        has(low.account.auto_refill, declines=declines, spent=0, attempt=None, paused_until=low.now + 6 * HOUR)
        assert start(low) is None
        low.wait(6 * HOUR)
    decline(low)
    has(low.account.auto_refill, enabled=False, declines=3, paused_until=low.now + DAY)
    assert messages(low, "refill.paused")[0] == "waits until 2026-12-25T18:01Z. The card was declined: No funds."
    assert messages(low, "refill.stopped") == ["is switched off: the card was declined 3 times."]


@pytest.mark.parametrize("cure", ["payment", "card"])
def test_a_payment_or_another_card_forgets_the_declines(low, cure):
    decline(low)
    if cure == "payment":
        low.wait(6 * HOUR)
        tell(low, paid(start(low)))
        low.spend(usd(10))
    else:
        save_card(low, "pm_2")
    has(low.account.auto_refill, declines=0, paused_until=None, enabled=True)
    assert low.account.refill_due_at == low.now


@pytest.mark.parametrize("kind", [EndAutoRefill, ForgetCard, Pause])
def test_without_consent_no_refill_starts_and_a_failure_is_no_decline(low, kind):
    attempt = start(low)
    low.do(kind)
    decline(low, attempt)
    has(low.account.auto_refill, declines=0, spent=0, attempt=None, enabled=kind is Pause)
    assert start(low) is None


def test_a_decline_of_the_old_card_does_not_count_against_the_new(low):
    attempt = start(low)
    save_card(low, "pm_2")
    decline(low, attempt)
    assert low.account.auto_refill.declines == 0


def test_a_failed_refill_that_is_paid_after_all_counts_in_its_own_month(low):
    first = decline(low)
    low.wait(6 * HOUR)
    second = decline(low)
    tell(low, paid(decline(low, open_top_up(low)), "pi_0"))
    assert low.account.auto_refill.spent == 0
    tell(low, paid(first))
    assert low.account.auto_refill.spent == usd(10)
    low.wait(10 * DAY)
    start(low)
    tell(low, paid(second, "pi_2"))
    has(low.account.auto_refill, month="2027-01", spent=usd(10), fees=usd(1))


def test_a_refill_that_needs_review_switches_off(low):
    tell(low, paid(attempt := start(low), local_amount=1))
    assert messages(low, "refill.stopped") == [f"is switched off: refill {attempt.id} needs review."]


def test_each_dispute_switches_off_once_and_an_inquiry_never(low):
    low.buy(usd(10))
    for fact, is_enabled in [
        (disputed("inquiry"), True),
        (disputed("open"), False),
        (disputed("won"), True),
        (disputed("won", id="dp_2"), False),
    ]:
        low.do(SetAutoRefill, **TERMS)
        tell(low, fact)
        assert low.account.auto_refill.enabled is is_enabled
    tell(low, disputed("won", id="dp_3"))
    assert messages(low, "refill.stopped") == 2 * ["is switched off: payment pi_1 is disputed."]
