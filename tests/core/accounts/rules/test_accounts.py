from tests.in_memory.paying import CARDS, save_card
from tests.in_memory.till import DAY, SMALL, card, has, invalid, not_found
from tests.support import NOON
from tests.wording import naming
from tillbook import usd
from tillbook.core.accounts.catching_up import CatchUp
from tillbook.core.accounts.operations import (
    CreateAccount,
    Pause,
    Resume,
    SetCreditLimit,
    SetCurrency,
    SetLowBalance,
    SetMarkup,
)
from tillbook.core.accounts.records import Balance
from tillbook.core.credit.operations.allowances import SetAllowance
from tillbook.payments.operations.refills import SetAutoRefill


def test_an_account_is_created_once(till):
    made = till.do(CreateAccount, account="bob", credit_limit=5, low_balance=7)
    has(made, id="bob", credit_limit=5, low_balance=7, paused=False, currency="USD", markups={}, created_at=NOON)
    has(till.do(CreateAccount, account="bob"), credit_limit=5, replayed=True)
    assert till.refusal(CatchUp, account="zoe") == not_found(naming("no account", "'zoe'"))


def test_a_balance_shows_what_is_held_owed_and_available(till):
    till.do(SetCreditLimit, credit_limit=100)
    till.spend(30)
    till.hold(20)
    assert till.do(Pause).paused is True
    figures = {"balance": -30, "held": 20, "debt": 30, "recovery_debt": 0}
    assert till.account.as_balance() == Balance(account="acme", available=50, credit_limit=100, paused=True, **figures)
    assert till.do(SetCreditLimit, credit_limit="unlimited").credit_limit == "unlimited"
    assert till.do(Resume).paused is False
    has(till.account.as_balance(), available=None, credit_limit="unlimited")


def test_an_account_has_at_most_fifty_markups(till):
    till.set_prices(models={f"own/m{number}": card(f"m{number}") for number in range(50)})
    till.batch(*(SetMarkup(account="acme", model=f"own/m{number}", markup_bps=1) for number in range(50)))
    has(till.refusal(SetMarkup, markup_bps=1), code="too_large")
    assert "at most 50 markups" in till.refusal(SetMarkup, markup_bps=1)["message"]
    till.set_prices()
    assert len(till.do(SetMarkup, model="own/m0").markups) == 49
    assert till.do(SetMarkup, model="SMALL", markup_bps=0).markups[SMALL] == 0


def test_each_line_is_announced_as_the_balance_falls_below_it(till):
    till.do(SetCreditLimit, credit_limit=usd(1))
    assert till.do(SetLowBalance, low_balance=usd(2)).low_balance == usd(2)
    for _ in range(2):
        till.grant(usd(3) - till.account.balance)
        for amount in (usd(1), usd(3), usd(1), usd(1)):
            till.spend(amount)
    low = {"message": naming("'acme'", "down to", "-$1.00"), "balance": -usd(1), "low_balance": usd(2)}
    debt = {"message": naming("'acme'", "in debt", "-$2.00"), "balance": -usd(2), "credit_limit": usd(1)}
    assert till.events("balance.low") == 2 * [{"account": "acme"} | low]
    assert till.events("balance.debt") == 2 * [{"account": "acme"} | debt]


def test_entries_are_shown_in_the_accounts_currency_and_rounding_carries_over(till):
    unknown = invalid(naming("EUR", "`tillbook rates update`"), "currency")
    assert till.refusal(SetCurrency, currency="eur") == unknown
    till.set_rate("EUR", 0.5)
    till.wait(30 * DAY)
    shown = []
    for _ in range(5):
        has(till.do(SetCurrency, currency="EUR"), currency="EUR", credit_value=None)
        shown.append(till.grant(usd("0.008")).local_amount)
    assert shown == [0, 1, 0, 1, 0]
    has(till.buy(usd(10)), currency="EUR", rate=5 * 10**9, local_amount=500)
    assert till.do(SetCurrency, currency="usd").currency == "USD"
    has(till.grant(1), currency=None, rate=None, local_amount=None)


def test_credits_have_a_name_and_a_value(till):
    has(till.do(SetCurrency, currency="Credits"), currency="credits", credit_value=1)
    till.do(SetCurrency, currency="credits", credit_name="gems", credit_value=usd("0.01"))
    has(till.grant(usd(2)), currency="gems", rate=100 * 10**10, local_amount=200)


def test_an_account_shows_its_allowance_its_card_and_its_refills(till):
    allowance = till.do(SetAllowance, amount=5)
    save_card(till)
    refill = till.do(SetAutoRefill, threshold=0, amount=usd(5), monthly_cap=usd(6), offer=CARDS)
    has(till.do(CatchUp), allowance=allowance, auto_refill=refill)
    assert till.do(CatchUp).card.description == "Visa 4242"


def test_credit_that_expires_is_announced_like_any_other_fall(till):
    till.do(SetLowBalance, low_balance=1)
    till.grant(5, expires_at=NOON + DAY)
    till.catch_up(DAY)
    assert [event["balance"] for event in till.events("balance.low")] == [0]
