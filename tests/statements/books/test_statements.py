from collections import Counter
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import astuple

from tests.statements.books.business import CONFIG, run_business
from tillbook import InvalidRequest, Ledger, NotFound, usd
from tillbook.core.journal.records import EntryKind

DAY = timedelta(days=1)


def dollars(statement):
    """Purchased, promotional and debt, of the lines that have any."""
    assert all(line.total == line.purchased + line.promotional + line.debt for line in statement.lines().values())
    parts = {name: astuple(line)[:3] for name, line in statement.lines().items()}
    return {name: tuple(part / 10**6 for part in line) for name, line in parts.items() if any(line)}


def standing(ledger):
    left, debt = Counter(), 0
    for account in ledger.accounts():
        balance = ledger.balance(account.id)
        debt -= balance.debt + balance.recovery_debt
        for grant in ledger.grants(account.id):
            left[grant.kind] += grant.remaining
    return left["purchased"], left["promotional"], debt


@pytest.mark.sqlite_is_enough
def test_each_line_of_a_month(business, clock):
    assert dollars(business.statement("acme")) == {
        "bought": (100, 0, 0),
        "granted": (0, 5, 0),
        "used": (-27, -2, 0),
        "expired": (0, -3, 0),
        "corrections": (1.5 - 10, 1, 0),
        "closing": (64.5, 1, 0),
    }
    assert dollars(business.statement("cy")) == {"bought": (0, 0, 1), "used": (0, 0, -2.5), "closing": (0, 0, -1.5)}
    assert dollars(business.statement("bob"))["corrections"] == (0, 0, -8)
    clock.advance(days=25)
    assert dollars(business.statement("eve")) == {
        "opening": (0, 7.5, 0),
        "granted": (0, 9, 0),
        "expired": (0, -3.5, 0),
        "closing": (0, 13, 0),
    }


@pytest.mark.sqlite_is_enough
@pytest.mark.parametrize(
    ("timezone", "odd_day", "hours"),
    [("America/Havana", date(2025, 3, 9), 23), ("Australia/Lord_Howe", date(2025, 4, 6), 24.5)],
    ids=["no midnight", "half an hour back"],
)
def test_days_roll_forward_through_a_change_of_the_clocks(ledger, url, clock, tmp_path, timezone, odd_day, hours):
    zone, closings = ZoneInfo(timezone), {}
    clock.now = datetime(odd_day.year, odd_day.month, odd_day.day, tzinfo=UTC) - 2 * DAY

    def end_step(**wait):
        closings[clock().astimezone(zone).date()] = standing(ledger)
        clock.advance(**wait)

    for _ in run_business(ledger, url, clock, tmp_path):
        end_step(hours=7)
    ledger.write_off("cy", reason="gone")
    ledger.subscribe("dee", ledger.set_plan("pro", price=usd(5), credit=usd(8)).id, payment_id="wire-dee")
    end_step()
    clock.advance(days=31)
    end_step()
    entries = list(ledger.journal())
    assert {entry.kind for entry in entries} == set(EntryKind)

    day, closing = min(closings), (0, 0, 0, 0)
    while day <= max(closings):
        statement = ledger.statement(since=day, until=day + DAY, timezone=timezone)
        *moves, last = map(astuple, statement.lines().values())
        assert (moves[0], tuple(map(sum, zip(*moves, strict=True)))) == (closing, last)
        booked = [entry for entry in entries if entry.booked_at.astimezone(zone).date() == day]
        assert last[3] - closing[3] == sum(entry.amount for entry in booked)
        assert statement.used.total == sum(entry.amount for entry in booked if entry.kind == "charge")
        assert last[:3] == closings.get(day, closing[:3])
        length = statement.until.timestamp() - statement.since.timestamp()
        assert length == 3600 * (hours if day == odd_day else 24)
        day, closing = day + DAY, last


@pytest.mark.sqlite_is_enough
@pytest.mark.parametrize("config", [{"timezone": "Europe/Paris"}])
def test_a_month_ends_at_the_configured_midnight(funded, clock):
    clock.now = datetime(2025, 3, 31, 21, 59, 59, 999_999, tzinfo=UTC)
    funded.charge("acme", amount=1)
    clock.advance(microseconds=1)
    funded.charge("acme", amount=20)
    assert [funded.statement("acme", month=month).used.total for month in ("2025-03", "2025-04", None)] == [
        -1,
        -20,
        -20,
    ]
    assert funded.statement("acme", month="2025-03", timezone="UTC").used.total == -21


def test_a_closed_month_never_changes(business, clock):
    business.grant("cy", usd(20), reason="trial", expires_at=clock.after(days=1))
    hold, in_march = business.reserve("acme", amount=usd(3)), clock()
    business.heartbeat(hold.id, amount_so_far=usd(1))
    call = business.charge("acme", amount=usd(2))
    clock.advance(days=30)

    def march():
        return business.statement("acme", month="2025-03"), business.statement(month="2025-03")

    closed = march()
    business.record("acme", amount=usd(7), at=in_march)
    business.settle(hold.id, amount=usd(2))
    business.correct(call.id, amount=usd(1), reason="typo")
    business.refund(call.id, reason="outage")
    business.grant("bob", usd(30), reason="repaid", kind="purchased")
    clock.advance(days=35)
    business.run_due()
    assert march() == closed
    assert business.statement(month="2025-04").opening == closed[1].closing


@pytest.mark.parametrize(
    ("period", "message"),
    [
        ({"month": "2025-13"}, "such as 2026-12"),
        ({"month": "2025-03", "since": date(2025, 3, 1)}, "not both"),
        ({"since": date(2030, 1, 1)}, "by default tomorrow"),
        ({"since": date.min}, "1970 to 9998"),
        ({"until": date.max, "timezone": "America/Havana"}, "1970 to 9998"),
        ({"timezone": "Paris"}, "Paris"),
    ],
)
def test_a_wrong_period_is_named(clock, period, message):
    with Ledger(":memory:", clock=clock, config=CONFIG) as ledger:
        with pytest.raises(InvalidRequest, match=message):
            ledger.statement(**period)
        with pytest.raises(NotFound):
            ledger.statement("acne")


def test_the_command(tillbook):
    tillbook("account create acme")
    tillbook("grant acme 1200 --reason paid --kind purchased")
    tillbook("adjust acme -0.25 --reason typo")
    title, _, *lines = tillbook(
        "statement acme --since 2025-01-01 --until 2100-01-01 --timezone Asia/Tokyo"
    ).splitlines()
    assert title == "acme, 2025-01-01 to 2099-12-31 (Asia/Tokyo)"
    assert lines[-1].split() == ["Closing", "$1,199.75", "$0.00", "$0.00", "$1,199.75"]
    assert tillbook.json("statement --since 2025-01-01")["corrections"]["purchased"] == -250_000
