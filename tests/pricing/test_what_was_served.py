"""How a call is priced, named and marked by what its provider reported."""

import pytest

from tests.in_memory.till import has, provider, rates, tokens
from tests.support import NOON
from tillbook import UnknownModel, Usage
from tillbook.pricing.book import PriceBook, Settings
from tillbook.pricing.cards import MILLION, Doubt, RateCard, Schedule
from tillbook.pricing.payees import Payee
from tillbook.pricing.price import Line, OtherModel, Used, model_of, price, region_of, requested_model, trusted_cost
from tillbook.pricing.reported_costs import MISSING_COST

TOKENS = Schedule(rates(input_tokens=1, output_tokens=2))
FREE_TIER = Schedule(rates(input_tokens=0, output_tokens=0), service_tier="flex")
CARDS = (
    RateCard("m", (TOKENS,), (FREE_TIER,), regions={"nowhere": (0, 1)}),
    RateCard("lab/n", (TOKENS,), unknown_prices=("moon",), doubts=(Doubt("why", unit="output_tokens"),)),
    RateCard("short", (TOKENS, Schedule(rates(output_tokens=1), answers_below=10))),
    RateCard("painter", (Schedule(rates(output_tokens=1, output_image_tokens=5)),)),
)
BOOK = PriceBook(
    1,
    NOON,
    "",
    Settings(floor=3 * MILLION, models={"p/own": RateCard("own", (TOKENS,))}),
    {"p": provider(*CARDS), "q": provider(*CARDS[:2]), "r": provider()},
)
HOST = [Payee("model", "p/m", "ann", 0, 0, hosted=True)]


def quote(used, model="p/m", markup_bps=0, **more):
    return price(BOOK, markup_bps, used, NOON, [model], **more)


@pytest.mark.parametrize(
    ("cost", "lines"),
    [
        (15, [Line("reported_cost", 15, MILLION, 2 * MILLION, 15, 30)]),
        (14, [Line("input_tokens", 10, 0, 3 * MILLION, 0, 30), Line("reported_cost", 14, MILLION, 0, 14, 0)]),
    ],
)
def test_a_reported_cost_is_marked_up_unless_the_floor_comes_to_more(cost, lines):
    assert list(quote(tokens(10, reported_cost=cost), markup_bps=10_000).lines) == lines


def test_the_operators_price_stands_beside_a_reported_cost():
    has(quote(tokens(10, reported_cost=7), "p/own"), amount=30, cost=7)


@pytest.mark.parametrize("free", [{"service_tier": "flex"}, {"region": "nowhere"}])
def test_a_call_whose_rates_are_free_has_no_floor_and_no_marks(free):
    assert quote(tokens(10, reported_cost=1, **free)).amount == 1
    assert quote(tokens(10, unrated=("new",), **free)).unpriced == ()


def test_a_count_that_nobody_priced_is_a_mark_even_if_it_is_all_that_was_used():
    assert quote(tokens(0, unrated=("new",), service_tier="scale")).unpriced == ("new",)


@pytest.mark.parametrize(
    ("model", "payees", "marks"),
    [
        ("p/m", None, ("cache_write_1h_tokens", "region eu", MISSING_COST)),
        ("p/m", HOST, ("cache_write_1h_tokens", "region eu")),
        ("p/own", None, ()),
    ],
)
def test_doubts_about_the_catalog_do_not_concern_a_price_that_was_set_here(model, payees, marks):
    usage = Usage(input_tokens=1, cache_write_tokens=1, cache_write_1h_tokens=1)
    used = Used(usage=usage, region="eu", unrated=(MISSING_COST,))
    assert quote(used, model, payees=payees, requested_tier="made-up").unpriced == marks


def test_other_models_share_the_calls_tier_and_add_their_marks_to_its_own():
    def beside(name):
        return (OtherModel(name, Usage(output_tokens=1)),)

    has(quote(tokens(1, other_models=beside("m"), service_tier="flex"), "p/lab/n"), cost=1)
    marks = ("region eu", "the catalog's price moon of lab/n", "why of lab/n")
    has(quote(tokens(1, other_models=beside("lab/n"), region="eu")), cost=3, unpriced=marks)
    has(quote(tokens(1, other_models=beside("new"))), cost=1, unpriced=("usage of the model new",))


def test_the_length_of_the_answer_chooses_its_rate():
    assert [quote(tokens(0, length), "p/short").cost for length in (9, 10)] == [9, 20]


def test_an_image_models_output_is_marked_if_it_is_neither_split_nor_all_reasoning():
    parts = [{}, {"output_image_tokens": 1}, {"output_reasoning_tokens": 2}]
    quotes = [quote(Used(usage=Usage(output_tokens=2, **part)), "p/painter") for part in parts]
    assert [len(one.unpriced) for one in quotes] == [1, 0, 0]


def test_a_known_location_beats_only_a_response_that_says_vertex():
    assert [region_of(Used(region=said), "eu") for said in ("us", "vertex", None)] == ["us", "eu", "eu"]


def test_a_reported_cost_counts_only_with_usage_and_never_from_a_creators_host():
    assert trusted_cost(Used(reported_cost=5), "p/m", None) is None
    with pytest.raises(UnknownModel, match="p/new"):
        quote(tokens(1, reported_cost=5), "p/new", payees=HOST)


@pytest.mark.parametrize(
    ("used", "requested", "name"),
    [
        (Used(cost=1, served_model="short"), ["p/m"], "p/short"),
        (Used(cost=1, served_model="m"), ["q/lab/n"], "q/m"),
        (Used(cost=1, served_model="New"), [], "new"),
        (Used(cost=1, served_model="New", provider="p"), [], "p/new"),
        (tokens(1, provider="q", model="q/p/lab/n"), ["p/lab/n"], "q/lab/n"),
        (tokens(1, provider="r", model="r/p/m", served_model="short"), ["p/m"], "p/short"),
        (tokens(1, provider="DeepInfra", served_model="New", reported_cost=1), [], "deepinfra/new"),
    ],
)
def test_the_name_that_a_call_is_billed_under(used, requested, name):
    assert model_of(BOOK, used, requested) == name


@pytest.mark.parametrize("named", [{"provider": "p"}, {"served_model": "new"}, {"model": "nobody/new"}])
def test_a_reported_cost_still_needs_a_known_provider_and_a_model(named):
    with pytest.raises(UnknownModel, match=r"Nothing says|'new'|'nobody'"):
        model_of(BOOK, tokens(1, reported_cost=1, **named))


@pytest.mark.parametrize(
    ("named", "requested", "asked"),
    [
        ("p/new", [], "p/new"),
        ("p/new", ["q/m"], "q/m"),
        ("p/short", ["q/m"], "p/short"),
        (None, ["P/M"], None),
    ],
)
def test_a_call_asked_for_the_model_that_it_names_if_that_is_known_or_its_hold_names_none(named, requested, asked):
    assert requested_model(BOOK, Used(cost=1, model=named), requested, "p/m") == asked
