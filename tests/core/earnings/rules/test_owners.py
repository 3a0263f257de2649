"""A call that moves to another model pays the owner that the model had when the call was made."""

import pytest

from tests.in_memory.till import LARGE, MINUTE, SMALL, tokens
from tillbook.creators.operations.listings import EndListing, SetListing

STEPS = {
    "wait": lambda till: till.wait(MINUTE),
    "ann": lambda till: till.do(SetListing, id=LARGE, kind="model", account="ann"),
    "acme": lambda till: till.do(SetListing, id=LARGE, kind="model"),
    "end": lambda till: till.do(EndListing, id=LARGE, account="ann"),
    "app": lambda till: till.do(SetListing, id=LARGE),
    "other": lambda till: till.do(SetListing, id="q/other", kind="model"),
}


@pytest.mark.parametrize("is_settle", [True, False])
@pytest.mark.parametrize(
    ("before", "after", "owners"),
    [
        ("ann", "", ["ann"]),
        ("acme wait ann", "wait other wait acme wait ann wait end", ["ann"]),
        ("ann", "wait other", ["ann"]),
        ("other", "wait ann", []),
        ("ann wait end", "", []),
        ("ann wait end", "wait ann", []),
        ("other app", "", []),
        ("other", "", []),
    ],
)
def test_a_call_pays_the_owner_of_its_own_time(till, is_settle, before, after, owners):
    till.buy(10_000)
    for step in before.split():
        STEPS[step](till)
    call = till.reserve() if is_settle else till.spend(tokens(10, model=SMALL))
    for step in after.split():
        STEPS[step](till)
    charge = (till.settle if is_settle else till.correct)(call, tokens(10, model=LARGE))
    assert [payee.owner for payee in charge.payees or ()] == owners
