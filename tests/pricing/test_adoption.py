"""Holding and approving changes, on the real catalog's cards with random changes."""

import json
from datetime import UTC, date, datetime, time, timedelta
from itertools import product
from random import Random

import msgspec
import pytest
from msgspec.structs import replace

from tests.pricing.catalogs import lab, model, provider
from tillbook import InvalidRequest
from tillbook.prices.rules.adoption import adopted, blended, with_change
from tillbook.prices.rules.changes import Change, card_changes, changes_between
from tillbook.pricing.cards import Rate, RateCard, Schedule
from tillbook.pricing.models import Provider
from tillbook.providers import catalog

UNITS = ["input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "web_searches"]


@pytest.fixture(scope="module")
def kinds_of_card():
    """By which of dates, hours, service tiers and context tiers they have, so that rare kinds are drawn as often."""
    kinds = {}
    for known in catalog.installed()[1].values():
        for card in known.decoded().values():
            schedules = card.standard + card.variants
            kind = frozenset(
                (bool(s.since), bool(s.daily), bool(s.service_tier), any(rate.tiers for rate in s.rates.values()))
                for s in schedules
            )
            kinds.setdefault(kind, []).append(card)
    return list(kinds.values())


def mutated(random, card):
    def rates(old):
        new = {unit: rate for unit, rate in old.items() if random.random() > 0.1}
        for unit in random.sample(UNITS, random.randint(0, 2)):
            base = int(old.get(unit, Rate(10**6)).base * random.choice([0, 0.3, 0.9, 1.2, 2, 50]))
            new[unit] = Rate(base, ((200_000, base * random.randint(1, 3)),) if random.random() < 0.2 else ())
        return new

    def added(service_tier):
        since = date(2026, 1, 1) + timedelta(days=random.randrange(500))
        daily = time(random.randrange(24)), time(random.randrange(24), 30)
        when = random.choice([{"since": since}, {"since": since}, {"daily": daily}])
        return [Schedule(rates(card.standard[0].rates), service_tier=service_tier, **when)] * random.randint(0, 1)

    standard = [replace(schedule, rates=rates(schedule.rates)) for schedule in card.standard] + added(None)
    variants = [replace(variant, rates=rates(variant.rates)) for variant in card.variants if random.random() > 0.2]
    return replace(card, standard=tuple(standard), variants=(*added(random.choice(["batch", "flex"])), *variants))


def moments(*cards):
    """On both sides of every date and hour at which a rate may change, in every service tier."""
    schedules = [schedule for card in cards for schedule in card.standard + card.variants]
    days = {date(2020, 1, 1)} | {s.since - timedelta(days=n) for s in schedules if s.since for n in (0, 1)}
    hours = {time()} | {edge for schedule in schedules for edge in schedule.daily or ()}
    tiers = {None, "unknown"} | {schedule.service_tier for schedule in schedules}
    for day, hour, seconds, tier in product(days, hours, (0, 1), tiers):
        yield datetime.combine(day, hour, UTC) - timedelta(seconds=seconds), tier


def alone(card):
    return {"p": Provider(msgspec.Raw(msgspec.json.encode([card])))}


def card_in(providers):
    [card] = providers["p"].decoded().values()
    return card


def test_a_blend_has_the_old_rates_of_held_units_and_the_new_ones_of_the_rest(kinds_of_card):
    for seed in range(200):
        random = Random(seed)
        old = random.choice(random.choice(kinds_of_card))
        new, held = mutated(random, old), random.sample(UNITS, random.randint(1, 3))
        blend = blended(new, old, held)
        for moment in moments(old, new):
            expected = {unit: rate for unit, rate in new.rates(*moment).items() if unit not in held}
            expected |= {unit: rate for unit, rate in old.rates(*moment).items() if unit in held}
            assert blend.rates(*moment) == expected, seed


def test_no_drastic_change_goes_ahead_and_approving_all_in_any_order_ends_at_the_new_rates(kinds_of_card):
    approvals = 0
    for seed in range(200):
        random = Random(seed)
        old = random.choice(random.choice(kinds_of_card))
        new = mutated(random, old)
        held = [change for change in changes_between(alone(old), alone(new)) if change.is_drastic]
        providers = adopted(alone(old), alone(new), held)
        taken = card_in(providers)
        for moment, prompt in product(moments(old, new), (1, 10**6)):
            for unit, rate in old.rates(*moment).items():
                was, now = rate.for_prompt(prompt), taken.rates(*moment).get(unit, Rate(0)).for_prompt(prompt)
                assert was == now or was / 2 < now < was * 2, seed
        assert {c.unit for c in card_changes("p/m", taken, new)} == {change.unit for change in held}, seed

        for change in random.sample(held, len(held)):
            providers = with_change(providers, msgspec.json.decode(msgspec.json.encode(change), type=Change))
            assert with_change(providers, change) is providers, seed
        approved, approvals = card_in(providers), approvals + len(held)
        assert all(approved.rates(*moment) == new.rates(*moment) for moment in moments(old, new)), seed
    assert approvals > 200


@pytest.mark.parametrize(
    ("old", "new", "held"),
    [
        ({"input_tokens": 100}, {"input_tokens": 199}, []),
        ({"input_tokens": 100}, {"input_tokens": 51}, []),
        ({"input_tokens": 0}, {"input_tokens": 1}, ["input_tokens"]),
        ({"input_tokens": 100}, {"input_tokens": 100, "web_searches": 10**10}, []),
        ({"input_tokens": 100}, {"input_tokens": 100, "cache_write_tokens": 125}, []),
        ({"input_tokens": 100}, {"input_tokens": 100, "cache_write_tokens": 12_500}, ["cache_write_tokens"]),
        ({"input_tokens": 100, "cache_read_tokens": 0}, {"input_tokens": 100}, ["cache_read_tokens"]),
        ({"input_tokens": 100}, {"audio_seconds": 100}, ["input_tokens", "audio_seconds"]),
    ],
)
def test_which_units_are_held(old, new, held):
    cards = (RateCard("m", (Schedule({unit: Rate(n) for unit, n in rates.items()}),)) for rates in (old, new))
    assert [change.unit for change in card_changes("p/m", *cards) if change.is_drastic] == held


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "Expecting value: line 1"),
        ("{}", "must be a list of providers"),
        ("[1]", "must be a list of providers"),
        ("[]", "has no models"),
        ([provider("lab")], "has no models"),
        (lab() + lab(), "lists a provider twice"),
        (lab(model("ONE", {"input_mtok": 5})), "lab/one: it is listed twice"),
        (lab(model("three", [])), "lab/three: it has no prices"),
        (lab(input_mtok=-1), "lab/one: the price input_mtok is negative"),
        (lab(input_mtok="1e999999999"), "out of range"),
        (lab(input_mtok="1e-999999999"), "out of range"),
        (lab(input_mtok=float("nan")), "input_mtok"),
        (lab(input_mtok="1,5"), "input_mtok"),
        ([{"id": "lab", "models": []}], "name: Field required"),
        (lab(model("three", {"input_mtok": 1}, match={"regex": "("})), "not a catalog"),
    ],
)
def test_a_bad_catalog_is_refused_with_its_cause(text, cause):
    with pytest.raises(InvalidRequest, match=cause):
        catalog.parse(text if isinstance(text, str) else json.dumps(text))
