"""Credit that came from earnings. Each owner earns all that their model is paid, and amounts are in dollars."""

import pytest

from tests.in_memory.paying import disputed, tell
from tests.in_memory.till import LARGE, OTHER, SMALL, command, has
from tillbook import usd
from tillbook.core.accounts.catching_up import CatchUp
from tillbook.core.accounts.operations import CreateAccount, SetLowBalance
from tillbook.core.calls.operations.charges import RecordUsage
from tillbook.core.calls.operations.corrections import Refund
from tillbook.core.earnings.records import AT_REST, Accrual, EarnedCredit, GenerationEarnings, Setback
from tillbook.core.earnings.rules.earned_credit import _backing
from tillbook.creators.operations.listings import SetListing
from tillbook.creators.operations.payouts import PayOut
from tillbook.payments.operations.facts import Observe
from tillbook.pricing.price import Used

MODELS = {"acme": SMALL, "ann": LARGE, "bob": OTHER}


@pytest.fixture(autouse=True)
def market(till):
    till.set_prices(earnings_mature_days=0)
    till.do(CreateAccount, account="bob")
    for owner, model in MODELS.items():
        till.do(SetListing, account=owner, id=model, kind="model", hosted=True, share_bps=10_000)


def spend(till, account, dollars, owner):
    return till.spend(Used(amount=usd(dollars), model=MODELS[owner]), account=account)


def earn(till, dollars, payment_id="pi_1"):
    """Bob buys credit, and spends it on Acme's model."""
    till.buy(usd(dollars), payment_id, account="bob")
    return spend(till, "bob", dollars, "acme")


def dispute(till, state="lost", payment_id="pi_1", **more):
    till.do(Observe, account="bob", rail="stripe", fact=disputed(state, payment_id, **more))


def come_to_rest(till):
    while waiting := till.all(Setback, is_booked=False):
        till.do(CatchUp, account=waiting[0].account)


def clawed_back(till):
    come_to_rest(till)
    return [earned.clawed_back / usd(1) for earned in till.all(EarnedCredit, account="acme")]


def test_credit_goes_back_with_its_earnings_and_returns_with_them(till):
    earn(till, 10)
    till.do(PayOut, method="credit")
    granted = till.entry
    has(till.one(EarnedCredit), id=granted.id, generation=1, cash_before=0)
    for state, kind, dollars, why in [("lost", "clawback", -10, "reversed"), ("won", "restoration", 10, "restored")]:
        dispute(till, state)
        come_to_rest(till)
        has(till.entry, kind=kind, amount=usd(dollars), reason=f"earnings {why}", house="earnings")
        has(till.entry, corrects=granted.id, actor="tillbook")
        has(till.one(Accrual, about=granted.id, amount=-usd(dollars)), owner="acme", kind="payout", house="earnings")


def test_a_refund_of_one_micro_dollar_reaches_the_credit(till):
    charge = earn(till, 10)
    till.do(PayOut, method="credit")
    assert till.all(Setback) == []
    till.refund(charge, 1, account="bob")
    come_to_rest(till)
    has(till.entry, kind="clawback", amount=-1)


def test_each_payout_is_a_later_generation_and_notes_the_cash_before_it_in_its_own_batch_too(till):
    earn(till, 10)
    till.do(PayOut, method="manual", reference="t1", amount=usd(1))
    till.batch(
        command(PayOut, method="credit", amount=usd(3)),
        command(PayOut, method="manual", reference="t2", amount=usd(2)),
        command(PayOut, method="credit"),
    )
    assert [(one.generation, one.cash_before) for one in till.all(EarnedCredit)] == [(1, usd(1)), (2, usd(3))]


def test_the_latest_credit_goes_first(till):
    earn(till, 10)
    for dollars in (2, 3, 5):
        till.do(PayOut, method="credit", amount=usd(dollars))
    dispute(till, local_amount=600)
    assert clawed_back(till) == [0, 1, 5]


@pytest.mark.parametrize(("cash_before", "cash_after"), [(0, 0), (0, 4), (2, 0), (2, 3)])
def test_what_credit_has_earned_pays_only_for_cash_that_was_sent_since(till, cash_before, cash_after):
    earn(till, 10)
    if cash_before:
        till.do(PayOut, method="manual", reference="t1", amount=usd(cash_before))
    till.do(PayOut, method="credit")
    spend(till, "acme", 4, "acme")
    if cash_after:
        till.do(PayOut, method="manual", reference="t2", amount=usd(cash_after))
    dispute(till, local_amount=300)
    assert clawed_back(till) == [3]


def test_credit_is_in_doubt_until_it_is_whole_and_no_other_setback_waits(till):
    def rest(*ids):
        for id in ids:
            till.database.read(f"insert or replace into setbacks values ('acme', '{id}', false)")
        come_to_rest(till)
        return till.one(EarnedCredit).was_reversed

    earn(till, 10)
    till.do(PayOut, method="credit")
    dispute(till)
    assert [rest(), rest(AT_REST)] == [True, True]
    dispute(till, "won")
    assert [rest(), rest("recheck"), rest(AT_REST, "recheck"), rest(AT_REST)] == [True, True, True, False]


def test_no_cash_leaves_while_a_setback_waits(till):
    earn(till, 10)
    till.do(PayOut, method="credit")
    spend(till, "acme", 10, "ann")
    dispute(till)
    assert till.refusal(PayOut, account="ann", method="manual", reference="t1")["code"] == "unavailable"


@pytest.mark.parametrize(
    ("cash_before", "earned_later", "ever_charged_back", "backing"),
    [(30, 50, 0, 80), (10, 50, 0, 100), (0, 25, 0, 105), (0, 25, -1, 95), (0, 5, -1, 80)],
)
def test_later_earnings_pay_for_later_cash_less_earlier_chargebacks_if_they_are_in_doubt(
    cash_before, earned_later, ever_charged_back, backing
):
    """Earlier generations earned 120 and lost 10 of it, and 30 was paid in cash."""
    earned = EarnedCredit(id="ent", account="acme", grant=1, amount=1, generation=2, cash_before=cash_before)
    sums = [
        GenerationEarnings("acme", 0, earned=100, charged_back=-10, ever_charged_back=-10, cash=30),
        GenerationEarnings("acme", 1, earned=20, charged_back=0, ever_charged_back=0, cash=0),
        GenerationEarnings("acme", 2, earned_later, charged_back=0, ever_charged_back=ever_charged_back, cash=0),
    ]
    assert _backing(earned, sums) == backing


def test_credit_that_is_earned_from_a_later_generation_is_later_still(till):
    earn(till, 10)
    for _ in range(2):
        till.do(PayOut, method="credit")
        spend(till, "acme", 10, "acme")
    till.do(PayOut, method="credit")
    spend(till, "acme", 10, "ann")
    till.do(PayOut, account="ann", method="credit")
    assert till.one(EarnedCredit, account="ann").generation == 4


def test_a_clawback_of_spent_credit_reaches_the_next_owner(till):
    earn(till, 10)
    till.do(PayOut, method="credit")
    spend(till, "acme", 10, "ann")
    for state, dollars in [("lost", 0), ("won", 10)]:
        dispute(till, state)
        come_to_rest(till)
        assert sum(accrual.amount for accrual in till.all(Accrual, owner="ann")) == usd(dollars)


def test_an_owner_who_is_their_own_customer_books_a_setback_in_the_batch_after_its_cause(till):
    till.buy(usd(10))
    own_call = command(RecordUsage, used=Used(amount=usd(10), model=SMALL))
    charge, _ = till.batch(own_call, command(PayOut, method="credit"))
    assert till.one(EarnedCredit).generation == 1
    till.batch(command(Refund, charge_id=charge.id, amount=usd(4), reason="slow"), command(CatchUp))
    assert clawed_back(till) == [4]


def test_one_credit_is_restored_before_another_is_taken(till):
    earn(till, 10)
    till.do(PayOut, method="credit")
    till.buy(usd(4), "pi_2", account="bob")
    spend(till, "bob", 4, "ann")
    till.do(PayOut, account="ann", method="credit")
    spend(till, "ann", 4, "acme")
    till.do(PayOut, method="credit")
    dispute(till, "lost", "pi_2")
    assert clawed_back(till) == [0, 4]
    dispute(till, "won", "pi_2")
    till.do(CatchUp, account="ann")
    dispute(till)
    assert clawed_back(till) == [10, 0]
    assert till.journal()[-2:] == [("restoration", usd(4)), ("clawback", -usd(10))]


def test_credit_that_paid_for_a_clawback_is_a_recovery_until_it_is_in_doubt_itself(till):
    till.buy(usd(3), "pi_own")
    spend(till, "acme", 3, "ann")
    earn(till, 10)
    till.do(PayOut, method="credit")
    tell(till, disputed("lost", "pi_own"))
    assert till.all(Accrual, kind="chargeback") == []
    dispute(till, local_amount=100)
    come_to_rest(till)
    assert till.one(Accrual, kind="chargeback", owner="ann").amount == -usd(3)


def test_earnings_of_one_micro_dollar_are_no_setback(till):
    earn(till, "0.000001")
    assert (till.one(Accrual).amount, till.all(Setback)) == (1, [])


def test_a_setback_that_lowers_the_balance_is_announced(till):
    earn(till, 100)
    till.do(PayOut, method="credit")
    till.do(SetLowBalance, low_balance=usd(50))
    dispute(till)
    come_to_rest(till)
    assert [event["account"] for event in till.events("balance.low")] == ["acme"]


def test_a_refund_to_earned_credit_first_repays_what_is_owed_for_it(till):
    earn(till, 100)
    till.do(PayOut, method="credit")
    call = till.spend(usd(100))
    dispute(till)
    come_to_rest(till)
    till.refund(call)
    has(till.account, balance=0, recovery_debt=0)
