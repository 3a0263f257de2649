"""When a declined card may be tried again."""

from msgspec.structs import replace

from tests.in_memory.paying import CARDS, paid, save_card, tell
from tests.in_memory.till import DAY, HOUR, has, invalid
from tests.support import NOON
from tests.wording import naming
from tillbook import usd
from tillbook.core.accounts.records import Advice, AutoRefill, Card
from tillbook.payments.operations.refills import EndAutoRefill, SetAutoRefill, StartRefill
from tillbook.payments.records.facts import Failed
from tillbook.payments.rules import declines

TERMS = {"threshold": usd(100), "amount": usd(10), "monthly_cap": usd(1000), "offer": CARDS}
UNTRIED = AutoRefill(account="acme", threshold=1, amount=1, monthly_cap=1)
VISA, AMEX = (Card(rail="stripe", customer="cus", method=name, description=name, top_up="top") for name in "va")


def declined(*cards, retry="later", refill=UNTRIED, at=NOON):
    for card in cards:
        refill = declines.note(refill, card, Advice(retry), at, is_saved=False)
    return refill


def start(till):
    return till.do(StartRefill, offer=CARDS)


def decline(till, attempt, **advice):
    tell(till, Failed(top_up=attempt.id, reason="No funds.", advice=Advice(**advice)))


def test_a_card_that_is_no_longer_saved_rests_by_its_own_count():
    refill = declined(VISA, AMEX, VISA, VISA, refill=replace(UNTRIED, declines=1))
    assert [decline.until - NOON for decline in refill.declined] == [6 * HOUR, 6 * HOUR, 6 * HOUR, DAY]
    assert refill.declines == 1
    has(declines.with_another_card(refill, VISA, NOON), declines=3, paused_until=NOON + DAY)


def test_the_saved_card_also_counts_declines_that_are_not_listed():
    refill = declines.note(replace(UNTRIED, declines=2), VISA, Advice(), NOON, is_saved=True)
    assert (refill.declines, refill.declined[0].until) == (3, NOON + DAY)


def test_a_payment_forgives_only_its_own_card():
    refill = declines.forgive(replace(declined(VISA, AMEX), declines=1), VISA, NOON, is_saved=False)
    assert [declines.rests_until(refill, card, NOON) for card in (VISA, AMEX)] == [None, NOON + 6 * HOUR]
    assert refill.declines == 1


def test_a_decline_is_kept_for_thirty_days_unless_it_bars_its_card():
    refill = declined(AMEX, refill=declined(VISA, retry="never"))
    assert len(declined(VISA, refill=refill, at=NOON + 30 * DAY - HOUR).declined) == 3
    assert [one.retry for one in declined(VISA, refill=refill, at=NOON + 30 * DAY).declined] == ["never", "later"]


def test_the_banks_wait_holds_if_it_is_longer_and_setting_the_terms_shows_it(till):
    save_card(till)
    till.do(SetAutoRefill, **TERMS)
    decline(till, start(till), wait_hours=7)
    assert till.do(SetAutoRefill, **TERMS).paused_until == till.now + 7 * HOUR
    till.wait(7 * HOUR)
    assert till.do(SetAutoRefill, **TERMS).paused_until is None


def test_the_pause_of_a_decline_that_release_0_1_0_stored_outlasts_new_terms_and_the_same_card(till):
    save_card(till)
    till.do(SetAutoRefill, **TERMS)
    decline(till, start(till))
    till.database.read("update accounts set auto_refill = json_remove(auto_refill, '$.declined')")
    until = till.now + 6 * HOUR
    save_card(till)
    assert till.do(SetAutoRefill, **TERMS).paused_until == until


def test_the_sixth_decline_of_a_day_pauses_the_next_card_too(till):
    save_card(till)
    till.do(SetAutoRefill, **TERMS)
    for number in range(6):
        attempt = start(till)
        save_card(till, f"pm_after_{number}")
        decline(till, attempt)
    assert till.events("refill.paused") == []
    assert start(till) is None
    has(till.account.auto_refill, declines=0, paused_until=till.account.auto_refill.declined[0].at + DAY)
    [event] = till.events("refill.paused")
    assert event["message"] == naming("'acme'", "2026-12-26T12:02Z", "Too many", "declined")


def test_a_decline_after_the_end_of_auto_refill_counts_but_announces_no_pause(till):
    save_card(till)
    till.do(SetAutoRefill, **TERMS)
    attempt = start(till)
    till.do(EndAutoRefill)
    decline(till, attempt)
    assert (till.account.auto_refill.declines, till.events("refill.paused")) == (1, [])


def test_a_barred_card_switches_off_and_says_why(till):
    save_card(till)
    till.do(SetAutoRefill, **TERMS)
    decline(till, start(till), retry="never")
    assert till.refusal(SetAutoRefill, **TERMS) == invalid(naming("The bank", "Save another card"), "card")
    save_card(till, "pm_2")
    till.do(SetAutoRefill, **TERMS)
    save_card(till)
    assert [event["message"] for event in till.events("refill.stopped")] == [
        naming("'acme'", "not be tried again", "No funds"),
        naming("'acme'", "off: the bank", "another card."),
    ]


def test_a_payment_by_the_old_card_does_not_forgive_the_saved_one(till):
    save_card(till)
    till.do(SetAutoRefill, **TERMS)
    decline(till, start(till))
    save_card(till, "pm_2")
    attempt = start(till)
    save_card(till)
    tell(till, paid(attempt))
    assert till.account.auto_refill.declines == 1
