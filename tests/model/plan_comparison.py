"""A pricing page for both the model and the ledger, and the comparison of acme's subscription in the two."""

from collections import Counter

from tests.model.subscriber import ROUNDING, Plan, Terms
from tests.proof.sandbox import at_once
from tillbook import usd
from tillbook.db.records import EPOCH, MICROSECOND
from tillbook.plans.operations.plans import SetPlan
from tillbook.plans.queries import PlanQueries


def plan(id, price, credit, months=1, **more):
    return Plan(Terms(id, 1, usd(price), usd(credit), months), **more)


PLANS = [
    plan("free", 0, 1),
    plan("hobby", 0, 2, rollover_cap=usd(3)),
    plan("basic", 8, 10, grace_days=0),
    plan("pro", 20, 38, rollover_cap=usd(10), trial_days=14),
    plan("support", 25, 5, rollover_cap=usd(50), grace_days=28),
    plan("team", 30, 40, per_seat=True, rollover_cap=usd(15), trial_days=7),
    plan("yearly", 200, 38, 12, rollover_cap=usd(38)),
    plan("company", 300, 40, 12, per_seat=True),
]


def setting(plan):
    terms = plan.terms
    fields = {name: getattr(plan, name) for name in ("per_seat", "rollover_cap", "trial_days", "grace_days")}
    fields |= {"interval": "year" if terms.months == 12 else "month", "default": terms.plan == "free"}
    return SetPlan(id=terms.plan, price=terms.price, credit=terms.credit, **fields)


def compare(database, model):
    shown = at_once(PlanQueries(database).subscription("acme"))
    model.asked = shown.amount_due
    terms = Terms(shown.plan, shown.version, shown.price, shown.credit, shown.months, shown.seats)
    assert terms == model.terms, "the plan is wrong"
    for name in ("state", "period_end", "grace_until", "is_canceled", "amount_due"):
        assert getattr(shown, name) == getattr(model, name), f"{name} is wrong"
    paid = dict(database.read("select id, amount - clawed_back from payments where plan is not null"))
    assert paid == {id: payment.kept for id, payment in model.payments.items()}, "a payment is wrong"
    close(shown.prepaid, model.prepaid, "what is prepaid")

    [(owed,)] = database.read("select recovery_debt from accounts where id = 'acme'")
    credit, expected = Counter({None: -owed}), Counter({None: model.cash})
    for expiry, left in database.read("select expires_at, remaining from grants where account = 'acme' and live"):
        credit[expiry and EPOCH + expiry * MICROSECOND] += left
    for lot in model.lots:
        expected[lot.expires] += lot.left
    for expiry in credit.keys() | expected.keys():
        close(credit[expiry], expected[expiry], f"the credit until {expiry}")

    [(earned,)] = database.read("select coalesce(sum(amount), 0) from accruals")
    [(kept,)] = database.read("select coalesce(sum(amount - clawed_back), 0) from payments")
    assert earned <= kept + ROUNDING, "creators have earned more than was paid"
    if not owed:
        close(earned, model.earned, "what creators have earned")


def close(booked, exact, what):
    assert abs(booked - exact) <= ROUNDING, f"{what} is {booked:,}, and the model has {round(exact):,}"
