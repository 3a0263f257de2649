"""What time it is for a ledger whose clock has moved."""

from datetime import timedelta

import pytest

from tests.in_memory.till import DAY, HOUR, MINUTE
from tests.support import NOON
from tillbook.db.timekeeping import Mark, next_mark

START = Mark(at=NOON, trusted_since=NOON)
NO_TIME = timedelta()


@pytest.mark.parametrize(("elapsed", "moved"), [(40 * DAY, 40 * DAY), (None, 7 * DAY), (HOUR, HOUR + MINUTE)])
def test_a_clock_that_nothing_contradicts_is_followed(elapsed, moved):
    assert next_mark(START, elapsed, NOON + moved) == Mark(at=NOON + moved, trusted_since=NOON)


@pytest.mark.parametrize("error", [40 * DAY, -40 * DAY, -MINUTE])
def test_the_counter_wins_against_a_jump_and_the_doubt_ends_when_the_clock_is_mended(error):
    doubted = next_mark(START, HOUR, NOON + HOUR + error)
    assert (doubted.at, doubted.jumped_from) == (NOON + HOUR, None)
    assert next_mark(doubted, HOUR, NOON + 2 * HOUR) == Mark(at=NOON + 2 * HOUR, trusted_since=NOON)


def test_with_no_counter_a_clock_that_was_set_back_leaves_the_time_at_the_mark():
    assert next_mark(START, None, NOON - 40 * DAY).at == NOON


def test_a_ledger_that_is_ahead_of_its_clock_runs_slow_until_they_meet():
    marks = [START]
    for minutes in range(22):
        marks.append(next_mark(marks[-1], MINUTE if minutes else NO_TIME, NOON + (minutes - 2) * MINUTE))
    assert [mark.at for mark in marks] == sorted(mark.at for mark in marks)
    assert marks[-1].at == NOON + 19 * MINUTE


@pytest.mark.parametrize(
    ("days", "is_contested", "is_followed"), [(3, False, False), (4, False, True), (9, True, False)]
)
def test_a_long_jump_is_followed_once_it_has_stood_for_a_tenth_of_its_size(days, is_contested, is_followed):
    doubted = next_mark(START, NO_TIME, NOON + 40 * DAY)
    later = next_mark(doubted, days * DAY, NOON + (40 + days) * DAY, is_contested=is_contested)
    assert later.at == NOON + (days + 40 * is_followed) * DAY


@pytest.mark.parametrize(("elapsed", "jump"), [(None, 40 * DAY), (NO_TIME, 10 * HOUR)])
def test_a_jump_that_may_be_real_is_followed_on_probation(elapsed, jump):
    jumped = next_mark(START, elapsed, NOON + jump)
    assert (jumped.at, jumped.jumped_from) == (NOON + jump, NOON)
    assert next_mark(jumped, 14 * MINUTE, jumped.at + 14 * MINUTE).jumped_from == NOON
    assert next_mark(jumped, 14 * MINUTE, NOON + 14 * MINUTE) == Mark(at=NOON + 14 * MINUTE, trusted_since=NOON)
    assert next_mark(jumped, MINUTE, NOON - DAY).at == jumped.at + MINUTE

    passed = next_mark(jumped, 15 * MINUTE, jumped.at + 15 * MINUTE)
    assert passed == Mark(at=jumped.at + 15 * MINUTE, trusted_since=NOON)
    assert next_mark(passed, NO_TIME, NOON + HOUR).at == passed.at
