from datetime import timedelta, timezone

import pytest

from tests.in_memory.till import DAY, conflict, has, invalid
from tests.support import NOON
from tests.wording import naming
from tillbook.core.accounts.catching_up import CatchUp
from tillbook.core.credit.operations.grants import Adjust, GrantCredit, OpenBalance, Opening
from tillbook.core.credit.records import Grant

WHO = {"actor": "eve", "idempotency_key": "k", "reason": "why"}


@pytest.mark.parametrize(
    ("terms", "house"),
    [
        ({}, "promotions"),
        ({"kind": "purchased"}, "cash:manual"),
        ({"kind": "purchased", "payment_id": "p"}, "cash:manual"),
    ],
)
def test_a_grant_keeps_its_terms_and_its_cause(till, terms, house):
    entry = till.grant(50, expires_at=NOON + DAY, draw_order=3, **terms, **WHO)
    assert entry.id.startswith("ent_")
    has(entry, kind="grant", amount=50, balance_after=50, house=house, moves=((1, 50),), occurred_at=NOON, **WHO)
    has(till.one(Grant), kind=terms.get("kind", "promotional"), expires_at=NOON + DAY, draw_order=3, remaining=50)


def test_a_payment_credits_one_amount_to_one_account(till):
    first = till.buy(50)
    has(till.buy(50), id=first.id, replayed=True)
    taken = conflict(naming("'pi_1'", "another amount", "another account"))
    for other in ({"amount": 51}, {"amount": 50, "account": "ann"}):
        assert till.refusal(GrantCredit, kind="purchased", payment_id="pi_1", reason="why", **other) == taken


def test_new_credit_expires_in_the_future(till):
    past = invalid("expires_at must be in the future.", "expires_at")
    assert till.refusal(GrantCredit, amount=1, reason="why", expires_at=NOON) == past
    assert till.refusal(OpenBalance, amount=1, expires_at=NOON) == past


def test_an_adjustment_adds_promotional_credit_or_takes_credit_into_debt(till):
    has(till.do(Adjust, amount=1, **WHO), kind="adjustment", amount=1, house="adjustments", **WHO)
    assert till.one(Grant).kind == "promotional"
    assert till.do(Adjust, amount=-3, reason="why", actor="eve").moves == ((1, -1), (0, -2))


@pytest.mark.parametrize(("amount", "journal"), [(1, [("grant", 1)]), (0, []), (-5, [("adjustment", -5)])])
def test_an_opening_balance_creates_its_account_and_is_booked_once(till, amount, journal):
    opening = Opening(account="bob", amount=amount, kind="purchased", expires_at=None, is_new_account=True)
    assert till.do(OpenBalance, account="bob", amount=amount, dry_run=True, idempotency_key="k") == opening
    assert till.refusal(CatchUp, account="bob")["code"] == "not_found"
    assert till.do(OpenBalance, account="bob", amount=amount, idempotency_key="k") == opening
    has(till.do(OpenBalance, account="bob", amount=amount), replayed=True, is_new_account=False)
    assert till.journal("bob") == journal
    assert till.database.read("select operation, key, target from receipts") == [("opening", "purchased ", "")]


def test_each_kind_and_expiry_of_credit_is_opened_once(till):
    expiry = NOON + DAY
    assert till.do(OpenBalance, amount=5, expires_at=expiry).expires_at == expiry
    has(till.entry, house="opening", reason="opening balance", actor="operator")
    has(till.one(Grant), kind="purchased", expires_at=expiry)
    till.do(OpenBalance, amount=-2, actor="eve")
    has(till.entry, actor="eve", moves=((1, -2),))
    changed = conflict("'acme' was opened with $0.000005 of that credit; adjust the account to change it.")
    assert till.refusal(OpenBalance, amount=6, expires_at=expiry.astimezone(timezone(timedelta(hours=1)))) == changed
