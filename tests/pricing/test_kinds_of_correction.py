"""What each kind of correction does to a card, and when it gives way to the catalog."""

from datetime import UTC, date, datetime, time

import pytest
from msgspec.structs import replace

from tests.in_memory.till import card, far_from_utc, has, rates
from tillbook.pricing import corrections as kinds
from tillbook.pricing.cards import MILLION, Doubt, Match, Rate, RateCard, Schedule

MARCH, JUNE, JULY = date(2026, 3, 1), date(2026, 6, 1), date(2026, 7, 1)
SOURCED = {"source": "", "checked": JUNE}


def schedule(price, since=None, **when):
    return Schedule(rates(input_tokens=price), since, **when)


def listed(*standard, variants=(), **more):
    return RateCard("m", standard, variants, **more)


def corrected(card, kind, /, name="", **fields):
    with far_from_utc():
        return kinds.corrected(card, name, [kind(**SOURCED, **fields)])


def input_rate(card, at, tier=None):
    return card.rates(datetime.fromisoformat(f"2026-{at}").replace(tzinfo=UTC), tier)["input_tokens"].base / MILLION


@pytest.mark.parametrize(
    ("id", "name", "is_concerned"),
    [("M-1.5", "", True), ("anthropic.m-1-5-20260101", "", True), ("m-1.5-old", "", False), ("n", "m-1.5", True)],
)
def test_a_correction_is_for_the_makers_name_of_a_model_however_a_reseller_spells_it(id, name, is_concerned):
    patterns = {"models": ("m-1.5", "m-1-5-*"), "except_models": ("*-old",)}
    found = corrected(card(id), kinds.Limits, name, **patterns, max_output_tokens=5, context_window=7)
    assert found == (card(id, max_output_tokens=5, context_window=7) if is_concerned else card(id))


def test_a_missing_price_is_added_unless_the_model_is_free_by_now():
    found = corrected(listed(schedule(1)), kinds.MissingPrices, prices={"input_mtok": "5", "output_mtok": "2"})
    assert found == listed(Schedule(rates(input_tokens=1, output_tokens=2)))
    free = listed(schedule(1), schedule(1, MARCH), schedule(0, JUNE))
    assert corrected(free, kinds.MissingPrices, prices={"output_mtok": "1"}) == free


def test_a_missing_model_has_the_names_that_the_catalog_lacks_or_takes_for_another():
    added = [kinds.MissingModel(**SOURCED, id="m-2", prices={"input_mtok": "3"}, instead_of="m")]
    asked = [("m-2-x", None), ("m-2", card("m")), ("m-2", card("m-2")), ("n", None)]
    new = RateCard("m-2", (schedule(3),), match=Match("starts_with", "m-2"))
    assert [kinds.missing_model(*one, added) for one in asked] == [new, new, None, None]


def test_a_relative_price_follows_its_base_in_every_schedule_that_has_one():
    terms = {"price": "cache_read_mtok", "times": "1/2", "of": "input_mtok"}
    no_base = Schedule(rates(output_tokens=1), service_tier="flex")
    found = corrected(listed(schedule(4), variants=(schedule(2), no_base)), kinds.RelativePrice, **terms)
    filled = [Schedule(rates(input_tokens=n, cache_read_tokens=n / 2)) for n in (4, 2)]
    assert found == listed(filled[0], variants=(filled[1], no_base))
    assert corrected(found, kinds.RelativePrice, **terms | {"times": "3"}) == found


@pytest.mark.parametrize(
    ("last", "applies"),
    [(schedule(2), True), (schedule(2, MARCH), True), (schedule(2, JUNE), False), (schedule(3), False)],
)
def test_announced_prices_and_marks_apply_while_the_catalog_ends_with_the_old_prices(last, applies):
    before, was = listed(schedule(9), schedule(9), last), {"input_mtok": "2"}
    found = corrected(before, kinds.AnnouncedPrices, since=JUNE, was=was, prices={"output_mtok": "5"})
    assert found.standard[3:] == applies * (Schedule(rates(input_tokens=2, output_tokens=5), JUNE),)
    assert corrected(before, kinds.Mark, calls=Doubt("why"), was=was).doubts == (last != schedule(3)) * (Doubt("why"),)


def test_a_service_tier_is_a_multiple_of_each_standard_rate_until_the_catalogs_own_starts():
    own = schedule(7, JULY, service_tier="flex"), schedule(8, JUNE, service_tier="flex"), schedule(5, service_tier="b")
    before = listed(schedule(2), schedule(4, MARCH, until=date(2026, 4, 1)), variants=own)
    found = corrected(before, kinds.ServiceTier, tiers=("flex", "b"), times="1/2")
    added = (
        schedule(2, MARCH, until=date(2026, 4, 1), service_tier="flex"),
        schedule(1, until=JUNE, service_tier="flex"),
    )
    assert found.variants == own + added


def test_a_service_tier_leaves_fees_alone_and_may_have_another_multiple_for_a_price():
    before = listed(Schedule(rates(input_tokens=2, output_tokens=2, web_searches=2)))
    found = corrected(before, kinds.ServiceTier, tiers=("fast",), times="2", except_prices={"output_mtok": "3"})
    assert found.variants == (Schedule(rates(input_tokens=4, output_tokens=6), service_tier="fast"),)


def test_before_the_catalog_starts_a_tier_it_had_the_same_share_of_the_standard_rates():
    tiers = [("flex", 9, JULY), ("flex", 1, JUNE), ("new", 1, JULY), ("old", 1, MARCH), ("old", 2, None)]
    own = tuple(schedule(price, since, service_tier=tier) for tier, price, since in tiers)
    found = corrected(listed(schedule(8), schedule(4, JUNE), variants=own), kinds.EarlierTiers)
    flex = {"until": JUNE, "service_tier": "flex"}
    assert found.variants == (*own, schedule(1, JUNE, **flex), schedule(2, **flex))


@pytest.mark.parametrize("standard", [{}, rates(input_tokens=0), {"input_tokens": Rate(4 * MILLION, ((5, 9),))}])
def test_an_earlier_tier_keeps_its_own_rate_if_the_standard_one_is_gone_or_zero_or_the_same(standard):
    earlier = {"input_tokens": Rate(4 * MILLION, ((5, 9),))}
    flex = schedule(1, JUNE, service_tier="flex")
    before = listed(Schedule(earlier), Schedule(standard | rates(output_tokens=1), JUNE), variants=(flex,))
    assert corrected(before, kinds.EarlierTiers).variants[-1].rates == flex.rates


def test_prices_by_length_make_a_short_answer_the_exception_unless_the_catalog_has_tiers():
    terms = {"long_prompt": 10, "long_prompt_times": {"input_mtok": "2", "output_mtok": "4"}}
    before = listed(Schedule({"input_tokens": Rate(1), "output_tokens": Rate(10), "requests": Rate(5)}))
    short = {"input_tokens": Rate(1, ((9, 2),)), "output_tokens": Rate(10, ((9, 40),)), "requests": Rate(5)}
    assert corrected(before, kinds.PricesByLength, **terms).standard == (Schedule(short),)
    found = corrected(before, kinds.PricesByLength, **terms, long_answer=3, long_answer_times={"output_mtok": "3"})
    assert found.standard == (
        Schedule(short | {"output_tokens": Rate(30, ((9, 40),))}),
        Schedule(short, answers_below=3),
    )
    assert corrected(found, kinds.PricesByLength, **terms) == found


PEAK = (time(1), time(4))
PEAK_DAYS = {
    "hours": (PEAK,),
    "times": "2",
    "since": MARCH,
    "weekdays_only_since": JULY,
    "holidays": (date(2026, 7, 2),),
    "first_unlisted_year": 2027,
}


def test_peak_rates_are_a_multiple_before_the_latest_prices_and_later_only_for_working_days():
    before = listed(schedule(1), schedule(3, JUNE), schedule(7, daily=PEAK))
    found = corrected(before, kinds.PeakDays, **PEAK_DAYS)
    at_peak = {"02-27": 1, "03-01": 2, "05-31": 2, "06-06": 7, "07-01": 7, "07-02": 3, "07-04": 3}
    assert {day: input_rate(found, f"{day}T01:00") for day in at_peak} == at_peak
    assert [input_rate(found, f"{day}T04:00") for day in ("05-29", "06-01")] == [1, 3]
    [doubt] = found.doubts
    has(doubt, since=datetime(2027, 1, 1, tzinfo=UTC), during=(Schedule({}, daily=PEAK, weekdays_only=True),))
    assert "2026" in doubt.cause


def test_a_later_price_for_all_hours_ends_the_peak_rates():
    found = corrected(listed(schedule(1), schedule(7, daily=PEAK), schedule(3, JUNE)), kinds.PeakDays, **PEAK_DAYS)
    assert input_rate(found, "06-01T01:00") == 3


def test_peak_days_give_way_to_a_catalog_with_other_hours():
    before = listed(schedule(1), schedule(7, daily=(time(1), time(5))))
    assert corrected(before, kinds.PeakDays, **PEAK_DAYS) == before


def test_a_regions_own_premium_comes_before_a_correction():
    before = listed(schedule(1), regions={"us": (2, 1)})
    found = corrected(before, kinds.Region, regions=("us", "eu"), times="1.1")
    assert found == replace(before, regions={"us": (2, 1), "eu": (11, 10)})
