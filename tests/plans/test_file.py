import tomllib
from decimal import Decimal

import pytest

from tillbook import InvalidRequest, TooLarge, usd
from tillbook.config import load_config
from tillbook.plans.file import settings_in

GEMS = 'credit_name = "Gems"\ncredit_value = 0.004\n'


def read(text):
    return settings_in(tomllib.loads(text, parse_float=Decimal))


@pytest.mark.parametrize("amount", ['"5,000 gems"', '" 5000GEMS "', '"5000.0 gem"', '"$20"', '"$ 20.00"'])
def test_an_amount_of_credit_is_written_in_dollars_or_in_credits(amount):
    keys = "".join(f"{key} = {amount}\n" for key in ("credit", "rollover_cap", "credit_limit"))
    plan = read(f"{GEMS}[plans.pro]\nprice = 19.99\n{keys}[[plans.pro.budgets]]\nlimit = {amount}\nper = 'user'")["pro"]
    own = {} if "$" in amount else {"credit_name": "Gems", "credit_value": 4000}
    amounts = dict.fromkeys(("credit", "rollover_cap", "credit_limit"), usd(20))
    assert plan == {"price": usd("19.99"), "budgets": [{"limit": usd(20), "per": "user"}], **amounts, **own}


def test_without_credits_a_number_is_dollars():
    plans = read("[plans.a]\nprice = '1,200'\ncredit = 0.5\ninterval = 'Year'\ncredit_limit = 'Unlimited'")
    assert plans == {"a": {"price": usd(1200), "credit": usd("0.50"), "interval": "year", "credit_limit": "unlimited"}}
    assert read("[plans.a]\nname = '14'\ntrial_days = '14'") == {"a": {"name": "14", "trial_days": 14}}


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (GEMS + "[plans.a]\ncredit = 500", "plans.a.credit"),
        (GEMS + "[plans.a]\ncredit = '500'", "plans.a.credit"),
        (GEMS + "[plans.a]\ncredit = '500 credits'", "plans.a.credit"),
        (GEMS + "[plans.a]\ncredit = '5,00 gems'", "plans.a.credit"),
        (GEMS + "[plans.a]\ncredit = '5.000 gems'", "plans.a.credit"),
        (GEMS + "[plans.a]\ncredit = '0.0001 gems'", "plans.a.credit"),
        (GEMS + "[plans.a]\nprice = '500 gems'", "plans.a.price"),
        (GEMS + "[plans.a]\nbudgets = [{limit = 5}]", "plans.a.budgets"),
        ("[plans.a]\ncredit = '500 credits'", "plans.a.credit"),
        ("[plans.a]\ncredit = '500 credits'\ncredit_value = 1", "plans.a"),
        ("credit_name = 'gems'\n[plans.a]", "credit_name"),
        ("credit_value = 0\n[plans.a]", "credit_value"),
        ("[plans]\nprice = 20", "plans.price"),
        ("[plan.a]", "plans"),
        ("[[plans]]\nid = 'a'", "plans"),
        ("", "plans"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused_with_its_place(text, place):
    with pytest.raises(InvalidRequest) as refusal:
        read(text)
    assert refusal.value.field == place


def test_too_many_plans_are_refused_before_any_is_read():
    with pytest.raises(TooLarge):
        settings_in({"plans": dict.fromkeys(map(str, range(1001)))})


def test_plans_in_the_configuration_are_pointed_to_their_command():
    with pytest.raises(InvalidRequest, match="tillbook plan apply"):
        load_config({"plans": {"pro": {}}})
