from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.cli.conftest import words
from tillbook import InvalidRequest, usd
from tillbook.plans.cli import plans


def test_a_plan_is_set_with_every_option_and_shown(tillbook, acme):
    plan = tillbook.json(
        "plan set team --price '$300' --credit 1,000 --name Team --interval YEAR --rollover-cap 5 --per-seat "
        "--trial-days 7 --grace-days 3 --self-serve --model 'openai/*' --markup-bps 0 --credit-limit unlimited "
        "--budget 'limit=2.50, window=day, per=user' --requests-per-minute 20 --tokens-per-minute 900 --concurrent 2"
    )
    assert plan == tillbook.json("plan show team") == tillbook.json("plan list")[0]
    assert words(tillbook("plan show team")) == (
        "Plan team, version 1 Name Team Offered to customers Price $300.00 a year for each seat "
        "Credit $1,000.00 a month Rollover up to $5.00 Trial 7 days Grace 3 days Models openai/* Markup 0 bps "
        "Credit limit unlimited Budgets $2.50 a day for each user Requests a minute 20 Tokens a minute 900 "
        "Calls at once 2"
    )
    tillbook("plan retire team")
    assert words(tillbook("plan list")).endswith("$1,000.00 1 retired, to customers")
    for wrong in ("5", "limit=1,000", "limit=five", "limit=1,limit=2"):
        tillbook(f"plan set team --price 1 --credit 1 --budget {wrong}", status=2)
    assert acme.get_plan("team").version == 1


def test_setting_a_plan_that_is_in_credits_needs_a_unit_and_shows_what_was_left_out(tillbook, acme):
    assert "--credit-value" in tillbook("plan set pro --price 20 --credit '5,000 credits'", status=1)
    tillbook("plan set pro --price 20 --credit '5,000 gems' --credit-name gems --credit-value 0.004 --trial-days 14")
    assert "needs its unit" in tillbook("plan set pro --price 25 --credit 6000", status=1)
    assert acme.get_plan("pro").credit == usd(20)

    said = tillbook("plan set pro --price 25 --credit '6,000 gems' --rollover-cap '$4'")
    plan = acme.get_plan("pro")
    assert (plan.credit, plan.rollover_cap, plan.credit_name, plan.credit_value) == (usd(24), usd(4), "gems", 4000)
    assert "Trial: 14 days → none" in said
    assert "Did you mean pro?" in tillbook("subscription start acme Pro", status=1)


def test_a_wrong_choice_is_answered_with_the_choices(acme):
    with pytest.raises(InvalidRequest, match=r"window must be one of .*\bmonth\b.*; got 'monthly'"):
        acme.set_plan("pro", price=0, credit=0, budgets=[{"limit": 1, "window": "monthly"}])


def test_enrolling_and_moving_are_previews_until_they_are_applied(tillbook, acme):
    acme.set_plan("free", price=0, credit=usd(1), default=True)
    assert "$1.00" in tillbook("plan enroll")
    assert tillbook.json("account list --plan free") == []
    tillbook("plan enroll --apply")
    assert [account["id"] for account in tillbook.json("account list --plan free")] == ["acme"]

    acme.set_plan("free", price=0, credit=usd("0.25"), default=True)
    assert "$0.75 less" in tillbook("plan move-subscribers free")
    assert acme.get_plan("free").moved_to is None
    tillbook("plan move-subscribers free --apply")
    assert acme.get_plan("free").moved_to.version == 2


def test_a_subscription_and_a_quote_read_in_the_plans_credits(tillbook, acme):
    acme.set_plan("team", price=usd(30), credit=usd(40), per_seat=True, credit_name="gems", credit_value=usd("0.004"))
    assert "Credit now 20,000 gems ($80.00)" in words(tillbook("subscription quote acme team --seats 2"))
    tillbook("subscription start acme team --seats 2 --payment-id wire-1")
    assert "Credit 20,000 gems ($80.00) a month" in words(tillbook("subscription show acme"))
    assert plans.credit_in_words(acme.get_plan("team"), usd("0.01")) == "about 2 gems ($0.01)"


def test_the_life_of_a_subscription(tillbook, acme):
    acme.set_plan("team", price=usd(30), credit=usd(40), per_seat=True)
    assert "Due now $60.00 Credit now $80.00" in words(tillbook("subscription quote acme team --seats 2"))
    assert "Due $60.00" in words(tillbook("subscription start acme team --seats 2"))
    assert tillbook.json("subscription start acme team --seats 2 --payment-id wire-1")["state"] == "active"
    assert tillbook.json("subscription change acme team --seats 3 --payment-id wire-2")["seats"] == 3
    assert tillbook.json("subscription cancel acme")["is_canceled"]
    assert not tillbook.json("subscription resume acme")["is_canceled"]
    tillbook("subscription renew acme --payment-id wire-3")
    assert "Prepaid $90.00" in words(tillbook("subscription show acme"))
    assert tillbook.json("subscription cancel acme --now")["state"] == "ended"


def test_a_file_is_shown_and_stored_and_repeats_harmlessly(tillbook, acme, monkeypatch):
    acme.set_plan("old", price=usd(5), credit=usd(5))
    acme.set_plan("pro", price=usd(25), credit=usd(20), trial_days=7)
    Path("plans.toml").write_text("\ufeff[plans.pro]\r\nprice = 20\r\ncredit = 20\r\n", "utf-8")
    shown = tillbook("plan apply plans.toml --dry-run")
    assert ("$25.00 a month → $20.00 a month" in shown, "7 days → none" in shown, ": old." in shown) == (True,) * 3

    monkeypatch.setattr(plans, "sys", SimpleNamespace(stdin=SimpleNamespace(isatty=lambda: True)))
    assert "7 days → none" in tillbook("plan apply plans.toml", status=1, input="n\n")
    assert acme.get_plan("pro").price == usd(25)
    tillbook("plan apply plans.toml", input="y\n")
    assert acme.get_plan("pro").price == usd(20)
    assert tillbook.json("plan apply plans.toml")["changes"] == []
    assert acme.get_plan("pro").version == 2
