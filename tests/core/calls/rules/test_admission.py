from tests.in_memory.till import FREE, LARGE, MINUTE, OTHER, SMALL, card, has, rates, tokens
from tests.support import NOON
from tests.wording import naming
from tillbook.core.accounts.operations import Pause, SetCreditLimit, SetMarkup
from tillbook.core.calls.operations.admission import Reserve
from tillbook.core.calls.operations.charges import ChargeNow
from tillbook.pricing.cards import RateCard, Schedule
from tillbook.pricing.estimate import Demand
from tillbook.pricing.price import Used

ASKED = {"model": (SMALL,), "demand": Demand(input_tokens=100, max_output_tokens=50)}
LABELS = {"user": "u", "feature": "f", "run": "r", "request_id": "q", "description": "d", "metadata": {"a": 1}}


def test_a_hold_has_todays_terms_and_the_calls_labels(till):
    number = till.set_prices(markup_bps=10_000, default_max_output_tokens=10)
    till.grant(1000)
    hold = till.reserve("small", output=None, tier="batch", ttl=60, idempotency_key="k", **LABELS)
    has(hold, amount=120, byok_cost=0, model=SMALL, alternatives=None, service_tier="batch", max_output_tokens=10)
    has(hold, price_book=number, markup_bps=10_000, ttl=60, idempotency_key="k", expires_at=NOON + MINUTE, **LABELS)
    has(till.hold(5), model=None, max_output_tokens=None, markup_bps=10_000)


def test_of_several_models_the_dearest_is_held_each_with_its_own_markup(till):
    till.grant(10_000)
    has(till.reserve(FREE, SMALL, LARGE, OTHER), amount=2000, model=LARGE, alternatives=(OTHER, SMALL, FREE))
    till.do(SetMarkup, model=SMALL, markup_bps=100_000)
    has(till.reserve(LARGE, SMALL), amount=2200, model=SMALL, markup_bps=100_000, markups={SMALL: 100_000})
    has(till.reserve(SMALL, OTHER, input=0), model=SMALL)
    has(till.reserve(FREE, OTHER, input=0, output=0), amount=0, model=OTHER)
    has(till.reserve(FREE, OTHER, LARGE, input=0), model=LARGE)


def test_a_call_on_the_customers_own_key_holds_its_cost_in_budgets_only(till):
    till.set_prices(markup_bps=10_000)
    has(till.reserve(byok=True, fit=True), amount=0, byok_cost=200, markup_bps=0, max_output_tokens=50)
    has(till.do(ChargeNow, used=tokens(10, model=SMALL), byok=True), amount=0, cost=10, markup_bps=0)


def test_fit_lowers_the_output_limit_to_what_every_candidate_can_afford(till):
    till.grant(361)
    has(till.reserve(SMALL, OTHER, FREE, fit=True), max_output_tokens=10, amount=360)
    has(till.refusal(Reserve, fit=True, **ASKED), required=102, max_output_tokens=None)
    till.do(SetCreditLimit, credit_limit="unlimited")
    assert till.reserve(fit=True).max_output_tokens == 50


def test_a_refusal_says_what_is_needed_and_what_would_help(till):
    till.grant(150)
    assert till.refusal(Reserve, **ASKED) == {
        "code": "insufficient_credit",
        "message": naming("'acme'", "$0.00015", "$0.0002", "25"),
        "required": 200,
        "available": 150,
        "retryable": False,
        "max_output_tokens": 25,
    }
    till.hold(1)
    refusal = till.refusal(Reserve, amount=150)
    has(refusal, retryable=True, max_output_tokens=None)
    assert refusal["message"].endswith(". Retry when its open holds have closed, or add credit.")
    has(till.refusal(ChargeNow, used=tokens(150, model=SMALL)), required=150, max_output_tokens=None)


def test_in_debt_only_a_free_model_is_admitted_and_when_paused_nothing(till):
    till.spend(1)
    has(till.reserve(FREE, fit=True), amount=0, max_output_tokens=50)
    assert till.do(ChargeNow, used=tokens(5, model=FREE)).amount == 0
    assert till.refusal(Reserve, amount=0)["code"] == "insufficient_credit"
    assert till.refusal(ChargeNow, used=Used(amount=0))["code"] == "insufficient_credit"
    till.do(Pause)
    paused = {"code": "account_paused", "message": naming("'acme'", "paused")}
    assert till.refusal(Reserve, model=(FREE,), demand=Demand(input_tokens=1)) == paused


def test_a_key_may_call_only_its_models(till):
    till.grant(10_000)
    allowed = {"allowed_models": (SMALL, "q/*")}
    assert till.reserve("small", OTHER, **allowed).model == OTHER
    assert till.do(ChargeNow, used=tokens(1, model=SMALL), **allowed).amount == 1
    only = {"code": "forbidden", "message": naming("p/small", "q/*", "p/large")}
    assert till.refusal(Reserve, amount=1, model=(SMALL, LARGE), **allowed) == only
    assert till.refusal(ChargeNow, used=tokens(1, model=LARGE), **allowed) == only
    assert till.refusal(Reserve, amount=1, **allowed)["message"].endswith("p/small, q/*.")
    assert till.do(ChargeNow, used=Used(amount=1, model="Q/maker/model"), **allowed).amount == 1


def test_with_no_output_the_dearest_is_the_one_with_the_dearest_prompt(till):
    till.set_prices(models={OTHER: RateCard("other", (Schedule(rates(input_tokens=0.5, output_tokens=100)),))})
    till.grant(100)
    has(till.reserve(OTHER, SMALL, output=0), amount=100, model=SMALL)


def test_a_hold_for_an_amount_keeps_the_callers_output_limit_and_region(till):
    has(till.hold(0, demand=Demand(max_output_tokens=7, region="eu")), max_output_tokens=7, region="eu")


def test_a_hold_has_the_region_that_its_models_name_implies(till):
    till.set_prices(models={"p/us-gov.small": card("us-gov.small")})
    assert [till.hold(0, model=(name,)).region for name in ("p/us-gov.small", SMALL)] == ["us-gov", None]


def test_a_charge_is_forbidden_if_neither_the_requested_nor_the_serving_model_is_allowed(till):
    used = tokens(1, model=SMALL, served_model="large")
    assert till.refusal(ChargeNow, used=used, allowed_models=(OTHER,))["code"] == "forbidden"
